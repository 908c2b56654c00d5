//! An exploration can fail, and says why. So does a test that proves nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use idem::testing::{Fault, Setup, World, explore_blocking};
use idem::{Class, Run, Verdict, idempotent};

use super::bank::{Bank, pay_order};

#[track_caller]
fn assert_fails<T>(test: impl FnOnce() -> T, phrases: &[&str]) -> String {
    let panic = catch_unwind(AssertUnwindSafe(test)).err().expect("the test passed");
    let message = panic.downcast::<String>().map(|text| *text);
    let message = message.unwrap_or_else(|panic| panic.downcast::<&str>().unwrap().to_string());
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is missing from:\n{message}");
    }
    message
}

fn charges_once(tool: impl Fn(&Bank) -> Result<usize>) -> impl Fn(&World) {
    move |world| {
        let bank = Bank::new(world);
        world.deliver_blocking(|_| tool(&bank)).unwrap();
        assert!(bank.charges() == 1, "{} charges", bank.charges());
    }
}

#[test]
fn an_unguarded_tool_is_caught_and_its_run_can_be_repeated_alone() {
    let message = assert_fails(|| explore_blocking(charges_once(Bank::charge)), &[]);
    let expected = r#"the scenario fails when `charge#1` takes effect, and its reply is lost:

2 charges

The run:
  an attempt starts
  ! `charge#1` takes effect, and its reply is lost
    return#1
  it fails: the request got no reply
  the clock moves by 30s
  an attempt starts
    charge#2
    return#2

To run it alone, explore with `Setup::new().only(["lose-reply charge#1"])`."#;
    assert_eq!(message, expected);

    let (alone, scenario, mut runs) =
        (Setup::new().only(["lose-reply charge#1"]), charges_once(Bank::charge), 0);
    let counted = |world: &World| {
        runs += 1;
        scenario(world);
    };
    assert_eq!((assert_fails(|| alone.explore_blocking(counted), &[]), runs), (message, 1));
}

#[test]
fn a_tool_that_is_not_safe_to_repeat_is_caught() {
    #[idempotent(safe_to_repeat)]
    fn add_charge(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Result<usize> {
        bank.charge()
    }

    let test = || explore_blocking(charges_once(|bank| add_charge(bank, "O7")));
    assert_fails(test, &["when `charge#1` takes effect, and its reply is lost", "2 charges"]);
}

#[test]
fn a_verify_that_lies_either_way_is_caught() {
    #[idempotent(verify = lie)]
    fn misled(
        #[idem(skip)] bank: &Bank,
        #[idem(skip)] says: Option<usize>,
        #[idem(key)] order: &str,
    ) -> Result<usize> {
        let _ = says;
        bank.charge()
    }

    fn lie(_: &Bank, says: &Option<usize>, _: &Run) -> Result<Verdict<usize>> {
        Ok(says.map_or(Verdict::DidNot, Verdict::Happened))
    }

    let test = |says| move || explore_blocking(charges_once(|bank| misled(bank, says, "O7")));
    assert_fails(test(None), &["when `charge#1` takes effect, and its reply is lost", "2 charges"]);
    assert_fails(
        test(Some(1)),
        &["when `ledger.begin#1` takes effect, and the process dies", "0 charges"],
    );
}

#[test]
fn a_classify_that_takes_a_timeout_for_a_refusal_is_caught() {
    #[idempotent(classify = never_arrived, verify = Bank::find)]
    fn hopeful(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Result<usize> {
        bank.charge()
    }

    fn never_arrived(_: &anyhow::Error) -> Class {
        Class::NotApplied
    }

    let test = || explore_blocking(charges_once(|bank| hopeful(bank, "O7")));
    assert_fails(test, &["its reply is lost", "2 charges"]);
}

#[test]
fn a_key_that_changes_with_each_delivery_is_caught() {
    let tool = |bank: &Bank| pay_order(bank, &fastrand::u64(..).to_string());
    assert_fails(|| explore_blocking(charges_once(tool)), &["2 charges"]);
}

#[test]
fn a_verify_that_takes_its_own_timeout_for_an_answer_is_caught_by_two_faults() {
    #[idempotent(verify = find_or_assume)]
    fn careless(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Result<usize> {
        bank.charge()
    }

    fn find_or_assume(bank: &Bank, run: &Run) -> Result<Verdict<usize>> {
        bank.find(run).or(Ok(Verdict::DidNot))
    }

    let scenario = charges_once(|bank| careless(bank, "O7"));
    explore_blocking(&scenario);
    let test = || {
        Setup::new()
            .faults_per_run(2)
            .retry_after([Duration::from_hours(1); 3])
            .explore_blocking(&scenario)
    };
    assert_fails(test, &["; and then `find#1`", r#"["lose-reply charge#1", "lose-reply find#1"]"#]);
}

#[test]
fn a_provider_that_forgets_its_keys_early_is_caught_by_a_late_retry() {
    #[idempotent(provider_dedupes = "24h")]
    fn trusting(
        #[idem(skip)] send: &dyn Fn(String) -> Result<()>,
        #[idem(key)] order: &str,
    ) -> Result<()> {
        send(idem::current()?.provider_key())
    }

    let scenario = |world: &World| {
        let charges = Mutex::new(Vec::new());
        let book = |key: String| {
            let mut charges = charges.lock().unwrap();
            let is_recent = |at| world.now().since(at) < Some(Duration::from_hours(1));
            if !charges.iter().any(|(used, at)| *used == key && is_recent(*at)) {
                charges.push((key, world.now()));
            }
        };
        let send = |key| Ok(world.request("charge", || book(key))?);
        world.deliver_blocking(|_| trusting(&send, "O7")).unwrap();
        assert!(charges.into_inner().unwrap().len() == 1, "charged twice");
    };
    explore_blocking(scenario);
    let late = Setup::new().retry_after([Duration::from_hours(2)]);
    assert_fails(|| late.explore_blocking(scenario), &["charged twice", "moves by 7200s"]);
}

#[test]
fn a_scenario_that_fails_by_itself_blames_no_fault() {
    let test = || explore_blocking(|world| world.attempt_blocking(|_| panic!("a bug")).unwrap());
    assert_fails(test, &["fails with no fault", "a bug"]);
}

#[test]
fn a_scenario_whose_fake_takes_no_faults_is_refused() {
    let key = idem::Key::business("pay", "O7").unwrap();
    let work = |_: &idem::Ledger| idem::blocking::run(key.clone(), || anyhow::Ok(()));
    let test = || explore_blocking(|world| world.deliver_blocking(work).unwrap());
    assert_fails(test, &["made no request", "World::request"]);
}

#[test]
fn a_scenario_that_goes_another_way_the_second_time_is_refused() {
    let mut is_first = true;
    let scenario = |world: &World| {
        let name = if std::mem::take(&mut is_first) { "charge" } else { "refund" };
        world.deliver_blocking(|_| world.request(name, || ())).unwrap();
    };
    assert_fails(
        || explore_blocking(scenario),
        &["never reached", "lose-reply charge#1", "refund#1"],
    );
}

#[test]
fn a_fault_that_never_strikes_fails_its_test() {
    for (name, fault) in [("chrage", Fault::LoseReply), ("charge", Fault::DieAfter)] {
        let test = || {
            let world = World::new();
            world.inject(name, fault);
            Bank::new(&world).charge()
        };
        assert_fails(test, &["never reached", name]);
    }
    let test = || {
        Setup::new()
            .only(["lose-reply chrage#1"])
            .explore_blocking(super::passes::a_verified_charge)
    };
    assert_fails(test, &["never reached", "chrage#1"]);
}
