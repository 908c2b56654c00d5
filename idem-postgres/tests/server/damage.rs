//! Rows that were changed behind the store's back.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use idem::blocking::block_on;
use idem::store::{PostgresStore, StoreErrorKind};
use idem::{Error, Key, KeyId, Ledger, Observer, Query, Receipt, State, Warning};
use idem_core::testing::TestClock;

use crate::support::*;

struct Scene {
    schema: String,
    admin: Sql,
    clock: TestClock,
    bank: Bank,
    ledger: Ledger,
    named: Arc<Named>,
}

/// The keys that warnings have named.
#[derive(Default)]
struct Named(Mutex<Vec<Option<KeyId>>>);

impl Observer for Named {
    fn receipt(&self, _: &Receipt) {}

    fn warning(&self, warning: &Warning) {
        if let Warning::Damaged { damage, .. } = warning {
            self.0.lock().unwrap().push(damage.key);
        }
    }
}

impl Scene {
    fn with_orders(orders: usize) -> Self {
        let (schema, clock, bank) = (fresh_name(), TestClock::new(), Bank::default());
        let named = Arc::new(Named::default());
        let store = PostgresStore::builder(shared_url(&schema)).clock(clock.clone());
        let options = options().observer(Arc::clone(&named));
        let ledger = Ledger::new(store.timeout(DEADLINE).open().unwrap(), options).unwrap();
        thread::scope(|scope| {
            for first in 0..16 {
                let (bank, ledger) = (&bank, &ledger);
                let orders = (first..orders).step_by(16);
                scope.spawn(|| {
                    orders.for_each(|it| drop(bank.pay(ledger, &it.to_string()).unwrap()))
                });
            }
        });
        Self { schema, admin: Sql::connect(&shared_server()), clock, bank, ledger, named }
    }

    fn id(&self, order: &str) -> KeyId {
        self.ledger.key_id(&key(order)).unwrap()
    }

    fn update(&self, table: &str, order: &str, change: &str) {
        let (schema, id) = (&self.schema, self.id(order));
        let sql = format!("UPDATE {schema}.{table} SET {change} WHERE key = '\\x{id}' RETURNING 1");
        assert!(!self.admin.run(&sql).is_empty());
    }

    fn verify(&self) -> Vec<idem::Damage> {
        block_on(self.ledger.verify()).unwrap()
    }
}

#[track_caller]
fn assert_corrupt<T: std::fmt::Debug>(result: Result<T, Error>) {
    let Err(Error::Store(error)) = result else { panic!("{result:?}") };
    assert_refused(Err::<(), _>(error), StoreErrorKind::Corrupt, "idem verify");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn one_row_of_a_thousand_is_damaged_and_the_rest_is_swept() {
    let scene = Scene::with_orders(1000);
    let (ledger, id) = (&scene.ledger, scene.id("7"));
    scene.update("records", "7", "body = replace(body, 'paid 7', 'paid 8')");

    let (mut query, mut listed, mut damaged) = (Query::default(), 0, Vec::new());
    loop {
        let page = block_on(ledger.records(query.clone())).unwrap();
        listed += page.items.len();
        damaged.extend(page.damaged.iter().map(|damage| damage.key));
        query.cursor = page.cursor;
        if !page.more {
            break;
        }
    }
    assert_eq!((listed, damaged), (999, vec![Some(id)]));

    scene.named.0.lock().unwrap().clear();
    scene.clock.advance(Duration::from_hours(24 * 31));
    assert_eq!(block_on(ledger.purge(drop)).unwrap().tombstoned, 999);
    let mut named = scene.named.0.lock().unwrap().clone();
    named.dedup();
    assert_eq!(named, [Some(id)]);

    assert_corrupt(scene.bank.pay(ledger, "7"));
    assert!(block_on(ledger.erase_damaged(scene.id("8"))).is_err());
    scene.bank.assert_each_paid_once(1000);
    block_on(ledger.erase_damaged(id)).unwrap();
    assert_eq!(scene.verify(), []);
    assert!(!scene.bank.pay(ledger, "7").unwrap().replayed);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn more_damaged_rows_than_a_sweep_takes_at_once_hide_no_others() {
    let scene = Scene::with_orders(700);
    scene.admin.run(&format!(
        "UPDATE {0}.records SET body = '' WHERE id IN (SELECT id FROM {0}.records ORDER BY id LIMIT 690)",
        scene.schema
    ));
    scene.clock.advance(Duration::from_hours(24 * 31));
    assert_eq!(block_on(scene.ledger.purge(drop)).unwrap().tombstoned, 10);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_damaged_row_fails_none_of_the_calls_that_share_its_round_trip() {
    let scene = Scene::with_orders(20);
    scene.update("records", "3", "body = '{'");
    let orders: Vec<_> = (0..40).map(|order| order.to_string()).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut calls = tokio::task::JoinSet::new();
    for order in orders {
        let ledger = scene.ledger.clone();
        let call = async move {
            let paid = ledger.call(key(&order)).run(async || Ok::<_, Error>(String::new())).await;
            (order, paid)
        };
        calls.spawn_on(call, runtime.handle());
    }
    for (order, paid) in runtime.block_on(calls.join_all()) {
        match order.parse().unwrap() {
            3 => assert_corrupt(paid),
            number => assert_eq!(paid.unwrap().replayed, number < 20),
        }
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_change_to_any_column_of_a_record_is_found_and_can_be_erased() {
    let changes = [
        "body = replace(body, 'paid 1', 'paid 2')",
        "checksum = checksum # 1",
        "place = key || int8send(1)",
        "watch = substr(key, 1, 16)",
        "expires_at = expires_at + 1",
        "expires_at = NULL",
    ];
    for change in changes {
        let scene = Scene::with_orders(3);
        scene.update("records", "1", change);
        assert_corrupt(scene.bank.pay(&scene.ledger, "1"));
        let [damage] = scene.verify().try_into().unwrap();
        assert_eq!(damage.key, Some(scene.id("1")), "{change}");
        block_on(scene.ledger.erase_damaged(scene.id("1"))).unwrap();
        assert_eq!(scene.verify(), []);
        scene.bank.assert_each_paid_once(3);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_record_under_another_key_answers_no_call_and_is_found() {
    let scene = Scene::with_orders(3);
    scene.update("records", "1", &format!("key = '\\x{}'", scene.id("other")));
    assert_corrupt(scene.bank.pay(&scene.ledger, "other"));
    let found = scene.verify();
    assert_eq!(Vec::from_iter(found.iter().filter_map(|it| it.key)), [scene.id("other")]);
    let lost = format!("{} is missing", scene.id("1"));
    assert_eq!(found.iter().filter(|it| it.problem.contains(&lost)).count(), 2);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_change_to_any_column_of_an_entry_is_found_and_stops_no_call() {
    let changes =
        ["body = replace(body, '\"runs\":1', '\"runs\":2')", "at = at + 1", "visit = 'v'"];
    for change in changes.into_iter().chain(["key = sha256(key)"]) {
        let scene = Scene::with_orders(3);
        scene.update("history", "1", change);
        let mut places: Vec<_> = scene.verify().into_iter().map(|damage| damage.place).collect();
        places.sort();
        places.dedup();
        assert!(
            places.len() == 2 && places.iter().all(|it| it.ends_with("of history")),
            "{change}"
        );
        assert_eq!(block_on(scene.ledger.entries(Default::default())).unwrap().items.len(), 4);
        assert!(scene.bank.pay(&scene.ledger, "1").unwrap().replayed);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_changed_or_lost_payload_is_never_replayed() {
    for change in ["body = replace(body, '1\"', '2\"')", "part = 0", "key = sha256(key)"] {
        let scene = Scene::with_orders(0);
        let call = || scene.ledger.call(key("1")).run_blocking(|| Ok::<_, Error>("1".repeat(9000)));
        call().unwrap();
        scene.update("payloads", "1", change);
        assert_corrupt(call());
        let found = scene.verify();
        assert_eq!(found.last().unwrap().key, Some(scene.id("1")), "{change}");
        assert_eq!(found[0].place.ends_with("of payloads"), change.starts_with("key"));
        block_on(scene.ledger.erase_damaged(scene.id("1"))).unwrap();
        assert!(!call().unwrap().replayed);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_record_that_an_index_has_missed_is_found() {
    for index in ["records_key_key", "records_by_place", "records_by_watch"] {
        let scene = Scene::with_orders(3);
        let Scene { schema, admin, ledger, .. } = &scene;
        let keep_up = |is_kept: bool| {
            admin.run(&format!(
                "UPDATE pg_index SET indisready = {is_kept} WHERE indexrelid = '{schema}.{index}'::regclass"
            ))
        };
        let call = ledger.call(idem::Key::step("charge", 1).unwrap());
        let step = ledger.turn("c", "t").unwrap().step();
        step.scope_blocking(|| call.run_blocking(|| Ok::<_, Error>(()))).unwrap();
        // Written afresh while the index is not kept up.
        keep_up(false);
        admin.run(&format!(
            "CREATE TEMPORARY TABLE moved AS SELECT * FROM {schema}.records WHERE place IS NOT NULL;
             DELETE FROM {schema}.records WHERE place IS NOT NULL;
             INSERT INTO {schema}.records OVERRIDING SYSTEM VALUE SELECT * FROM moved"
        ));
        keep_up(true);
        assert!(scene.verify().first().is_some_and(|it| it.problem.contains("REINDEX")), "{index}");
        admin.run(&format!("REINDEX SCHEMA {schema}"));
        assert_eq!(scene.verify(), []);
    }
}

/// The damage shows whether the row was read.
#[test]
#[ignore = "needs scripts/with-postgres"]
fn outcomes_that_await_a_receipt_are_not_read_for_doubts_or_for_another_conversation() {
    let Scene { schema, admin, ledger, .. } = &Scene::with_orders(0);
    let step = ledger.turn("chat", "1").unwrap().step();
    let call = || idem::call(Key::step("charge", 40)?).run_blocking(|| Ok::<_, Error>(1));
    step.scope_blocking(call).unwrap();
    admin.run(&format!("UPDATE {schema}.records SET checksum = 0"));

    for state in [State::Unknown, State::AwaitingApproval] {
        let mut query = Query::default();
        query.states = vec![state];
        assert!(block_on(ledger.records(query)).unwrap().damaged.is_empty());
    }
    assert!(!block_on(ledger.recap("another", "1")).unwrap().is_incomplete);
    assert!(block_on(ledger.recap("chat", "2")).unwrap().is_incomplete);
}
