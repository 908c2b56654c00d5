//! A host that keeps rig's history, as JSON, and nothing else.

use futures_util::StreamExt;
use idem_rig::TranscriptHook;
use rig_agent::agent::{OutcomeAction, OutcomeEvent};
use rig_agent::core::message::Message;
use rig_agent::test_utils::{MockCompletionModel, MockStreamEvent};
use rig_agent::{AgentHook, AgentRun, HookContext};
use serde_json::json;

use crate::resume::awaiting_tools;
use crate::support::*;

fn hook(shop: &Shop, turn: &str) -> TranscriptHook {
    shop.guard.stamped("conversation", turn).unwrap()
}

/// The history after a run that began with `history`, unless the run fails.
async fn handle(shop: &Shop, turn: &str, history: &[Message]) -> Option<Vec<Message>> {
    let run = shop.agent.prompt("Go on").history(history.to_vec()).add_hook(hook(shop, turn));
    let added = run.await.ok()?.messages().to_vec();
    let stored = serde_json::to_string(&[history, &added].concat()).unwrap();
    Some(serde_json::from_str(&stored).unwrap())
}

#[tokio::test]
async fn a_repeat_runs_in_the_same_turn_or_the_next_if_the_history_has_the_result() {
    let shop = Shop::new(
        [[charge("ada"), done()], [charge("ada"), done()], [charge("ada"), done()]].concat(),
    );
    let mut history = Vec::new();
    for turn in ["message-1", "message-1", "message-2"] {
        history = handle(&shop, turn, &history).await.unwrap();
    }
    assert_eq!(shop.bank.customers(), ["ada"; 3]);
    assert_eq!(shop.told(), ["ch_3"]);
    assert!(json!(history).to_string().contains("idem1."));
    assert!(!json!(shop.model.requests()).to_string().contains("idem"));
}

#[tokio::test]
async fn a_run_that_saved_nothing_replays_under_its_id_and_is_held_under_another() {
    let script = [charge("ada"), outage(), charge("ada"), outage(), charge("Ada Lovelace"), done()];
    let shop = Shop::new(script.into_iter().chain([charge("Ada Lovelace"), done()]));
    assert!(handle(&shop, "message-1", &[]).await.is_none());
    assert!(handle(&shop, "message-1", &[]).await.is_none());
    assert_replay(&shop.told(), "ch_1");

    let history = handle(&shop, "message-2", &[]).await.unwrap();
    assert!(shop.told().concat().contains("was held"));
    assert_eq!(shop.bank.customers(), ["ada"]);
    handle(&shop, "message-3", &history).await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada", "Ada Lovelace"]);
}

#[tokio::test]
async fn a_run_that_is_resumed_ahead_of_its_tools_needs_only_itself() {
    let shop = Shop::new([charge("ada"), done(), done(), done()]);
    let history = handle(&shop, "message-1", &[]).await.unwrap();
    let paused =
        awaiting_tools(AgentRun::new("And again").with_history(history).max_turns(4), &["ada"]);

    let blind = shop.agent.resume(paused.clone()).add_hook(hook(&shop, "message-1")).await;
    assert!(blind.unwrap_err().to_string().contains(".resuming(&run)"));
    for _delivery in 0..2 {
        let hook = hook(&shop, "message-1").resuming(&paused);
        shop.agent.resume(paused.clone()).add_hook(hook).await.unwrap();
        assert_eq!(shop.bank.customers(), ["ada"; 2]);
    }
    assert_replay(&shop.told(), "ch_2");
}

#[tokio::test]
async fn two_lanes_each_charge_once_however_often_they_are_delivered() {
    let shop = Shop::new(std::iter::repeat_n([charge("ada"), done()], 4).flatten());
    for lane in ["left", "right", "left", "right"] {
        let hook = hook(&shop, "message-1").lane(lane).unwrap();
        shop.agent.prompt("Go on").add_hook(hook).await.unwrap();
    }
    assert_eq!(shop.bank.customers(), ["ada"; 2]);
}

struct Redact;

impl AgentHook for Redact {
    async fn on_outcome(&self, _: &HookContext, event: OutcomeEvent<'_>) -> OutcomeAction {
        OutcomeAction::rewrite_tool_result(&event, "charged")
    }
}

#[tokio::test]
async fn a_later_hook_that_rewrites_results_does_not_swallow_a_repeat_within_the_run() {
    let shop = Shop::new([charge("ada"), charge("ada"), done()]);
    shop.agent.prompt("Go on").add_hook(hook(&shop, "message-1")).add_hook(Redact).await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada"; 2]);
}

#[tokio::test]
async fn a_streamed_run_has_stamps_too() {
    let end = MockStreamEvent::final_response_with_default_usage;
    let call =
        |id| vec![MockStreamEvent::tool_call(id, "charge", json!({"customer": "ada"})), end()];
    let turns = [call("call_1"), call("call_2"), vec![MockStreamEvent::text("Done."), end()]];
    let model = MockCompletionModel::from_stream_turns(turns);
    let shop = Shop::build(model, Charge::new, |tools| tools.write("charge", |tool| tool));
    let mut stream = shop.agent.prompt("Go on").add_hook(hook(&shop, "message-1")).stream();
    while let Some(item) = stream.next().await {
        item.unwrap();
    }
    assert_eq!((shop.bank.customers().len(), shop.told()), (2, vec!["ch_2".to_owned()]));
}
