//! Calls on a healthy server.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use idem::blocking::block_on;
use idem::store::{Command, PostgresStore, Reply, Store, StoreFuture};
use idem::{Class, Entry, Error, HistoryQuery, Key, Ledger, Page, Query, Record};
use tokio::sync::RwLock;

use crate::support::*;

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_store_conforms() {
    assert_conforms(&shared_server());
}

/// Keeps notes and receipts back while its gate is locked.
struct Gated(Arc<PostgresStore>, Arc<RwLock<()>>);

impl Store for Gated {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let (store, gate) = (Arc::clone(&self.0), Arc::clone(&self.1));
        Box::pin(async move {
            if !command.needs_sync() {
                drop(gate.read().await);
            }
            store.apply(command).await
        })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.0.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.0.history(query)
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_first_call_takes_two_round_trips_and_a_replay_one() {
    for are_receipts_prompt in [true, false] {
        let (proxy, gate) = (Proxy::to(&shared_url(&fresh_name())), Arc::new(RwLock::new(())));
        // The database turns away a request that took a second to arrive, as one can on a busy machine.
        let clock = idem_core::testing::TestClock::new();
        let store = PostgresStore::builder(&proxy.url).clock(clock).timeout(DEADLINE);
        let store = Gated(Arc::new(store.open().unwrap()), Arc::clone(&gate));
        let ledger = Ledger::new(store, options()).unwrap();
        let round_trips = |key: Key| {
            let before = proxy.conditions().round_trips;
            let returned = ledger.call(key).run_blocking(|| Ok::<_, Error>(())).unwrap();
            (proxy.conditions().round_trips - before, returned.replayed)
        };
        let mut closed = gate.blocking_write();
        assert_eq!(round_trips(key("O1")), (2, false));
        assert_eq!(round_trips(key("O2").with_args("x".repeat(50_000)).unwrap()), (2, false));
        for (conversation, turn) in [("c1", "t1"), ("c1", "t2"), ("c2", "t1"), ("c1", "t3")] {
            let turn = ledger.turn(conversation, turn).unwrap();
            for cents in [400, 400, 500] {
                let step = turn.step();
                let charge = Key::step("charge", cents).unwrap();
                assert_eq!(step.scope_blocking(|| round_trips(charge)), (2, false));
                let before = proxy.conditions().round_trips;
                step.acknowledge();
                if are_receipts_prompt {
                    drop(closed);
                    ledger.flush_blocking();
                    closed = gate.blocking_write();
                    assert_eq!(proxy.conditions().round_trips - before, 1);
                }
            }
        }
        assert_eq!(round_trips(key("O1")), (1, true));
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn only_notes_and_receipts_commit_without_a_sync() {
    let (schema, admin) = (fresh_name(), Sql::connect(&shared_server()));
    let ledger = worker(&shared_url(&schema));
    // A deferred trigger sees the setting as the commit does.
    admin.run(&format!(
        "CREATE TABLE {schema}.seen (id serial, setting text);
         CREATE FUNCTION {schema}.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO {schema}.seen (setting) VALUES (current_setting('synchronous_commit')); RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER see AFTER INSERT OR UPDATE ON {schema}.records INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION {schema}.see()"
    ));
    let turn = ledger.turn("c", "t").unwrap();
    for cents in [400, 500] {
        let (step, call) = (turn.step(), ledger.call(Key::step("charge", cents).unwrap()));
        step.scope_blocking(|| call.run_blocking(|| Ok::<_, Error>(()))).unwrap();
        step.acknowledge();
        ledger.flush_blocking();
    }
    let seen = admin.run(&format!("SELECT setting FROM {schema}.seen ORDER BY id"));
    assert_eq!(seen, ["on", "on", "off", "on", "on", "off"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_call_waits_for_one_that_reads_its_shelf_from_a_later_place() {
    let (schema, blocker) = (fresh_name(), Sql::connect(&shared_server()));
    let (first, second) = (worker(&shared_url(&schema)), worker(&shared_url(&schema)));
    let charge = |ledger: &Ledger, turn: &idem::Turn, cents: u32| {
        let (step, call) = (turn.step(), ledger.call(Key::step("charge", cents).unwrap()));
        let charged = step.scope_blocking(|| call.run_blocking(|| Ok::<_, Error>(())));
        step.acknowledge();
        charged.map(drop)
    };
    let turn = first.turn("c", "t").unwrap();
    charge(&first, &turn, 400).unwrap();
    first.flush_blocking();
    blocker.run(&format!("ALTER FUNCTION {schema}.commit_batch SET lock_timeout = 0"));

    thread::scope(|scope| {
        let blocker = blocker;
        blocker.run(&format!("BEGIN; LOCK TABLE {schema}.history IN EXCLUSIVE MODE"));
        scope.spawn(|| charge(&first, &turn, 500).unwrap());
        until(|| blocker.waiters() == 1);
        let retry = scope.spawn(|| charge(&second, &second.turn("c", "t").unwrap(), 600));
        let behind_the_first = "SELECT pid FROM pg_locks, unnest(pg_blocking_pids(pid)) AS first
            WHERE NOT granted AND locktype = 'advisory' AND pg_backend_pid() = ANY (pg_blocking_pids(first))";
        until(|| !blocker.run(behind_the_first).is_empty());
        blocker.run("COMMIT");
        let Err(Error::Held(hold)) = retry.join().unwrap() else { panic!("it was not held") };
        assert_eq!(hold.records.len(), 2);
    });
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_renewal_touches_no_index() {
    let (schema, admin, bank) = (fresh_name(), Sql::connect(&shared_server()), Bank::default());
    let store = PostgresStore::builder(shared_url(&schema)).timeout(DEADLINE).open().unwrap();
    let ledger = Ledger::new(store, options().lease(Duration::from_millis(600))).unwrap();
    admin.run(&format!(
        "CREATE TABLE {schema}.seen (id serial, hot bigint, updates bigint);
         CREATE FUNCTION {schema}.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO {schema}.seen (hot, updates)
             VALUES (pg_stat_get_xact_tuples_hot_updated(TG_RELID), pg_stat_get_xact_tuples_updated(TG_RELID));
             RETURN NULL;
         END $$;
         CREATE TRIGGER see AFTER UPDATE ON {schema}.records FOR EACH ROW EXECUTE FUNCTION {schema}.see()"
    ));
    let are_hot =
        || admin.run(&format!("SELECT hot = updates AND hot > 0 FROM {schema}.seen ORDER BY id"));
    bank.pay_and(&ledger, "O1", || until(|| are_hot().len() >= 3)).unwrap();
    assert_eq!(are_hot()[..3], ["t"; 3]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_replay_passes_blocked_writers_even_when_they_fill_every_lane() {
    let (schema, bank, admin) = (fresh_name(), Bank::default(), Sql::connect(&shared_server()));
    let ledger =
        worker_on(PostgresStore::builder(shared_url(&schema)).connections(3).timeout(DEADLINE));
    bank.pay(&ledger, "earlier").unwrap();
    admin.run(&format!("ALTER FUNCTION {schema}.commit_batch SET lock_timeout = 0"));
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
