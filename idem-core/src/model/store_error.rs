//! How a store fails.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::Source;

/// A failure of the ledger itself. The message names the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
    may_have_committed: bool,
    refusal: Option<Refusal>,
    source: Option<Source>,
}

/// Why a ledger that works has turned a command away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// The namespace is encrypted, and the key is missing or wrong.
    EncryptionKey,
    /// The ledger was restored from a backup, and may have forgotten the call.
    Restored,
}

impl Refusal {
    pub(crate) fn error(self, message: impl Into<String>) -> StoreError {
        let kind = match self {
            Self::EncryptionKey => StoreErrorKind::Misconfigured,
            Self::Restored => StoreErrorKind::Unavailable,
        };
        StoreError { refusal: Some(self), ..StoreError::new(kind, message) }
    }
}

/// The kind of a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// Locked, overloaded or out of reach, for now.
    Unavailable,
    /// Out of space.
    Full,
    /// What is stored is damaged.
    Corrupt,
    /// It is not a ledger, or a newer idem wrote it or the record in question.
    Incompatible,
    /// The path, address or settings are wrong.
    Misconfigured,
    /// The caller may not do this.
    Denied,
}

impl StoreError {
    /// An error whose `message` names the cause and the fix, and holds no credentials.
    pub fn new(kind: StoreErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            may_have_committed: false,
            refusal: None,
            source: None,
        }
    }

    /// Keeps the driver's error.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Says that the command's writes may have been committed all the same. idem then gives back
    /// the claim that it may hold.
    #[must_use]
    pub fn after_commit_began(self) -> Self {
        Self { may_have_committed: true, ..self }
    }

    /// The kind of failure.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// Present if the ledger works, and has turned the command away. The message then names no file or host.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// Whether the command's writes may have been committed.
    pub fn may_have_committed(&self) -> bool {
        self.may_have_committed
    }

    /// Whether the store can recover by itself.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, StoreErrorKind::Unavailable | StoreErrorKind::Full)
    }

    /// Whether it can be about one row alone: one that is damaged, or that a newer idem wrote.
    pub fn is_unreadable_row(&self) -> bool {
        matches!(self.kind, StoreErrorKind::Corrupt | StoreErrorKind::Incompatible)
    }

    /// An error for a stored row that cannot be trusted.
    pub fn damaged(what: impl std::fmt::Display) -> Self {
        let message = format!(
            "the ledger is damaged: {what}; run `idem verify`, and erase what it names or put a backup in its place with `idem restore`"
        );
        Self::new(StoreErrorKind::Corrupt, message)
    }
}
