//! One attempt at a turn, as a host holds it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Ledger, Step};
use crate::base::{Invalid, KeyId, Token, check_name};
use crate::model::{Error, Trail};
use crate::protocol::{self, Attempt, Checkpoint, Evidence, Subject};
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
    /// Present if the host has stamps.
    stamps: Option<Arc<Stamps>>,
    lanes: Mutex<BTreeMap<String, Turn>>,
    /// Its name in the history.
    name: String,
    pub(super) attempt: Arc<Mutex<Attempt>>,
    pub(super) habits: Mutex<Habits>,
}

/// A transcript's stamps, of any conversation or lane.
struct Stamps {
    trails: Vec<Trail>,
    is_damaged: bool,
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
        Ok(Inner::new(ledger, turn_of(ids, None)?, attempt).into())
    }

    /// A turn for one request of a host that has no turn ids.
    pub(super) fn made_up(ledger: Ledger, ids: [&str; 2], attempt: Attempt) -> Result<Self, Error> {
        Ok(Inner { is_made_up: true, ..Inner::new(ledger, turn_of(ids, None)?, attempt) }.into())
    }

    pub(super) fn stamped(
        ledger: Ledger,
        ids: [&str; 2],
        stamps: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, Error> {
        let (mut trails, mut is_damaged) = (Vec::new(), false);
        // A host may well keep an empty text where a result had no stamp.
        for stamp in stamps.into_iter().filter(|it| !it.as_ref().trim().is_empty()) {
            let trail = Trail::parse(stamp.as_ref().trim());
            is_damaged |= trail.is_none();
            trails.extend(trail);
        }
        let stamps = Some(Arc::new(Stamps { trails, is_damaged }));
        Ok(Inner { stamps, ..Inner::new(ledger, turn_of(ids, None)?, Attempt::default()) }.into())
    }

    /// The attempt of one of its sub-agents or branches.
    pub(super) fn lane(&self, name: &str) -> Result<Self, Error> {
        let name = check_name("lane's name", name)?;
        let mut lanes = self.0.lanes.lock();
        if let Some(lane) = lanes.get(name) {
            return Ok(lane.clone());
        }
        // Escaped, so that no two ways of nesting give one path.
        let own = name.replace('\\', "\\\\").replace('/', "\\/");
        let path = self.0.subject.lane().map_or(own.clone(), |outer| format!("{outer}/{own}"));
        let subject = turn_of(self.0.subject.ids(), Some(&path))?;
        let inner = Inner::new(self.0.ledger.clone(), subject, Attempt::default());
        let lane = Self::from(Inner { stamps: self.0.stamps.clone(), ..inner });
        lanes.insert(name.to_owned(), lane.clone());
        Ok(lane)
    }

    pub(super) fn lane_path(&self) -> Option<&str> {
        self.0.subject.lane()
    }

    pub(super) fn resume(ledger: Ledger, mut checkpoint: Checkpoint) -> Result<Self, Error> {
        if *checkpoint.namespace != *ledger.namespace {
            let taken_in = &checkpoint.namespace;
            let fix = format!(
                "the checkpoint is from another namespace; resume it on `ledger.namespace({taken_in:?})`"
            );
            return Err(Invalid::new(fix).into());
        }
        let subject =
            turn_of([&checkpoint.conversation, &checkpoint.turn], checkpoint.lane.as_deref())?;
        let resume = |(name, lane)| Ok::<_, Error>((name, Self::resume(ledger.clone(), lane)?));
        let lanes = std::mem::take(&mut checkpoint.lanes)
            .into_iter()
            .map(resume)
            .collect::<Result<_, _>>()?;
        Ok(Inner {
            lanes: Mutex::new(lanes),
            ..Inner::new(ledger, subject, checkpoint.into_attempt())
        }
        .into())
    }

    /// The one step in which all the calls inside a run of `parent` are made.
    pub(super) fn body_of(ledger: Ledger, parent: KeyId, within: Option<&Self>) -> Step {
        let attempt = within.map(|turn| turn.0.attempt.lock().afresh()).unwrap_or_default();
        Self::from(Inner::new(ledger, Subject::Body { parent }, attempt)).step()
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
        let Inner { ledger, subject, attempt, habits, stamps, .. } = &*self.0;
        let mut step = protocol::Step::new(
            Arc::clone(&ledger.namespace),
            Arc::clone(subject),
            &attempt.lock(),
        );
        if let Some(stamps) = stamps {
            let scope = Trail::scope_of(&ledger.namespace, self.conversation(), subject.lane());
            let trail = Trail::merged(&stamps.trails, scope, self.id());
            step = step.after(Evidence { trail, is_damaged: stamps.is_damaged });
        }
        let mut habits = habits.lock();
        habits.steps += 1;
        Step::new(self.clone(), habits.steps, Stage::new(step, Arc::clone(attempt)))
    }

    /// What this attempt has acknowledged. Take it after [`Step::acknowledge`].
    pub fn checkpoint(&self) -> Checkpoint {
        let names = [&self.0.ledger.namespace, self.conversation(), self.id()];
        let mut checkpoint = Checkpoint::of(&self.0.attempt.lock(), names);
        checkpoint.lane = self.lane_path().map(str::to_owned);
        checkpoint.lanes = self
            .0
            .lanes
            .lock()
            .iter()
            .map(|(name, lane)| (name.clone(), lane.checkpoint()))
            .collect();
        checkpoint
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

impl Inner {
    fn new(ledger: Ledger, subject: Subject, attempt: Attempt) -> Self {
        let (subject, attempt) = (Arc::new(subject), Arc::new(Mutex::new(attempt)));
        let (name, (is_made_up, stamps, lanes, habits)) =
            (Token::random().short(), Default::default());
        Self { ledger, subject, is_made_up, stamps, lanes, name, attempt, habits }
    }
}

impl From<Inner> for Turn {
    fn from(inner: Inner) -> Self {
        Self(Arc::new(inner))
    }
}

fn turn_of([conversation, turn]: [&str; 2], lane: Option<&str>) -> Result<Subject, Error> {
    Ok(Subject::Turn {
        conversation: check_name("conversation id", conversation)?.to_owned(),
        turn: check_name("turn id", turn)?.to_owned(),
        lane: lane.map(|path| check_name("lane's name", path).map(str::to_owned)).transpose()?,
    })
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("conversation", &self.conversation())
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
