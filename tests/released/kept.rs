//! Compares each member that a release stored with what the same record or entry gives today.

use std::sync::Arc;

use idem::{Entry, Record};
use serde_json::{Value, json};

/// Each record opens whole, in its old order.
pub fn assert_records_kept(released: &[String], today: &[Arc<Record>]) {
    assert_eq!(today.len(), released.len());
    for (released, record) in released.iter().zip(today.iter().rev()) {
        let released: Value = released.parse().unwrap();
        assert!(!record.is_abridged(), "{record}");
        for (member, found) in through_the_api(record) {
            assert_eq!(found.as_ref(), released.get(member), "`{member}` of {record}");
        }
        let stored: Value = record.encode().unwrap().parse().unwrap();
        for member in released.as_object().unwrap().keys() {
            if through_the_api(record).iter().all(|(shown, _)| shown != member) {
                assert_moved(member, &released, &stored);
            }
        }
        let delivery = stored["state"][record.state().as_str()].get("delivery");
        assert!(delivery.is_none() || released["orphan"] == true, "{record} is not delivered");
    }
}

/// The form of an entry has not changed.
pub fn assert_entries_kept(released: &[String], today: &[Entry]) {
    assert_eq!(today.len(), released.len());
    for (released, entry) in released.iter().zip(today) {
        assert_eq!(json!(entry), released.parse::<Value>().unwrap());
    }
}

/// `None` where the release left the member out.
fn through_the_api(record: &Record) -> Vec<(&'static str, Option<Value>)> {
    vec![
        ("key", Some(json!(record.key()))),
        ("state", Some(json!(record.state()))),
        ("namespace", Some(json!(record.namespace()))),
        ("tool", Some(json!(record.tool()))),
        ("origin", Some(json!(record.origin()))),
        ("runs", Some(json!(record.runs()))),
        ("created_at", Some(json!(record.created_at()))),
        ("changed_at", Some(json!(record.changed_at()))),
        ("result", record.result().map(|result| result.as_str().parse().unwrap())),
        ("failure", record.failure().map(|failure| json!(failure))),
        ("expires_at", record.expires_at().map(|at| json!(at))),
        ("tombstone", record.is_tombstone().then_some(json!(true))),
        ("parent", record.parent().map(|key| json!(key))),
        ("attached_to", record.attached_to().map(|key| json!(key))),
    ]
}

/// For a member that only the stored form shows in full.
fn assert_moved(member: &str, released: &Value, stored: &Value) {
    let (was, runs) = (&released[member], &stored["runs"]);
    let state = &stored["state"][released["state"].as_str().unwrap()];
    let same = |now: &Value, was: &Value| assert_eq!(now, was, "`{member}` of {released}");
    match member {
        "version" | "kind" | "arguments" | "retention_secs" | "position" | "parent_generation"
        | "live_parts" | "resolved_by" | "noted_by" => same(&stored[member], was),
        "attached_turns" => same(&stored["answered_turns"], was),
        "generation" | "given_up" => same(&runs[member], was),
        "first_run_at" => same(&runs["first_at"], was),
        "quiet_since" => same(&runs["ended_at"], was),
        "earlier_runs" => same(&runs["earlier"], was),
        "latest_run" => {
            let now = &runs["latest"];
            same(&now["token"], &was["token"]);
            same(&now["reported"], &was["reported"]);
            let flag = |is_set: bool| json!(is_set.then_some(true));
            same(&flag(now["permit"].is_string()), &was["follows_doubt"]);
            same(&flag(now["permit"] == "provider_dedupes"), &was["needs_window"]);
        }
        "lease" => {
            let now = state.get("lease").unwrap_or(&state["inquiry"]);
            ["token", "since", "until"].into_iter().for_each(|part| same(&now[part], &was[part]));
        }
        "unknown_since" => same(&state["doubt"]["since"], was),
        "lapsed_at" | "inquirers" => same(&state["doubt"][member], was),
        "succeeded_by" => same(&state["by"], was),
        "duplicated_by" => same(&state[member], was),
        // A record in doubt has no outcome to deliver, and holds later turns by its state.
        "orphan" => same(&json!(state["delivery"] == "lost" || state["doubt"].is_object()), was),
        "passed" => same(&json!(stored["passed_by"].is_string()), was),
        "replays" => same(&stored["tallies"]["replayed"], was),
        "holds" => same(&stored["tallies"]["held"], was),
        "conflicts" => same(&stored["tallies"]["conflict"], was),
        // It let one command be delivered twice, and no command of that release is accepted now.
        "adopted_by" => {}
        _ => panic!("nothing accounts for `{member}` of {released}"),
    }
}
