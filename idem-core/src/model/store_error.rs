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
    source: Option<Source>,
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
        Self { kind, message: message.into(), may_have_committed: false, source: None }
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
            "the ledger is damaged: {what}; run `idem verify`, and erase what it names or restore a backup"
        );
        Self::new(StoreErrorKind::Corrupt, message)
    }
}
