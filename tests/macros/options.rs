//! Each option changes what a retry gets.

use std::time::Duration;

use idem::{Class, Error, Ledger, Turn, idempotent};

use crate::support::{Bank, Paid, PayError, attempt, ledger, refusal};

/// Makes a call in a step of its own, and shows the model what came of it.
fn seen(turn: &Turn, call: impl FnOnce() -> Paid) -> Paid {
    let step = turn.step();
    let result = step.scope_blocking(call);
    step.acknowledge();
    result
}

fn turn(ledger: &Ledger, conversation: &str, id: &str) -> Turn {
    ledger.turn(conversation, id).unwrap()
}

#[test]
fn classify_sorts_errors() {
    #[idempotent(classify = sort)]
    fn classified(#[idem(skip)] outcome: Paid) -> Paid {
        outcome
    }

    fn sort(error: &PayError) -> Class {
        if matches!(error, PayError::Declined) { Class::Failed } else { Class::NotApplied }
    }

    attempt(&ledger()).scope_blocking(|| {
        assert!(matches!(classified(Err(PayError::Lost)), Err(PayError::Lost)));
        assert!(matches!(classified(Err(PayError::Declined)), Err(PayError::Declined)));
        assert!(matches!(refusal(classified(Ok(1))), Error::Failed(_)));
    });
}

#[test]
fn classify_ok_sorts_failures_inside_ok() {
    #[idempotent(classify_ok = sort)]
    fn answered(#[idem(skip)] status: &str) -> Result<String, Error> {
        Ok(status.to_owned())
    }

    fn sort(status: &str) -> Option<Class> {
        (status == "busy").then_some(Class::NotApplied)
    }

    let statuses = ["busy", "created", "replaced"];
    let answers = attempt(&ledger()).scope_blocking(|| statuses.map(|s| answered(s).unwrap()));
    assert_eq!(answers, ["busy", "created", "created"]);
}

#[test]
fn map_err_converts_refusals() {
    #[idempotent(map_err = status)]
    fn mapped() -> Result<(), u16> {
        Err(504)
    }

    #[expect(clippy::needless_pass_by_value, reason = "`map_err` takes the error")]
    fn status(error: Error) -> u16 {
        if matches!(error, Error::Unknown(_)) { 409 } else { 500 }
    }

    assert_eq!(attempt(&ledger()).scope_blocking(|| [mapped(), mapped()]), [Err(504), Err(409)]);
}

#[test]
fn provider_dedupes_resends_one_key_inside_its_window() {
    #[idempotent(provider_dedupes = "24h")]
    fn deduped(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge_and_lose_the_reply()
    }

    let bank = Bank::default();
    attempt(&bank.world.ledger()).scope_blocking(|| {
        assert!(matches!(deduped(&bank), Err(PayError::Lost)));
        bank.world.advance(Duration::from_hours(23));
        assert!(matches!(deduped(&bank), Err(PayError::Lost)));
        bank.world.advance(Duration::from_hours(2));
        assert!(matches!(refusal(deduped(&bank)), Error::Unknown(_)));
    });
    assert!(matches!(&bank.provider_keys()[..], [first, second] if first == second));
}

#[test]
fn safe_to_repeat_runs_a_call_in_doubt_again() {
    #[idempotent(safe_to_repeat)]
    fn upsert(#[idem(skip)] outcome: Paid) -> Paid {
        outcome
    }

    attempt(&ledger()).scope_blocking(|| {
        assert!(matches!(upsert(Err(PayError::Lost)), Err(PayError::Lost)));
        assert_eq!([upsert(Ok(1)).unwrap(), upsert(Ok(2)).unwrap()], [1, 1]);
    });
}

#[tokio::test]
async fn resumable_runs_again_and_replays_finished_parts() {
    #[idempotent(resumable)]
    async fn checkout(#[idem(skip)] bank: &Bank, #[idem(skip)] breaks: bool) -> Paid {
        let number = idem::part("charge", async || bank.charge()).await?;
        if breaks { Err(PayError::Lost) } else { Ok(number) }
    }

    let (step, bank) = (attempt(&ledger()), Bank::default());
    assert!(matches!(step.scope(checkout(&bank, true)).await, Err(PayError::Lost)));
    assert_eq!(step.scope(checkout(&bank, false)).await.unwrap(), 1);
    assert_eq!(bank.charges(), 1);
}

#[test]
fn on_unknown_says_whether_an_informed_model_may_repeat() {
    #[idempotent(on_unknown = "ask_model")]
    fn asks(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge_and_lose_the_reply()
    }

    #[idempotent(on_unknown = "refuse")]
    fn refuses(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge_and_lose_the_reply()
    }

    let charges = [asks, refuses].map(|tool| {
        let (turn, bank) = (turn(&ledger(), "c", "t"), Bank::default());
        [(); 3].map(|()| seen(&turn, || tool(&bank)).map_err(|_| bank.charges()).unwrap_err())
    });
    assert_eq!(charges, [[1, 1, 2], [1, 1, 1]]);
}

#[test]
fn replan_says_what_a_reworded_retry_gets() {
    #[idempotent(replan = "hold")]
    fn held(#[idem(skip)] bank: &Bank, text: &str) -> Paid {
        bank.charge()
    }

    #[idempotent(replan = "block")]
    fn blocked(#[idem(skip)] bank: &Bank, text: &str) -> Paid {
        bank.charge()
    }

    #[idempotent(replan = "run")]
    fn unchecked(#[idem(skip)] bank: &Bank, text: &str) -> Paid {
        bank.charge()
    }

    let was_held = [held, blocked, unchecked].map(|tool| {
        let (ledger, bank) = (ledger(), Bank::default());
        assert_eq!(seen(&turn(&ledger, "c", "t"), || tool(&bank, "Hello")).unwrap(), 1);
        let retry = turn(&ledger, "c", "t");
        [(); 2].map(|()| {
            matches!(seen(&retry, || tool(&bank, "Hi")), Err(PayError::Idem(Error::Held(_))))
        })
    });
    assert_eq!(was_held, [[true, false], [true, true], [false, false]]);
}

#[test]
fn once_replays_within_its_scope_though_the_model_saw_the_result() {
    #[idempotent(once = "turn")]
    fn each_turn(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    #[idempotent(once = "conversation")]
    fn each_conversation(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    let numbers = [each_turn, each_conversation].map(|tool| {
        let (ledger, bank) = (ledger(), Bank::default());
        let first = turn(&ledger, "c1", "t1");
        let turns = [first.clone(), first, turn(&ledger, "c1", "t2"), turn(&ledger, "c2", "t1")];
        turns.map(|turn| seen(&turn, || tool(&bank)).unwrap())
    });
    assert_eq!(numbers, [[1, 1, 2, 3], [1, 1, 1, 2]]);
}

#[tokio::test]
async fn wait_bounds_how_long_a_duplicate_waits() {
    #[idempotent(wait = "5ms")]
    async fn slow(#[idem(skip)] body: impl Future<Output = Paid>) -> Paid {
        body.await
    }

    let (ledger, (started, is_started)) = (ledger(), tokio::sync::oneshot::channel());
    let owner = tokio::spawn(attempt(&ledger).scope(slow(async {
        started.send(()).unwrap();
        std::future::pending().await
    })));
    is_started.await.unwrap();
    // The ledger's own `wait` is a minute.
    let duplicate = attempt(&ledger).scope(slow(async { Ok(2) }));
    let answer = tokio::time::timeout(Duration::from_secs(30), duplicate).await.unwrap();
    assert!(matches!(refusal(answer), Error::InFlight(_)));
    owner.abort();
}

#[test]
fn timeout_must_fit_in_the_ledgers_retention() {
    #[idempotent(timeout = "30d")]
    fn fits() -> Paid {
        Ok(1)
    }

    #[idempotent(timeout = "30d 500ms")]
    fn outlasts() -> Paid {
        Ok(1)
    }

    attempt(&ledger()).scope_blocking(|| {
        assert_eq!(fits().unwrap(), 1);
        assert!(refusal(outlasts()).to_string().starts_with("`timeout` is 30days 500ms"));
    });
}
