//! Retries across steps, turns and time, on a clock that the test moves.

use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use idem::agent::Status::{Failed, Held, Ran, Replayed, Unknown};
use idem::agent::{Request, Retry, Tool, ToolCall, ToolResult, Toolbox, Write};
use idem::testing::World;
use idem::{Key, Resolution, Step, Verdict};
use serde_json::{Value, json};

use crate::support::*;

const MINUTE: Duration = Duration::from_mins(1);

fn on_clock<A, T>(tool: Tool<Write, A, T, Trouble>) -> (Agent, World)
where
    A: serde::de::DeserializeOwned + 'static,
    T: serde::Serialize + 'static,
{
    let world = World::new();
    (Agent::on(world.ledger(), tool.retry(Retry::never())), world)
}

fn verified(bank: &Bank) -> Tool<Write, Charge, Paid, Trouble> {
    let books = bank.clone();
    bank.tool().verify(move |first| {
        ready(Ok(books.find(&first.provider_key()).map_or(Verdict::DidNot, Verdict::Happened)))
    })
}

fn request() -> Request {
    let request = json!({"request_id": "r", "operation": "charge", "idempotency_key": "k", "payload": cents(1)});
    serde_json::from_value(request).unwrap()
}

impl Agent {
    fn turn(&self, id: &str) -> Step {
        self.ledger.turn("conversation", id).unwrap().step()
    }

    /// Charges in `step`, shows the model the answer, and moves on to the next step.
    async fn shown(&self, step: &mut Step, amount: u64) -> ToolResult {
        let answer = self.call_in(step, "charge", cents(amount)).await;
        step.acknowledge();
        *step = step.turn().step();
        answer
    }
}

#[track_caller]
fn assert_says(answer: &ToolResult, status: idem::agent::Status, words: &str) {
    assert!(answer.status == status && answer.content().contains(words), "{answer:?}");
}

#[tokio::test]
async fn the_calls_that_a_hold_had_no_room_for_go_on_holding() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    let call = |amount: u64| ToolCall::new(amount.to_string(), "charge", cents(amount));
    agent.toolbox.dispatch(&agent.attempt(), &Vec::from_iter((1..=9).map(call))).await;
    let mut step = agent.attempt();
    assert_says(&agent.shown(&mut step, 80).await, Held, "there are more");
    assert_says(&agent.shown(&mut step, 81).await, Held, r#"{\"cents\":8,"#);
    assert_eq!(bank.charges(), 9);
}

#[tokio::test]
async fn a_top_up_a_week_after_one_that_timed_out_is_held_with_its_age_and_then_runs() {
    for resolved_after in [Some(Duration::ZERO), Some(7 * DAY - MINUTE), None] {
        let bank = Bank::with([Trouble::LostReply]);
        let (agent, clock) = on_clock(verified(&bank));
        agent.call("charge", cents(20)).await;
        if let Some(span) = resolved_after {
            clock.advance(span);
            let (record, done) = (&agent.records().await[0], Resolution::done(1).unwrap());
            agent.ledger.resolve(record, done, "on-call", "the bank lists it").await.unwrap();
        }
        clock.advance(7 * DAY - resolved_after.unwrap_or_default());
        let mut step = agent.turn("next week");
        assert_says(&agent.shown(&mut step, 20).await, Held, "(7d ago)");
        assert_eq!((agent.shown(&mut step, 20).await.status, bank.charges()), (Ran, 2));
    }
}

#[tokio::test]
async fn an_outcome_that_reached_the_model_late_does_not_answer_a_later_turn() {
    for (amount, outcome, status) in [
        (21, Resolution::done(1).unwrap(), Held),
        (20, Resolution::done(1).unwrap(), Replayed),
        (20, Resolution::Failed, Failed),
    ] {
        let bank = Bank::with([Trouble::Silence]);
        let agent = Agent::with(bank.tool());
        tokio::select! {
            _ = agent.call("charge", cents(20)) => unreachable!("the bank never answers"),
            () = async { while bank.requests() == 0 { tokio::task::yield_now().await } } => {}
        }
        agent.ledger.flush().await;
        let record = &agent.records().await[0];
        agent.ledger.resolve(record, outcome, "on-call", "the bank says so").await.unwrap();
        assert_eq!(agent.shown(&mut agent.attempt(), amount).await.status, status);
        assert_eq!(agent.shown(&mut agent.turn("later"), 20).await.status, Ran);
        assert_eq!(bank.requests(), 2);
    }
}

#[tokio::test]
async fn try_again_under_a_new_turn_id_is_held_if_the_step_was_never_acknowledged() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    agent.call("charge", cents(40)).await;
    assert_says(&agent.shown(&mut agent.turn("try again"), 40).await, Held, "acknowledge");
    assert_eq!(bank.charges(), 1);
}

#[tokio::test]
async fn a_hold_whose_caller_was_cancelled_is_not_seen() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    agent.call("charge", cents(40)).await;
    let step = agent.attempt();
    assert!(agent.call_in(&step, "charge", cents(41)).now_or_never().is_none());
    step.acknowledge();
    assert_eq!(agent.shown(&mut step.turn().step(), 42).await.status, Held);
    assert_eq!(bank.charges(), 1);
}

#[tokio::test]
async fn a_decline_after_a_believed_did_not_is_a_decline() {
    let troubles = Mutex::new(vec![Trouble::Declined, Trouble::LostReply]);
    let reserve = move |_: Value| ready(troubles.lock().unwrap().pop().map_or(Ok(()), Err));
    let tool = Tool::write("reserve", reserve).classify(sort);
    let (agent, clock) = on_clock(tool.verify(|_| ready(Ok(Verdict::DidNot))));
    assert_eq!(agent.call("reserve", "{}").await.status, Unknown);
    clock.advance(5 * MINUTE);
    for _ in 0..2 {
        assert_says(&agent.call("reserve", "{}").await, Failed, "declined");
    }
}

#[tokio::test]
async fn a_part_that_a_failed_run_left_behind_pays_nothing() {
    let (bank, left) = (Bank::default(), Arc::new(Mutex::new(None)));
    let (payer, spawned) = (bank.clone(), Arc::clone(&left));
    let order = move |Charge { cents, memo }| {
        let (bank, spawned) = (payer.clone(), Arc::clone(&spawned));
        async move {
            let pay = idem::part("pay", async move || bank.charge(cents, memo).await);
            if cents == 400 {
                *spawned.lock().unwrap() = Some(idem::current()?.scope(pay));
                return Err(Trouble::Busy(None));
            }
            pay.await
        }
    };
    let (agent, _clock) = on_clock(Tool::write("order", order).classify(sort));
    agent.call("order", cents(400)).await;
    let part = left.lock().unwrap().take().unwrap();
    assert!(tokio::spawn(part).await.unwrap().is_err());
    assert_says(&agent.call("order", cents(40)).await, Ran, r#""cents":40}"#);
    assert_eq!(bank.charges(), 1);
}

#[tokio::test]
async fn a_tool_that_never_read_its_provider_key_is_not_sent_again() {
    let sent = Arc::new(Mutex::new(0));
    let counter = Arc::clone(&sent);
    let charge = move |_: Value| {
        *counter.lock().unwrap() += 1;
        ready(Err::<(), _>(Trouble::LostReply))
    };
    let agent = Agent::with(Tool::write("charge", charge).provider_dedupes(DAY).retry(AT_ONCE));
    assert_says(&agent.call("charge", cents(1)).await, Unknown, "never read its provider key");
    assert_eq!(*sent.lock().unwrap(), 1);
    assert!(agent.toolbox.handle(&request()).await.body.contains("never read its provider key"));
    assert_eq!(*sent.lock().unwrap(), 2);
}

#[tokio::test]
async fn again_over_a_doubt_does_not_run() {
    let bank = Bank::with([Trouble::LostReply]);
    let agent = Agent::with(bank.tool().once(idem::Once::Conversation));
    agent.call("charge", cents(1)).await;
    let repeat = idem::again("message-9", agent.call("charge", cents(1))).await;
    assert_eq!((repeat.status, bank.requests()), (Unknown, 1));
}

#[tokio::test]
async fn a_redelivered_update_does_not_overwrite_a_newer_one() {
    let limits = Arc::new(Mutex::new(Vec::new()));
    let account = Arc::clone(&limits);
    let set_limit = move |Charge { cents, .. }| {
        let mut limits = account.lock().unwrap();
        limits.push(cents);
        ready(if limits.len() == 1 { Err(Trouble::LostReply) } else { Ok(()) })
    };
    let (agent, _clock) = on_clock(Tool::write("charge", set_limit).safe_to_repeat());
    agent.call("charge", cents(100)).await;
    let mut later = agent.turn("later");
    assert_eq!(agent.shown(&mut later, 250).await.status, Held);
    assert_eq!(agent.shown(&mut later, 250).await.status, Ran);
    assert_says(&agent.call("charge", cents(100)).await, Held, "250");
    assert_eq!(*limits.lock().unwrap(), [100, 250]);
}

#[tokio::test]
async fn a_call_that_a_tenants_tool_spawns_without_its_scope_is_refused() {
    let (ledger, bank) = (idem::open("memory:").unwrap(), Bank::default());
    idem::init(ledger.clone()).unwrap();
    let payer = bank.clone();
    let refund = move |_: Value| {
        let (bank, key) = (payer.clone(), Key::business("refund", "O1").unwrap());
        let refund = idem::run(key, async move || bank.charge(1, String::new()).await);
        tokio::spawn(refund).map(Result::unwrap)
    };
    let toolbox = Toolbox::new(&ledger).register(Tool::write("cancel", refund)).unwrap();
    for tenant in ["acme", "globex"] {
        let agent = Agent { ledger: ledger.namespace(tenant).unwrap(), toolbox: toolbox.clone() };
        assert_says(&agent.call("cancel", "{}").await, Unknown, "inside any spawned task");
    }
    assert_eq!(bank.requests(), 0);
}

#[tokio::test]
async fn a_request_that_waits_in_a_gateway_is_not_sent_again() {
    for in_envelope in [false, true] {
        let (bank, has_landed) = (Bank::with([Trouble::LostReply]), Arc::new(Mutex::new(false)));
        let (books, gateway) = (bank.clone(), Arc::clone(&has_landed));
        let (agent, clock) = on_clock(bank.tool().verify(move |first| {
            let found = books.find(&first.provider_key()).filter(|_| *gateway.lock().unwrap());
            ready(Ok(found.map_or(Verdict::DidNot, Verdict::Happened)))
        }));
        let status = async || match in_envelope {
            true => agent.toolbox.handle(&request()).await.status,
            false => agent.call("charge", cents(1)).await.status,
        };
        assert_eq!(status().await, Unknown);
        clock.advance(MINUTE);
        if in_envelope {
            assert_eq!(agent.toolbox.handle(&request()).await.ask_again_in, Some(4 * MINUTE));
        } else {
            assert_says(&agent.call("charge", cents(1)).await, Unknown, "unchanged in 4m");
        }
        clock.advance(MINUTE);
        *has_landed.lock().unwrap() = true;
        assert_eq!((status().await, bank.requests()), (Replayed, 1));
    }
}

#[tokio::test]
async fn a_replay_says_how_old_it_is() {
    let bank = Bank::default();
    let payer = bank.clone();
    let own_key = Tool::write("charge", move |_: Value| payer.clone().charge(1, String::new()));
    for (agent, clock) in [on_clock(bank.tool()), on_clock(own_key.key("cents"))] {
        assert_eq!(agent.toolbox.handle(&request()).await.age, None);
        agent.call("charge", cents(1)).await;
        clock.advance(200 * MINUTE);
        assert_says(&agent.call("charge", cents(1)).await, Replayed, "3h 20m ago");
        assert_eq!(agent.toolbox.handle(&request()).await.age, Some(200 * MINUTE));
    }
    assert_eq!(bank.charges(), 3);
}

#[tokio::test]
async fn what_idem_tells_the_model_has_no_hidden_characters() {
    const HIDDEN: &str = "\u{200b}\u{200d}\u{202e}\u{e0041}\u{fe0f}";
    let echo = |arguments: Value| ready(Ok::<_, Trouble>(arguments));
    for tool in [Tool::write("echo", echo), Tool::write("echo", echo).key("id")] {
        let agent = Agent::with(tool);
        agent.call("echo", json!({"id": HIDDEN, HIDDEN: 1})).await;
        for answer in [
            agent.call("echo", json!({"id": HIDDEN, HIDDEN: 2})).await,
            agent.call(HIDDEN, "{}").await,
            agent.call("echo", format!(r#"{{"{HIDDEN}": 1, "{HIDDEN}": 2}}"#)).await,
        ] {
            let text = answer.content();
            assert!(text.contains("202e") && !text.contains(|c| HIDDEN.contains(c)), "{text}");
        }
    }
}
