//! Drives the real core through seeded episodes of faults, in simulated time, and checks its four
//! promises against a provider that keeps the true count. `docs/simulation.md` has the model.
//!
//! `IDEM_SEEDS=7..8` runs one seed, and `IDEM_TRACE=1` tells its story.

mod agent;
mod episode;
mod link;
mod provider;
mod sabotage;
mod world;

use std::ops::Range;

use sabotage::Sabotage;

const DEFAULT_SEEDS: Range<u64> = 0..3000;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("IDEM_SEEDS") else { return DEFAULT_SEEDS };
    let (first, end) = range.split_once("..").expect("IDEM_SEEDS is a range such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold_under_every_fault() {
    let (seeds, mut seen) = (seeds(), world::Tally::new());
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let report = episode::run(seed, None);
        failures.extend(report.broken.first().map(|promise| format!("seed {seed}: {promise}")));
        report.tally.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{seen:#?}");
    assert!(
        failures.is_empty(),
        "{} failed:\n{}",
        failures.len(),
        failures[..failures.len().min(10)].join("\n")
    );
    if seeds.count() >= DEFAULT_SEEDS.count() {
        let missing: Vec<_> =
            world::EXPECTED.iter().filter(|what| !seen.contains_key(**what)).collect();
        assert!(missing.is_empty(), "no episode had {missing:?}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..50 {
        assert_eq!(episode::run(seed, None).tally, episode::run(seed, None).tally, "seed {seed}");
    }
}

fn assert_caught(sabotage: Sabotage) {
    let caught =
        (0..50_000).find_map(|seed| Some((seed, episode::run(seed, Some(sabotage)).broken.pop()?)));
    let (seed, promise) = caught.expect("no episode noticed");
    assert_eq!(episode::run(seed, None).broken, [""; 0], "seed {seed} fails without the sabotage");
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
