//! What a call writes, and what it gets from an earlier call's row. There is no I/O here.

use std::sync::Arc;
use std::time::Duration;

use idem_core::adapter::KeptSecrets;
use idem_core::text::escape;
use idem_core::{Invalid, Json, Key, KeyId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::arguments::Arguments;
use crate::error::{Conflict, Error, Label, Unavailable};

/// The version of a row's contents.
pub(crate) const FORMAT: i64 = 1;

/// A closure's value, and where it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Returned<T> {
    /// What the closure returned.
    pub value: T,
    /// Whether it is an earlier run's, so that nothing was written now.
    pub replayed: bool,
    /// For a replay, how long ago that run was, by the database's clock.
    pub age: Option<Duration>,
    /// The `key` column of its row, and the id that a ledger would give the same call.
    pub key: KeyId,
}

/// An earlier call's row.
pub struct Row {
    pub(crate) format: i64,
    pub(crate) state: String,
    pub(crate) fingerprint: String,
    pub(crate) arguments: Option<String>,
    pub(crate) result: Option<String>,
    pub(crate) age_millis: i64,
}

/// The text columns of a new row.
pub(crate) struct Columns {
    pub(crate) key: String,
    pub(crate) namespace: String,
    pub(crate) tool: String,
    pub(crate) fingerprint: String,
    pub(crate) arguments: String,
}

pub(crate) struct Call {
    pub(crate) label: Label,
    pub(crate) columns: Columns,
    arguments: Arguments,
    secrets: KeptSecrets,
}

impl Call {
    pub(crate) fn new(namespace: &str, key: Key, salt: Option<&str>) -> Result<Self, Error> {
        let key = key.into_business(namespace, salt)?.ok_or_else(|| {
            Invalid::new(
                "only a business key can be recorded on a transaction, so the call did not run; \
                 use `Key::business`, or `Key::from_args` with a `key` argument",
            )
        })?;
        let refuse = |error| Invalid::caused_by("the arguments are not JSON", error);
        let arguments = Arguments {
            key: key.value.map(RawValue::from_string).transpose().map_err(refuse)?,
            values: RawValue::from_string(key.arguments).map_err(refuse)?,
            unbound: key.unbound,
            secret: key.secret,
        };
        let columns = Columns {
            key: key.id.to_string(),
            // These two are only for people to read, and Postgres takes no NUL in a text.
            namespace: escape(namespace),
            tool: escape(&key.tool),
            fingerprint: key.fingerprint,
            arguments: serde_json::to_string(&arguments).map_err(refuse)?,
        };
        Ok(Self {
            label: Label { tool: key.tool, key: key.id },
            columns,
            arguments,
            secrets: key.secrets,
        })
    }

    pub(crate) fn encode(&self, value: &impl Serialize) -> Result<Json, Error> {
        self.secrets.encode(value).map_err(|cause| Error::Unstorable(self.label.clone(), cause))
    }

    pub(crate) fn ran<T>(&self, value: T) -> Returned<T> {
        Returned { value, replayed: false, age: None, key: self.label.key }
    }

    /// The answer to a call whose key is taken. Whatever the row holds, it is never "run".
    pub(crate) fn replay<T: DeserializeOwned>(
        &self,
        row: Option<Row>,
    ) -> Result<Returned<T>, Error> {
        let call = self.label.clone();
        let unreadable = |reason| Error::Unreadable { call: self.label.clone(), reason };
        let row = row.ok_or_else(|| {
            unreadable(
                "is hidden, or was deleted just now; let this role read the row, and call again",
            )
        })?;
        if row.format != FORMAT {
            return Err(unreadable("is in a format that this release does not know; upgrade idem"));
        }
        let result = match (row.state.as_str(), row.result) {
            ("running", _) => return Err(Error::Unfinished(call)),
            ("done", Some(result)) => Some(result),
            ("expired", _) => None,
            _ => return Err(unreadable("is damaged; restore it from a backup")),
        };
        if row.fingerprint != self.columns.fingerprint {
            let first = row.arguments.and_then(|text| serde_json::from_str(&text).ok());
            let fields = first.map_or(Vec::new(), |first| self.arguments.differing_from(&first));
            return Err(Error::Conflict(Conflict { call, fields }));
        }
        // A clock that has gone backwards gives a negative age.
        let age = Duration::from_millis(row.age_millis.try_into().unwrap_or(0));
        let source = match result.map(|text| self.secrets.decode(&text)) {
            Some(Ok(value)) => {
                return Ok(Returned { value, replayed: true, age: Some(age), key: call.key });
            }
            Some(Err(error)) => Some(Arc::new(error)),
            None => None,
        };
        Err(Error::ResultUnavailable(Unavailable { call, age, source }))
    }
}
