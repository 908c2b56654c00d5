//! Turns and steps: the counter that follows what the model has seen.

mod checkpoint;
mod exchange;
mod progress;
mod recalled;
mod seat;
mod step;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Invalid};
use crate::key::{KeyId, Token};
use crate::ledger::Ledger;
use crate::limits::check_name;
pub use checkpoint::Checkpoint;
pub use exchange::{Exchange, Exchanges};
use progress::Progress;
pub use recalled::Recalled;
pub(crate) use seat::Seat;
pub(crate) use step::Expected;
pub use step::Step;

/// One attempt at a turn. It starts having seen nothing, so its calls meet those of earlier
/// attempts. Clones are cheap, and share the attempt.
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, blocking, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// let mut charges = 0;
/// let mut charge = || {
///     blocking::run(Key::step("charge", 4000)?, || {
///         charges += 1;
///         Ok::<_, idem::Error>(charges)
///     })
/// };
///
/// let turn = ledger.turn("conversation-42", "message-7")?;
/// let step = turn.step();
/// assert_eq!(step.scope_blocking(&mut charge)?, 1);
/// assert_eq!(step.scope_blocking(&mut charge)?, 1); // a retry
/// step.acknowledge();
/// assert_eq!(turn.step().scope_blocking(&mut charge)?, 2); // the model saw it, and wants another
/// # Ok::<(), idem_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Turn(Arc<Attempt>);

struct Attempt {
    ledger: Ledger,
    subject: Subject,
    progress: Mutex<Progress>,
}

/// What an attempt is an attempt at.
enum Subject {
    Turn {
        conversation: String,
        turn: String,
        attempt: String,
    },
    /// One run of a tool's body, whose nested calls are counted like a turn's.
    Body {
        parent: KeyId,
    },
}

impl Turn {
    pub(crate) fn resume(ledger: Ledger, checkpoint: Checkpoint) -> Result<Self, Error> {
        if *checkpoint.namespace != *ledger.namespace {
            let taken_in = &checkpoint.namespace;
            let fix = format!(
                "the checkpoint is from another namespace; resume it on `ledger.namespace({taken_in:?})`"
            );
            return Err(Invalid::new(fix).into());
        }
        let subject = Subject::Turn {
            conversation: check_name("conversation id", &checkpoint.conversation)?.to_owned(),
            turn: check_name("turn id", &checkpoint.turn)?.to_owned(),
            attempt: Token::random().short(),
        };
        Ok(Self(Arc::new(Attempt {
            ledger,
            subject,
            progress: Mutex::new(Progress::restore(checkpoint)),
        })))
    }

    /// The one step in which all the calls inside a run of `parent` are made.
    pub(crate) fn body_of(ledger: Ledger, parent: KeyId, within: Option<&Self>) -> Step {
        let (subject, mut progress) = (Subject::Body { parent }, Progress::default());
        progress.released.extend(within.into_iter().flat_map(Self::released));
        Self(Arc::new(Attempt { ledger, subject, progress: Mutex::new(progress) })).step()
    }

    /// The conversation's id.
    pub fn conversation(&self) -> &str {
        match &self.0.subject {
            Subject::Turn { conversation, .. } => conversation,
            Subject::Body { .. } => "",
        }
    }

    /// The turn's id.
    pub fn id(&self) -> &str {
        match &self.0.subject {
            Subject::Turn { turn, .. } => turn,
            Subject::Body { .. } => "",
        }
    }

    /// The ledger that it runs on.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Starts a step: the tool calls of one model response. If the previous step was not
    /// acknowledged, this one is its retry.
    pub fn step(&self) -> Step {
        Step::new(self.clone())
    }

    /// What this attempt has acknowledged. Take it after [`Step::acknowledge`].
    pub fn checkpoint(&self) -> Checkpoint {
        let mut checkpoint =
            Checkpoint::blank(&self.0.ledger.namespace, self.conversation(), self.id());
        self.0.progress.lock().save(&mut checkpoint);
        checkpoint
    }

    /// Stops the record `key` from holding this attempt's calls, at once. Under `replan = "block"`,
    /// and for a call inside another tool, nothing else does. Take the keys from [`Hold::records`](crate::Hold).
    pub fn release(&self, key: KeyId) {
        self.0.progress.lock().released.insert(key);
    }

    fn released(&self) -> BTreeSet<KeyId> {
        self.0.progress.lock().released.clone()
    }

    pub(crate) fn attempt(&self) -> Option<&str> {
        match &self.0.subject {
            Subject::Turn { attempt, .. } => Some(attempt),
            Subject::Body { .. } => None,
        }
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("conversation", &self.conversation())
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
