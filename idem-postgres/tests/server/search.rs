//! The search index and the counts, on more records than one window or one chunk has.

use idem::blocking::block_on;
use idem::{Key, Query, StatsQuery};

use crate::support::*;

#[test]
#[ignore = "needs scripts/with-postgres"]
fn old_records_are_found_and_counts_stay_exact_as_they_are_summed_up() {
    let (schema, sql) = (fresh_name(), Sql::connect(&shared_server()));
    let ledger = worker(&shared_url(&schema));
    std::thread::scope(|threads| {
        for first in 0..32 {
            let ledger = &ledger;
            let charge = move |order: usize| {
                let customer = if order < 300 { "early" } else { "late" };
                let key = Key::business("charge", order).unwrap().with_args(customer).unwrap();
                ledger.call(key).run_blocking(|| Ok::<_, String>(())).unwrap()
            };
            threads.spawn(move || (first..1600).step_by(32).map(charge).count());
        }
    });
    let mut query = Query::default();
    (query.text, query.limit, query.effort) = (Some("early".to_owned()), Some(1000), Some(400));
    assert_eq!(block_on(ledger.search(query)).unwrap().items.len(), 300);

    let now = block_on(ledger.records(Query::default())).unwrap().now.millis();
    let ran = || {
        [1, 100, 500].map(|days| {
            block_on(ledger.stats(StatsQuery::since(now - days * 86_400_000))).unwrap().tools[0]
                .total
                .ran
        })
    };
    assert_eq!(ran(), [1600; 3]);
    sql.run(&format!("SELECT {schema}.sum_up_counts('{{60000,3600000,86400000}}', '{{0,0,0}}')"));
    assert_eq!(sql.run(&format!("SELECT count(*) FROM {schema}.fresh_counts")), ["0"]);
    assert_eq!(ran(), [1600; 3]);
}
