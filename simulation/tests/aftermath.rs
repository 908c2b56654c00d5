//! `IDEM_SEEDS=7..8` runs one seed, and `IDEM_TRACE=1` tells its story.

use std::collections::BTreeMap;
use std::ops::Range;

use idem_simulation::aftermath::{Topic, cast, check};
use idem_simulation::{Errors, Fault, Host, Sabotage, Tally, seeds};

const DEFAULT_SEEDS: Range<u64> = 0..6000;

/// What a full run must have met at least once, besides the faults.
const EXPECTED: &[&str] = &[
    "redelivery of an earlier turn",
    "resume",
    "rejected",
    "new turn after a refusal",
    "wish dropped after a refusal",
    "reopening",
    "one part compensated",
    "two parts compensated",
    "retry that only compensates",
    "partly",
    "the whole call again",
    "webhook during its run",
    "webhook about a doubt",
    "webhook about a settled call",
    "webhook about an earlier provider key",
    "reconciled",
    "resolution",
    "awaiting_approval",
    "approval",
    "approval that did not count",
    "denial",
    "other arguments while waiting",
    "failed precondition",
    "held",
    "conflict",
];

#[test]
fn the_aftermath_keeps_its_promises_under_every_fault() {
    let (seeds, mut seen) = (seeds(DEFAULT_SEEDS), Tally::new());
    let (mut failures, mut total) = (BTreeMap::<_, Vec<_>>::new(), Errors::default());
    for seed in seeds.clone() {
        let (topic, host) = cast(seed);
        let report = check(seed, (topic, host), None);
        if let Some(promise) = report.broken.first() {
            let failure = format!("seed {seed}, {host:?}: {promise}");
            failures.entry(format!("{topic:?}")).or_default().push(failure);
        }
        total += report.errors;
        report.tally.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{seen:#?}\n{total:?}");
    let listed = failures.iter().map(|(topic, all)| {
        format!("{topic}: {} failed\n{}\n", all.len(), all[..all.len().min(12)].join("\n"))
    });
    assert!(failures.is_empty(), "{}", listed.collect::<String>());
    if seeds.count() >= DEFAULT_SEEDS.count() {
        // The plot decides on declines and on what the user drops, the clock does not jump, and no host is MCP.

        let is_in_use = |it: &&Fault| {
            !matches!(
                it,
                Fault::Decline | Fault::Abandonment | Fault::ClockJump | Fault::SilentTimeout
            )
        };
        let faults = Fault::ALL.iter().filter(is_in_use).map(|fault| fault.name());
        let expected = faults.chain(EXPECTED.iter().copied());
        let missing: Vec<_> = expected.filter(|what| !seen.contains_key(what)).collect();
        assert!(missing.is_empty(), "no episode had {missing:?}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..240 {
        let story = || check(seed, cast(seed), None).tally;
        assert_eq!(story(), story(), "seed {seed}");
    }
}

/// Requires an episode on `topic` to break a promise that mentions `words`.
fn assert_caught(sabotage: Sabotage, topic: Topic, words: &str) {
    let breaks = |seed| {
        check(seed, cast(seed), Some(sabotage)).broken.into_iter().find(|it| it.contains(words))
    };
    // The rarest needs some 10,000 seeds, and any change to the ledger's traffic moves it.
    let mut seeds = (0..120_000).filter(|seed| cast(*seed).0 == topic);
    let (seed, promise) =
        seeds.find_map(|seed| Some((seed, breaks(seed)?))).expect("no episode noticed");
    let unharmed = check(seed, cast(seed), None);
    assert_eq!(unharmed.broken, [""; 0], "seed {seed} fails without the sabotage");
    println!("{sabotage:?} is caught by seed {seed}: {promise}");
}

#[test]
fn a_forgotten_rejection_is_caught() {
    assert_caught(Sabotage::Rejection, Topic::Payments, "a refused request was sent again");
}

#[test]
fn a_redelivery_that_books_again_is_caught() {
    assert_caught(Sabotage::Pins, Topic::Seats, "a duplicated effect");
}

#[test]
fn a_second_booking_that_only_replays_is_caught() {
    assert_caught(Sabotage::Undoing, Topic::Seats, "a swallowed effect: Errors");
    assert_caught(Sabotage::Undoing, Topic::Seats, "the seat went");
}

#[test]
fn a_compensation_that_is_lost_or_repeated_is_caught() {
    assert_caught(Sabotage::Unwinding, Topic::Checkouts, "a checkout went");
    assert_caught(Sabotage::UnknownState, Topic::Checkouts, "a checkout went");
}

#[test]
fn sending_a_half_done_import_again_is_caught() {
    assert_caught(Sabotage::Remainder, Topic::Imports, "a duplicated effect");
}

#[test]
fn a_stale_webhook_that_counts_is_caught() {
    assert_caught(Sabotage::WebhookKey, Topic::Payments, "a duplicated effect");
}

#[test]
fn a_hasty_reconciler_is_caught() {
    assert_caught(Sabotage::Settling, Topic::Payments, "the ledger is wrong");
}

#[test]
fn an_effect_without_approval_is_caught() {
    assert_caught(Sabotage::Approval, Topic::Approvals, "nobody approved");
}

#[test]
fn a_second_effect_across_a_deploy_is_caught() {
    assert_caught(Sabotage::DeployCheck, Topic::Deploys, "a duplicated effect");
}

/// Each is a story that needs a coincidence.
#[test]
fn the_promises_hold_in_rare_races() {
    use {Host::*, Topic::*};
    let races = [
        (170, Checkouts, Macro, "the store fails a part's replay in a retry that compensates"),
        (111, Imports, Toolbox, "the call for a remainder is partly done too"),
        (2753, Deploys, Toolbox, "a retry verifies the doubt that it read before a deploy"),
        (4805, Deploys, Builder, "the other release runs a call that was found absent"),
        (2779, Seats, Http, "a fenced run is throttled, and its successor is declined"),
        (11423, Deploys, Http, "a claim arrives after its call was found absent and replaced"),
        (19811, Deploys, Macro, "an argument gets a default after the model has read of a doubt"),
        (8255, Deploys, Http, "a client knows by a mark the doubt that it read before a deploy"),
        (82895, Deploys, Http, "a re-send that was found absent reports that it did nothing"),
        (98051, Deploys, Macro, "a doubt that the model has read is found absent, and runs again"),
        (343289, Deploys, Toolbox, "a late error puts a replaced call back in doubt"),
        (1996491, Imports, Builder, "a decline is read twice, and the next is not read at all"),
        (3268343, Deploys, Http, "a doubt that was read before a deploy regains its lease"),
        (7098809, Deploys, Toolbox, "that run then succeeds, and nobody reads its result"),
    ];
    for (seed, topic, host, race) in races {
        let broken = check(seed, (topic, host), None).broken;
        assert!(broken.is_empty(), "{race}: {broken:?}");
    }
}
