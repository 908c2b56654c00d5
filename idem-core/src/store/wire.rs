//! What `idem-remote` and `idem-server` say to each other. `docs/formats.md` describes it.
//!
//! A released client must keep working with later servers of its format, so this JSON, and that of
//! the commands, replies and queries inside it, may gain optional members and change in no other way.
//! A request leaves such a member out unless it is used, because an older server refuses it.
//!
//! [`Envelope`], [`Answers`] and [`Outcome::Error`] are the same in every format, so that a client of
//! another one can be told so.

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Refusal, Reply, StoreError, StoreErrorKind};
use crate::base::Timestamp;
use crate::model::noting_unknown;

/// The version of the JSON, which every request states.
pub const FORMAT: u32 = 2;

/// The most commands in one [`Batch`].
pub const MAX_COMMANDS: usize = 128;

/// What can be read of a request in any format.
#[derive(Deserialize)]
pub struct Envelope {
    /// The sender's [`FORMAT`].
    pub format: u32,
    /// One for each command of a [`Batch`].
    #[serde(default)]
    pub commands: Vec<IgnoredAny>,
}

/// Commands that travel together, and succeed or fail one by one.
#[derive(Serialize, Deserialize)]
pub struct Batch<Commands> {
    /// [`FORMAT`].
    pub format: u32,
    /// When, on the server's clock, the sender stops waiting. A batch is not applied after that.
    pub expires_at: Timestamp,
    /// A list of commands.
    #[serde(deserialize_with = "understood", bound(deserialize = "Commands: Deserialize<'de>"))]
    pub commands: Commands,
}

/// The answer to a [`Batch`].
#[derive(Serialize, Deserialize)]
pub struct Answers {
    /// The server's clock.
    pub now: Timestamp,
    /// One for each command, in order, or none if the batch had expired.
    pub outcomes: Option<Vec<Outcome<Reply>>>,
}

/// A query of records or of history, which is answered with the [`Outcome`] of a page.
#[derive(Serialize, Deserialize)]
pub struct Question<Q> {
    /// [`FORMAT`].
    pub format: u32,
    /// The query.
    #[serde(deserialize_with = "understood", bound(deserialize = "Q: Deserialize<'de>"))]
    pub query: Q,
}

/// A member that was passed over could be a filter, or a condition on a run.
fn understood<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    match noting_unknown(from) {
        (value, None) => value,
        (_, Some(member)) => Err(D::Error::custom(format_args!(
            "this server does not know the member {member}; upgrade it"
        ))),
    }
}

/// What came of one command or query.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T> {
    /// Its answer.
    Ok(T),
    /// A [`StoreError`].
    Error {
        /// Its kind. A new kind needs a new [`FORMAT`].
        kind: StoreErrorKind,
        /// Its message.
        message: String,
        /// See [`StoreError::may_have_committed`].
        may_have_committed: bool,
        /// See [`StoreError::refusal`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        refusal: Option<Refusal>,
    },
}

impl<T> From<Result<T, StoreError>> for Outcome<T> {
    fn from(result: Result<T, StoreError>) -> Self {
        result.map_or_else(
            |error| Self::Error {
                kind: error.kind(),
                message: error.to_string(),
                may_have_committed: error.may_have_committed(),
                refusal: error.refusal(),
            },
            Self::Ok,
        )
    }
}

impl<T> From<Outcome<T>> for Result<T, StoreError> {
    fn from(outcome: Outcome<T>) -> Self {
        match outcome {
            Outcome::Ok(answer) => Ok(answer),
            Outcome::Error { kind, message, may_have_committed, refusal } => {
                let error = match refusal {
                    Some(refusal) => refusal.error(message),
                    None => StoreError::new(kind, message),
                };
                Err(if may_have_committed { error.after_commit_began() } else { error })
            }
        }
    }
}
