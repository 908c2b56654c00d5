//! The migration from version 1, in processes that race and die.

use std::thread;
use std::time::Duration;

use idem::Error;
use idem::blocking::block_on;
use idem::store::PostgresStore;
use idem::store::StoreErrorKind::{Corrupt, Incompatible, Misconfigured};

use crate::support::*;

/// Stops a migration inside its update of the record with this id, until the session is dropped.
fn gate_at(old: &Version1, id: usize) -> Sql {
    let (gate, lock) = (Sql::connect(&shared_server()), "hashtext('idem.gate')");
    gate.run(&old.qualify(&format!(
        "CREATE FUNCTION idem.gate() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared({lock}); RETURN NEW; END $$;
         CREATE TRIGGER gate BEFORE UPDATE ON idem.records FOR EACH ROW WHEN (old.id = {id})
         EXECUTE FUNCTION idem.gate();
         SELECT pg_advisory_lock({lock})"
    )));
    gate
}

/// Waits until a session waits for the migration that `gate` has stopped.
fn until_one_queues_behind(gate: &Sql) {
    let queued = "SELECT pid FROM pg_locks, unnest(pg_blocking_pids(pid)) AS migration
                  WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(migration))";
    until(|| !gate.run(queued).is_empty());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn records_keep_their_ids_and_go_on_answering() {
    let (old, bank) = (Version1::with(2500), Bank::default());
    old.add_payment("O1");
    let entries = "SELECT md5(string_agg((id, at, key, visit, body)::text, '' ORDER BY id)) FROM idem.history";
    let history = old.run(entries);
    let ledger = worker(&old.url);
    old.assert_migrated();
    assert_eq!(old.run(entries), history);
    assert_eq!(block_on(ledger.verify()).unwrap(), []);

    assert!(bank.pay(&ledger, "O1").unwrap().replayed);
    assert!(!bank.pay(&ledger, "O2").unwrap().replayed);
    bank.assert_each_paid_once(1);
    assert_eq!(old.run("SELECT max(id) FROM idem.records"), ["7502"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn memory_does_not_grow_with_the_ledger() {
    if Opener::act() {
        return;
    }
    let old = Version1::with(3000);
    // 150 MB, of which a chunk that is bounded by rows alone would hold a third.
    old.run(r#"UPDATE idem.records SET body = replace(body, '{"cents":', '{"memo":"' || repeat('m', 50000) || '","cents":')"#);
    let least = Opener::start(&Version1::with(1).url).finish();
    let growth = Opener::start(&old.url).finish().saturating_sub(least);
    assert!(growth < 48 << 10, "it took {growth} KiB more");
    assert_eq!(old.run("SELECT count(*) FROM idem.payloads WHERE part = 0"), ["3000"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_kill_before_any_request_leaves_version_1_as_it_was() {
    if Opener::act() {
        return;
    }
    let old = Version1::with(1100);
    let before = old.contents();
    for round_trips in 0.. {
        let proxy = Proxy::to(&old.url);
        proxy.conditions().silent_after = Some(round_trips);
        let mut opener = Opener::start(&proxy.url);
        until(|| proxy.conditions().is_silent || opener.has_ended());
        if !proxy.conditions().is_silent {
            opener.finish();
            assert!(round_trips > 15, "only {round_trips} points were tried");
            break;
        }
        drop(opener);
        assert_eq!(old.contents(), before, "after {round_trips} round trips");
    }
    old.assert_migrated();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_second_process_takes_over_from_one_that_is_killed_inside_a_statement() {
    if Opener::act() {
        return;
    }
    let old = Version1::with(2500);
    let gate = gate_at(&old, 4500);
    let first = Opener::start(&old.url);
    until(|| gate.waiters() == 1);
    let second = Opener::start(&old.url);
    until_one_queues_behind(&gate);
    drop((first, gate));
    second.finish();
    old.assert_migrated();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn two_processes_outwait_every_timeout_of_their_session() {
    if Opener::act() {
        return;
    }
    let old = Version1::with(2500);
    let gate = gate_at(&old, 4500);
    let url = format!("{}&options=-c%20statement_timeout%3D2s%20-c%20lock_timeout%3D1s", old.url);
    let openers = [Opener::start(&url), Opener::start(&url)];
    until_one_queues_behind(&gate);
    thread::sleep(Duration::from_secs(3));
    drop(gate);
    for opener in openers {
        opener.finish();
    }
    old.assert_migrated();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_worker_of_version_1_is_stopped_even_inside_its_commit() {
    // As that worker claims a key that it has found free.
    const CLAIM: &str = r"SELECT * FROM idem.commit('{7}', 0, NULL, '{k}', ARRAY['\x07'::bytea], ARRAY[''::bytea],
        '{NULL}', '{0}', '{t}', '{7}', '{NULL}', ARRAY['\x07'::bytea], '{NULL}', '{NULL}', '{body}',
        '{}', '{}', '{}', '{}', '{}', '{}', '{}')";
    let old = Version1::with(200);
    old.run(&format!("BEGIN; {CLAIM}; ROLLBACK"));
    old.run("ALTER FUNCTION idem.commit SET lock_timeout = 0");
    let (claim, url) = (old.qualify(CLAIM), &old.url);
    let refusal = || {
        let error = Sql::connect(&shared_server()).try_run(&claim).unwrap_err();
        error.code().unwrap().code().to_owned()
    };
    thread::scope(|scope| {
        let gate = gate_at(&old, 300);
        scope.spawn(|| worker(url));
        until(|| gate.waiters() == 1);
        let waiting = scope.spawn(refusal);
        until_one_queues_behind(&gate);
        drop(gate);
        assert_eq!(waiting.join().unwrap(), "ID002");
    });
    assert_eq!(refusal(), "ID002");
    assert_eq!(old.run("SELECT count(*) FROM idem.records"), ["200"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn damaged_rows_are_carried_over_as_damaged() {
    let (old, bank) = (Version1::with(200), Bank::default());
    ["torn", "misfiled", "sound"].into_iter().for_each(|order| old.add_payment(order));
    old.run(
        "UPDATE idem.records SET body = left(body, 90) WHERE body LIKE '%paid torn%';
         UPDATE idem.records SET key = sha256('elsewhere') WHERE body LIKE '%paid misfiled%';
         UPDATE idem.history SET body = 'x' WHERE id = 10",
    );
    let ledger = worker(&old.url);
    let Err(Error::Store(error)) = bank.pay(&ledger, "torn") else { panic!("it was used") };
    assert_refused(Err::<(), _>(error), Corrupt, "idem verify");
    assert!(bank.pay(&ledger, "sound").unwrap().replayed);
    assert_eq!(bank.payments(), 0);

    let damaged = block_on(ledger.verify()).unwrap();
    let places: Vec<_> = damaged.iter().map(|damage| &damage.place).collect();
    assert_eq!(places, ["row 602 of records", "row 601 of records", "row 10 of history"]);
    for key in damaged.iter().filter_map(|damage| damage.key) {
        block_on(ledger.erase_damaged(key)).unwrap();
    }
    old.assert_migrated();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn opening_for_reading_migrates_nothing_and_says_what_to_do() {
    let old = Version1::with(10);
    let before = old.contents();
    let opened = PostgresStore::builder(&old.url).read_only().timeout(DEADLINE).open();
    assert_refused(opened, Incompatible, "open it for writing once");
    assert_eq!(old.contents(), before);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn only_an_owner_migrates_and_every_role_keeps_its_rights() {
    let (old, owner, writer) = (Version1::with(100), fresh_name(), fresh_name());
    old.run(&format!(
        "CREATE ROLE {owner} LOGIN PASSWORD 'p'; CREATE ROLE {writer} LOGIN PASSWORD 'p';
         ALTER SCHEMA {0} OWNER TO {owner}; ALTER FUNCTION idem.commit OWNER TO {owner};
         ALTER TABLE idem.ledger OWNER TO {owner}; ALTER TABLE idem.records OWNER TO {owner};
         ALTER TABLE idem.history OWNER TO {owner};
         GRANT USAGE ON SCHEMA {0} TO {writer}; GRANT SELECT ON ALL TABLES IN SCHEMA {0} TO {writer};
         GRANT INSERT, UPDATE, DELETE ON idem.records, idem.history TO {writer}",
        old.schema
    ));
    let url = |role: &str| as_user(&old.url, &format!("{role}:p"));
    assert_refused(PostgresStore::open(url(&writer)), Misconfigured, "the owner of the schema");
    worker(&old.url);
    for role in [&owner, &writer] {
        let ledger = worker(&url(role));
        let call = ledger.call(key(role).with_args("x".repeat(5000)).unwrap());
        assert!(!call.run_blocking(|| Ok::<_, Error>(())).unwrap().replayed);
    }
    assert_eq!(old.run("SELECT count(*) FROM idem.payloads WHERE part = 0"), ["2"]);
}
