//! Connections that end, or fall silent, in the middle of a commit.

use std::thread;
use std::time::{Duration, Instant};

use idem::store::{PostgresStore, StoreErrorKind};
use idem::{Ledger, State};

use crate::support::*;

const CUTS: [Cut; 2] = [Cut::BeforeItArrives, Cut::AfterItCommits];

struct Scene {
    proxy: Proxy,
    bank: Bank,
    /// Behind the proxy.
    ledger: Ledger,
    /// Another worker, with a sound link.
    other: Ledger,
}

impl Scene {
    fn new() -> Self {
        let url = shared_url(&fresh_name());
        let proxy = Proxy::to(&url);
        Self { ledger: worker(&proxy.url), other: worker(&url), proxy, bank: Bank::default() }
    }

    /// Lets the worker fail to reconnect a few times, and then mends its link.
    fn end_outage(&self) {
        until(|| self.proxy.conditions().refusals >= 3);
        self.proxy.conditions().refuses = false;
    }

    #[track_caller]
    fn assert_paid_once_and_recorded(&self) {
        assert!(self.proxy.conditions().cut.is_none(), "nothing was cut");
        assert_eq!(states(&self.other), [State::Done]);
        assert!(self.bank.pay(&self.other, "O1").unwrap().replayed);
        self.bank.assert_each_paid_once(1);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_cut_claim_is_found_or_made_again_and_runs_once() {
    for cut in CUTS {
        let scene = Scene::new();
        scene.proxy.cut_next_commit(cut, false);
        assert!(!scene.bank.pay(&scene.ledger, "O1").unwrap().replayed, "{cut:?}");
        scene.assert_paid_once_and_recorded();
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_cut_outcome_is_recorded_before_its_call_returns() {
    for cut in CUTS {
        let scene = Scene::new();
        let cut_outcome = || scene.proxy.cut_next_commit(cut, false);
        scene.bank.pay_and(&scene.ledger, "O1", cut_outcome).unwrap();
        scene.assert_paid_once_and_recorded();
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_claim_that_is_cut_by_an_outage_is_given_back_afterwards() {
    for (cut, left) in CUTS.into_iter().zip([vec![], vec![State::Pending]]) {
        let scene = Scene::new();
        scene.proxy.cut_next_commit(cut, true);
        assert_unavailable(scene.bank.pay(&scene.ledger, "O1"));
        assert_eq!((scene.bank.payments(), states(&scene.other)), (0, left));

        scene.end_outage();
        assert!(!scene.bank.pay(&scene.other, "O1").unwrap().replayed, "{cut:?}");
        scene.assert_paid_once_and_recorded();
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn an_outcome_that_is_cut_by_an_outage_reaches_its_caller_and_is_recorded_afterwards() {
    for (cut, left) in CUTS.into_iter().zip([State::Pending, State::Done]) {
        let scene = Scene::new();
        let cut_outcome = || scene.proxy.cut_next_commit(cut, true);
        scene.bank.pay_and(&scene.ledger, "O1", cut_outcome).unwrap();
        assert_eq!(states(&scene.other), [left]);

        scene.end_outage();
        until(|| states(&scene.other) == [State::Done]);
        scene.assert_paid_once_and_recorded();
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_claim_that_arrives_after_it_was_given_back_strands_nothing() {
    let scene = Scene::new();
    scene.proxy.cut_next_commit(Cut::WhileItIsDelayed, true);
    assert_unavailable(scene.bank.pay(&scene.ledger, "O1"));
    scene.proxy.conditions().refuses = false;
    scene.proxy.deliver_late();
    assert_eq!(states(&scene.other), []);
    scene.bank.pay(&scene.ledger, "O1").unwrap();
    scene.assert_paid_once_and_recorded();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_claim_that_arrives_after_its_resend_changes_nothing() {
    let scene = Scene::new();
    scene.proxy.cut_next_commit(Cut::WhileItIsDelayed, false);
    scene.bank.pay(&scene.ledger, "O1").unwrap();
    scene.proxy.deliver_late();
    scene.assert_paid_once_and_recorded();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_silent_server_fails_a_crowd_of_callers_together_and_runs_no_tool() {
    let Scene { proxy, bank, .. } = Scene::new();
    let store =
        || PostgresStore::builder(&proxy.url).connections(2).timeout(Duration::from_secs(2));
    let ledger = worker_on(store());
    proxy.conditions().is_silent = true;

    // One after another, their timeouts would add up to minutes.
    let started = Instant::now();
    thread::scope(|scope| {
        let (bank, ledger) = (&bank, &ledger);
        for order in 0..150 {
            scope.spawn(move || assert_unavailable(bank.pay(ledger, &order.to_string())));
        }
        assert_refused(store().open(), StoreErrorKind::Unavailable, "did not answer in time");
    });
    assert!(started.elapsed() < DEADLINE);
    assert_eq!(bank.payments(), 0);

    proxy.conditions().is_silent = false;
    until(|| bank.pay(&ledger, "0").is_ok());
    bank.assert_each_paid_once(1);
}
