//! Several calls in one response, and other hooks in the way.

use std::sync::Arc;
use std::time::Duration;

use idem::{Partial, Query, Resolution, State};
use idem_rig::Tools;
use rig_agent::agent::{
    DispatchAction, DispatchEvent, InvalidToolCallAction, InvalidToolCallContext, OutcomeAction,
    OutcomeEvent,
};
use rig_agent::core::error::{ErrorKind, ErrorReport};
use rig_agent::core::tool::ContextValue;
use rig_agent::test_utils::MockCompletionModel;
use rig_agent::tool::{ToolContext, ToolExecutionError};
use rig_agent::{AgentBuilder, AgentHook, HookContext};
use serde_json::json;
use tokio::sync::Barrier;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_calls_each_run_once_even_identical_ones() {
    let shop = Shop::new([
        charges(&["ada", "ada", "bob"]),
        outage(),
        charges(&["bob", "ada", "ada"]),
        done(),
    ]);
    *shop.bank.meeting.lock() = Some(Arc::new(Barrier::new(3)));
    shop.run().tool_concurrency(3).await.unwrap_err();
    let first: Vec<_> = shop.results().iter().map(|result| blocks(result).concat()).collect();

    *shop.bank.meeting.lock() = None;
    shop.run().tool_concurrency(3).await.unwrap();
    for (result, earlier) in shop.results().iter().zip([2, 0, 1]) {
        assert_replay(&blocks(result), &first[earlier]);
    }
    assert_eq!(shop.bank.customers().len(), 3);
}

#[tokio::test]
async fn a_new_call_is_not_held_by_a_replay_that_comes_after_it() {
    let shop = Shop::new([charge("ada"), outage(), charges(&["bob", "ada"]), done()]);
    shop.run().await.unwrap_err();
    shop.run().await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada", "bob"]);
}

struct SkipsAll;

impl AgentHook for SkipsAll {
    async fn on_dispatch(&self, _: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        event.tool_name().map_or(DispatchAction::Proceed, |_| DispatchAction::skip("not approved"))
    }

    async fn on_invalid_tool_call(
        &self,
        _: &HookContext,
        _: &InvalidToolCallContext,
    ) -> Option<InvalidToolCallAction> {
        Some(InvalidToolCallAction::Skip { reason: "no such tool".to_owned() })
    }
}

#[tokio::test]
async fn unknown_and_skipped_calls_leave_no_record() {
    let shop = Shop::new([asks("chrage", json!({})), charge("ada"), done()]);
    shop.run().add_hook(SkipsAll).await.unwrap();
    assert_eq!(shop.told(), ["not approved"]);
    assert!(shop.records().await.is_empty() && shop.bank.customers().is_empty());
}

#[tokio::test]
async fn arguments_that_do_not_parse_leave_no_doubt() {
    let shop = Shop::new([asks("charge", json!({"customer": 7})), charge("ada"), done()]);
    shop.run().await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada"]);
    let records = shop.records().await;
    assert!(records.contains(&State::NotApplied) && !records.contains(&State::Unknown));
}

#[tokio::test]
async fn arguments_that_a_sub_agent_cannot_parse_leave_no_doubt() {
    let clerk = MockCompletionModel::from_turns([done()]);
    let tool = AgentBuilder::new(clerk.clone()).name("clerk").build().into_tool().unwrap();
    let prompt = |prompt| asks("clerk", json!({"prompt": prompt}));
    let model = MockCompletionModel::from_turns([prompt(json!(7)), prompt(json!("Pay")), done()]);
    let agent = AgentBuilder::new(model).default_max_turns(9).dynamic_tool(tool).build();
    let ledger = idem::open("memory:").unwrap();
    let guard = Tools::new(&ledger).write("clerk", |tool| tool).guard(&agent).unwrap();
    agent.prompt("Delegate").add_hook(guard.turn("conversation", "1").unwrap()).await.unwrap();

    let records = ledger.records(Query::default()).await.unwrap().items;
    let count = |state| records.iter().filter(|record| record.state() == state).count();
    assert_eq!((count(State::NotApplied), count(State::Done), records.len()), (1, 1, 2));
    assert_eq!(clerk.requests().len(), 1);
}

/// Keeps the answer to the first response's calls from the model.
struct Withholds(fn(&OutcomeEvent<'_>) -> OutcomeAction);

impl AgentHook for Withholds {
    async fn on_outcome(&self, _: &HookContext, event: OutcomeEvent<'_>) -> OutcomeAction {
        if event.call_id.is_some() && event.turn == 1 {
            self.0(&event)
        } else {
            OutcomeAction::Proceed
        }
    }
}

#[tokio::test]
async fn a_result_that_a_hook_turned_into_an_error_is_not_acknowledged() {
    let shop = Shop::new([charge("ada"), charge("ada"), done()]);
    let hook =
        Withholds(|_| OutcomeAction::replace(Err(ErrorReport::new(ErrorKind::Other, "lost"))));
    shop.run().add_hook(hook).await.unwrap();
    assert_replay(&shop.told(), "ch_1");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_hold_that_a_hook_rewrote_still_holds() {
    let shop = Shop::new([charge("ada"), outage(), charge("Ada L."), charge("Ada L."), done()]);
    shop.run().await.unwrap_err();
    let hook = Withholds(|event| OutcomeAction::rewrite_tool_result(event, "an error"));
    shop.run().add_hook(hook).await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_remainder_that_a_hook_rewrote_has_not_been_seen() {
    let shop = Shop::new([charge("ada"), outage(), charge("ada"), charge("Ada L."), done()]);
    *shop.bank.next_error.lock() = Some(ToolExecutionError::other("timed out"));
    shop.run().await.unwrap_err();
    let lost = shop.ledger.records(Query::default()).await.unwrap().items.remove(0);
    let half = Resolution::Partly(Partial::new("half", json!({"customer": "bob"})).unwrap());
    shop.ledger.resolve(&lost, half, "on-call", "asked the bank").await.unwrap();

    let hook = Withholds(|event| OutcomeAction::rewrite_tool_result(event, "an error"));
    shop.run().add_hook(hook).await.unwrap();
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Payer(String);

impl ContextValue for Payer {
    const KEY: &'static str = "payer";
}

#[tokio::test]
async fn a_tool_keeps_its_context_and_its_json_result() {
    let charge_payer: Body = |bank, context, _| {
        Box::pin(async move {
            let Payer(payer) = context.require()?;
            Ok(json!({"id": bank.charge(&payer, "").await?}).into())
        })
    };
    let script = [charge("me"), outage(), charge("me"), done()];
    let shop = Shop::with_body(script, charge_payer, |tools| tools.write("charge", |tool| tool));
    let mut context = ToolContext::new();
    context.insert(Payer("ada".to_owned())).unwrap();
    shop.run().tool_context(context.clone()).await.unwrap_err();
    shop.run().tool_context(context).await.unwrap();
    assert_eq!(shop.results()[0].content[0].as_json(), Some(&json!({"id": "ch_1"})));
    assert_eq!(shop.bank.customers(), ["ada"]);
}

/// rig serves an agent's tools from whichever of its runs is being polled.
#[tokio::test]
async fn again_applies_to_its_own_run_and_not_to_one_beside_it() {
    let script = [charges(&["ada", "bob"]), done(), charge("bob"), charge("ada"), done(), done()];
    let shop = Shop::with_contract(script, |tool| tool.key("customer"));
    shop.run().await.unwrap();

    let meeting = Arc::new(Barrier::new(2));
    *shop.bank.meeting.lock() = Some(Arc::clone(&meeting));
    let beside = async {
        shop.run().await.unwrap();
        tokio::spawn(async move { meeting.wait().await });
    };
    let both = async { tokio::join!(biased; idem::again("message-2", shop.run()), beside) };
    let (again, ()) = tokio::time::timeout(Duration::from_mins(1), both)
        .await
        .expect("the run beside it should replay, and not wait at the bank");
    again.unwrap();
    assert_eq!(shop.bank.customers(), ["ada", "bob", "bob"]);
}
