//! `#[idempotent]`. Its options are fixed when it is compiled, so an episode draws from a list.

use std::sync::Arc;

use futures_util::future::join_all;
use idem::{OnUnknown, Once, Replan, Run, Step, Verdict, idempotent};

use super::Answers;
use super::turn::in_step;
use crate::errand::Errand;
use crate::model::{Request, Wording};
use crate::provider::ToolError;
use crate::task::Charge;
use crate::tool::{Keying, Tool, sort};
use crate::world::World;

macro_rules! tools {
    ($(
        #[idempotent($($option:tt)*)]
        $name:ident(order: $order:ident, memo: $memo:ident) is { $($field:ident: $value:expr),* }
    )*) => {
        $(
            #[idempotent($($option)*)]
            async fn $name(
                #[idem(skip)] errand: &Errand,
                cents: u64,
                #[idem($order)] order: Option<u64>,
                #[idem($memo)] memo: u64,
            ) -> Result<usize, ToolError> {
                errand.run(Wording { charge: Charge { cents, order }, memo }).await
            }
        )*

        const TOOLS: &[Tool] = &[$(Tool { $($field: $value,)* ..Tool::PLAIN }),*];

        pub fn name(tool: Tool) -> &'static str {
            [$(stringify!($name)),*][TOOLS.iter().position(|it| *it == options(tool)).unwrap()]
        }

        pub async fn call(errand: &Errand, wording: Wording) -> Result<usize, ToolError> {
            let Wording { charge: Charge { cents, order }, memo } = wording;
            $(if options(errand.tool) == (Tool { $($field: $value,)* ..Tool::PLAIN }) {
                return Box::pin($name(errand, cents, order, memo)).await;
            })*
            unreachable!("no function is declared as {:?}", errand.tool)
        }
    };
}

tools! {
    #[idempotent()]
    plain(order: plain, memo: plain) is {}

    #[idempotent(classify = sort, verify = verify)]
    verified(order: plain, memo: plain) is { classifies: true, verifies: true }

    #[idempotent(classify = sort, provider_dedupes = "24h")]
    deduped(order: plain, memo: ignore) is {
        classifies: true, provider_dedupes: true, ignores_memo: true
    }

    #[idempotent(classify = sort, on_unknown = "ask_model")]
    asking(order: plain, memo: plain) is { classifies: true, on_unknown: OnUnknown::AskModel }

    #[idempotent(classify = sort, replan = "block")]
    blocking(order: plain, memo: plain) is { classifies: true, replan: Replan::Block }

    #[idempotent(classify = sort, resumable)]
    checkout(order: plain, memo: plain) is { classifies: true, has_parts: true }

    #[idempotent(verify = verify, once = "turn")]
    once_in_a_turn(order: plain, memo: plain) is {
        verifies: true, keying: Keying::Once(Once::Turn)
    }

    #[idempotent(classify = sort, once = "conversation")]
    once_in_a_conversation(order: plain, memo: ignore) is {
        classifies: true, ignores_memo: true, keying: Keying::Once(Once::Conversation)
    }

    #[idempotent(classify = sort, verify = verify, provider_dedupes = "24h")]
    keyed(order: key, memo: plain) is {
        classifies: true, verifies: true, provider_dedupes: true, keying: Keying::Business
    }
}

fn options(tool: Tool) -> Tool {
    Tool { is_declared_idempotent: false, ..tool }
}

async fn verify(errand: &Errand, first: &Run) -> Result<Verdict<usize>, ToolError> {
    errand.verify(&first.provider_key()).await
}

pub fn draw(world: &World) -> Tool {
    TOOLS[world.pick(0..TOOLS.len() as u64) as usize]
}

pub fn dispatch<'a>(
    step: &'a Step,
    errand: &'a Arc<Errand>,
    requests: &'a [Request],
) -> Answers<'a> {
    Box::pin(join_all(requests.iter().map(|it| in_step(step, it, call(errand, it.wording)))))
}
