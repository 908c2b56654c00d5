//! `#[idempotent]`. Its options are fixed when it is compiled, so its hooks ask the plot.

use std::sync::Arc;

use idem::{Run, Verdict, idempotent};

use super::CURRENCY;
use crate::aftermath::errand::{self, Errand, sort};
use crate::aftermath::model::Wording;
use crate::aftermath::plot::Act;
use crate::provider::ToolError;

macro_rules! tools {
    ($(#[idempotent($($option:tt)*)] $name:ident(order: $order:ident) does $act:ident)*) => {
        $(
            #[idempotent(classify = sort, $($option)*)]
            async fn $name(
                #[idem(skip)] errand: &Arc<Errand>,
                #[idem($order)] order: u64,
                card: u64,
                rows: &[u8],
                #[idem(ignore)] note: u64,
                #[idem(default = CURRENCY)] currency: &str,
            ) -> Result<usize, ToolError> {
                let wording = Wording { order, card, rows: rows.to_vec(), note };
                Arc::clone(errand).run(Act::$act, wording).await
            }
        )*

        pub async fn call(errand: &Arc<Errand>, act: Act, wording: Wording) -> Result<usize, ToolError> {
            let Wording { order, card, rows, note } = wording;
            match errand.stage.plot.tool(act) {
                $(stringify!($name) => Box::pin($name(errand, order, card, &rows, note, CURRENCY)).await,)*
                other => unreachable!("no function is named {other}"),
            }
        }
    };
}

tools! {
    #[idempotent(verify = verify, before = has_funds, approval = needs_approval)]
    pay(order: plain) does Pay

    #[idempotent(verify = verify, before = has_funds, approval = needs_approval)]
    pay_order(order: key) does Pay

    #[idempotent(verify = verify)]
    book(order: key) does Book

    #[idempotent(verify = verify, undoes = "book")]
    cancel(order: key) does Cancel

    #[idempotent(verify = verify)]
    insert(order: plain) does Import

    #[idempotent(verify = verify)]
    import(order: key) does Import

    #[idempotent(resumable)]
    buy(order: plain) does Ship

    #[idempotent(resumable)]
    buy_order(order: key) does Ship
}

async fn verify(errand: &Arc<Errand>, first: &Run) -> Result<Verdict<usize>, ToolError> {
    let provider_key = first.provider_key();
    match errand.stage.plot.verifies {
        true => errand::verify(Arc::clone(&errand.stage), provider_key).await,
        false => Ok(Verdict::CannotTell),
    }
}

async fn has_funds(
    errand: &Arc<Errand>,
    _order: &u64,
    _card: &u64,
    _rows: &[u8],
    _note: &u64,
    _currency: &str,
) -> Result<(), ToolError> {
    if errand.stage.plot.has_precondition { errand.has_funds().await } else { Ok(()) }
}

fn needs_approval(errand: &Arc<Errand>, _: &u64, _: &u64, _: &[u8], _: &u64, _: &str) -> bool {
    errand.stage.plot.needs_approval()
}
