//! Where users' data stands in records and entries: all that encryption covers.

use std::sync::Arc;

use super::{Entry, Failure, Life, Record, Stored};
use crate::base::Json;

/// One piece of users' data, by how the machine compares it.
pub(crate) enum Slot<'a> {
    /// Member by member.
    Arguments(&'a mut Json),
    /// A [`Partial`](super::Partial), whose remainder is compared with arguments.
    Report(&'a mut Json),
    /// As a whole.
    Value(&'a mut Json),
    Text(&'a mut String),
}

pub(crate) type Visit<'v> = dyn FnMut(Slot<'_>) + 'v;

pub(crate) trait Payloads {
    /// Shows `visit` each of them, always in the same order.
    fn visit(&mut self, visit: &mut Visit<'_>);
}

impl Payloads for Record {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        self.arguments.visit(visit);
        self.life.visit(visit);
        self.runs.given_up.iter_mut().for_each(|run| run.1.visit(visit));
        self.runs.foretold.iter_mut().for_each(|life| life.visit(visit));
        self.other_results.iter_mut().for_each(|it| visit(Slot::Value(it)));
        self.unwinding.iter_mut().for_each(|unwinding| unwinding.failure.visit(visit));
    }
}

impl Payloads for Stored {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        visit(Slot::Arguments(&mut self.shown));
        self.business_value.iter_mut().for_each(|value| visit(Slot::Value(value)));
    }
}

impl Payloads for Life {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        match self {
            Self::Done { result, .. } => result.iter_mut().for_each(|it| visit(Slot::Value(it))),
            Self::Partly { report, .. } => visit(Slot::Report(report)),
            Self::Unknown { failure, .. }
            | Self::Failed { failure, .. }
            | Self::NotApplied { failure, .. }
            | Self::Rejected { failure, .. } => failure.visit(visit),
            Self::Pending { .. } | Self::Attached { .. } | Self::AwaitingApproval => {}
        }
    }
}

impl Payloads for Failure {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        visit(Slot::Text(&mut self.message));
        self.value.iter_mut().for_each(|value| visit(Slot::Value(value)));
    }
}

impl Payloads for Entry {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        self.detail.visit(visit);
        self.arguments.iter_mut().for_each(|it| visit(Slot::Value(it)));
    }
}

impl Payloads for String {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        visit(Slot::Text(self));
    }
}

impl<T: Payloads> Payloads for Option<T> {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        self.iter_mut().for_each(|it| it.visit(visit));
    }
}

impl<T: Payloads + Clone> Payloads for Arc<T> {
    fn visit(&mut self, visit: &mut Visit<'_>) {
        Self::make_mut(self).visit(visit);
    }
}
