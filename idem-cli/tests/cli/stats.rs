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
fn every_call_counts_once_in_a_storm_and_after_its_record_is_erased() {
    let desk = Desk::new();
    (0..=1000).for_each(|_| drop(refund(&desk.ledger, "a")));
    let step = desk.step("c1", "t1");
    (0..5).for_each(|cents| drop(charge(&step, cents, succeed)));
    charge(&desk.step("c1", "t1"), 99, || panic!("it is held"));
    (0..=300).for_each(|_| drop(desk.ledger.call(refund_key("b")).run_blocking(time_out)));
    desk.idem(&["erase", "c1"]).exits(0);

    let stats = desk.json(&["stats"]);
    let [charges, refunds] = [0, 1].map(|tool| &stats["tools"][tool]["total"]);
    assert_eq!([&refunds["replayed"], &charges["held"], &refunds["in_doubt"]], [1000, 1, 300]);
    assert_eq!([&refunds["calls"], &charges["calls"]], [1302, 6]);
}

#[test]
fn a_period_longer_than_the_minutes_are_kept_is_counted_by_the_hour_or_the_day() {
    let desk = Desk::new();
    for days in [500, 100, 1, 0] {
        desk.ago(days * DAY, || refund(&desk.ledger, &days.to_string()));
    }
    for (since, ran) in [("600 days", 4), ("200 days", 3), ("2 days", 2), ("90m", 1)] {
        assert_eq!(
            desk.json(&["stats", "--since", since])["tools"][0]["total"]["ran"],
            ran,
            "{since}"
        );
    }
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
