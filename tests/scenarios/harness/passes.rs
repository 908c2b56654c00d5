//! Tools that are sound pass an exploration, in each form that a tool can take.

use std::time::Duration;

use anyhow::{Result, ensure};
use idem::agent::{Tool, ToolCall, Toolbox};
use idem::testing::{Setup, World, explore, explore_blocking};
use idem::{Key, idempotent};
use serde_json::Value;

use super::bank::{Bank, pay_order};

const DAY: Duration = Duration::from_hours(24);

pub fn a_verified_charge(world: &World) {
    let bank = Bank::new(world);
    assert_eq!(world.deliver_blocking(|_| pay_order(&bank, "O7")).unwrap(), 1);
    assert_eq!(bank.charges(), 1);
}

#[test]
fn a_call_meets_every_fault_at_its_claim_its_request_its_outcome_and_its_return() {
    let mut expected = vec![String::new()];
    for point in ["ledger.begin#1", "charge#1", "ledger.end#1"] {
        let faults = ["lose-reply", "lose-request", "die-after", "die-before"];
        expected.extend(faults.map(|fault| format!("{fault} {point}")));
    }
    expected.extend(["die-after return#1".into(), "die-before return#1".into()]);
    let runs = explore_blocking(a_verified_charge);
    assert_eq!(Vec::from_iter(runs.iter().map(|faults| faults.join(", "))), expected);
}

#[test]
fn a_second_fault_meets_the_recovery_from_the_first() {
    let runs = Setup::new().faults_per_run(2).explore_blocking(a_verified_charge);
    assert!(runs.iter().any(|faults| faults == &["lose-reply charge#1", "die-after find#1"]));
    assert!(runs.iter().all(|faults| faults.len() <= 2));
}

#[tokio::test]
async fn an_agents_real_repeat_runs_and_its_retries_do_not() {
    #[idempotent(provider_dedupes = "24h")]
    async fn add_twenty(#[idem(skip)] bank: &Bank, cents: u64) -> Result<usize> {
        bank.charge_once().await
    }

    let runs = explore(async |world| {
        let bank = Bank::new(world);
        let delivery = world.deliver(async |ledger| {
            let (turn, mut numbers) = (ledger.turn("conversation", "message")?, Vec::new());
            for _ in 0..2 {
                let step = turn.step();
                numbers.push(step.scope(add_twenty(&bank, 20)).await?);
                step.acknowledge();
            }
            anyhow::Ok(numbers)
        });
        assert_eq!((delivery.await.unwrap(), bank.charges()), (vec![1, 2], 2));
    })
    .await;
    // Receipts are written in the background.
    assert!(runs.iter().any(|faults| faults == &["die-before ledger.note#1"]), "{runs:?}");
}

#[test]
fn a_closure_with_parts_needs_no_runtime() {
    idem::blocking::block_on(explore(async |world| {
        let bank = Bank::new(world);
        let part = |label| {
            let part = idem::call(Key::part(label)?).verify_blocking(|run| bank.find(run));
            anyhow::Ok(part.run_blocking(|| bank.charge())?.value)
        };
        let delivery = world.deliver(async |ledger| {
            let call = ledger.call(Key::business("book", "trip-1")?).resumable();
            call.run(async || anyhow::Ok([part("flight")?, part("hotel")?])).await
        });
        assert_eq!((delivery.await.unwrap().value, bank.charges()), ([1, 2], 2));
    }));
}

async fn a_response_with_two_calls(world: &World) {
    let bank = Bank::new(world);
    let delivery = world.deliver(async |ledger| {
        let (keyed, verified) = (bank.clone(), bank.clone());
        let charge = move |_: Value| {
            let bank = keyed.clone();
            async move { bank.charge_once().await }
        };
        let pay = move |_: Value| {
            let bank = verified.clone();
            async move { pay_order(&bank, "O7") }
        };
        let toolbox = Toolbox::new(ledger)
            .register(Tool::write("charge", charge).provider_dedupes(DAY))?
            .register(Tool::write("pay", pay).resumable())?;
        let step = ledger.turn("conversation", "message")?.step();
        let calls = [ToolCall::new("a", "charge", "{}"), ToolCall::new("b", "pay", "{}")];
        for result in toolbox.dispatch(&step, &calls).await {
            ensure!(!result.is_error(), "{}", result.content());
        }
        step.acknowledge();
        Ok(())
    });
    delivery.await.unwrap();
    assert_eq!(bank.charges(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_toolbox_goes_the_same_way_every_time_despite_its_jitter() {
    let explore_with_seed = async |seed| {
        fastrand::seed(seed);
        let mut spans = Vec::new();
        let runs = explore(async |world| {
            let start = world.now();
            a_response_with_two_calls(world).await;
            spans.push(world.now().since(start));
        })
        .await;
        assert_eq!(fastrand::get_seed(), seed);
        (runs, spans)
    };
    assert_eq!(explore_with_seed(1).await, explore_with_seed(2).await);
}

#[test]
fn a_tool_with_no_recovery_charges_at_most_once_and_says_when_it_cannot_tell() {
    #[idempotent]
    fn pay_blindly(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Result<usize> {
        bank.charge()
    }

    let mut doubts = 0;
    explore_blocking(|world| {
        let bank = Bank::new(world);
        match world.deliver_blocking(|_| pay_blindly(&bank, "O7")) {
            Ok(_) => assert_eq!(bank.charges(), 1),
            Err(error) => {
                assert!(matches!(error.downcast(), Ok(idem::Error::Unknown(_))));
                assert!(bank.charges() <= 1);
                doubts += 1;
            }
        }
    });
    // Each fault at the request, and a death just after the claim or just before the outcome.
    assert_eq!(doubts, 6);
}
