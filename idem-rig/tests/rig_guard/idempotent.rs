//! A tool that has `#[idempotent]` already.

use std::sync::Arc;

use idem::{Run, State, Verdict, idempotent};
use idem_rig::Tools;
use rig_agent::test_utils::{MockCompletionModel, MockTurn};
use rig_agent::tool::{Tool, ToolContext, ToolExecutionError};
use serde_json::Value;

use crate::support::*;

#[idempotent(name = "charge", verify = find_charge)]
async fn charge_card(#[idem(skip)] bank: &Bank, customer: &str) -> anyhow::Result<String> {
    Ok(bank.charge(customer, "").await?)
}

async fn find_charge(bank: &Bank, _: &Run) -> anyhow::Result<Verdict<String>> {
    Ok(Verdict::Happened(format!("found {}", bank.customers().len())))
}

#[idempotent]
async fn take_deposit(#[idem(skip)] bank: &Bank, customer: &str) -> anyhow::Result<String> {
    Ok(bank.charge(customer, "deposit").await?)
}

/// Calls the function that has the tool's own name, or else the one that has another.
struct Attributed<const SAME_NAME: bool>(Arc<Bank>);

impl<const SAME_NAME: bool> Tool for Attributed<SAME_NAME> {
    const NAME: &'static str = "charge";
    type Args = Args;
    type Output = String;
    type Error = ToolExecutionError;

    fn description(&self) -> String {
        "Charges a card".to_owned()
    }

    fn parameters(&self) -> Value {
        schema()
    }

    async fn call(&self, _: &mut ToolContext, args: Args) -> Result<String, Self::Error> {
        let charged = match SAME_NAME {
            true => charge_card(&self.0, &args.customer).await,
            false => take_deposit(&self.0, &args.customer).await,
        };
        charged.map_err(|error| ToolExecutionError::from_error(std::io::Error::other(error)))
    }
}

fn shop<const SAME_NAME: bool>(
    script: impl IntoIterator<Item = MockTurn>,
    declare: fn(Tools) -> Tools,
) -> Shop {
    Shop::build(MockCompletionModel::from_turns(script), Attributed::<SAME_NAME>, declare)
}

#[tokio::test]
async fn it_gets_one_record_and_its_notices_reach_the_model() {
    let script = [charge("ada"), outage(), charge("Ada L."), outage(), charge("ada"), done()];
    let shop = shop::<true>(script, |tools| tools.idempotent("charge"));
    shop.run().await.unwrap_err();
    shop.run().await.unwrap_err();
    assert!(shop.told().concat().contains("ch_1"), "{:?}", shop.told());
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "ch_1");
    assert_eq!(shop.bank.customers(), ["ada"]);
    assert_eq!(shop.records().await, [State::Done]);
}

#[tokio::test]
async fn it_keeps_its_own_recovery() {
    let script = [charge("ada"), charge("ada"), done()];
    let shop = shop::<true>(script, |tools| tools.idempotent("charge"));
    *shop.bank.next_error.lock() = Some(ToolExecutionError::timeout("timed out"));
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "found 1");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn declared_a_write_it_fails_the_run_before_a_second_record() {
    let script = || [charge("ada"), done()];
    for (shop, state) in [
        (shop::<true>(script(), |tools| tools.write("charge", |tool| tool)), State::NotApplied),
        (
            shop::<true>(script(), |tools| tools.write("charge", |tool| tool.resumable())),
            State::NotApplied,
        ),
        (shop::<false>(script(), |tools| tools.write("charge", |tool| tool)), State::Unknown),
    ] {
        let error = shop.run().await.unwrap_err().to_string();
        assert!(error.contains("declare the tool `idempotent`"), "{error}");
        assert!(shop.bank.customers().is_empty());
        assert_eq!(shop.records().await, [state]);
    }
}

#[tokio::test]
async fn a_resumable_write_may_call_one_as_a_part() {
    let script = [charge("ada"), done()];
    let shop = shop::<false>(script, |tools| tools.write("charge", |tool| tool.resumable()));
    shop.run().await.unwrap();
    assert_eq!(shop.bank.memos(), ["deposit"]);
}
