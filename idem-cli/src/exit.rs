//! How the command ends when it does not succeed.

use std::io;

use crate::output::{escape, tell};

pub type Result<T = ()> = std::result::Result<T, Stop>;

/// The exit codes, which `docs/cli.md` promises.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Threshold = 1,
    Usage = 2,
    NotFound = 3,
    Refused = 4,
    Broken = 5,
    Damaged = 6,
}

#[derive(Debug)]
pub enum Stop {
    /// The reader has all that it wants, as `head` does.
    PipeClosed,
    /// Lines are kept apart, so that stored text cannot start one of its own.
    Failed { exit: Exit, lines: Vec<String> },
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> Stop {
        Stop::Failed { exit: self, lines: vec![message.into()] }
    }
}

impl Stop {
    /// Adds lines beneath the message.
    pub fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        if let Self::Failed { lines, .. } = &mut self {
            lines.extend(details);
        }
        self
    }

    pub fn message(self) -> String {
        match self {
            Self::Failed { lines, .. } => lines.join(" "),
            Self::PipeClosed => String::new(),
        }
    }

    pub fn report(self) -> u8 {
        let Self::Failed { exit, lines } = self else { return 0 };
        let lines: Vec<_> = lines.iter().map(|line| escape(line)).collect();
        tell(&format!("idem: {}", lines.join("\n  ")));
        exit as u8
    }
}

impl From<idem::Error> for Stop {
    fn from(error: idem::Error) -> Self {
        let exit = match error {
            idem::Error::Invalid(_) => Exit::Usage,
            idem::Error::Unresolvable(_) => Exit::Refused,
            _ => Exit::Broken,
        };
        exit.because(error.to_string())
    }
}

impl From<idem::store::StoreError> for Stop {
    fn from(error: idem::store::StoreError) -> Self {
        idem::Error::from(error).into()
    }
}

/// For errors in writing the output.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::PipeClosed,
            _ => Exit::Broken.because(format!("the output could not be written: {error}")),
        }
    }
}
