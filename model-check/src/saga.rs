//! The body of a tool that reserves, charges, fails for good, and compensates both parts.

use crate::base::KeyId;
use crate::model::{Record, State};
use crate::protocol::Conclusion;

/// The parts, and then their compensations in the same order. Each is its number's bit in a request.
pub const LABELS: [&str; 4] = ["reserve", "charge", "release", "refund"];
pub const PARTS: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    /// The parts that have returned, and whose compensations have yet to.
    pub done: Vec<KeyId>,
    pub is_compensating: bool,
}

/// What the body does next.
pub enum Next {
    /// It makes the call with this number, to take back a part if it has one.
    Call(u8, Option<KeyId>),
    FailForGood,
    /// It returns an error that is not final.
    GiveUp,
    Finish,
}

impl Body {
    pub fn next(&self) -> Next {
        let count = self.done.len() as u8;
        match (self.is_compensating, self.done.last()) {
            (false, _) if count < PARTS => Next::Call(count, None),
            (false, _) => Next::FailForGood,
            (true, Some(part)) => Next::Call(PARTS + count - 1, Some(*part)),
            (true, None) => Next::Finish,
        }
    }

    /// Goes on from a call's `conclusion`, in a run that was given `parent`.
    pub fn after(&mut self, conclusion: &Conclusion, parent: &Record) -> Next {
        match conclusion.outcome().filter(|(_, outcome)| *outcome == State::Done) {
            Some(_) if self.is_compensating => drop(self.done.pop()),
            Some((part, _)) => self.done.push(part.key),
            None if parent.is_compensating() && !self.is_compensating => return Next::FailForGood,
            None => return Next::GiveUp,
        }
        self.next()
    }
}
