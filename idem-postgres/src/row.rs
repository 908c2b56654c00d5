//! Rows as the database returns them, and the checks that make them records, payloads and entries.

use std::sync::Arc;

use idem_core::store::{ANY_TERM, StoreError, Term};
use idem_core::{Damage, Entry, KeyId, Record, State, Timestamp};
use sha2::{Digest, Sha256};

use crate::server::Server;

/// What [`Row::read`] takes, in the order in which `idem.commit_batch` returns it too.
pub(crate) const RECORD_COLUMNS: &str = "id, stamp, expires_at, key, place, watch, body, checksum";

/// What [`Payloads::add`] takes, in the same shape.
pub(crate) const PAYLOAD_COLUMNS: &str = "part, NULL, NULL, key, NULL, NULL, body, checksum";

/// What [`entry`] takes.
pub(crate) const ENTRY_COLUMNS: &str = "id, at, key, visit, body, checksum";

/// The parts of a record that can be kept apart: its arguments, then its result.
pub(crate) const PARTS: [u8; 2] = [0, 1];

/// Of a body, and of what is stored beside it that the body does not repeat.
pub(crate) fn checksum(beside: &[u8], body: &str) -> i64 {
    let hash = Sha256::new().chain_update(beside).chain_update(body).finalize();
    hash.first_chunk().map_or(0, |start| i64::from_be_bytes(*start))
}

pub(crate) fn payload_checksum(key: KeyId, part: u8, body: &str) -> i64 {
    checksum(&[&key.as_bytes()[..], &[part]].concat(), body)
}

/// An `integer[]` as text, since an array of arrays cannot be ragged.
pub(crate) fn array_of(terms: &[Term]) -> String {
    format!(
        "{{{}}}",
        Vec::from_iter(terms.iter().map(|term| term.cast_signed().to_string())).join(",")
    )
}

/// A running call is about to change, and few are running, so it is left to meet every search.
pub(crate) fn terms_of(record: &Record) -> String {
    if record.state() == State::Pending { array_of(&[ANY_TERM]) } else { array_of(&record.terms()) }
}

/// From the system's randomness: two workers must never draw the same series.
pub(crate) fn fresh_stamp() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).cast_signed()
}

/// A record's outline as it is, or will be, in the database.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) stamp: i64,
    pub(crate) record: Result<Arc<Record>, Box<Unreadable>>,
}

#[derive(Clone)]
pub(crate) struct Unreadable {
    pub(crate) error: StoreError,
    pub(crate) damage: Damage,
}

impl Unreadable {
    pub(crate) fn record(id: i64, key: &[u8], error: StoreError) -> Box<Self> {
        let damage = Damage::new(key.try_into().ok(), format!("row {id} of records"), &error);
        Box::new(Self { error, damage })
    }
}

impl Row {
    /// Fails only if the table has another shape. A row's own faults are kept in it.
    pub(crate) fn read(row: &tokio_postgres::Row) -> Result<Self, StoreError> {
        let (id, key) = (Server::column(row, 0)?, Server::column(row, 3)?);
        let record = outline(row, id, key).map_err(|error| Unreadable::record(id, key, error));
        Ok(Self { stamp: Server::column(row, 1)?, record })
    }

    pub(crate) fn sound(&self) -> Result<&Arc<Record>, StoreError> {
        self.record.as_ref().map_err(|unreadable| unreadable.error.clone())
    }
}

fn outline(row: &tokio_postgres::Row, id: i64, key: &[u8]) -> Result<Arc<Record>, StoreError> {
    let damaged = |what| StoreError::damaged(format_args!("row {id} of records {what}"));
    let sum: i64 = Server::column(row, 7)?;
    let body = row.try_get(6).ok().filter(|body: &&str| checksum(&[], body) == sum);
    let record = Record::decode(body.ok_or_else(|| damaged("fails its checksum"))?)?;
    let index = record.index();
    let bytes = |at| Server::column::<Option<&[u8]>>(row, at);
    if key != record.key().as_bytes() {
        Err(damaged("is filed under another record's key"))
    } else if bytes(4)? != index.place.as_ref().map(|place| &place[..])
        || bytes(5)? != index.watch.as_ref().map(|tag| &tag[..])
        || Server::column::<Option<i64>>(row, 2)? != index.expires_at.map(Timestamp::millis)
    {
        Err(damaged("has a place, watch or expiry that is not its record's"))
    } else {
        Ok(Arc::new(record))
    }
}

/// One record's stored payloads. One that is damaged is left out, and [`Record::join`] says so.
#[derive(Clone, Default)]
pub(crate) struct Payloads(pub(crate) [Option<String>; 2]);

impl Payloads {
    pub(crate) fn add(&mut self, key: KeyId, row: &tokio_postgres::Row) -> Result<(), StoreError> {
        let (found, sum): (i64, i64) = (Server::column(row, 0)?, Server::column(row, 7)?);
        for (part, slot) in PARTS.into_iter().zip(&mut self.0) {
            if i64::from(part) == found {
                *slot = row
                    .try_get::<_, String>(6)
                    .ok()
                    .filter(|body| payload_checksum(key, part, body) == sum);
            }
        }
        Ok(())
    }

    pub(crate) fn join(self, outline: &Record) -> Result<Arc<Record>, StoreError> {
        let [arguments, result] = self.0;
        outline.clone().join(arguments, result).map(Arc::new)
    }
}

pub(crate) fn entry(row: &tokio_postgres::Row) -> Result<Entry, StoreError> {
    let visit = Server::column::<Option<&[u8]>>(row, 3)?.unwrap_or_default();
    let sum: i64 = Server::column(row, 5)?;
    let body = row.try_get(4).ok().filter(|body: &&str| checksum(visit, body) == sum);
    let body = body.ok_or_else(|| StoreError::damaged("a history entry fails its checksum"))?;
    let entry = Entry::decode(body)?;
    if Server::column::<i64>(row, 1)? != entry.at.millis()
        || Server::column::<&[u8]>(row, 2)? != entry.key.as_bytes()
    {
        return Err(StoreError::damaged("a history entry is filed under another key or time"));
    }
    Ok(entry)
}
