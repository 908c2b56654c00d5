use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use idem::agent::Status::{Failed, NotApplied, Ran, Replayed, Unknown};
use idem::agent::Tool;
use idem::testing::World;
use idem::{OnUnknown, Verdict};
use serde_json::Value;

use crate::support::Trouble::{Busy, Declined, LostReply, Silence};
use crate::support::*;

#[tokio::test]
async fn a_read_is_retried_on_any_error_but_a_final_one() {
    let troubles: [(fn() -> Trouble, u32); 3] =
        [(|| LostReply, 4), (|| Busy(None), 4), (|| Declined, 1)];
    for (trouble, expected) in troubles {
        let tries = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&tries);
        let read = move |_: Value| {
            counter.fetch_add(1, Ordering::SeqCst);
            ready(Err::<(), _>(trouble()))
        };
        let agent = Agent::with(Tool::read("balance", read).classify(sort).retry(AT_ONCE.tries(4)));
        let result = agent.call("balance", "{}").await;
        assert_eq!((result.status, tries.load(Ordering::SeqCst)), (Failed, expected));
    }
}

#[tokio::test]
async fn a_write_without_a_recovery_is_retried_only_when_it_was_not_applied() {
    for (trouble, status, requests) in [
        (Busy(None), Ran, 2),
        (Declined, Failed, 1),
        (LostReply, Unknown, 1),
        (Silence, Unknown, 1),
    ] {
        let bank = Bank::with([trouble]);
        let agent = Agent::with(bank.tool().retry(AT_ONCE.timeout(BRIEF)));
        assert_eq!(
            (agent.call("charge", cents(1)).await.status, bank.requests()),
            (status, requests)
        );
    }
}

#[tokio::test]
async fn a_recovery_lets_a_lost_reply_and_a_timeout_be_retried() {
    let banks = [(); 2].map(|()| Bank::with([LostReply, Silence]));
    let tools = [banks[0].tool().provider_dedupes(DAY), banks[1].tool().safe_to_repeat()];
    for (bank, tool) in banks.iter().zip(tools) {
        let result = Agent::with(tool.retry(AT_ONCE.timeout(BRIEF))).call("charge", cents(1)).await;
        assert_eq!((result.status, bank.requests(), bank.charges()), (Ran, 3, 1));
    }
}

#[tokio::test]
async fn a_run_that_its_own_retry_confirms_is_not_called_a_replay() {
    let bank = Bank::with([LostReply]);
    let asked = bank.clone();
    let agent = Agent::with(bank.tool().verify(move |first| {
        ready(Ok(Verdict::Happened(asked.find(&first.provider_key()).unwrap())))
    }));
    let result = agent.call("charge", cents(1)).await;
    assert_eq!((result.status, result.notice, bank.requests()), (Ran, None, 1));
    assert_eq!(agent.call("charge", cents(1)).await.status, Replayed);
}

#[tokio::test]
async fn a_verify_that_cannot_tell_sends_nothing_and_the_tools_error_is_kept() {
    let bank = Bank::with([LostReply]);
    let agent = Agent::with(bank.tool().verify(|_| ready(Ok(Verdict::CannotTell))));
    let result = agent.call("charge", cents(1)).await;
    assert_eq!((result.status, bank.requests()), (Unknown, 1));
    assert_eq!(result.error.as_deref(), Some("the reply was lost"));
}

#[tokio::test]
async fn a_refusal_after_doubt_does_not_clear_it() {
    let bank = Bank::with([LostReply, Busy(None), Declined]);
    let result = Agent::with(bank.tool().provider_dedupes(DAY)).call("charge", cents(1)).await;
    assert_eq!((result.status, bank.requests(), bank.charges()), (Unknown, 3, 1));
}

#[tokio::test]
async fn the_tries_or_the_budget_end_the_retries() {
    for (retry, requests) in
        [(AT_ONCE.tries(5), 5), (AT_ONCE.tries(0), 1), (AT_ONCE.backoff(DAY, DAY), 1)]
    {
        let bank = Bank::with([(); 9].map(|()| Busy(None)));
        let result = Agent::with(bank.tool().retry(retry)).call("charge", cents(1)).await;
        assert_eq!((result.status, bank.requests()), (NotApplied, requests), "{retry:?}");
    }
}

#[tokio::test]
async fn retry_after_is_waited_out_unless_it_is_past_the_budget() {
    for (asked_for, status, requests) in [(Duration::from_secs(29), Ran, 2), (DAY, NotApplied, 1)] {
        let bank = Bank::with([Busy(Some(asked_for))]);
        let tool =
            bank.tool().retry_after(|trouble| if let Busy(wait) = trouble { *wait } else { None });
        let world = World::new();
        let started = world.now();
        let result = Agent::on(world.ledger(), tool).call("charge", cents(1)).await;
        assert_eq!((result.status, bank.requests()), (status, requests));
        assert_eq!(world.now().since(started) >= Some(asked_for), status == Ran);
    }
}

#[tokio::test]
async fn ask_model_runs_again_only_for_a_model_that_has_read_the_notice() {
    let bank = Bank::with([LostReply]);
    let agent = Agent::with(bank.tool().on_unknown(OnUnknown::AskModel));
    let step = agent.attempt();
    let notice = agent.call_in(&step, "charge", cents(1)).await.notice.unwrap();
    assert!(notice.as_str().contains("it will run again"), "{notice}");

    assert_eq!((agent.call("charge", cents(1)).await.status, bank.requests()), (Unknown, 1));
    step.acknowledge();
    let informed = agent.call_in(&step.turn().step(), "charge", cents(1)).await;
    assert_eq!((informed.status, bank.requests()), (Ran, 2));
}
