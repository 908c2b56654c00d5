//! Creating the schema, and the roles and settings under which that happens.

use std::sync::Barrier;
use std::thread;

use idem::store::PostgresStore;
use idem::store::StoreErrorKind::{Incompatible, Misconfigured};
use idem::{Error, State};

use crate::support::*;

/// A new role with no privileges, and the URL by which it reaches `schema`.
fn new_role(admin: &Sql, schema: &str) -> (String, String) {
    let role = fresh_name();
    admin.run(&format!("CREATE ROLE {role} LOGIN PASSWORD '{role}'"));
    (role.clone(), as_user(&shared_url(schema), &format!("{role}:{role}")))
}

fn tables(admin: &Sql, schema: &str) -> Vec<String> {
    admin.run(&format!("SELECT tablename FROM pg_tables WHERE schemaname = '{schema}' ORDER BY 1"))
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn many_workers_create_the_schema_at_once() {
    for _ in 0..3 {
        let (url, bank, start) = (shared_url(&fresh_name()), Bank::default(), Barrier::new(16));
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    start.wait();
                    bank.pay(&worker(&url), "O1").unwrap();
                });
            }
        });
        bank.assert_each_paid_once(1);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn another_programs_schema_is_refused_and_left_alone() {
    let admin = Sql::connect(&shared_server());
    for table in ["ledger", "orders"] {
        let schema = fresh_name();
        admin.run(&format!(
            "CREATE SCHEMA {schema}; CREATE TABLE {schema}.{table} (version integer)"
        ));
        assert_refused(
            PostgresStore::open(shared_url(&schema)),
            Incompatible,
            "a schema of its own",
        );
        assert_eq!(tables(&admin, &schema), [table]);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_newer_schema_is_refused_in_every_mode() {
    let (schema, admin) = (fresh_name(), Sql::connect(&shared_server()));
    let store = || PostgresStore::builder(shared_url(&schema)).timeout(DEADLINE);
    store().open().unwrap();
    admin.run(&format!("UPDATE {schema}.ledger SET version = 99"));
    for store in [store(), store().existing(), store().read_only()] {
        assert_refused(store.open(), Incompatible, "upgrade idem");
    }
    assert_eq!(admin.run(&format!("SELECT version FROM {schema}.ledger")), ["99"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_later_migration_can_stop_a_running_worker() {
    let (schema, admin) = (fresh_name(), Sql::connect(&shared_server()));
    let store = PostgresStore::builder(shared_url(&schema)).connections(usize::MAX);
    let (ledger, bank) = (worker_on(store.timeout(DEADLINE)), Bank::default());
    admin.run(&format!("ALTER TABLE {schema}.records ADD COLUMN extra text"));
    bank.pay(&ledger, "O1").unwrap();

    let [signature] = &admin.run(&format!(
        "SELECT format('(%s) RETURNS %s', pg_get_function_arguments(id), pg_get_function_result(id))
         FROM to_regproc('{schema}.commit_batch') AS id"
    ))[..] else {
        panic!("there is no function `commit_batch`");
    };
    admin.run(&format!(
        "CREATE OR REPLACE FUNCTION {schema}.commit_batch{signature} LANGUAGE plpgsql
         AS $$ BEGIN RAISE 'it has schema 3' USING ERRCODE = 'ID002'; END $$"
    ));
    let Err(Error::Store(error)) = bank.pay(&ledger, "O2") else { panic!("it was not stopped") };
    assert_refused(Err::<(), _>(error), Incompatible, "upgrade idem");
    bank.assert_each_paid_once(1);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_role_that_owns_its_schema_needs_no_right_to_create_one() {
    let (schema, admin) = (fresh_name(), Sql::connect(&shared_server()));
    let (role, url) = new_role(&admin, &schema);
    assert_refused(PostgresStore::open(&url), Misconfigured, "the owner of the schema");
    admin.run(&format!("CREATE SCHEMA {schema} AUTHORIZATION {role}"));
    assert!(!Bank::default().pay(&worker(&url), "O1").unwrap().replayed);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_grants_in_the_manual_are_enough_to_read_and_to_write() {
    let (schema, admin, bank) = (fresh_name(), Sql::connect(&shared_server()), Bank::default());
    let (role, url) = new_role(&admin, &schema);
    bank.pay(&worker(&shared_url(&schema)), "O1").unwrap();

    admin.run(&format!(
        "GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}"
    ));
    let reader = worker_on(PostgresStore::builder(&url).read_only().timeout(DEADLINE));
    assert_eq!(states(&reader), [State::Done]);
    let id = reader.key_id(&key("O1")).unwrap();
    assert!(idem::blocking::block_on(reader.record(id)).unwrap().is_some());
    assert!(!idem::blocking::block_on(reader.history(id)).unwrap().is_empty());

    let mut manual = include_str!("../../../docs/ledgers.md").lines();
    let grant = manual.find(|line| line.starts_with("GRANT INSERT")).unwrap();
    admin.run(&grant.replace("idem.", &format!("{schema}.")).replace("support", &role));
    assert!(matches!(bank.pay(&reader, "O2"), Err(Error::Store(_))));
    bank.pay(&worker(&url), "O2").unwrap();
    assert_eq!(states(&reader), [State::Done; 2]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_stricter_isolation_level_is_refused_until_either_fix_is_made() {
    let (schema, admin, bank) = (fresh_name(), Sql::connect(&shared_server()), Bank::default());
    let (role, url) = new_role(&admin, &schema);
    let isolate = |level| {
        admin.run(&format!("ALTER ROLE {role} SET default_transaction_isolation = '{level}'"))
    };
    admin.run(&format!("CREATE SCHEMA {schema} AUTHORIZATION {role}"));
    let opened_earlier = worker(&url);

    for level in ["repeatable read", "serializable"] {
        isolate(level);
        assert_refused(PostgresStore::open(&url), Misconfigured, "ALTER ROLE");
    }
    admin.run(&format!(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    let error = bank.pay(&opened_earlier, "O1").unwrap_err();
    assert!(error.to_string().contains("ALTER ROLE"), "{error}");
    assert_eq!(bank.payments(), 0);

    let option = "options=-c%20default_transaction_isolation%3Dread%5C%20committed";
    bank.pay(&worker(&format!("{url}&{option}")), "O1").unwrap();
    isolate("read committed");
    assert!(bank.pay(&worker(&url), "O1").unwrap().replayed);
}
