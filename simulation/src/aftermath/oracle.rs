//! Judges what the provider has against what the user wanted and was told. It never reads the ledger.

use std::collections::{BTreeMap, BTreeSet};

use super::plot::{Act, ROWS, Topic, Wish};
use super::provider::{Fate, Provider};
use super::queue::Ending;
use super::stage::Stage;
use crate::oracle::Errors;

/// Any attempt's value must be the receipt of the very effect that its wish is for.
pub fn check_value(stage: &Stage, wish: Wish, receipt: usize) {
    let effects = stage.provider.lock().effects(wish.act, wish.order);
    let is_due = match stage.plot.topic {
        Topic::Seats => effects.get(wish.nth - 1) == Some(&receipt),
        _ => effects.contains(&receipt),
    };
    stage.world.require(is_due, || format!("a swallowed effect: {wish:?} got receipt {receipt}"));
}

pub fn judge(stage: &Stage, ending: &Ending) -> Errors {
    let (world, provider) = (&stage.world, &*stage.provider.lock());
    let errors = count(stage, provider, ending);
    world.require(errors.duplicated == 0, || format!("a duplicated effect: {errors:?}"));
    world.require(errors.swallowed == 0, || format!("a swallowed effect: {errors:?}"));
    world.require(errors.undone == 0, || format!("an effect left undone: {errors:?}"));
    match stage.plot.topic {
        Topic::Seats => check_bookings(stage, provider),
        Topic::Checkouts => check_checkouts(stage, provider),
        Topic::Approvals => check_approvals(stage, provider),
        Topic::Payments | Topic::Imports | Topic::Deploys => {}
    }
    errors
}

/// Each row of an import is an effect of its own.
fn count(stage: &Stage, provider: &Provider, ending: &Ending) -> Errors {
    let (wishes, holds) = (&stage.plot.wishes, stage.world.oracle.lock().holds);
    let mut errors = Errors { holds, ..Errors::default() };
    for (act, order) in BTreeSet::from_iter(wishes.iter().map(|it| (it.act, it.order))) {
        let is_wanted = |&number: &usize| {
            let wish = wishes[number];
            (wish.act, wish.order) == (act, order)
                && !wish.is_redundant
                && !ending.dropped.contains(&number)
        };
        let [intended, told] =
            [wishes.len(), ending.reached].map(|end| (0..end).filter(is_wanted).count());
        let entries = provider.entries.iter().filter(|it| it.request.wording.order == order);
        let rows: Vec<_> = entries.flat_map(|it| it.rows_written()).collect();
        let counts = match act {
            Act::Import => ROWS.map(|row| rows.iter().filter(|it| ***it == row).count()).to_vec(),
            _ => vec![provider.effects(act, order).len()],
        };
        for done in counts {
            // The user who drops an import has been told of the rows that are in.
            let intended = if act == Act::Import && intended == 0 { done.min(1) } else { intended };
            let (duplicated, swallowed) =
                (done.saturating_sub(intended), told.saturating_sub(done));
            let undone = intended.saturating_sub(done) - swallowed;
            errors += Errors { intended, duplicated, swallowed, undone, ..Errors::default() };
        }
    }
    errors
}

/// The seat went through the states that the user asked for, and so ends in the last.
fn check_bookings(stage: &Stage, provider: &Provider) {
    let wanted = stage.plot.wishes.iter().filter(|it| !it.is_redundant).map(|it| it.act);
    let applied = provider.entries.iter().filter(|it| it.fate == Fate::Applied);
    let done: Vec<_> = applied.map(|it| it.request.act).collect();
    stage.world.require(done.iter().copied().eq(wanted), || format!("the seat went {done:?}"));
}

/// Each checkout is whole or wholly taken back, the latest part first.
fn check_checkouts(stage: &Stage, provider: &Provider) {
    use Act::{Charge, Refund, Release, Reserve, Ship};
    let mut checkouts = BTreeMap::<_, Vec<_>>::new();
    for (receipt, entry) in provider.entries.iter().enumerate() {
        if entry.fate == Fate::Applied {
            let part = (entry.request.act, entry.request.takes_back.unwrap_or(receipt));
            checkouts.entry(&entry.request.call).or_default().push(part);
        }
    }
    for parts in checkouts.values() {
        match parts[..] {
            [(Reserve, _), (Charge, _), (Ship, _)] => {}
            [(Reserve, reserved), (Release, released)] if reserved == released => {
                stage.world.count("one part compensated");
            }
            [(Reserve, reserved), (Charge, charged), (Refund, refunded), (Release, released)]
                if (reserved, charged) == (released, refunded) =>
            {
                stage.world.count("two parts compensated");
            }
            _ => stage.world.require(false, || format!("a checkout went {parts:?}")),
        }
    }
}

/// Each payment that the provider took or declined uses up an earlier approval of its arguments.
fn check_approvals(stage: &Stage, provider: &Provider) {
    let mut unused = stage.approvals.lock();
    for (receipt, entry) in provider.entries.iter().enumerate() {
        let wording = &entry.request.wording;
        let approval =
            unused.iter().position(|it| it.wording == *wording && it.after_entries <= receipt);
        stage.world.require(approval.is_some(), || format!("nobody approved {wording:?}"));
        approval.filter(|_| entry.fate != Fate::Voided).map(|used| unused.remove(used));
    }
}
