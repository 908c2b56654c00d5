//! Why a call did not return a value.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use idem_core::text::excerpt;
use idem_core::{Invalid, KeyId};

/// The database library's own error, which `downcast_ref` gives back.
pub type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why idem did not run a closure, keep its writes or replay its result. The closure's own errors
/// never become one of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key was first used with other arguments.
    #[error("{0}")]
    Conflict(Conflict),

    /// An earlier call took effect, but its result cannot be given back.
    #[error(transparent)]
    ResultUnavailable(Unavailable),

    /// The closure's result cannot be stored, so its writes were undone.
    #[error("the writes of {0} were undone, because {1}")]
    Unstorable(Label, #[source] Invalid),

    /// The database refused to let this transaction and another both go on.
    #[error(
        "another transaction was in the way, so the call had no effect; \
         roll this one back, and run it again from its start"
    )]
    Contended(#[source] Source),

    /// The table `idem_calls` does not exist.
    #[error(
        "the table `idem_calls` does not exist, so the call did not run; \
         add `idem::transaction::POSTGRES_TABLE` or `SQLITE_TABLE` to your migrations, \
         or call `idem::transaction::create_table` and commit"
    )]
    NoTable(#[source] Source),

    /// The transaction ended before or during the call, so the connection is in autocommit.
    #[error(
        "the transaction has ended, by a COMMIT or ROLLBACK in SQL or by the database after an \
         error; begin another and call again, and do not end it inside the closure"
    )]
    Ended(#[source] Option<Source>),

    /// A statement failed, after which Postgres takes no more until a rollback.
    #[error(
        "an earlier statement of the transaction failed, so the call had no effect; \
         return such an error from the closure, and roll back after one outside it"
    )]
    Aborted(#[source] Source),

    /// The key has a row with no outcome. Either the call is inside its own closure, or a
    /// transaction was committed in the middle of it, perhaps with some of its writes.
    #[error(
        "{0} has begun and has no outcome, so it did not run; do not call a key inside its own \
         closure, or else a transaction was committed in the middle of the call: undo what that \
         wrote, then DELETE FROM idem_calls WHERE key = '{key}'",
        key = .0.key
    )]
    Unfinished(Label),

    /// The key's row was written by a later release, or is damaged or hidden.
    #[error("{call} did not run, because its row in `idem_calls` {reason}")]
    #[non_exhaustive]
    Unreadable {
        /// The call.
        call: Label,
        /// What is wrong with the row, and what to do.
        reason: &'static str,
    },

    /// A key, a namespace or a use of the library is refused.
    #[error(transparent)]
    Invalid(#[from] Invalid),

    /// Any other failure of one of idem's own statements.
    #[error(
        "a statement on `idem_calls` failed; roll back, and once the cause is gone run the \
         transaction again: {}",
        with_cause(.0)
    )]
    Database(#[source] Source),
}

/// tokio-postgres keeps the server's message one level down.
fn with_cause(error: &Source) -> String {
    let message = error.to_string();
    let cause = error.source().map(ToString::to_string).filter(|cause| !message.contains(cause));
    excerpt(&cause.map_or(message.clone(), |cause| format!("{message}: {cause}")), 1024)
}

impl Error {
    /// Whether a new transaction can get another answer without anyone's help.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Contended(_))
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

/// The call that an error is about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// The tool's name.
    pub tool: String,
    /// The `key` column of its row.
    pub key: KeyId,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({:.12})", excerpt(&self.tool, 80), self.key)
    }
}

/// The detail of [`Error::Conflict`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conflict {
    /// The call.
    pub call: Label,
    /// The arguments that differ. Secret ones are compared together, so all of them are named when
    /// nothing else differs. Empty if the arguments have no names, or have expired.
    pub fields: Vec<String>,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 8;
        let mut names: Vec<_> =
            self.fields.iter().take(NAMED).map(|name| format!("`{}`", excerpt(name, 80))).collect();
        if self.fields.len() > NAMED {
            names.push(format!("and {} more", self.fields.len() - NAMED));
        }
        write!(
            f,
            "{} was first called with a different {}, so this call did not run; \
             repeat the first arguments, or use another key for another intent",
            self.call,
            if names.is_empty() { "payload".to_owned() } else { names.join(", ") }
        )
    }
}

/// The detail of [`Error::ResultUnavailable`].
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{call} already took effect and was not run again, but its result {}; \
     look it up in your own tables",
    if source.is_some() { "no longer decodes as the closure's return type" } else { "has expired" }
)]
#[non_exhaustive]
pub struct Unavailable {
    /// The call.
    pub call: Label,
    /// How long ago it ran.
    pub age: Duration,
    pub(crate) source: Option<Arc<serde_json::Error>>,
}
