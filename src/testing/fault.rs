//! What can go wrong, and where.

use std::{fmt, io};

/// What goes wrong with one request to a fake service, or with one command to the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It has no effect, and its sender gets an error.
    LoseRequest,
    /// It takes effect, and its sender gets an error.
    LoseReply,
    /// The process dies, and it has no effect.
    DieBefore,
    /// It takes effect, and the process dies.
    DieAfter,
}

impl Fault {
    pub(super) fn is_fatal(self) -> bool {
        matches!(self, Self::DieBefore | Self::DieAfter)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Request,
    Command,
    /// The work has returned, and whoever asked for it has yet to hear.
    Return,
}

impl Kind {
    pub(super) fn faults(self) -> &'static [Fault] {
        use Fault::{DieAfter, DieBefore, LoseReply, LoseRequest};
        match self {
            Self::Request | Self::Command => &[LoseReply, LoseRequest, DieAfter, DieBefore],
            Self::Return => &[DieAfter, DieBefore],
        }
    }
}

/// A place in a run where a fault can strike.
pub(super) struct Point {
    pub(super) kind: Kind,
    pub(super) name: String,
    /// Counted by name, from 1, so that a label outlasts a change elsewhere in the scenario.
    pub(super) number: usize,
}

impl Point {
    /// What [`Setup::only`](super::Setup::only) takes.
    pub(super) fn label(&self, fault: Fault) -> String {
        let fault = match fault {
            Fault::LoseRequest => "lose-request",
            Fault::LoseReply => "lose-reply",
            Fault::DieBefore => "die-before",
            Fault::DieAfter => "die-after",
        };
        format!("{fault} {self}")
    }

    pub(super) fn describe(&self, fault: Fault) -> String {
        match (fault, self.kind) {
            (Fault::LoseRequest, _) => format!("`{self}` is lost, and has no effect"),
            (Fault::LoseReply, _) => format!("`{self}` takes effect, and its reply is lost"),
            (Fault::DieBefore, Kind::Return) => {
                "the work returns, and the process dies before its background writes".to_owned()
            }
            (Fault::DieAfter, Kind::Return) => {
                "the work returns, and the process dies before it can say so".to_owned()
            }
            (Fault::DieBefore, _) => format!("the process dies just before `{self}`"),
            (Fault::DieAfter, _) => format!("`{self}` takes effect, and the process dies"),
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.name, self.number)
    }
}

/// A request or its reply was lost. As on a network, the sender cannot tell which.
///
/// Turn it into the error that your real client gives for a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NoReply;

impl fmt::Display for NoReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request got no reply")
    }
}

impl std::error::Error for NoReply {}

impl From<NoReply> for io::Error {
    fn from(error: NoReply) -> Self {
        Self::new(io::ErrorKind::TimedOut, error)
    }
}

/// The process died during an [attempt](super::World::attempt).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Died;

impl fmt::Display for Died {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the process died")
    }
}

impl std::error::Error for Died {}
