//! `IDEM_SEEDS=7..8` runs one seed, `IDEM_HOST=Rig` picks its host, and `IDEM_TRACE=1` tells its story.

use std::ops::Range;

use idem_simulation::{
    Errors, Fault, Host, Model, Protection, Sabotage, Tally, Trial, check, chosen_host, measure,
    seeds,
};

const DEFAULT_SEEDS: Range<u64> = 0..7000;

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
    "release",
    "pass",
    "the model decides to repeat",
    "decline among identical calls",
    "again over a settled call",
    "again over a running call",
    "again over a doubt",
    "declared idempotent to rig",
    "retries on rig",
    "rig resumes ahead of the model",
    "rig resumes ahead of the tools",
    "rig resumes with a release",
];

#[test]
fn the_promises_hold_under_every_fault() {
    let (seeds, mut seen) = (seeds(DEFAULT_SEEDS), Tally::new());
    let (mut failures, mut total) = (Vec::new(), Errors::default());
    for seed in seeds.clone() {
        let host = chosen_host().unwrap_or(Host::of(seed));
        let report = check(seed, host, None);
        failures.extend(
            report.broken.first().map(|promise| format!("seed {seed}, {host:?}: {promise}")),
        );
        total += report.errors;
        report.tally.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{seen:#?}\n{total:?}");
    let first = failures[..failures.len().min(20)].join("\n");
    assert!(failures.is_empty(), "{} failed:\n{first}", failures.len());
    if seeds.count() >= DEFAULT_SEEDS.count() && chosen_host().is_none() {
        let faults = Fault::ALL.iter().filter(|fault| fault.storm_chance() > 0.0);
        let expected = faults.map(|fault| fault.name()).chain(EXPECTED.iter().copied());
        let missing: Vec<_> = expected.filter(|what| !seen.contains_key(what)).collect();
        assert!(missing.is_empty(), "no episode had {missing:?}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    // rig has a scheduler of its own, in which a race shows in about one episode of fifty.
    let on_rig = (0..400).map(|seed| (seed, Host::Rig));
    for (seed, host) in (0..350).map(|seed| (seed, Host::of(seed))).chain(on_rig) {
        let story = || check(seed, host, None).tally;
        assert_eq!(story(), story(), "seed {seed}, {host:?}");
    }
}

/// Requires an episode on one of `hosts` to break a promise that mentions `words`.
fn assert_caught(sabotage: Sabotage, hosts: &[Host], words: &str) {
    let breaks = |seed| {
        check(seed, Host::of(seed), Some(sabotage)).broken.into_iter().find(|it| it.contains(words))
    };
    let mut seeds = (0..20_000).filter(|seed| hosts.contains(&Host::of(*seed)));
    let (seed, promise) =
        seeds.find_map(|seed| Some((seed, breaks(seed)?))).expect("no episode noticed");
    assert_eq!(
        check(seed, Host::of(seed), None).broken,
        [""; 0],
        "seed {seed} fails without the sabotage"
    );
    println!("{sabotage:?} is caught by seed {seed}: {promise}");
}

#[test]
fn broken_fencing_is_caught() {
    assert_caught(Sabotage::Fencing, &Host::ALL, "");
}

#[test]
fn a_hold_check_apart_from_its_claim_is_caught() {
    assert_caught(Sabotage::HoldAtomicity, &Host::ALL, "a blind second run");
}

#[test]
fn forgetting_doubt_is_caught_on_every_host() {
    for host in Host::ALL {
        assert_caught(Sabotage::UnknownState, &[host], "a blind second run");
    }
}

#[test]
fn an_identical_retry_in_a_new_turn_is_not_excused() {
    assert_caught(Sabotage::RetryWindow, &Host::ALL, "a blind second run");
}

#[test]
fn a_repeat_beside_an_open_call_is_caught() {
    assert_caught(Sabotage::Original, &[Host::Builder, Host::Macro], "`again` ran beside");
}

#[test]
fn errors_and_holds_are_counted_on_the_same_tasks() {
    let total = |protection| {
        let mut total = Errors::default();
        let trial = Trial { protection, model: Model::Heedless, ..Trial::PLAIN };
        (0..500).for_each(|seed| total += measure(seed, trial));
        total
    };
    let [bare, hashed, keyed, plain] = [
        Protection::None,
        Protection::RequestHash,
        Protection::BusinessKey,
        Protection::NothingDeclared,
    ]
    .map(total);
    assert!(bare.holds == 0 && keyed.holds == 0 && plain.holds > 0, "{plain:?}");
    assert!(bare.duplicated > 0 && bare.swallowed == 0 && bare.undone > 0, "{bare:?}");
    assert!(hashed.swallowed > 0 && hashed.intended == bare.intended, "{hashed:?}");
    assert_eq!((keyed.intended, keyed.duplicated, keyed.swallowed), (bare.intended, 0, 0));
}

/// Each needs a coincidence that tens of thousands of seeds do not reach.
#[test]
fn the_promises_hold_in_rare_races() {
    let races = [
        (
            46198,
            Host::Mcp,
            "two overlapping requests for one call are cancelled after their replies",
        ),
        (47898, Host::Builder, "a call is renumbered while its reworded sibling asks"),
        (67335, Host::Http, "a repeated claim inquires about two doubts"),
        (81542, Host::Toolbox, "the store fails a retry after one that was told of a doubt"),
        (108414, Host::Mcp, "a reply is flushed after its client has moved on"),
        (219399, Host::HttpWithStamps, "the search for a free number strides over a doubt"),
        (270584, Host::Mcp, "a later turn overtakes a request that its client left"),
        (615408, Host::Lanes, "a retry resumes a call that an operator is about to finish"),
        (920079, Host::HttpWithStamps, "a lost turn has run an earlier turn's `once` record"),
        (1006178, Host::Lanes, "a failure that was read is found absent, and its call is repeated"),
        (1104497, Host::Stamps, "a `once` record leaves a turn in which it was known as absent"),
        (1377659, Host::HttpWithStamps, "a claim is sent again after its record became a link"),
        (1493374, Host::Mcp, "a decline arrives after its call was ruled out and sent again"),
        (2091513, Host::Http, "a clock that is set back makes an abandoned run look alive"),
        (2976098, Host::Lanes, "one of two doubts gets a result that the ledger does not hear of"),
        (3509904, Host::Mcp, "a client leaves unread the hold on a later turn's `once` call"),
        (4345774, Host::Mcp, "a slow reply is flushed while a later turn is about to retry it"),
        (4598587, Host::Stamps, "an unrecorded result is for one of two identical doubts"),
        (4662150, Host::Builder, "an unrecorded result is for the twin of the doubt that was read"),
        (4804939, Host::HttpWithStamps, "a call that was found absent has a twin that happened"),
        (4856911, Host::Macro, "a hold has no room for the twin of a call that was found absent"),
        (5258828, Host::Lanes, "a sibling passes over the record of a key that is then given up"),
        (5424642, Host::Toolbox, "a turn begins before a re-send's claim is withdrawn"),
        (6331388, Host::Lanes, "only another lane has run a call since a doubt was passed"),
    ];
    for (seed, host, race) in races {
        let broken = check(seed, host, None).broken;
        assert!(broken.is_empty(), "{race}: {broken:?}");
    }
}
