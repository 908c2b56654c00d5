//! What every change does to a record in every situation.

use super::*;
use crate::machine::transition::EARLIER_RUNS;

const OWNER: u8 = 1;
const VERIFIER: u8 = 2;
const STRANGER: u8 = 3;
const ELDER: u8 = 4;

/// Each cell is the state afterwards, starred if an entry is logged, or `-` if nothing changes.
///
/// The owner made the only run. `lapsed` is unknown because its lease ran out, `errored` because it
/// said so, and `verifying` is `errored` under a verifier's lease, which in `overdue` has run out.
/// In `resent` the owner's run follows the elder's, which is in doubt, and in `redone` it has
/// succeeded. The stranger never ran.
const TABLE: &str = "
change               | new      pending      lapsed       errored      verifying overdue      resent   done failed redone
claim                | pending* -            -            -            -         -            -        -    -      -
resend               | -        -            pending*     pending*     -         pending*     -        -    -      -
inquire              | -        -            unknown      unknown      -         unknown      -        -    -      -
owner renews         | -        pending      pending*     -            -         -            pending  -    -      -
elder renews         | -        -            -            -            -         -            -        -    -      -
stranger renews      | -        -            -            -            -         -            -        -    -      -
lease runs out       | -        unknown*     -            -            unknown   -            unknown* -    -      -
owner succeeds       | -        done*        done*        done*        done*     done*        done*    -    done*  -
elder succeeds       | -        -            -            -            -         -            done*    -    -      done*
stranger succeeds    | -        -            -            -            -         -            -        -    -      -
owner fails          | -        failed*      failed*      -            -         -            unknown* -    -      -
elder fails          | -        -            -            -            -         -            -        -    -      -
stranger fails       | -        -            -            -            -         -            -        -    -      -
owner did nothing    | -        not_applied* not_applied* -            -         -            unknown* -    -      -
owner cannot tell    | -        unknown*     unknown*     -            -         -            unknown* -    -      -
elder cannot tell    | -        -            -            -            -         -            pending  -    -      -
stranger cannot tell | -        -            -            -            -         -            -        -    -      -
owner withdraws      | -        not_applied* not_applied* -            -         -            unknown* -    -      -
verifier withdraws   | -        -            -            -            unknown   -            -        -    -      -
it happened          | -        -            -            -            done*     done*        -        -    -      -
it did not, so far   | -        -            -            -            unknown*  -            -        -    -      -
it did not           | -        -            -            -            not_applied* -            -        -    -      -
resolved as done     | -        -            done*        done*        -         done*        -        -    -      -
resolved as nothing  | -        -            not_applied* not_applied* -         not_applied* -        -    -      -
resolved too late    | -        -            -            -            -         -            -        -    -      -
a part starts        | unknown* pending      unknown      unknown      unknown   unknown      pending  done failed done
";

fn change(name: &str) -> Change {
    let ends = |who, ending| ends(token(who), ending, false);
    let finds =
        |finding, believable_at| Change::Answer { token: token(VERIFIER), finding, believable_at };
    let resolves = |ending, runs| Change::Resolve { ending, runs, reason: "checked".to_owned() };
    let claims = |who, permit| Change::Claim { token: token(who), lease: LEASE, permit };
    match name {
        "claim" => claims(OWNER, None),
        "elder claims" => claims(ELDER, None),
        "elder renews" => Change::Renew { token: token(ELDER), lease: LEASE },
        "elder succeeds" => ends(ELDER, Ending::Done(result(ELDER))),
        "elder fails" => ends(ELDER, Ending::Failed(failure())),
        "elder cannot tell" => ends(ELDER, Ending::Unknown(failure())),
        "resend" => claims(OWNER, Some(Permit::SafeToRepeat)),
        "inquire" => Change::Inquire { token: token(VERIFIER), lease: LEASE },
        "owner renews" => Change::Renew { token: token(OWNER), lease: LEASE },
        "stranger renews" => Change::Renew { token: token(STRANGER), lease: LEASE },
        "lease runs out" => Change::Lapse,
        "owner succeeds" => ends(OWNER, Ending::Done(result(OWNER))),
        "stranger succeeds" => ends(STRANGER, Ending::Done(result(STRANGER))),
        "owner fails" => ends(OWNER, Ending::Failed(failure())),
        "stranger fails" => ends(STRANGER, Ending::Failed(failure())),
        "owner did nothing" => ends(OWNER, Ending::NotApplied(failure())),
        "owner cannot tell" => ends(OWNER, Ending::Unknown(failure())),
        "stranger cannot tell" => ends(STRANGER, Ending::Unknown(failure())),
        "owner withdraws" => Change::Withdraw { token: token(OWNER) },
        "verifier withdraws" => Change::Withdraw { token: token(VERIFIER) },
        "it happened" => finds(Finding::Happened(result(VERIFIER)), None),
        "it did not, so far" => finds(Finding::DidNot, None),
        "it did not" => finds(Finding::DidNot, Some(Timestamp::from(0))),
        "resolved as done" => resolves(Ending::DoneWithoutResult, 1),
        "resolved as nothing" => resolves(Ending::NotApplied(failure()), 1),
        "resolved too late" => resolves(Ending::NotApplied(failure()), 0),
        "a part starts" => Change::Part { live: true },
        _ => panic!("no change is called `{name}`"),
    }
}

/// Applies a change a whole lease after the record's last one.
fn after(record: &Record, name: &str) -> Option<Transition> {
    let latest = record.life.lease().map_or(record.changed_at, |lease| lease.since);
    transition(record, change(name), latest.plus(LEASE))
}

fn situation(name: &str) -> Record {
    let story: &[&str] = match name {
        "new" => &[],
        "pending" => &["claim"],
        "lapsed" => &["claim", "lease runs out"],
        "errored" => &["claim", "owner cannot tell"],
        "verifying" => &["claim", "owner cannot tell", "inquire"],
        "overdue" => &["claim", "owner cannot tell", "inquire", "lease runs out"],
        "resent" => &["elder claims", "lease runs out", "resend"],
        "redone" => &["elder claims", "lease runs out", "resend", "owner succeeds"],
        "done" => &["claim", "owner succeeds"],
        "failed" => &["claim", "owner fails"],
        _ => panic!("no situation is called `{name}`"),
    };
    story.iter().fold(blank(Kind::Step), |record, name| after(&record, name).unwrap().record)
}

fn rows() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let rows = TABLE.trim().lines().map(|line| line.split_once('|').unwrap());
    rows.map(|(name, cells)| (name.trim(), cells.split_whitespace().collect()))
}

#[test]
fn every_change_in_every_situation_does_what_the_table_says() {
    let (_, situations) = rows().next().unwrap();
    for (change, expected) in rows().skip(1) {
        let cell = |name: &&str| match after(&situation(name), change) {
            Some(Transition { record, logged: Some(_) }) => format!("{}*", record.state()),
            Some(Transition { record, logged: None }) => record.state().to_string(),
            None => "-".to_owned(),
        };
        let found: Vec<_> = situations.iter().map(cell).collect();
        assert_eq!(found, expected, "`{change}` in {situations:?}");
    }
}

#[test]
fn nothing_changes_a_tombstone() {
    for settled in ["done", "failed"] {
        let tombstone = Record { tombstone: true, ..situation(settled) };
        for (change, _) in rows().skip(1) {
            assert!(after(&tombstone, change).is_none(), "`{change}` on a {settled} tombstone");
        }
    }
}

#[test]
fn a_record_forgets_its_oldest_runs() {
    let rerun = |record: Record| {
        let lapsed = after(&record, "lease runs out").unwrap().record;
        after(&lapsed, "resend").unwrap().record
    };
    let full = (1..EARLIER_RUNS).fold(situation("resent"), |record, _| rerun(record));
    assert!(after(&full, "elder succeeds").is_some());
    assert!(after(&rerun(full), "elder succeeds").is_none());
}
