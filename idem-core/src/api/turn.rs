//! One attempt at a turn, as a host holds it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Ledger, Step};
use crate::base::{Invalid, KeyId, Token, check_name};
use crate::model::Error;
use crate::protocol::{self, Attempt, Checkpoint, Subject};
use crate::runtime::Stage;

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
pub struct Turn(pub(super) Arc<Inner>);

pub(super) struct Inner {
    ledger: Ledger,
    subject: Arc<Subject>,
    /// Its host has no turn ids, so no redelivery will bring this one.
    pub(super) is_made_up: bool,
    /// Its name in the history.
    name: String,
    pub(super) attempt: Arc<Mutex<Attempt>>,
    pub(super) habits: Mutex<Habits>,
}

/// What tells a host that forgets to acknowledge.
#[derive(Default)]
pub(super) struct Habits {
    steps: u64,
    /// Results that were returned and not yet acknowledged, with the step that returned them.
    pub(super) unacknowledged: HashMap<KeyId, u64>,
    pub(super) has_hinted: bool,
}

impl Turn {
    pub(super) fn new(ledger: Ledger, ids: [&str; 2], attempt: Attempt) -> Result<Self, Error> {
        Ok(Self::at(ledger, turn_of(ids)?, attempt, false))
    }

    /// A turn for one request of a host that has no turn ids.
    pub(super) fn made_up(ledger: Ledger, ids: [&str; 2], attempt: Attempt) -> Result<Self, Error> {
        Ok(Self::at(ledger, turn_of(ids)?, attempt, true))
    }

    fn at(ledger: Ledger, subject: Subject, attempt: Attempt, is_made_up: bool) -> Self {
        let (subject, attempt) = (Arc::new(subject), Arc::new(Mutex::new(attempt)));
        let name = Token::random().short();
        Self(Arc::new(Inner {
            ledger,
            subject,
            is_made_up,
            name,
            attempt,
            habits: Mutex::default(),
        }))
    }

    pub(super) fn resume(ledger: Ledger, checkpoint: Checkpoint) -> Result<Self, Error> {
        if *checkpoint.namespace != *ledger.namespace {
            let taken_in = &checkpoint.namespace;
            let fix = format!(
                "the checkpoint is from another namespace; resume it on `ledger.namespace({taken_in:?})`"
            );
            return Err(Invalid::new(fix).into());
        }
        let (conversation, turn) = (checkpoint.conversation.clone(), checkpoint.turn.clone());
        Self::new(ledger, [&conversation, &turn], checkpoint.into_attempt())
    }

    /// The one step in which all the calls inside a run of `parent` are made.
    pub(super) fn body_of(ledger: Ledger, parent: KeyId, within: Option<&Self>) -> Step {
        let attempt = within.map(|turn| turn.0.attempt.lock().afresh()).unwrap_or_default();
        Self::at(ledger, Subject::Body { parent }, attempt, false).step()
    }

    /// The conversation's id.
    pub fn conversation(&self) -> &str {
        self.0.subject.ids()[0]
    }

    /// The turn's id.
    pub fn id(&self) -> &str {
        self.0.subject.ids()[1]
    }

    /// The ledger that it runs on.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Starts a step: the tool calls of one model response. If the previous step was not
    /// acknowledged, this one is its retry.
    pub fn step(&self) -> Step {
        let Inner { ledger, subject, attempt, habits, .. } = &*self.0;
        let step = protocol::Step::new(
            Arc::clone(&ledger.namespace),
            Arc::clone(subject),
            &attempt.lock(),
        );
        let mut habits = habits.lock();
        habits.steps += 1;
        Step::new(self.clone(), habits.steps, Stage::new(step, Arc::clone(attempt)))
    }

    /// What this attempt has acknowledged. Take it after [`Step::acknowledge`].
    pub fn checkpoint(&self) -> Checkpoint {
        let names = [&self.0.ledger.namespace, self.conversation(), self.id()];
        Checkpoint::of(&self.0.attempt.lock(), names)
    }

    /// Stops the record `key` from holding this attempt's calls, at once. Under `replan = "block"`,
    /// and for a call inside another tool, nothing else does. Take the keys from [`Hold::records`](crate::Hold).
    pub fn release(&self, key: KeyId) {
        self.0.attempt.lock().release(key);
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }
}

fn turn_of([conversation, turn]: [&str; 2]) -> Result<Subject, Error> {
    let conversation = check_name("conversation id", conversation)?.to_owned();
    Ok(Subject::Turn { conversation, turn: check_name("turn id", turn)?.to_owned() })
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("conversation", &self.conversation())
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
