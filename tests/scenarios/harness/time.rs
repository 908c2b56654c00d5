//! A ledger's waits move the clock. Each of these would take minutes or hours if they slept.

use std::time::Duration;

use anyhow::Result;
use idem::agent::{Retry, Status, Tool, ToolCall, Toolbox};
use idem::testing::{Fault, Setup, World};
use idem::{Key, Ledger, Options, idempotent};
use serde_json::Value;

use super::bank::{Bank, pay_order};

const HOUR: Duration = Duration::from_hours(1);

#[test]
fn a_retry_at_once_waits_out_the_lease_and_settle_that_the_options_give() {
    let options = Options::new().lease(Duration::from_secs(20)).settle(HOUR).wait(2 * HOUR);
    let world = Setup::new().options(options).retry_after([Duration::ZERO]).world();
    let (bank, start) = (Bank::new(&world), world.now());
    world.inject("charge", Fault::DieBefore);
    assert_eq!(world.deliver_blocking(|_| pay_order(&bank, "O7")).unwrap(), 1);
    let waited = world.now().since(start).unwrap();
    assert!((HOUR..HOUR + Duration::from_secs(21)).contains(&waited), "{waited:?}");
}

#[test]
fn a_delivery_gives_up_with_its_last_error_after_its_last_pause() {
    let world = Setup::new().retry_after([HOUR, 2 * HOUR]).world();
    let (start, mut tries) = (world.now(), 0);
    let ending = world.deliver_blocking(|_| {
        tries += 1;
        Err::<(), _>(tries)
    });
    assert_eq!((ending, world.now().since(start)), (Err(3), Some(3 * HOUR)));
}

#[test]
fn a_live_process_keeps_its_lease_while_the_clock_moves() -> Result<()> {
    let world = World::new();
    let (ledger, key) = (world.ledger(), Key::business("render", "film")?);
    let rival = || ledger.call(key.clone()).wait(Duration::ZERO).run_blocking(|| Ok(()));
    ledger.call(key.clone()).run_blocking(|| {
        world.advance(HOUR / 2);
        assert!(matches!(rival(), Err(idem::Error::InFlight(_))));
        anyhow::Ok(())
    })?;
    Ok(())
}

#[test]
fn an_outcome_that_an_outage_delays_answers_the_retry_that_waits_for_it() -> Result<()> {
    #[idempotent]
    fn cuts_the_line(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Result<usize> {
        bank.charge().inspect(|_| bank.world.take_ledger_down())
    }

    let world = World::new();
    let bank = Bank::new(&world);
    assert_eq!(world.attempt_blocking(|_| cuts_the_line(&bank, "O7"))??, 1);
    world.restore_ledger();
    assert_eq!(world.attempt_blocking(|_| cuts_the_line(&bank, "O7"))??, 1);
    assert_eq!(bank.charges(), 1);
    Ok(())
}

#[tokio::test]
async fn a_tool_times_out_when_the_clock_says_so_and_not_for_being_asynchronous() -> Result<()> {
    for (takes, status) in [(HOUR / 4, Status::Ran), (HOUR / 2, Status::Unknown)] {
        let world = World::new();
        let clock = world.clone();
        let slow = move |_: Value| {
            clock.advance(takes);
            async {
                for _ in 0..100 {
                    tokio::task::yield_now().await;
                }
                anyhow::Ok(())
            }
        };
        let tool = Tool::write("slow", slow)
            .retry(Retry::never().timeout(HOUR / 4 + Duration::from_millis(1)));
        let dispatch = async |ledger: &Ledger| {
            let (toolbox, turn) = (Toolbox::new(ledger).register(tool)?, ledger.turn("c", "t")?);
            anyhow::Ok(toolbox.dispatch(&turn.step(), &[ToolCall::new("a", "slow", "{}")]).await)
        };
        assert_eq!(world.attempt(dispatch).await??[0].status, status);
    }
    Ok(())
}

#[test]
fn a_ledgers_verifier_settles_a_doubt_as_the_clock_moves() -> Result<()> {
    let world = World::new();
    let (bank, ledger) = (Bank::new(&world), world.ledger());
    let theirs = bank.clone();
    ledger.verifier("pay_order", move |run| std::future::ready(theirs.find(&run)))?;
    world.inject("charge", Fault::LoseReply);
    assert!(ledger.scope_blocking(|| pay_order(&bank, "O7")).is_err());
    world.advance(Duration::from_mins(2));
    let record = idem::blocking::block_on(ledger.latest(&Key::business("pay_order", "O7")?))?;
    assert_eq!(record.unwrap().state(), idem::State::Done);
    assert_eq!(world.deliver_blocking(|_| pay_order(&bank, "O7"))?, 1);
    Ok(())
}
