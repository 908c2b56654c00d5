//! Large arguments and results, which are kept apart from their records.

use std::time::Duration;

use idem::blocking::block_on;
use idem::store::PostgresStore;
use idem::{Error, Key, Ledger, Query};
use idem_core::testing::TestClock;

use crate::support::*;

const LARGE: usize = 200_000;

fn upload(ledger: &Ledger, key: Key) -> Result<(String, bool), Error> {
    let returned = ledger.call(key).run_blocking(|| Ok::<_, Error>("r".repeat(LARGE)))?;
    Ok((returned.value, returned.replayed))
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn payloads_travel_only_when_they_are_needed_and_end_with_their_records() {
    let (schema, admin, clock) = (fresh_name(), Sql::connect(&shared_server()), TestClock::new());
    let proxy = Proxy::to(&shared_url(&schema));
    let open =
        || worker_on(PostgresStore::builder(&proxy.url).clock(clock.clone()).timeout(DEADLINE));
    let (ledger, other) = (open(), open());
    // How many payloads' worth of bytes `work` sends and receives.
    let traffic = |work: &dyn Fn()| {
        *proxy.conditions() = Default::default();
        work();
        [&ledger, &other].into_iter().for_each(Ledger::flush_blocking);
        let conditions = proxy.conditions();
        (conditions.bytes_sent / LARGE, conditions.bytes_received / LARGE)
    };
    let stored = || admin.run(&format!("SELECT part FROM {schema}.payloads")).len();
    let business = || key("O1").with_args("a".repeat(LARGE)).unwrap();
    let in_turn = |ledger: &Ledger, arguments: String| {
        let step = ledger.turn("c", "t").unwrap().step();
        step.scope_blocking(|| upload(ledger, Key::step("upload", arguments).unwrap()))
    };

    assert_eq!(traffic(&|| assert!(!upload(&ledger, business()).unwrap().1)), (2, 0));
    assert_eq!(traffic(&|| assert!(!in_turn(&ledger, "a".repeat(LARGE)).unwrap().1)), (2, 0));
    let hold = || assert!(matches!(in_turn(&other, "b".into()), Err(Error::Held(_))));
    assert_eq!(traffic(&hold), (0, 0));
    let mut query = Query::default();
    query.tool = Some("another".into());
    let list = || assert!(block_on(other.records(query.clone())).unwrap().items.is_empty());
    assert_eq!(traffic(&list), (0, 0));
    let mut query = Query::default();
    query.outlines = true;
    let list = || assert_eq!(block_on(other.records(query.clone())).unwrap().items.len(), 2);
    assert_eq!(traffic(&list), (0, 0));
    // Its note rewrites the outline, which must leave the payloads for the next replay.
    for _ in 0..2 {
        let replay = || assert!(upload(&other, business()).unwrap() == ("r".repeat(LARGE), true));
        assert_eq!(traffic(&replay).1, 2);
    }
    assert_eq!(stored(), 4);

    clock.advance(Duration::from_hours(24 * 31));
    let sweep = || {
        let removed = block_on(other.purge(drop)).unwrap();
        assert_eq!((removed.tombstoned, removed.deleted), (1, 1));
    };
    assert_eq!(traffic(&sweep), (0, 0));
    assert_eq!(stored(), 0);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_search_finds_text_at_the_end_of_large_arguments() {
    let ledger = worker(&shared_url(&fresh_name()));
    for order in ["O1", "O2"] {
        upload(
            &ledger,
            key(order).with_args(format!("{}end of {order}", "a".repeat(LARGE))).unwrap(),
        )
        .unwrap();
    }
    let mut query = Query::default();
    query.text = Some("end of O1".into());
    let [found] = block_on(ledger.records(query)).unwrap().items.try_into().unwrap();
    assert_eq!(found.key(), ledger.key_id(&key("O1")).unwrap());
    assert_eq!(found.result().unwrap().as_str().len(), LARGE + 2);
}
