use crate::support::*;

#[test]
fn duplicates_fall_into_the_bucket_of_their_time() {
    let desk = Desk::new();
    let repeat = |order, calls| (0..calls).for_each(|_| drop(refund(&desk.ledger, order)));
    desk.ago(10 * DAY, || repeat("before the period", 3));
    desk.ago(84 * HOUR, || repeat("a", 9));
    desk.ago(12 * HOUR, || repeat("b", 3));

    let args = ["stats", "--since", "4 days", "--buckets", "4"];
    let tool = &desk.json(&args)["tools"][0];
    let replayed: Vec<_> = (0..4).map(|at| &tool["buckets"][at]["replayed"]).collect();
    assert_eq!(replayed, [8, 0, 0, 2]);
    assert_eq!([&tool["total"]["calls"], &tool["total"]["ran"]], [12, 2]);
    desk.idem(&args).exits(0).prints("█··▂").prints("83.33%");
    desk.idem(&["stats", "--buckets", "0"]).exits(2);
    desk.idem(&["stats", "--since", "2999-01-01"]).exits(2);
}

#[test]
fn a_storm_counts_by_its_calls_and_not_by_its_entries() {
    let desk = Desk::new();
    (0..=2000).for_each(|_| drop(refund(&desk.ledger, "a")));
    let replayed = desk.json(&["stats"])["tools"][0]["total"]["replayed"].as_u64().unwrap();
    assert!((1600..=2000).contains(&replayed), "{replayed}");
}

#[test]
fn a_busy_tenant_does_not_hide_anothers_duplicates() {
    let desk = Desk::new();
    let acme = desk.ledger.namespace("acme").unwrap();
    (0..20).for_each(|order| drop(refund(&desk.ledger, &order.to_string())));
    (0..2).for_each(|_| drop(refund(&acme, "a")));

    for rate in ["49%", "0.49", "49.9 %"] {
        desk.idem(&["stats", "--max-duplicate-rate", rate])
            .exits(1)
            .remarks("refund in acme: 1 of 2");
    }
    desk.idem(&["stats", "--max-duplicate-rate", "50%"]).exits(0);
    desk.idem(&["stats", "--max-duplicate-rate", "5%", "--namespace", "default"]).exits(0);
    for rate in ["5", "1", "101%", "NaN", "five"] {
        desk.idem(&["stats", "--max-duplicate-rate", rate]).exits(2).remarks("`5%`");
    }
}

#[test]
fn doubt_older_than_the_period_trips_the_alarm_even_into_a_closed_pipe() {
    let desk = Desk::new();
    desk.ago(3 * DAY, || lose_refund(&desk.ledger.namespace("acme").unwrap(), "a"));
    desk.idem(&["stats", "--max-unknown-age", "73.5h"]).exits(0);
    let args = ["stats", "--max-unknown-age", "2 days"];
    desk.idem(&args).exits(1).remarks("refund in acme: a record has been unknown for 3d");
    run(desk.command(&args).stdout(std::io::pipe().unwrap().1), b"").exits(1);
    desk.idem(&["stats", "--max-unknown-age", "15"]).exits(2).remarks("`90m`");
}
