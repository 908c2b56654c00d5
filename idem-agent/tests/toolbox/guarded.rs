use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use idem::agent::Status::{Failed, Held, Ran, Replayed, Unknown};
use idem::agent::{Idempotent, Retry, Tool, ToolCall, Toolbox};
use idem::{Run, Verdict, idempotent};
use serde_json::{Value, json};

use crate::support::*;

#[idempotent(name = "own_charge", classify = sort, verify = look_up)]
pub async fn charge(#[idem(skip)] bank: Bank, cents: u64) -> Result<Paid, Trouble> {
    bank.charge(cents, String::new()).await
}

async fn look_up(bank: &Bank, first: &Run) -> Result<Verdict<Paid>, Trouble> {
    Ok(bank.find(&first.provider_key()).map_or(Verdict::CannotTell, Verdict::Happened))
}

pub fn tool(bank: &Bank) -> Tool<Idempotent, Charge, Paid, Trouble> {
    let bank = bank.clone();
    Tool::idempotent("charge", move |Charge { cents, .. }| charge(bank.clone(), cents))
        .retry(AT_ONCE)
}

#[tokio::test]
async fn it_keeps_its_recovery_and_gets_one_record() {
    let bank = Bank::with([Trouble::LostReply]);
    let agent = Agent::with(tool(&bank).retry(Retry::never()));
    let first = agent.call("charge", cents(4)).await;
    assert_eq!((first.status, first.error.as_deref()), (Unknown, Some("the reply was lost")));
    assert_eq!(agent.call("charge", cents(4)).await.status, Replayed);
    assert_eq!(agent.call("charge", cents(5)).await.status, Held);
    let records = agent.records().await;
    assert_eq!((records.len(), records[0].tool(), bank.requests()), (1, "own_charge", 1));
}

#[tokio::test]
async fn it_is_retried_as_its_own_declarations_allow() {
    for (trouble, status, requests) in [
        (Trouble::Busy(None), Ran, 2),
        (Trouble::Declined, Failed, 1),
        (Trouble::LostReply, Ran, 1),
    ] {
        let bank = Bank::with([trouble]);
        let result = Agent::with(tool(&bank)).call("charge", cents(4)).await;
        assert_eq!((result.status, bank.requests()), (status, requests));
    }
}

#[tokio::test]
async fn its_reordered_batch_is_not_held() {
    let bank = Bank::default();
    let agent = Agent::with(tool(&bank));
    let call = |amount: u64| ToolCall::new(amount.to_string(), "charge", cents(amount));
    agent.toolbox.dispatch(&agent.attempt(), &[1, 2].map(call)).await;
    let retried = agent.toolbox.dispatch(&agent.attempt(), &[3, 2, 1].map(call)).await;
    assert_eq!((statuses(&retried), bank.charges()), (vec![Ran, Replayed, Replayed], 3));
}

#[tokio::test]
async fn one_that_times_out_with_no_guard_in_sight_is_not_called_a_failure() {
    let hang = |_: Value| std::future::pending::<anyhow::Result<()>>();
    let agent = Agent::with(Tool::idempotent("hang", hang).retry(AT_ONCE.timeout(BRIEF)));
    assert_eq!(agent.call("hang", "{}").await.status, Unknown);
}

#[tokio::test]
async fn one_that_lacks_the_attribute_is_guarded_all_the_same() {
    let sent = Arc::new(AtomicUsize::new(0));
    let agent = Agent::with(unguarded(&sent));
    let to = |name: &str| json!({"to": name});
    assert_eq!(agent.call("send", to("ada")).await.content(), r#"{"result":0}"#);
    assert_eq!(agent.call("send", to("Ada L.")).await.status, Held);

    let restarted = Toolbox::new(&agent.ledger).register(unguarded(&sent)).unwrap();
    let agent = Agent { toolbox: restarted, ..agent };
    let step = agent.attempt();
    assert_eq!(agent.call_in(&step, "send", to("ada")).await.status, Replayed);
    assert_eq!(sent.load(Ordering::SeqCst), 1);
    assert!(!format!("{:?}", agent.records().await).contains("\"ada\""));

    step.acknowledge();
    assert_eq!(agent.call_in(&step.turn().step(), "send", to("ada")).await.status, Ran);
}

/// Sends, and loses the reply if it is to nobody.
fn unguarded(sent: &Arc<AtomicUsize>) -> Tool<Idempotent, Value, usize, Trouble> {
    let sent = Arc::clone(sent);
    Tool::idempotent("send", move |mail: Value| {
        let number = sent.fetch_add(1, Ordering::SeqCst);
        ready(mail.get("to").map(|_| number).ok_or(Trouble::LostReply))
    })
}

#[tokio::test]
async fn one_that_lacks_the_attribute_and_fails_is_in_doubt() {
    let sent = Arc::new(AtomicUsize::new(0));
    let agent = Agent::with(unguarded(&sent));
    let request = json!({"request_id": "r", "operation": "send", "idempotency_key": "k"});
    let request = serde_json::from_value(request).unwrap();
    for _ in 0..2 {
        assert_eq!(agent.call("send", "{}").await.status, Unknown);
        assert_eq!(agent.toolbox.handle(&request).await.status, Unknown);
    }
    assert_eq!(sent.load(Ordering::SeqCst), 2);
}

#[tokio::test]
async fn a_new_process_does_not_hold_its_reordered_batch() {
    let bank = Bank::default();
    let agent = Agent::with(tool(&bank));
    let call = |amount: u64| ToolCall::new(amount.to_string(), "charge", cents(amount));
    agent.toolbox.dispatch(&agent.attempt(), &[1, 2].map(call)).await;
    let restarted = Toolbox::new(&agent.ledger).register(tool(&bank)).unwrap();
    let retried = restarted.dispatch(&agent.attempt(), &[3, 2, 1].map(call)).await;
    assert_eq!((statuses(&retried), bank.charges()), (vec![Ran, Replayed, Replayed], 3));
}

#[tokio::test]
async fn one_that_has_the_attribute_may_stop_short_of_it() {
    let bank = Bank::default();
    let payer = bank.clone();
    let run = move |Charge { cents, .. }| {
        let bank = payer.clone();
        async move {
            match cents {
                0 => Ok(None),
                1000.. => Err(Trouble::Declined),
                _ => charge(bank, cents).await.map(Some),
            }
        }
    };
    let agent = Agent::with(
        Tool::idempotent("charge", run).not_applied_if(|error| matches!(error, Trouble::Declined)),
    );
    for (amount, status) in [(1000, Failed), (4, Ran), (0, Ran), (1000, Failed), (4, Replayed)] {
        assert_eq!(agent.call("charge", cents(amount)).await.status, status);
    }
    assert_eq!(bank.charges(), 1);
}
