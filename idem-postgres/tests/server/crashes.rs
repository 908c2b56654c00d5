//! Servers that are killed.

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use idem::State;

use crate::support::*;

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_server_killed_under_load_repeats_and_strands_nothing() {
    const ORDERS: usize = 300;
    let (mut cluster, bank) = (Cluster::started(""), Bank::default());
    let workers = [worker(&cluster.url()), worker(&cluster.url())];
    let next_order = [AtomicUsize::new(0), AtomicUsize::new(0)];
    // Closed until the last restart, so that the load cannot end before the kills do.
    let last_orders = RwLock::new(());

    thread::scope(|scope| {
        let closed = last_orders.write().unwrap();
        // Both workers pay every order, and retry as a queue would.
        for caller in 0..16 {
            let (ledger, next_order) = (&workers[caller % 2], &next_order[caller % 2]);
            let (bank, last_orders) = (&bank, &last_orders);
            scope.spawn(move || {
                while let order @ ..ORDERS = next_order.fetch_add(1, SeqCst) {
                    if order > ORDERS - 20 {
                        drop(last_orders.read());
                    }
                    until(|| {
                        let paid = bank.pay(ledger, &order.to_string());
                        paid.inspect_err(|error| assert!(error.is_retryable(), "{error}")).is_ok()
                    });
                }
            });
        }
        for payments in [40, 120, 200] {
            until(|| bank.payments() >= payments);
            cluster.kill();
            cluster.start();
        }
        drop(closed);
    });

    bank.assert_each_paid_once(ORDERS);
    let newcomer = worker(&cluster.url());
    for order in 0..ORDERS {
        assert!(bank.pay(&newcomer, &order.to_string()).unwrap().replayed, "order {order}");
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn while_the_server_is_down_nothing_runs_and_a_waiting_result_is_kept() {
    let (mut cluster, bank) = (Cluster::started(""), Bank::default());
    let ledger = worker(&cluster.url());
    bank.pay_and(&ledger, "O1", || cluster.kill()).unwrap();

    // None of these waits for the store's timeout.
    let started = Instant::now();
    for order in ["O1", "O2", "O3"] {
        assert_unavailable(bank.pay(&ledger, order));
    }
    assert!(started.elapsed() < DEADLINE - Duration::from_secs(1));
    assert_eq!(bank.payments(), 1);

    cluster.start();
    let newcomer = worker(&cluster.url());
    until(|| states(&newcomer) == [State::Done]);
    assert!(bank.pay(&newcomer, "O1").unwrap().replayed);
    assert!(!bank.pay(&ledger, "O2").unwrap().replayed);
    bank.assert_each_paid_once(2);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn commits_are_synced_although_the_server_defaults_to_lazy_ones() {
    let mut cluster = Cluster::started("synchronous_commit = off\nwal_writer_delay = 10s");
    let (ledger, bank) = (worker(&cluster.url()), Bank::default());
    let orders = || (0..20).map(|order| order.to_string());
    orders().for_each(|order| drop(bank.pay(&ledger, &order).unwrap()));
    cluster.kill();
    cluster.start();
    assert_eq!(states(&worker(&cluster.url())), [State::Done; 20]);
}
