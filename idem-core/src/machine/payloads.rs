//! Where users' data stands in commands and replies.

use std::sync::Arc;

use super::{Answer, Begin, Begun, Ending, Finding, Op, Ruling};
use crate::model::{Payloads, Slot, Visit};

impl Payloads for Op {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        match self {
            Self::Begin(begin) => begin.visit(visit),
            Self::End { end, .. } => end.ending.visit(visit),
            Self::Confirm { ending, .. } => ending.visit(visit),
            Self::Answer { finding, .. } => finding.visit(visit),
            Self::Unwind { unwinding, .. } => unwinding.failure.visit(visit),
            Self::Note { notes, .. } => {
                for note in notes.iter_mut().flat_map(|(_, notes)| notes) {
                    note.detail.visit(visit);
                    note.arguments.iter_mut().for_each(|it| visit(Slot::Value(it)));
                }
            }
            Self::Rule { ruling, reason, .. } => {
                if let Ruling::Resolve { ending, .. } = ruling {
                    ending.visit(visit);
                }
                reason.visit(visit);
            }
            Self::Reseal(reseal) => {
                let reseal = Arc::make_mut(reseal);
                reseal.record.visit(visit);
                reseal.history.iter_mut().for_each(|entry| entry.visit(visit));
            }
            Self::Read { .. }
            | Self::Enter(_)
            | Self::Recall(_)
            | Self::Find(_)
            | Self::Renew { .. }
            | Self::Check { .. }
            | Self::Withdraw { .. }
            | Self::Send { .. }
            | Self::Retract { .. }
            | Self::Salt(_)
            | Self::Vault(_)
            | Self::Mark(_)
            | Self::Erase { .. }
            | Self::EraseRecords { .. }
            | Self::Scrub
            | Self::Sweep
            | Self::EraseDamaged { .. } => {}
        }
    }
}

impl Payloads for Begin {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        self.arguments.visit(visit);
        self.answer.iter_mut().for_each(|heard| heard.finding.visit(visit));
    }
}

impl Payloads for Ending {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        match self {
            Self::Done(result) => visit(Slot::Value(result)),
            Self::Partly(report) => visit(Slot::Report(report)),
            Self::Failed(failure)
            | Self::Rejected(failure)
            | Self::NotApplied(failure)
            | Self::Unknown(failure) => failure.visit(visit),
            Self::DoneWithoutResult | Self::NotStarted | Self::Superseded => {}
        }
    }
}

impl Payloads for Finding {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        match self {
            Self::Happened(result) => visit(Slot::Value(result)),
            Self::Partly(report) => visit(Slot::Report(report)),
            Self::CannotTell(why) => why.visit(visit),
            Self::HappenedWithoutResult | Self::DidNot | Self::Rejected => {}
        }
    }
}

impl Payloads for Answer {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        match self {
            Self::Begun(begun, _) => begun.visit(visit),
            Self::Record(record) => record.visit(visit),
            Self::Unresolvable(record, _) => record.visit(visit),
            Self::Entered(_) | Self::Recalled(_) | Self::Settings(_) | Self::Removed { .. } => {}
        }
    }
}

impl Payloads for Begun {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        match self {
            Self::Run(placed, _)
            | Self::Verify { placed, .. }
            | Self::Settled(placed)
            | Self::Wait(placed)
            | Self::Unknown { placed, .. } => placed.record.visit(visit),
            Self::Barred(record) | Self::Conflict(record) => record.visit(visit),
            Self::Rivals { rivals, .. } => {
                rivals.iter_mut().for_each(|it| it.placed.record.visit(visit))
            }
            Self::Twin { .. }
            | Self::Taken { .. }
            | Self::Respelt
            | Self::Moved
            | Self::Fenced
            | Self::Spent => {}
        }
    }
}
