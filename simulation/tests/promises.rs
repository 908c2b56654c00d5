//! `IDEM_SEEDS=7..8` runs one seed, and `IDEM_TRACE=1` tells its story.

use std::ops::Range;

use idem_simulation::{Errors, Fault, Model, Protection, Sabotage, Tally, check, measure, seeds};

const DEFAULT_SEEDS: Range<u64> = 0..5000;

/// What a full run must have met at least once, besides every fault.
const EXPECTED: &[&str] = &[
    "step key",
    "business key",
    "once in a turn",
    "once in a conversation",
    "parts",
    "redelivery",
    "resume",
    "later turn",
    "real repeat",
    "replayed",
    "held",
    "conflict",
    "unknown",
    "in_flight",
    "resolution",
];

#[test]
fn the_promises_hold_under_every_fault() {
    let (seeds, mut seen) = (seeds(DEFAULT_SEEDS), Tally::new());
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let report = check(seed, None);
        failures.extend(report.broken.first().map(|promise| format!("seed {seed}: {promise}")));
        report.tally.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{seen:#?}");
    let first = failures[..failures.len().min(20)].join("\n");
    assert!(failures.is_empty(), "{} failed:\n{first}", failures.len());
    if seeds.count() >= DEFAULT_SEEDS.count() {
        let faults = Fault::ALL.iter().filter(|fault| fault.storm_chance() > 0.0);
        let expected = faults.map(|fault| fault.name()).chain(EXPECTED.iter().copied());
        let missing: Vec<_> = expected.filter(|what| !seen.contains_key(what)).collect();
        assert!(missing.is_empty(), "no episode had {missing:?}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..50 {
        assert_eq!(check(seed, None).tally, check(seed, None).tally, "seed {seed}");
    }
}

fn assert_caught(sabotage: Sabotage) {
    let caught =
        (0..50_000).find_map(|seed| Some((seed, check(seed, Some(sabotage)).broken.pop()?)));
    let (seed, promise) = caught.expect("no episode noticed");
    assert_eq!(check(seed, None).broken, [""; 0], "seed {seed} fails without the sabotage");
    println!("{sabotage:?} is caught by seed {seed}: {promise}");
}

#[test]
fn broken_fencing_is_caught() {
    assert_caught(Sabotage::Fencing);
}

#[test]
fn a_hold_check_apart_from_its_claim_is_caught() {
    assert_caught(Sabotage::HoldAtomicity);
}

#[test]
fn forgetting_doubt_is_caught() {
    assert_caught(Sabotage::UnknownState);
}

#[test]
fn both_kinds_of_error_are_counted_on_the_same_tasks() {
    let total = |protection| {
        let mut total = Errors::default();
        (0..500).for_each(|seed| total += measure(seed, protection, Model::Heedless));
        total
    };
    let [bare, hashed, keyed] =
        [Protection::None, Protection::RequestHash, Protection::BusinessKey].map(total);
    assert!(bare.duplicated > 0 && bare.swallowed == 0, "{bare:?}");
    assert!(hashed.swallowed > 0 && hashed.intended == bare.intended, "{hashed:?}");
    assert_eq!(keyed, Errors { intended: bare.intended, ..Errors::default() });
}
