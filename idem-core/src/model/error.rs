//! Why a call did not return a value.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{Conflict, Hold, Record, State, StoreError, Undone, Unwinding};
use crate::base::text::duration;
use crate::base::{Invalid, excerpt, quote};

/// Why idem did not run a tool or replay its result. The tool's own errors never become one of
/// these: its first caller gets them unchanged.
///
/// ```
/// # use idem_core as idem;
/// use idem::Error;
///
/// fn next_move(error: &Error) -> &'static str {
///     match error {
///         _ if error.is_retryable() => "call again",
///         Error::Held(_) | Error::Conflict(_) => "show it to the model",
///         Error::Unknown(_) => "ask a person",
///         _ => "give up",
///     }
/// }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An earlier run may have taken effect, and nothing that the tool declares makes another safe.
    #[error("{0}")]
    Unknown(Doubt),

    /// Another caller was still running this call when `wait` ran out.
    #[error("{} is still running for another caller; call again later for its outcome", .0.label())]
    InFlight(Arc<Record>),

    /// The key was first used with other arguments.
    #[error(
        "{} was first called with a different {}, so this call did not run; \
         {}", .0.record.label(), .0.field_list(), match .0.record.state().is_unresolved() {
            true => "that call may have taken effect, so repeat its arguments or wait until it is settled",
            false => "repeat the first arguments, or use another key for another intent",
        }
    )]
    Conflict(Conflict),

    /// The call may be a reworded repeat of one whose outcome the model has not seen.
    #[error("{0}")]
    Held(Hold),

    /// An earlier run failed for good. [`Record::failure`] has its message and code.
    #[error(
        "{} already failed for good and was not run again: {}; to try anew, acknowledge the step, \
         or under a business key or `once` use `idem::again`",
        .0.label(),
        cause(.0)
    )]
    Failed(Arc<Record>),

    /// The provider or an approver refused this call, and nothing happened. [`Record::failure`] has
    /// the message and code.
    #[error(
        "{} was refused, {}: {}; correct it, acknowledge the step \
         and repeat it, or make it in another turn",
        .0.label(),
        match .0.unwinding {
            Some(_) => "and its parts have been taken back",
            None => "had no effect and was not sent again",
        },
        cause(.0)
    )]
    Rejected(Arc<Record>),

    /// Some of an earlier run happened. [`Record::partial`] says which, and what is left.
    #[error(
        "{} was only partly done, so it was not sent again; call it with {} for the rest",
        .0.label(),
        .0.partial().map_or("its remainder".into(), |partial| partial.remainder.excerpt(1024))
    )]
    Partly(Arc<Record>),

    /// An earlier run was undone, and this call could be a late retry of that run.
    #[error("{}", undone(.0))]
    Undone(Arc<Record>),

    /// The call has not run, and waits for [`Ledger::approve`](crate::Ledger::approve).
    #[error(
        "{} needs a person's approval and has not run; once it is approved, make the same call again",
        .0.label()
    )]
    AwaitingApproval(Arc<Record>),

    /// An earlier run took effect, but its result cannot be given back.
    #[error(transparent)]
    ResultUnavailable(Unavailable),

    /// The call is outside every scope, in a process that has used a scope of another namespace than the
    /// default ledger's.
    #[error(
        "this call is outside every scope, and the process serves more namespaces than the default one, \
         so it did not run; wrap it in `ledger.scope(..)` or `step.scope(..)` for the tenant that \
         it belongs to, again inside any spawned task, which does not inherit a scope"
    )]
    NoScope,
    /// The call is outside every scope, and there is no default ledger.
    #[error(
        "there is no ledger for this call, so it did not run; call `idem::init(ledger)` at start-up, \
         or wrap the call in `step.scope(..)` or `ledger.scope(..)`, again inside any spawned task"
    )]
    NoLedger,

    /// A step-keyed tool, named here, was called outside a step's scope.
    #[error(
        "`{}` has no business key and no turn, so it did not run; wrap the call in \
         `ledger.turn(conversation, turn)?.step().scope(..)`, again inside any spawned task, \
         or mark an argument `#[idem(key)]`",
        excerpt(.0, 80)
    )]
    NoTurn(String),

    /// Two functions use one tool name, so each would replay the other's results.
    #[error("{0}")]
    NameClash(Invalid),

    /// A name, an argument, an option or a use of the library is refused.
    #[error(transparent)]
    Invalid(#[from] Invalid),

    /// The record cannot be resolved, approved, denied or reopened as asked.
    #[error("{} was left as it is: {}", .0.record.label(), .0.reason)]
    Unresolvable(Unresolvable),

    /// The ledger could not be read or written. The tool did not run.
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn cause(record: &Record) -> String {
    record.failure().map_or("its message has expired".into(), |it| quote(&it.message, 1024))
}

fn undone(record: &Record) -> String {
    let call = record.label();
    match record.round.undone {
        Some(Undone::ByTool) => format!(
            "{call} was done and then undone, so this call did not run: it could be a late retry, or a \
             second undoing; to run it, wrap it in `idem::again`, or for the same tool, call it in a turn \
             or reopen its key"
        ),
        _ => format!(
            "{call} is being undone with the call that it belongs to; return this error from the tool"
        ),
    }
}

impl Error {
    /// Whether the same call, made again later, can get another answer without anyone's help.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::InFlight(_) => true,
            Self::Unknown(Doubt { stuck_part: Some(_), .. }) => false,
            Self::Unknown(doubt) => doubt.can_verify || doubt.record.is_compensating(),
            Self::Store(error) => error.is_retryable(),
            _ => false,
        }
    }

    /// The record that the error is about. For a hold, the first of those that caused it.
    pub fn record(&self) -> Option<&Arc<Record>> {
        match self {
            Self::InFlight(record)
            | Self::Failed(record)
            | Self::Rejected(record)
            | Self::Partly(record)
            | Self::Undone(record)
            | Self::AwaitingApproval(record)
            | Self::Unknown(Doubt { record, .. })
            | Self::Conflict(Conflict { record, .. })
            | Self::ResultUnavailable(Unavailable { record, .. })
            | Self::Unresolvable(Unresolvable { record, .. }) => Some(record),
            Self::Held(hold) => hold.records.first(),
            _ => None,
        }
    }

    /// What a call gets from a record that has settled as anything but done.
    pub(crate) fn of_outcome(record: &Arc<Record>) -> Option<Self> {
        let error = match record.state() {
            State::Failed => Self::Failed,
            State::Rejected => Self::Rejected,
            State::Partly => Self::Partly,
            _ => return None,
        };
        Some(error(Arc::clone(record)))
    }

    /// The tool's own error, if this stands for one that `replay_errors` has stored.
    pub fn typed<E: DeserializeOwned>(&self) -> Option<E> {
        let (Self::Failed(record) | Self::Rejected(record)) = self else { return None };
        record.failure()?.value.as_ref()?.decode().ok()
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// The detail of [`Error::Unknown`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Doubt {
    /// The record in doubt.
    pub record: Arc<Record>,
    /// The tool has a `verify`, which may be able to tell later.
    pub can_verify: bool,
    /// The tool lets the model decide: its identical request runs once it has seen this.
    pub model_decides: bool,
    /// `verify` found nothing, too early to be believed: it will be once this time has passed.
    pub ask_again_in: Option<Duration>,
    /// The tool declares `provider_dedupes`, but its run ended without reading the provider key.
    pub provider_key_unread: bool,
    /// The tool has parts to take back, and cannot until a person has settled this one.
    pub stuck_part: Option<Arc<Record>>,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = self.record.label();
        if let Some(Unwinding { failure, .. }) = self.record.unwinding.as_deref() {
            let cause = quote(&failure.message, 1024);
            write!(
                f,
                "{call} failed with {cause}, and some of its parts are not taken back yet; "
            )?;
            if let Some(part) = &self.stuck_part {
                write!(
                    f,
                    "a retry cannot get past {}, so check or do that by hand, `confirm` its provider key {}, then ",
                    part.label(),
                    part.provider_key()
                )?;
            }
            return f.write_str("make the same call again to finish that");
        }
        write!(f, "{call} may or may not have taken effect, so it was not run again; ")?;
        if self.provider_key_unread {
            f.write_str(
                "`provider_dedupes` cannot cover a run that never read \
                 `idem::current()?.provider_key()`, so make the tool send that key; ",
            )?;
        }
        match self.ask_again_in {
            Some(span) => write!(
                f,
                "`verify` found nothing, but the request could still land, so call again in {}",
                duration(span.saturating_add(Duration::from_millis(999)))
            ),
            None => f.write_str("find out from the provider, then resolve the record"),
        }
    }
}

/// The detail of [`Error::ResultUnavailable`].
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{} already took effect and was not run again, but its result {}; look it up at the provider{}",
    record.label(),
    match (source, record.tombstone) {
        (Some(_), _) => "no longer decodes as the tool's return type",
        (None, true) => "has expired or been erased",
        (None, false) => "was not stored",
    },
    match source.is_none() && !record.tombstone {
        true => ", and give it to `confirm` for retries to replay",
        false => "",
    }
)]
#[non_exhaustive]
pub struct Unavailable {
    /// The record, which is `done`.
    pub record: Arc<Record>,
    pub(crate) source: Option<Arc<serde_json::Error>>,
}

/// The detail of [`Error::Unresolvable`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unresolvable {
    /// The record as it now stands.
    pub record: Arc<Record>,
    /// What is in the way.
    pub reason: Obstacle,
}

/// What keeps an operator from changing a record.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Obstacle {
    /// A live worker is running or verifying it.
    #[error("a live worker holds it; wait for its outcome")]
    Owned,
    /// It is not in doubt.
    #[error("it is already settled; read it again")]
    Settled,
    /// It has run again since it was read.
    #[error("it has run again since it was read; check the provider again")]
    Changed,
    /// It has a part that is done or in doubt, so it cannot be `not_applied`.
    #[error(
        "a part of it is done or in doubt; resolve that part, or resolve this as done or failed"
    )]
    LiveParts,
    /// It does not await approval.
    #[error("it is not waiting for approval; read it again")]
    NotAwaiting,
    /// It awaits approval for other arguments than those that were read.
    #[error("it now asks for approval of other arguments; read it again, and decide on those")]
    OtherArguments,
    /// Only a business key can be reopened.
    #[error("only a business key can be reopened; another turn runs any other call anew")]
    NoBusinessKey,
    /// It cannot be reopened while its outcome is open.
    #[error("its outcome is still open; resolve it first")]
    Unresolved,
    /// A later round of its key stands in its place.
    #[error("its key has a later round; read the latest")]
    Superseded,
    /// There is nothing to reopen.
    #[error("its key is open already, so the next call runs")]
    NotClosed,
}
