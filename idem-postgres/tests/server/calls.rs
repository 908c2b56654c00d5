//! Calls on a healthy server.

use std::thread;
use std::time::{Duration, SystemTime};

use idem::blocking::block_on;
use idem::store::PostgresStore;
use idem::{Class, Error, Key};

use crate::support::*;

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_store_conforms() {
    assert_conforms(&shared_server());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_first_call_takes_two_round_trips_and_a_replay_one() {
    let proxy = Proxy::to(&shared_url(&fresh_name()));
    // The database turns away a request that took a second to arrive, as one can on a busy machine.
    let clock = idem_core::testing::TestClock::new();
    let ledger = worker_on(PostgresStore::builder(&proxy.url).clock(clock).timeout(DEADLINE));
    let round_trips = |key: Key| {
        let before = proxy.conditions().round_trips;
        let returned = ledger.call(key).run_blocking(|| Ok::<_, Error>(())).unwrap();
        (proxy.conditions().round_trips - before, returned.replayed)
    };
    assert_eq!(round_trips(key("O1")), (2, false));
    for turn in ["message-1", "message-2"] {
        let turn = ledger.turn("conversation-1", turn).unwrap();
        for cents in [400, 400, 500] {
            let step = turn.step();
            let charge = Key::step("charge", cents).unwrap();
            assert_eq!(step.scope_blocking(|| round_trips(charge)), (2, false));
            step.acknowledge();
        }
    }
    assert_eq!(round_trips(key("O1")), (1, true));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_replay_passes_blocked_writers_even_when_they_fill_every_lane() {
    let (schema, bank, admin) = (fresh_name(), Bank::default(), Sql::connect(&shared_server()));
    let ledger =
        worker_on(PostgresStore::builder(shared_url(&schema)).connections(3).timeout(DEADLINE));
    bank.pay(&ledger, "earlier").unwrap();
    admin.run(&format!("ALTER FUNCTION {schema}.commit SET lock_timeout = 0"));
    let blocked = format!(
        "SELECT pid FROM pg_locks WHERE relation = '{schema}.history'::regclass AND NOT granted"
    );

    thread::scope(|scope| {
        let blocker = Sql::connect(&shared_server());
        blocker.run(&format!("BEGIN; LOCK TABLE {schema}.history IN EXCLUSIVE MODE"));
        let (bank, ledger) = (&bank, &ledger);
        for (order, lanes_taken) in [("O1", 1), ("O2", 2), ("O3", 2)] {
            scope.spawn(move || bank.pay(ledger, order).unwrap());
            until(|| admin.run(&blocked).len() >= lanes_taken);
            assert!(bank.pay(ledger, "earlier").unwrap().replayed);
            assert_eq!(bank.payments(), 1);
        }
        blocker.run("COMMIT");
    });
    bank.assert_each_paid_once(4);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn leases_run_on_the_databases_clock() {
    let (schema, bank) = (fresh_name(), Bank::default());
    let (owner, rival) = (worker(&shared_url(&schema)), worker(&shared_url(&schema)));
    // The store reads the database's clock through this function.
    let set_clock_ahead = |hours: i64| {
        Sql::connect(&shared_server()).run(&format!(
            "CREATE OR REPLACE FUNCTION {schema}.millis(moment timestamptz) RETURNS bigint LANGUAGE sql
             RETURN floor(date_part('epoch', moment) * 1000) + {hours} * 3600000"
        ))
    };
    let retry = || {
        let call = rival.call(key("O1")).wait(Duration::ZERO);
        call.run_blocking(|| -> Result<String, Error> { panic!("it ran twice") }).unwrap_err()
    };

    // By this machine's clock, the lease is over before it begins.
    set_clock_ahead(-5);
    let paid = bank.pay_and(&owner, "O1", || {
        assert!(matches!(retry(), Error::InFlight(_)));
        set_clock_ahead(-4);
        assert!(matches!(retry(), Error::Unknown(_)));
    });
    let created_at = paid.unwrap().receipt.record.unwrap().created_at();
    assert_eq!(SystemTime::now().duration_since(created_at.into()).unwrap().as_secs() / 3600, 5);
    assert!(bank.pay(&rival, "O1").unwrap().replayed);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn text_with_nul_comes_back_unchanged() {
    const TEXT: &str = "a\0b \\u0000 'idem.' \u{1F4B3}";
    let (url, bank) = (shared_url(&fresh_name()), Bank::default());
    let (first, second) = (worker(&url), worker(&url));
    let id = first.key_id(&key(TEXT)).unwrap();
    bank.pay(&first, TEXT).unwrap();
    assert!(bank.pay(&second, TEXT).unwrap().replayed);
    assert!(!bank.pay(&second, "a").unwrap().replayed);
    assert!(!block_on(second.history(id)).unwrap().is_empty());

    let call = first.call(key("declined")).classify(|_| Class::FailedWithCode(TEXT.into()));
    call.run_blocking(|| Err::<(), _>(TEXT.to_owned())).unwrap_err();
    let Err(Error::Failed(record)) = bank.pay(&second, "declined") else { panic!("not failed") };
    assert_eq!(record.failure().unwrap().code.as_deref(), Some(TEXT));
    assert_eq!(record.failure().unwrap().message, TEXT);
}
