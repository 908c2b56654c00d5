//! An operator's queries, narrowed by the indexes.

use std::sync::Arc;

use idem_core::store::{EntryScan, HistoryQuery, Page, Query, RecordScan};
use idem_core::{Entry, Record, Timestamp};
use rusqlite::{Connection, params_from_iter, types::Value};

use crate::failure::Failure;
use crate::rows::record_in;

fn blob(bytes: &[u8]) -> Value {
    Value::Blob(bytes.to_vec())
}

fn row_id(cursor: u64) -> Value {
    Value::Integer(i64::try_from(cursor).unwrap_or(i64::MAX))
}

pub(crate) fn records(
    snapshot: &Connection,
    query: &Query,
    now: Timestamp,
) -> Result<Page<Arc<Record>>, Failure> {
    let (narrowed, bounds) = match query.scan() {
        RecordScan::Keys(keys) => {
            (Some("key BETWEEN ?2 AND ?3"), vec![blob(keys.start()), blob(keys.end())])
        }
        RecordScan::Places(places) => {
            (Some("place BETWEEN ?2 AND ?3"), vec![blob(places.start()), blob(places.end())])
        }
        RecordScan::Watched => (Some("watch >= x''"), Vec::new()),
        _ => (None, Vec::new()),
    };
    // Only ids are sorted, and bodies are read one at a time.
    let among = narrowed
        .map(|test| format!("AND id IN (SELECT id FROM records WHERE {test})"))
        .unwrap_or_default();
    let sql =
        format!("SELECT id, checksum, body FROM records WHERE id < ?1 {among} ORDER BY id DESC");
    let mut statement = snapshot.prepare_cached(&sql)?;
    let mut rows = statement.query(params_from_iter(
        [row_id(query.cursor.unwrap_or(u64::MAX))].into_iter().chain(bounds),
    ))?;
    let mut page = Page::new(query.cursor, now);
    while !page.more
        && let Some(row) = rows.next()?
    {
        let (id, record) = record_in(row)?;
        query.offer(&mut page, id.unsigned_abs(), record);
    }
    Ok(page)
}

pub(crate) fn history(
    snapshot: &Connection,
    query: &HistoryQuery,
    now: Timestamp,
) -> Result<Page<Entry>, Failure> {
    let (among, bounds) = match query.scan() {
        EntryScan::Key(key) => {
            ("AND record = (SELECT id FROM records WHERE key = ?3)", vec![blob(key.as_bytes())])
        }
        EntryScan::Conversation { places, visit } => (
            "AND id IN (SELECT history.id FROM records JOIN history ON record = records.id
                        WHERE place BETWEEN ?3 AND ?4
                        UNION ALL SELECT id FROM history WHERE visit = ?5)",
            vec![blob(places.start()), blob(places.end()), blob(&visit)],
        ),
        EntryScan::All => ("", Vec::new()),
    };
    let sql = format!(
        "SELECT id, body FROM history WHERE id > ?1 AND at >= ?2 AND body IS NOT NULL {among} ORDER BY id"
    );
    let start = [
        row_id(query.cursor.unwrap_or(0)),
        Value::Integer(query.since.map_or(0, Timestamp::millis)),
    ];
    let mut statement = snapshot.prepare_cached(&sql)?;
    let mut rows = statement.query(params_from_iter(start.into_iter().chain(bounds)))?;
    let mut page = Page::new(query.cursor, now);
    while !page.more
        && let Some(row) = rows.next()?
    {
        let entry = Entry::decode(row.get_ref(1)?.as_str().map_err(rusqlite::Error::from)?)?;
        query.offer(&mut page, row.get::<_, i64>(0)?.unsigned_abs(), entry);
    }
    if !page.more && query.since.is_some() {
        // A follower need not pass over the older entries again.
        let last: Option<i64> =
            snapshot.query_row("SELECT max(id) FROM history", [], |row| row.get(0))?;
        page.cursor = page.cursor.max(last.map(i64::unsigned_abs));
    }
    Ok(page)
}
