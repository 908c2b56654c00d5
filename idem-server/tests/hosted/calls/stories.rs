//! Retries across turns and time. The client is its own provider: each `run` is an effect.

use std::cell::{Cell, RefCell};

use idem_core::{Query, Resolution};

use super::*;

const MINUTE: Duration = Duration::from_mins(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

struct Shop {
    client: Client,
    claims: Cell<u8>,
    /// The amount of each run.
    charged: RefCell<Vec<u64>>,
    /// How the next runs end, last first. The others succeed.
    reports: RefCell<Vec<Value>>,
    /// What `verify` says.
    finding: Cell<&'static str>,
    declared: Value,
}

/// An attempt at a turn.
struct Attempt {
    turn: &'static str,
    seen: Value,
}

fn attempt(turn: &'static str) -> Attempt {
    Attempt { turn, seen: json!({}) }
}

fn timed_out() -> Value {
    json!({"state": "unknown", "error": "timed out"})
}

impl Shop {
    async fn new(declared: Value, reports: impl Into<Vec<Value>>) -> Self {
        let (client, (claims, charged)) = (Client::start().await, Default::default());
        let mut reports = reports.into();
        reports.reverse();
        Self {
            client,
            claims,
            charged,
            reports: reports.into(),
            finding: "did_not".into(),
            declared,
        }
    }

    /// The call's last answer, which nobody is shown.
    async fn call(&self, attempt: &Attempt, cents: u64, extra: Value) -> Value {
        let mut verdict = Value::Null;
        loop {
            let number = self.claims.replace(self.claims.get() + 1);
            let call = with(with(charge(number, cents), self.declared.clone()), extra.clone());
            let more = json!({"turn": attempt.turn, "seen": attempt.seen, "verdict": verdict});
            let answer = self.client.begin(with(call, more)).await;
            match answer["answer"].as_str().unwrap() {
                "verify" => {
                    verdict = json!({"claim": claim(number), "key": answer["key"], "finding": self.finding.get(), "result": 1})
                }
                "run" => {
                    self.charged.borrow_mut().push(cents);
                    let report = self.reports.borrow_mut().pop();
                    let report = report.unwrap_or(json!({"state": "done", "result": cents}));
                    return self.client.settle(&answer, number, report).await;
                }
                _ => return answer,
            }
        }
    }

    async fn lost(&self, turn: &'static str, cents: u64) -> Value {
        self.call(&attempt(turn), cents, json!({})).await
    }

    /// Makes a call in a step of its own, and acknowledges it.
    async fn shown(&self, attempt: &mut Attempt, cents: u64) -> Value {
        let answer = self.call(attempt, cents, json!({})).await;
        for (name, keys) in answer["seen"].as_object().unwrap() {
            if name == "outcomes" {
                self.client.answer("/v1/receipts", json!({"outcomes": keys})).await;
            } else {
                let known = attempt.seen[name].as_array().cloned().unwrap_or_default();
                attempt.seen[name] = [&known[..], keys.as_array().unwrap()].concat().into();
            }
        }
        answer
    }

    fn charged(&self) -> Vec<u64> {
        self.charged.borrow().clone()
    }
}

#[track_caller]
fn assert_says(answer: &Value, kind: &str, words: &str) {
    let notice = answer["notice"].as_str().unwrap_or_default();
    assert!(answer["answer"] == kind && notice.contains(words), "{answer}");
}

#[tokio::test]
async fn the_calls_that_a_hold_had_no_room_for_go_on_holding() {
    let (shop, mut first) = (Shop::new(json!({}), []).await, attempt("1"));
    for cents in 1..=9 {
        shop.shown(&mut first, cents).await;
    }
    let mut retry = attempt("1");
    assert_says(&shop.shown(&mut retry, 80).await, "held", "there are more");
    assert_says(&shop.shown(&mut retry, 81).await, "held", r#"{"cents":8}"#);
    assert_eq!(shop.charged().len(), 9);
}

#[tokio::test]
async fn a_top_up_a_week_after_one_that_timed_out_is_held_with_its_age_and_then_runs() {
    for resolved_after in [Some(Duration::ZERO), Some(WEEK - MINUTE), None] {
        let policy = json!({"policy": {"verify": true, "verify_others": true}});
        let shop = Shop::new(policy, [timed_out()]).await;
        let Client { clock, ledger, .. } = &shop.client;
        shop.finding.set("happened");
        shop.lost("1", 20).await;
        if let Some(span) = resolved_after {
            clock.advance(span);
            let record = &ledger.records(Query::default()).await.unwrap().items[0];
            let done = Resolution::done(1).unwrap();
            ledger.resolve(record, done, "on-call", "the bank lists it").await.unwrap();
        }
        clock.advance(WEEK - resolved_after.unwrap_or_default());
        let mut later = attempt("2");
        assert_says(&shop.shown(&mut later, 20).await, "held", "(7d ago)");
        shop.shown(&mut later, 20).await;
        assert_eq!(shop.charged(), [20, 20]);
    }
}

#[tokio::test]
async fn an_outcome_that_reached_the_model_late_does_not_answer_a_later_turn() {
    for (state, retry, told) in
        [("done", 21, "held"), ("done", 20, "replay"), ("failed", 20, "failed")]
    {
        let shop = Shop::new(json!({}), [json!({"state": state, "result": 1})]).await;
        shop.lost("1", 20).await;
        assert_eq!(shop.shown(&mut attempt("1"), retry).await["answer"], told);
        shop.lost("2", 20).await;
        assert_eq!(shop.charged(), [20, 20]);
    }
}

#[tokio::test]
async fn try_again_under_a_new_turn_id_is_held_if_no_receipt_was_sent() {
    let shop = Shop::new(json!({}), []).await;
    shop.lost("1", 40).await;
    assert_says(&shop.lost("2", 40).await, "held", "acknowledge");
    assert_eq!(shop.charged(), [40]);
}

#[tokio::test]
async fn a_receipt_counts_only_from_its_own_tenant() {
    let shop = Shop::new(json!({}), []).await;
    let receipts = json!({"outcomes": shop.lost("1", 40).await["seen"]["outcomes"]});
    let stranger = shop.client.server.token("globex", Role::Agent).await;
    let request = client().post(format!("{}/v1/receipts", shop.client.url)).json(&receipts);
    assert_eq!(request.bearer_auth(stranger).send().await.unwrap().status(), 200);
    assert_eq!(shop.lost("2", 40).await["answer"], "held");

    shop.client.answer("/v1/receipts", receipts).await;
    shop.lost("3", 40).await;
    assert_eq!(shop.charged(), [40, 40]);
}

#[tokio::test]
async fn a_hold_whose_answer_was_lost_holds_again() {
    let shop = Shop::new(json!({}), []).await;
    shop.lost("1", 40).await;
    for reworded in [41, 42] {
        assert_eq!(shop.lost("1", reworded).await["answer"], "held");
    }
    assert_eq!(shop.charged(), [40]);
}

#[tokio::test]
async fn a_did_not_is_believed_after_five_minutes_and_a_decline_is_then_a_decline() {
    let declined = json!({"state": "failed", "error": "declined"});
    let shop = Shop::new(json!({"policy": {"verify": true}}), [timed_out(), declined]).await;
    shop.lost("1", 40).await;
    shop.client.clock.advance(2 * MINUTE);
    let early = shop.lost("1", 40).await;
    assert_says(&early, "unknown", "repeat it unchanged in 3m");
    assert_eq!((&early["ask_again_seconds"], shop.charged()), (&json!(180.0), vec![40]));

    shop.client.clock.advance(3 * MINUTE);
    assert_eq!(shop.lost("1", 40).await["state"], "failed");
    assert_eq!(shop.lost("1", 40).await["answer"], "failed");
    assert_eq!(shop.charged(), [40, 40]);
}

/// Such a client would look for its own 21, find none, and so disprove the 20.
#[tokio::test]
async fn a_client_is_asked_about_another_call_only_if_it_says_that_it_can_be() {
    let policy = json!({"verify": true, "settle_seconds": 0});
    let shop = Shop::new(json!({"policy": policy}), [timed_out()]).await;
    shop.lost("1", 20).await;
    assert_eq!(shop.lost("1", 21).await["answer"], "held");
    assert_eq!(shop.charged(), [20]);

    let policy = with(policy, json!({"verify_others": true}));
    let asked = shop.client.begin(with(charge(99, 21), json!({"policy": policy}))).await;
    let about = [&asked["answer"], &asked["other_call"], &asked["first_arguments"]];
    assert_eq!(json!(about), json!(["verify", true, {"cents": 20}]));
}

#[tokio::test]
async fn a_tool_that_never_read_its_provider_key_is_not_sent_again() {
    let unread = with(timed_out(), json!({"read_provider_key": false}));
    let shop = Shop::new(json!({"policy": {"provider_dedupes_seconds": 3600}}), [unread]).await;
    shop.lost("1", 40).await;
    let refusal = shop.lost("1", 40).await;
    assert_says(&refusal, "unknown", "never read its provider key");
    assert_eq!((&refusal["provider_key_unread"], shop.charged()), (&json!(true), vec![40]));
}

#[tokio::test]
async fn again_over_a_doubt_does_not_run() {
    let shop = Shop::new(json!({"business_key": "O7"}), [timed_out()]).await;
    shop.lost("1", 40).await;
    let repeat = shop.call(&attempt("2"), 40, json!({"again": "message-2"})).await;
    assert_eq!((&repeat["answer"], shop.charged()), (&json!("unknown"), vec![40]));
}

#[tokio::test]
async fn a_redelivered_update_does_not_overwrite_a_newer_one() {
    let shop = Shop::new(json!({"policy": {"safe_to_repeat": true}}), [timed_out()]).await;
    shop.lost("1", 100).await;
    let mut later = attempt("2");
    assert_eq!(shop.shown(&mut later, 250).await["answer"], "held");
    shop.shown(&mut later, 250).await;
    assert_says(&shop.lost("1", 100).await, "held", "250");
    assert_eq!(shop.charged(), [100, 250]);
}

#[tokio::test]
async fn a_replay_says_how_old_it_is() {
    let shop = Shop::new(json!({}), []).await;
    shop.lost("1", 40).await;
    shop.client.clock.advance(200 * MINUTE);
    let replay = shop.lost("1", 40).await;
    assert_says(&replay, "replay", "3h 20m ago");
    assert_eq!((&replay["age_seconds"], shop.charged()), (&json!(12_000.0), vec![40]));
}

#[tokio::test]
async fn a_hold_has_no_hidden_characters() {
    let report = json!({"state": "done", "result": "\u{202e}\u{200d}\u{e0041}"});
    let shop = Shop::new(json!({}), [report]).await;
    shop.lost("1", 40).await;
    let hold = shop.lost("1", 41).await;
    assert_says(&hold, "held", "\\u202e");
    assert!(hold["notice"].as_str().unwrap().is_ascii());
}
