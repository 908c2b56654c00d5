//! An operator's queries, narrowed by the indexes.

use std::sync::Arc;

use idem_core::store::{EntryScan, HistoryQuery, Page, Query, RecordScan, Term};
use idem_core::{Entry, Record, Timestamp};
use rusqlite::{Params, params_from_iter, types::Value};

use crate::Snapshot;
use crate::failure::Failure;
use crate::schema::Version;
use crate::search::{candidates, ids_in, segment_of};
use crate::stored::{entry, payload, record};

fn blob(bytes: &[u8]) -> Value {
    Value::Blob(bytes.to_vec())
}

fn row_id(cursor: u64) -> Value {
    Value::Integer(i64::try_from(cursor).unwrap_or(i64::MAX))
}

pub(crate) fn records(
    snapshot: Snapshot<'_>,
    query: &Query,
    now: Timestamp,
) -> Result<Page<Arc<Record>>, Failure> {
    let (mut page, below) = (Page::new(query.cursor, now), query.cursor.unwrap_or(u64::MAX));
    let (narrowed, bounds) = match query.scan() {
        RecordScan::Terms(groups) if snapshot.version != Version::One => {
            return offer_by_terms(snapshot, query, &mut page, below, &groups).map(|()| page);
        }
        RecordScan::Keys(keys) => {
            (Some("key BETWEEN ?2 AND ?3"), vec![blob(keys.start()), blob(keys.end())])
        }
        RecordScan::Places(places) => {
            (Some("place BETWEEN ?2 AND ?3"), vec![blob(places.start()), blob(places.end())])
        }
        RecordScan::Watched => match query.places() {
            Some(places) => (
                Some("place BETWEEN ?2 AND ?3 AND +watch IS NOT NULL"),
                vec![blob(places.start()), blob(places.end())],
            ),
            None if query.is_for_unresolved() => {
                (Some("watch >= x'' AND expires_at IS NULL"), Vec::new())
            }
            None => (Some("watch >= x''"), Vec::new()),
        },
        _ => (None, Vec::new()),
    };
    // Only ids are sorted, and bodies are read one at a time.
    let among = narrowed
        .map(|test| format!("AND id IN (SELECT id FROM records WHERE {test})"))
        .unwrap_or_default();
    let sql = format!("{} WHERE id < ?1 {among} ORDER BY id DESC", record::select!(""));
    let params = params_from_iter([row_id(below)].into_iter().chain(bounds));
    offer(snapshot, query, &mut page, (&sql, params)).map(|()| page)
}

fn offer_by_terms(
    snapshot: Snapshot<'_>,
    query: &Query,
    page: &mut Page<Arc<Record>>,
    below: u64,
    groups: &[Vec<Term>],
) -> Result<(), Failure> {
    const BETWEEN: &str = record::select!("WHERE id BETWEEN ?1 AND ?2 ORDER BY id DESC");
    let mut next =
        snapshot.connection.prepare_cached("SELECT max(id) FROM records WHERE id < ?1")?;
    let mut last_below = |id: Value| next.query_row([id], |row| row.get::<_, Option<i64>>(0));
    let mut unread = last_below(row_id(below))?;
    while !page.more
        && let Some(last) = unread
    {
        let first = *ids_in(segment_of(last)).start();
        unread = match candidates(snapshot.connection, segment_of(last), groups)? {
            None => {
                offer(snapshot, query, page, (BETWEEN, [first, last]))?;
                last_below(first.into())?
            }
            Some(ids) => {
                let mut ids = ids.range(..=last).rev();
                ids.try_for_each(|id| offer(snapshot, query, page, (BETWEEN, [id, id])))?;
                // Not looked up, which would read a page of records for each segment.
                first.checked_sub(1)
            }
        };
    }
    Ok(())
}

/// Offers the rows that a statement selects, until the page is full.
fn offer(
    snapshot: Snapshot<'_>,
    query: &Query,
    page: &mut Page<Arc<Record>>,
    (sql, params): (&str, impl Params),
) -> Result<(), Failure> {
    let mut statement = snapshot.connection.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    while !page.more
        && let Some(row) = rows.next()?
    {
        let id: i64 = row.get(0)?;
        let found = match record::read(row, snapshot.version) {
            Ok(outline) if query.needs_payloads(&outline) => {
                payload::join(snapshot.connection, id, outline)?
            }
            found => found,
        };
        match found {
            Ok(record) => query.offer(page, id.unsigned_abs(), Arc::new(record)),
            Err(error) => page.pass_over(id.unsigned_abs(), record::damage(id, row, &error)),
        }
    }
    Ok(())
}

pub(crate) fn history(
    snapshot: Snapshot<'_>,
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
    let checksum = if snapshot.version == Version::One { "NULL" } else { "checksum" };
    let sql = format!(
        "SELECT id, record, at, visit, body, {checksum} FROM history
         WHERE id > ?1 AND at >= ?2 AND (record != 0 OR body IS NOT NULL) {among} ORDER BY id"
    );
    let start = [
        row_id(query.cursor.unwrap_or(0)),
        Value::Integer(query.since.map_or(i64::MIN, Timestamp::millis)),
    ];
    let mut statement = snapshot.connection.prepare_cached(&sql)?;
    let mut rows = statement.query(params_from_iter(start.into_iter().chain(bounds)))?;
    let mut page = Page::new(query.cursor, now);
    while !page.more
        && let Some(row) = rows.next()?
    {
        let id = row.get::<_, i64>(0)?.unsigned_abs();
        match entry::read(row, snapshot.version) {
            Ok(entry) => query.offer(&mut page, id, entry),
            Err(error) => page.pass_over(id, entry::damage(snapshot.connection, id, row, &error)),
        }
    }
    if !page.more && query.since.is_some() {
        // A follower need not pass over the older entries again.
        let last: Option<i64> =
            snapshot.connection.query_row("SELECT max(id) FROM history", [], |row| row.get(0))?;
        page.cursor = page.cursor.max(last.map(i64::unsigned_abs));
    }
    Ok(page)
}
