//! Each fault does what it says, and a dead process does nothing more.

use std::future::ready;
use std::time::Duration;

use anyhow::Result;
use idem::agent::{Tool, ToolCall, Toolbox};
use idem::testing::{Fault, NoReply, World};
use idem::{Query, State};
use serde_json::Value;

use super::bank::{Bank, pay_order};

fn states(world: &World) -> Vec<State> {
    let records = idem::blocking::block_on(world.ledger().records(Query::default())).unwrap();
    records.items.iter().map(|record| record.state()).collect()
}

#[test]
fn each_fault_leaves_what_a_real_one_would() {
    use Fault::{DieAfter, DieBefore, LoseReply, LoseRequest};
    use State::{Done, NotApplied, Pending, Unknown};
    for (point, fault, ending, charges, left) in [
        ("ledger.begin", LoseRequest, "error", 0, None),
        ("ledger.begin", LoseReply, "error", 0, Some(NotApplied)),
        ("ledger.begin", DieBefore, "death", 0, None),
        ("ledger.begin", DieAfter, "death", 0, Some(Pending)),
        ("charge", LoseRequest, "error", 0, Some(Unknown)),
        ("charge", LoseReply, "error", 1, Some(Unknown)),
        ("charge", DieBefore, "death", 0, Some(Pending)),
        ("charge", DieAfter, "death", 1, Some(Pending)),
        ("ledger.end", LoseRequest, "value", 1, Some(Done)),
        ("ledger.end", LoseReply, "value", 1, Some(Done)),
        ("ledger.end", DieBefore, "death", 1, Some(Pending)),
        ("ledger.end", DieAfter, "death", 1, Some(Done)),
    ] {
        let world = World::new();
        let bank = Bank::new(&world);
        world.inject(point, fault);
        let ended = match world.attempt_blocking(|_| pay_order(&bank, "O7")) {
            Ok(Ok(_)) => "value",
            Ok(Err(_)) => "error",
            Err(_) => "death",
        };
        // Time for any write that a destructor has left owing.
        world.advance(Duration::from_secs(1));
        let found = (ended, bank.charges(), states(&world).pop());
        assert_eq!(found, (ending, charges, left), "{fault:?} at {point}");
    }
}

#[test]
fn a_dead_process_renews_no_lease_and_its_ledger_takes_no_call() {
    let world = World::new();
    let (bank, old) = (Bank::new(&world), world.ledger());
    world.inject("charge", Fault::DieAfter);
    world.attempt_blocking(|_| pay_order(&bank, "O7")).unwrap_err();
    for state in [State::Pending, State::Pending, State::Unknown] {
        world.advance(Duration::from_secs(4));
        assert_eq!(states(&world), [state]);
    }
    let error = old.scope_blocking(|| pay_order(&bank, "O8")).unwrap_err();
    assert!(error.to_string().contains("process has died"), "{error}");
    assert_eq!(bank.charges(), 1);
}

#[test]
fn its_destructors_reach_no_service() {
    struct ChargesOnDrop(Bank);
    impl Drop for ChargesOnDrop {
        fn drop(&mut self) {
            assert!(self.0.charge().unwrap_err().is::<NoReply>());
        }
    }

    let world = World::new();
    let bank = Bank::new(&world);
    world.inject("charge", Fault::DieBefore);
    let attempt = world.attempt_blocking(|_| {
        let _cleanup = ChargesOnDrop(bank.clone());
        pay_order(&bank, "O7")
    });
    assert_eq!((attempt.is_err(), bank.charges()), (true, 0));
}

#[tokio::test]
async fn a_toolbox_that_catches_the_death_records_nothing_and_starts_nothing() {
    let world = World::new();
    let bank = Bank::new(&world);
    world.inject("charge", Fault::DieAfter);
    let attempt = world.attempt(async |ledger| {
        let bank = bank.clone();
        let tool = Tool::write("charge", move |_: Value| ready(bank.charge())).safe_to_repeat();
        let step = ledger.turn("conversation", "message")?.step();
        let calls = [ToolCall::new("a", "charge", "{}"), ToolCall::new("b", "charge", "{}")];
        anyhow::Ok(Toolbox::new(ledger).register(tool)?.dispatch(&step, &calls).await)
    });
    assert!(attempt.await.is_err());
    world.advance(Duration::from_secs(1));
    assert_eq!((bank.charges(), states(&world)), (1, vec![State::Pending]));
}

#[tokio::test]
async fn a_death_on_a_spawned_task_ends_an_attempt_that_waits_for_something_else() {
    let world = World::new();
    let bank = Bank::new(&world);
    world.inject("charge", Fault::DieAfter);
    let attempt = world.attempt(async |ledger| {
        let bank = bank.clone();
        tokio::spawn(ledger.scope(async move { pay_order(&bank, "O7") }));
        std::future::pending::<()>().await;
    });
    assert!(attempt.await.is_err());
    assert_eq!(bank.charges(), 1);
}

#[test]
fn a_ledger_that_outlives_its_world_says_so() -> Result<()> {
    let ledger = World::new().ledger();
    let error = ledger.call(idem::Key::business("pay", "O7")?).run_blocking(|| anyhow::Ok(()));
    assert!(error.unwrap_err().to_string().contains("`World` has been dropped"));
    Ok(())
}
