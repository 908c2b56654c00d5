//! What a storm came to, and the proof that its kills landed where they hurt.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use idem::{Entry, Event, Record, State};

use crate::outside::Facts;
use crate::task::{RECOVERIES, Recovery};

#[derive(Debug, Default)]
pub struct Figures {
    counts: Vec<(&'static str, usize)>,
    /// Counts that a short storm, or a fast machine, may leave at zero.
    optional: Vec<(&'static str, usize)>,
    /// Runs that a kill left unknown, by the tool's recovery: without their effect, and with it.
    doubts: BTreeMap<Recovery, [usize; 2]>,
}

impl Figures {
    pub fn of_the_storm(facts: &Facts) -> Self {
        let counts = vec![
            ("tasks", facts.queue.tasks()),
            ("deliveries", facts.queue.deliveries),
            ("deliveries from a checkpoint or from stamps", facts.queue.resumes),
            ("values returned to workers", facts.values_returned),
            ("effects during the storm", facts.provider.effects.len()),
        ];
        let optional = vec![
            ("values returned with a warning", facts.values_unrecorded),
            ("requests refused as too late", facts.provider.too_late),
        ];
        Self { counts, optional, ..Self::default() }
    }

    pub fn add_the_aftermath(&mut self, facts: &Facts, records: &[Arc<Record>], history: &[Entry]) {
        let entries = |event| history.iter().filter(move |entry| entry.event == event);
        let in_state = |state| records.iter().filter(|it| it.state() == state).count();
        let resent_under = |policy| {
            entries(Event::Resent).filter(|entry| entry.detail.as_deref() == Some(policy)).count()
        };
        self.counts.extend([
            ("effects in the end", facts.provider.effects.len()),
            ("records", records.len()),
            ("history entries", history.len()),
            ("parents resumed", resent_under("resumable")),
            ("calls run again after `verify`", resent_under("verify")),
            ("calls sent again under `provider_dedupes`", resent_under("provider_dedupes")),
            ("calls resolved by the operator", entries(Event::Resolved).count()),
            ("records rejected", in_state(State::Rejected)),
            ("records partly done", in_state(State::Partly)),
            ("effects undone or compensated", entries(Event::Undone).count()),
            ("approvals", entries(Event::Approved).count()),
        ]);
        // Which of the two settles a payout depends on its key.
        let reconciled =
            entries(Event::Verified).filter(|it| it.tool.starts_with("Payout")).count();
        self.optional.extend([
            ("confirmations by a webhook", entries(Event::Confirmed).count()),
            ("verdicts of a reconciler", reconciled),
        ]);

        // A slow worker loses its lease too, but it is heard from again.
        let lapsed: HashSet<_> = entries(Event::LeaseLost).map(|it| (it.key, it.runs)).collect();
        let reports = entries(Event::Settled).chain(entries(Event::Duplicate));
        let heard: HashSet<_> = reports.map(|it| (it.key, &it.origin.worker)).collect();
        let orders = facts.provider.effects.iter().map(|effect| &effect.order);
        let effects: HashMap<_, _> = orders.map(|order| (order.key, order)).collect();
        for run in entries(Event::Claimed).chain(entries(Event::Resent)) {
            if let Some(order) = effects.get(&run.key)
                && lapsed.contains(&(run.key, run.runs))
                && !heard.contains(&(run.key, &run.origin.worker))
            {
                let doubts = self.doubts.entry(order.intent.recovery).or_default();
                doubts[usize::from(order.run <= run.runs)] += 1;
            }
        }
    }

    pub fn check_that_kills_hurt(&self) -> Result<()> {
        for (what, count) in &self.counts {
            ensure!(*count > 0, "the storm proves too little, since it had no {what}");
        }
        let doubts = self.doubts.values().flatten().filter(|&&count| count > 0);
        ensure!(doubts.count() == 2 * RECOVERIES.len(), "a kind of doubt never arose");
        Ok(())
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (what, count) in self.counts.iter().chain(&self.optional) {
            writeln!(f, "{count:>7} {what}")?;
        }
        for (recovery, [without, with]) in &self.doubts {
            let all = without + with;
            writeln!(
                f,
                "{all:>7} runs left unknown, recovery {recovery:?}: {with} had their effect"
            )?;
        }
        Ok(())
    }
}
