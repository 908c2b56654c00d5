//! A run fails after a charge, and the turn is tried again.

use futures_util::TryStreamExt;
use idem::{Once, Replan};
use rig_agent::test_utils::{MockCompletionModel, MockStreamEvent};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_retried_run_replays_the_charge_and_says_so() {
    let shop = Shop::new([charge("ada"), outage(), charge("ada"), done()]);
    shop.run().await.unwrap_err();
    assert_eq!(shop.told(), ["ch_1"]);
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "ch_1");
    assert!(!shop.results()[0].is_error);
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_clone_of_the_runner_is_a_retry() {
    let shop = Shop::new([charge("ada"), outage(), charge("ada"), done()]);
    let runner = shop.run();
    runner.clone().await.unwrap_err();
    runner.await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_reworded_retry_is_held_and_shown_the_first_charge() {
    let shop = Shop::new([charge("ada"), outage(), charge("Ada L."), done()]);
    shop.run().await.unwrap_err();
    shop.run().await.unwrap();
    let told = shop.told().concat();
    assert!(told.contains("ada") && told.contains("ch_1"), "{told}");
    assert!(shop.results()[0].is_error);
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_model_that_has_read_the_hold_may_insist_unless_the_tool_blocks() {
    for (replan, charged) in [(Replan::Hold, &["ada", "bob"][..]), (Replan::Block, &["ada"])] {
        let script = [charge("ada"), outage(), charge("bob"), charge("bob"), done()];
        let shop = Shop::with_contract(script, |tool| tool.replan(replan));
        shop.run().await.unwrap_err();
        shop.run().await.unwrap();
        assert_eq!(shop.bank.customers(), charged);
    }
}

#[tokio::test]
async fn an_ignored_argument_may_be_reworded() {
    let memo = |memo| asks("charge", json!({"customer": "ada", "memo": memo}));
    let shop = Shop::with_contract([memo("rent"), outage(), memo("the rent"), done()], |tool| {
        tool.ignore("memo")
    });
    shop.run().await.unwrap_err();
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "ch_1");
    assert_eq!(shop.bank.memos(), ["rent"]);
}

#[tokio::test]
async fn a_real_second_charge_runs_and_a_retry_replays_both() {
    let twice = || [charge("ada"), charge("ada")];
    let shop = Shop::new(twice().into_iter().chain([outage()]).chain(twice()).chain([done()]));
    shop.run().await.unwrap_err();
    assert_eq!(shop.told(), ["ch_2"]);
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "ch_2");
    assert_eq!(shop.bank.customers(), ["ada", "ada"]);
}

#[tokio::test]
async fn the_next_turn_charges_again_unless_the_contract_says_once() {
    type Contract = fn(idem_rig::Write) -> idem_rig::Write;
    let contracts: [(Contract, usize); 3] = [
        (|tool| tool, 2),
        (|tool| tool.once(Once::Conversation), 1),
        (|tool| tool.key("customer"), 1),
    ];
    for (contract, charges) in contracts {
        let shop = Shop::with_contract([charge("ada"), done(), charge("ada"), done()], contract);
        shop.run().await.unwrap();
        let next = shop.guard.turn("conversation", "message-2").unwrap();
        shop.agent.prompt("Again").add_hook(next).await.unwrap();
        assert_eq!(shop.bank.customers().len(), charges);
    }
}

#[tokio::test]
async fn namespaces_share_no_records() {
    let shop = Shop::new([charge("ada"), done(), charge("ada"), done()]);
    for tenant in ["acme", "globex"] {
        let hook = shop.guard.namespace(tenant).unwrap().turn("conversation", "message-1").unwrap();
        shop.agent.prompt("Take the payment").add_hook(hook).await.unwrap();
    }
    assert_eq!(shop.bank.customers(), ["ada", "ada"]);
}

#[tokio::test]
async fn a_streamed_retry_replays_and_then_charges_for_real() {
    let end = MockStreamEvent::final_response_with_default_usage;
    let charge =
        |id| vec![MockStreamEvent::tool_call(id, "charge", json!({"customer": "ada"})), end()];
    let cut = || vec![MockStreamEvent::text("I have"), MockStreamEvent::error("connection reset")];
    let done = vec![MockStreamEvent::text("Done."), end()];
    let script = [charge("a"), cut(), charge("b"), cut(), charge("c"), charge("c"), done];
    let model = MockCompletionModel::from_stream_turns(script);
    let shop = Shop::build(model, Charge::new, |tools| tools.write("charge", |tool| tool));
    let stream = async || shop.run().stream().try_for_each(async |_| Ok(())).await;

    stream().await.unwrap_err();
    stream().await.unwrap_err();
    assert_replay(&shop.told(), "ch_1");
    assert_eq!(shop.bank.customers(), ["ada"]);
    stream().await.unwrap();
    assert_eq!(shop.told(), ["ch_2"]);
    assert_eq!(shop.bank.customers(), ["ada", "ada"]);
}
