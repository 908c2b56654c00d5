//! Those who write to the ledger and make no call: an operator, an approver, webhooks and a reconciler.

use std::collections::BTreeSet;

use crate::base::{Json, KeyId};
use crate::machine::{Answer, Ending, Finding, Op, Ruling};
use crate::model::{Failure, Record};
use crate::story::{LEASE, SETTLE, Twist, origin, read, token};
use crate::world::World;

/// How often the reconciler asks: once too early, and once in time.
const CHECKS: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Outsiders {
    /// Each record that a person approved, with the wording that they read.
    approved: BTreeSet<(KeyId, u8)>,
    has_denied: bool,
    /// The provider keys whose webhooks have been sent.
    announced: BTreeSet<(KeyId, u32)>,
    checks: u8,
    /// What the reconciler has found, and has yet to say.
    verdict: Option<Op>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Errand {
    /// An operator asks the provider, and says what is true.
    Resolve(KeyId),
    Approve(KeyId),
    Deny(KeyId),
    Webhook {
        key: KeyId,
        generation: u32,
        has_happened: bool,
    },
    Check(KeyId),
    Report,
}

impl Outsiders {
    pub fn has_approved(&self, record: &Record) -> bool {
        self.approved.contains(&(record.key, read(record).1))
    }
}

impl World {
    pub fn errands(&self) -> Vec<Errand> {
        let (outsiders, mut errands) = (&self.outsiders, Vec::new());
        if self.is_nothing_underway() {
            errands.extend(self.doubts().map(|record| Errand::Resolve(record.key)));
        }
        for key in self.requests() {
            errands.push(Errand::Approve(key));
            errands.extend((!outsiders.has_denied).then_some(Errand::Deny(key)));
        }
        if self.story.twist == Twist::Webhooks {
            let landed = self.provider.effects.iter().map(|it| (it, true));
            for (request, has_happened) in
                landed.chain(self.provider.lost.iter().map(|it| (it, false)))
            {
                let (key, generation) = (request.record, request.generation);
                let is_news = !outsiders.announced.contains(&(key, generation));
                errands.extend(is_news.then_some(Errand::Webhook {
                    key,
                    generation,
                    has_happened,
                }));
            }
        }
        if outsiders.verdict.is_some() {
            errands.push(Errand::Report);
        } else if self.story.twist == Twist::Reconciler && outsiders.checks < CHECKS {
            let due = self.doubts().filter(|record| record.is_due_a_check(self.ledger.now));
            errands.extend(due.map(|record| Errand::Check(record.key)));
        }
        errands
    }

    /// The records that await approval.
    pub fn requests(&self) -> Vec<KeyId> {
        self.ledger
            .records()
            .filter(|it| it.approval_request().is_some())
            .map(|it| it.key)
            .collect()
    }

    pub fn run_errand(&mut self, errand: &Errand) {
        let op = match *errand {
            Errand::Resolve(key) => self.rule(key, |world, record| {
                let ending = match world.provider.truth_about(record, world.story) {
                    Finding::Happened(result) => Ending::Done(result),
                    Finding::Partly(report) => Ending::Partly(report),
                    Finding::Rejected => Ending::Rejected(Failure::new("")),
                    _ => Ending::NotApplied(Failure::new("")),
                };
                Ruling::Resolve { ending, runs: record.runs() }
            }),
            Errand::Approve(key) => self.rule(key, |world, record| {
                world.outsiders.approved.insert((key, read(record).1));
                Ruling::Approve { request: record.approval.requests }
            }),
            Errand::Deny(key) => self.rule(key, |world, record| {
                world.outsiders.has_denied = true;
                Ruling::Deny { request: record.approval.requests }
            }),
            Errand::Webhook { key, generation, has_happened } => {
                self.outsiders.announced.insert((key, generation));
                let ending = if has_happened {
                    Ending::Done(Json::null())
                } else {
                    Ending::NotApplied(Failure::new(""))
                };
                let op = Op::Confirm { key, token: token(usize::MAX - 1, 0), generation, ending };
                self.ledger.apply(&origin(0), op.clone());
                op
            }
            Errand::Check(key) => return self.check(key),
            Errand::Report => self.outsiders.verdict.take().unwrap(),
        };
        self.ledger.apply(&origin(0), op);
    }

    fn rule(&mut self, key: KeyId, ruling: impl FnOnce(&mut Self, &Record) -> Ruling) -> Op {
        let record = self.ledger.records().find(|record| record.key == key).cloned().unwrap();
        let token = record.resolved_by.map_or(token(usize::MAX, 0), |earlier| earlier.next());
        Op::Rule {
            key,
            token,
            ruling: ruling(self, &record),
            by: String::new(),
            reason: String::new(),
        }
    }

    fn check(&mut self, key: KeyId) {
        self.outsiders.checks += 1;
        let token = token(usize::MAX - 2, self.outsiders.checks);
        if let Answer::Record(Some(record)) =
            self.ledger.apply(&origin(0), Op::Check { key, token, lease: LEASE })
        {
            let (finding, believable_at) = (
                self.provider.truth_about(&record, self.story),
                Some(record.believable_at(SETTLE, LEASE)),
            );
            self.outsiders.verdict = Some(Op::Answer { key, token, finding, believable_at });
        }
    }
}
