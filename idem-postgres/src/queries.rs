//! An operator's queries, narrowed by the indexes and read a chunk at a time.

use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{EntryScan, HistoryQuery, Page, Query, RecordScan, StoreError};
use idem_core::{Damage, Entry, Record, Timestamp};
use tokio_postgres::types::Type;

use crate::commit::look_up;
use crate::guess::Snapshot;
use crate::row::{ENTRY_COLUMNS, RECORD_COLUMNS, Row, Unreadable, array_of, entry};
use crate::server::{Param, Server};
use crate::table::Read;

const CHUNK_ROWS: usize = 256;
const CHUNK_BYTES: usize = 16 << 20;

/// A common term fills its chunk from the newest ids, where sorting all of its matches would be slow.
/// So a search looks at this many ids first, and at more each time that it finds too few.
const FIRST_WINDOW: i64 = 1024;
const WINDOW_GROWTH: i64 = 8;

/// A scan may have a long way to go before its first row.
pub(crate) const SCAN_TIME: Duration = Duration::from_secs(55);

fn row_id(cursor: u64) -> i64 {
    i64::try_from(cursor).unwrap_or(i64::MAX)
}

async fn number(server: &Server, sql: &str) -> Result<i64, StoreError> {
    let rows = server.run(&server.qualify(sql), &[], Duration::ZERO).await?;
    rows.first().map_or(Ok(0), |row| Server::column(row, 0))
}

/// The SQL for the next chunk of a scan, whose ids are below `$1` and at least `$2`.
fn chunk_of(query: &Query, scan: &RecordScan) -> String {
    const WITHIN: &str = "id < $1 AND id >= $2";
    let among = match scan {
        RecordScan::Keys(_) => "key BETWEEN $3 AND $4".to_owned(),
        RecordScan::Places(_) => "place BETWEEN $3 AND $4".to_owned(),
        RecordScan::Watched => match query.places() {
            Some(_) => "watch IS NOT NULL AND place BETWEEN $3 AND $4",
            None if query.is_for_unresolved() => "watch IS NOT NULL AND expires_at IS NULL",
            None => "watch IS NOT NULL",
        }
        .to_owned(),
        RecordScan::Terms(groups) => {
            let has = |table: &str| {
                let groups = groups.iter().map(|it| format!("{table}.terms @> '{}'", array_of(it)));
                Vec::from_iter(groups).join(" OR ")
            };
            let (in_record, in_payload) = (has("records"), has("payloads"));
            return format!(
                "SELECT * FROM idem.records WHERE id = ANY (ARRAY(
                     SELECT id FROM idem.records WHERE {WITHIN} AND watch IS NULL AND ({in_record})
                     UNION SELECT id FROM idem.records WHERE id + 0 < $1 AND id + 0 >= $2 AND watch IS NOT NULL AND ({in_record})
                     UNION SELECT id FROM idem.payloads JOIN idem.records USING (key) WHERE {WITHIN} AND ({in_payload})
                     ORDER BY id DESC LIMIT {CHUNK_ROWS}))"
            );
        }
        _ => {
            return format!(
                "SELECT * FROM idem.records WHERE {WITHIN} ORDER BY id DESC LIMIT {CHUNK_ROWS}"
            );
        }
    };
    // `+ 0` keeps the planner from walking every id in the hope of a match.
    format!(
        "SELECT * FROM idem.records WHERE id = ANY (ARRAY(
             SELECT id FROM idem.records WHERE id + 0 < $1 AND {among} ORDER BY id + 0 DESC LIMIT {CHUNK_ROWS}))"
    )
}

pub(crate) async fn records(
    server: &Server,
    query: &Query,
) -> Result<Page<Arc<Record>>, StoreError> {
    let scan = query.scan();
    let sql = server.qualify(&format!(
        "SELECT {RECORD_COLUMNS}, idem.millis(clock_timestamp()),
                (SELECT sum(octet_length(body)) FROM idem.payloads WHERE key = chunk.key)
         FROM ({}) AS chunk ORDER BY id DESC",
        chunk_of(query, &scan)
    ));
    let (mut below, mut window) = (row_id(query.cursor.unwrap_or(u64::MAX)), i64::MAX);
    let places = query.places();
    let (low, high) = match (&scan, &places) {
        (RecordScan::Keys(keys), _) => (&keys.start()[..], &keys.end()[..]),
        (_, Some(places)) => (&places.start()[..], &places.end()[..]),
        _ => Default::default(),
    };
    if matches!(scan, RecordScan::Terms(_)) {
        let end = number(server, "SELECT coalesce(max(id), 0) + 1 FROM idem.records").await?;
        (below, window) = (below.min(end), FIRST_WINDOW);
    }
    let mut page = Page::new(query.cursor, server.now());
    while !page.more && below > 1 {
        let floor = below.saturating_sub(window);
        let params: [Param<'_>; _] =
            [(&below, Type::INT8), (&floor, Type::INT8), (&low, Type::BYTEA), (&high, Type::BYTEA)];
        let rows = server.run(&sql, &params, SCAN_TIME).await?;
        (below, window) = match rows.get(CHUNK_ROWS - 1) {
            Some(last) => (Server::column(last, 0)?, window),
            None => (floor, window.saturating_mul(WINDOW_GROWTH)),
        };
        let Some(first) = rows.first() else { continue };
        server.heard_time(Server::column(first, 8)?);
        page.now = server.now();
        let listed = rows.iter().map(|row| Listed::read(row, query));
        let listed = listed.collect::<Result<Vec<_>, _>>()?;
        let mut rest = &listed[..];
        while !page.more && !rest.is_empty() {
            let (run, later) = rest.split_at(fitting(rest));
            offer(server, query, &mut page, run).await?;
            rest = later;
        }
    }
    Ok(page)
}

struct Listed {
    id: i64,
    row: Row,
    /// The size of its payloads, if the query needs them.
    wanted_bytes: Option<usize>,
}

impl Listed {
    fn read(row: &tokio_postgres::Row, query: &Query) -> Result<Self, StoreError> {
        let (id, bytes) = (Server::column(row, 0)?, Server::column::<Option<i64>>(row, 9)?);
        let row = Row::read(row)?;
        let is_wanted = row.record.as_ref().is_ok_and(|outline| query.needs_payloads(outline));
        let bytes = usize::try_from(bytes.unwrap_or(0)).unwrap_or(usize::MAX);
        Ok(Self { id, row, wanted_bytes: is_wanted.then_some(bytes) })
    }
}

/// How many of `rows` to fetch the payloads of at once: one at least.
fn fitting(rows: &[Listed]) -> usize {
    let mut bytes = 0_usize;
    let fits = |row: &&Listed| {
        let is_room = bytes < CHUNK_BYTES;
        bytes = bytes.saturating_add(row.wanted_bytes.unwrap_or(0));
        is_room
    };
    rows.iter().take_while(fits).count()
}

async fn offer(
    server: &Server,
    query: &Query,
    page: &mut Page<Arc<Record>>,
    rows: &[Listed],
) -> Result<(), StoreError> {
    let wanted =
        |listed: &Listed| listed.wanted_bytes.and(listed.row.sound().ok()).map(|it| it.key());
    let keys: Vec<_> = rows.iter().filter_map(wanted).collect();
    // The outlines are read again, since they may have changed with their payloads.
    let mut wholes = match keys.is_empty() {
        true => Snapshot::default(),
        false => look_up(server, &keys, &keys, SCAN_TIME).await?,
    };
    for listed in rows {
        let record = match wanted(listed) {
            None => listed.row.record.clone(),
            Some(key) => {
                let row = wholes.rows.remove(&Read::Key(key)).and_then(|mut rows| rows.pop());
                let Some(row) = row else { continue };
                row.record.and_then(|outline| {
                    let whole = wholes.payloads.remove(&key).unwrap_or_default().join(&outline);
                    whole.map_err(|error| Unreadable::record(listed.id, key.as_bytes(), error))
                })
            }
        };
        match record {
            Ok(record) => query.offer(page, listed.id.unsigned_abs(), record),
            Err(unreadable) => page.pass_over(listed.id.unsigned_abs(), unreadable.damage),
        }
        if page.more {
            break;
        }
    }
    Ok(())
}

pub(crate) async fn history(
    server: &Server,
    query: &HistoryQuery,
) -> Result<Page<Entry>, StoreError> {
    let (among, bounds) = match query.scan() {
        EntryScan::Key(key) => ("key = $4", [key.as_bytes().to_vec(), Vec::new(), Vec::new()]),
        EntryScan::Conversation { places, visit } => (
            "id IN (SELECT history.id FROM idem.records JOIN idem.history USING (key) WHERE place BETWEEN $4 AND $5
                    UNION ALL SELECT id FROM idem.history WHERE visit = $6)",
            [places.start().to_vec(), places.end().to_vec(), visit.to_vec()],
        ),
        EntryScan::All => ("true", Default::default()),
    };
    let horizon = match query.scan() {
        // A record's writers take turns, so its entries appear in order, and no writer need be stopped.
        EntryScan::Key(_) => i64::MAX,
        _ => number(server, "SELECT idem.last_settled_entry()").await?,
    };
    let since = query.since.map_or(0, Timestamp::millis);
    let sql = server.qualify(&format!(
        "SELECT {ENTRY_COLUMNS} FROM idem.history WHERE id > $1 AND id <= $2 AND at >= $3 AND {among} ORDER BY id LIMIT {CHUNK_ROWS}"
    ));
    let mut page = Page::new(query.cursor, server.now());
    loop {
        let after = row_id(page.cursor.unwrap_or(0));
        let numbers = [&after, &horizon, &since].map(|number| (number as _, Type::INT8));
        let params: Vec<Param<'_>> = numbers
            .into_iter()
            .chain(bounds.iter().map(|bound| (bound as _, Type::BYTEA)))
            .collect();
        let rows = server.run(&sql, &params, SCAN_TIME).await?;
        for row in &rows {
            let id = Server::column::<i64>(row, 0)?.unsigned_abs();
            match entry(row) {
                Ok(entry) => query.offer(&mut page, id, entry),
                // With no key: its record may be sound, and is then not to be erased.
                Err(error) => {
                    page.pass_over(id, Damage::new(None, format!("row {id} of history"), &error));
                }
            }
        }
        if page.more || rows.len() < CHUNK_ROWS {
            return Ok(page);
        }
    }
}
