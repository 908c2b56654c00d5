use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use idem::agent::Status::{Held, Invalid, Ran, Replayed, Unknown};
use idem::agent::{Tool, ToolCall};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::*;

fn charges(amounts: impl IntoIterator<Item = u64>) -> Vec<ToolCall> {
    let call = |(at, amount)| ToolCall::new(format!("call_{at}"), "charge", cents(amount));
    amounts.into_iter().enumerate().map(call).collect()
}

#[tokio::test]
async fn a_read_runs_every_time_and_leaves_no_record() {
    let reads = AtomicU32::new(0);
    let agent = Agent::with(Tool::read("balance", move |_: Value| {
        std::future::ready(anyhow::Ok(reads.fetch_add(1, Ordering::SeqCst)))
    }));
    let step = agent.attempt();
    assert_eq!(agent.call_in(&step, "balance", "{}").await.content(), r#"{"result":0}"#);
    assert_eq!(agent.call_in(&step, "balance", "{}").await.content(), r#"{"result":1}"#);
    assert!(agent.records().await.is_empty() && step.receipts().is_empty());
}

#[tokio::test]
async fn a_whole_response_runs_at_once_and_is_answered_in_order() {
    let barrier = Arc::new(Barrier::new(40));
    let meet = move |Charge { cents, .. }| {
        let barrier = Arc::clone(&barrier);
        async move {
            barrier.wait().await;
            anyhow::Ok(cents)
        }
    };
    let mut agent = Agent::with(Tool::write("charge", meet.clone()));
    agent.toolbox = agent.toolbox.register(Tool::read("quote", meet)).unwrap();
    let mut calls = charges(0..39);
    calls.push(ToolCall::new("call_39", "quote", cents(39)));

    let results = agent.toolbox.dispatch(&agent.attempt(), &calls).await;
    assert_eq!(statuses(&results), [Ran; 40]);
    for (at, result) in results.iter().enumerate() {
        assert_eq!(result.call_id, format!("call_{at}"));
        assert_eq!(result.content(), json!({"result": at}).to_string());
    }
}

#[tokio::test]
async fn a_reordered_batch_with_a_new_call_in_front_is_not_held() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    agent.toolbox.dispatch(&agent.attempt(), &charges([1, 2])).await;
    let retried = agent.toolbox.dispatch(&agent.attempt(), &charges([3, 2, 1])).await;
    assert_eq!((statuses(&retried), bank.charges()), (vec![Ran, Replayed, Replayed], 3));
}

#[tokio::test]
async fn a_model_that_asks_twice_in_one_response_is_charged_twice_and_no_more() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    for status in [Ran, Replayed] {
        let results = agent.toolbox.dispatch(&agent.attempt(), &charges([5, 5])).await;
        assert_eq!((statuses(&results), bank.charges()), (vec![status; 2], 2));
    }
}

#[tokio::test]
async fn a_reworded_retry_is_held_until_the_model_has_read_the_hold() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    agent.call("charge", cents(1)).await;
    let step = agent.attempt();
    assert_eq!((agent.call_in(&step, "charge", cents(2)).await.status, bank.charges()), (Held, 1));
    step.acknowledge();
    let informed = agent.call_in(&step.turn().step(), "charge", cents(2)).await;
    assert_eq!((informed.status, bank.charges()), (Ran, 2));
}

#[tokio::test]
async fn a_panic_a_timeout_or_a_bad_call_spoils_no_other() {
    let bank = Bank::default();
    let mut agent = Agent::with(bank.tool());
    let explode = async |_: Value| -> anyhow::Result<()> { panic!("on purpose") };
    let hang = |_: Value| std::future::pending::<anyhow::Result<()>>();
    agent.toolbox = (agent.toolbox.register(Tool::write("explode", explode)).unwrap())
        .register(Tool::write("hang", hang).retry(AT_ONCE.timeout(BRIEF)))
        .unwrap();
    let calls =
        ["explode", "hang", "absent", "charge"].map(|name| ToolCall::new(name, name, cents(1)));

    let results = agent.toolbox.dispatch(&agent.attempt(), &calls).await;
    assert_eq!(statuses(&results), [Unknown, Unknown, Invalid, Ran]);
    assert_eq!(results[0].error.as_deref(), Some("the tool panicked"));
    assert_eq!(results[1].error.as_deref(), Some("the tool did not answer within 20ms"));
    assert_eq!((bank.charges(), agent.records().await.len()), (1, 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_attempts_can_be_spawned_and_charge_once() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    let attempts = [(); 8].map(|()| {
        let (toolbox, step) = (agent.toolbox.clone(), agent.attempt());
        tokio::spawn(async move { toolbox.dispatch(&step, &charges([1])).await })
    });
    for attempt in attempts {
        assert!(!attempt.await.unwrap()[0].is_error());
    }
    assert_eq!(bank.requests(), 1);
}

#[test]
fn dispatch_and_its_retries_need_no_runtime() {
    let bank = Bank::with([Trouble::Busy(None)]);
    let agent = Agent::with(bank.tool().retry(AT_ONCE.backoff(BRIEF, BRIEF).timeout(DAY)));
    let results = agent.toolbox.dispatch_blocking(&agent.attempt(), &charges([1]));
    assert_eq!((statuses(&results), bank.requests()), (vec![Ran], 2));
}

#[tokio::test]
async fn identical_calls_that_have_no_ids_each_run_and_each_replay() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    let calls = [40, 40].map(|amount| ToolCall::new("", "charge", cents(amount)));
    for status in [Ran, Replayed] {
        let results = agent.toolbox.dispatch(&agent.attempt(), &calls).await;
        assert_eq!(statuses(&results), [status, status]);
    }
    assert_eq!(bank.charges(), 2);
}
