//! How messages and notices speak of a record.

use std::fmt;

use super::{Record, State};
use crate::base::{excerpt, quote};

impl Record {
    /// The tool's name and the start of the key, for messages.
    pub(crate) fn label(&self) -> String {
        format!("`{}` (key {:.12})", excerpt(&self.tool, 80), self.key)
    }
}

/// One bounded line: the call and its outcome. Quoted text cannot break out of it.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const QUOTED_BYTES: usize = 300;
        f.write_str(&excerpt(&self.tool, 80))?;
        if let Some(value) = self.business_key() {
            write!(f, " for {}", value.excerpt(QUOTED_BYTES))?;
        }
        if !self.tombstone && self.arguments().as_str() != "{}" {
            write!(f, " with {}", self.arguments_excerpt(QUOTED_BYTES))?;
        }
        match (self.state(), self.result_excerpt(QUOTED_BYTES), self.failure()) {
            (State::Done, Some(result), _) => {
                write!(f, " succeeded and returned {result}")
            }
            (State::Done, None, _) => f.write_str(" succeeded, and its result is not stored"),
            (State::Failed, _, Some(failure)) => {
                write!(f, " failed with {}", quote(&failure.message, QUOTED_BYTES))
            }
            (State::Failed, _, None) => f.write_str(" failed"),
            (State::NotApplied, ..) => f.write_str(" did not take effect"),
            (State::Pending, ..) => f.write_str(" is still running"),
            (State::Unknown, ..) => f.write_str(" may or may not have taken effect"),
            (State::Attached, ..) => f.write_str(" repeats a call from an earlier turn"),
            (State::Rejected, _, Some(failure)) => {
                write!(f, " was refused with {}", quote(&failure.message, QUOTED_BYTES))
            }
            (State::Rejected, _, None) => f.write_str(" was refused"),
            (State::Partly, Some(report), _) if !self.tombstone => {
                write!(f, " was only partly done: {report}")
            }
            (State::Partly, ..) => f.write_str(" was only partly done"),
            (State::AwaitingApproval, ..) => f.write_str(" is waiting for approval"),
        }?;
        f.write_str(if self.is_undone() { ", and has since been undone" } else { "" })
    }
}
