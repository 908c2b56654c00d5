//! A tool that has `#[idempotent]` already.

use idem::{Run, State, Verdict, idempotent};
use rig_agent::test_utils::MockCompletionModel;
use rig_agent::tool::ToolExecutionError;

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

/// Calls the function that has the tool's own name.
const SAME_NAME: Body =
    |bank, _, args| Box::pin(async move { for_rig(charge_card(bank, &args.customer).await) });

const OTHER_NAME: Body =
    |bank, _, args| Box::pin(async move { for_rig(take_deposit(bank, &args.customer).await) });

/// Words an error as its output, as many tools do.
const NEVER_FAILS: Body = |bank, _, args| {
    Box::pin(async move {
        let charged = charge_card(bank, &args.customer).await;
        Ok(charged.unwrap_or_else(|error| error.to_string()).into())
    })
};

fn for_rig(charged: anyhow::Result<String>) -> Charged {
    let charged = charged.map(Into::into);
    charged.map_err(|error| ToolExecutionError::from_error(std::io::Error::other(error)))
}

#[tokio::test]
async fn it_gets_one_record_and_its_notices_reach_the_model() {
    let script = [charge("ada"), outage(), charge("Ada L."), outage(), charge("ada"), done()];
    let shop = Shop::with_body(script, SAME_NAME, |tools| tools.idempotent("charge"));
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
    let shop = Shop::with_body(script, SAME_NAME, |tools| tools.idempotent("charge"));
    *shop.bank.next_error.lock() = Some(ToolExecutionError::timeout("timed out"));
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "found 1");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn declared_a_write_it_fails_the_run_before_a_second_record() {
    for (body, is_resumable, state) in [
        (SAME_NAME, false, State::NotApplied),
        (SAME_NAME, true, State::NotApplied),
        (NEVER_FAILS, false, State::NotApplied),
        (OTHER_NAME, false, State::Unknown),
    ] {
        let shop = Shop::with_body([charge("ada"), done()], body, |tools| {
            tools.write("charge", |tool| if is_resumable { tool.resumable() } else { tool })
        });
        let error = shop.run().await.unwrap_err().to_string();
        assert!(error.contains("declare the tool `idempotent`"), "{error}");
        assert!(shop.bank.customers().is_empty());
        assert_eq!(shop.records().await, [state]);
    }
}

#[tokio::test]
async fn a_resumable_write_may_call_one_as_a_part() {
    let script = [charge("ada"), done()];
    let shop =
        Shop::with_body(script, OTHER_NAME, |tools| tools.write("charge", |tool| tool.resumable()));
    shop.run().await.unwrap();
    assert_eq!(shop.bank.memos(), ["deposit"]);
}

#[tokio::test]
async fn a_tool_that_lacks_the_attribute_is_guarded_all_the_same() {
    let model = MockCompletionModel::from_turns([charge("ada"), outage(), charge("ada"), done()]);
    let shop = Shop::build(model, Charge::new, |tools| tools.idempotent("charge"));
    shop.run().await.unwrap_err();
    assert_eq!(shop.told(), ["ch_1"]);
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "ch_1");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_tool_that_lacks_the_attribute_and_times_out_is_in_doubt() {
    let unparsed = asks("charge", serde_json::json!({"customer": 7}));
    let model = MockCompletionModel::from_turns([unparsed, charge("ada"), charge("ada"), done()]);
    let shop = Shop::build(model, Charge::new, |tools| tools.idempotent("charge"));
    crate::doubt::time_out(&shop);
    shop.run().await.unwrap();
    assert!(shop.told()[0].contains("may or may not"), "{:?}", shop.told());
    assert_eq!(shop.bank.customers(), ["ada"]);
}
