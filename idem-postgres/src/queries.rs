//! An operator's queries, narrowed by the indexes and read a chunk at a time.

use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{EntryScan, HistoryQuery, Page, Query, RecordScan, StoreError};
use idem_core::{Entry, Record, Timestamp};
use tokio_postgres::types::Type;

use crate::server::{Param, Server};

const CHUNK_ROWS: usize = 256;
const CHUNK_BYTES: usize = 16 << 20;

/// A scan may have a long way to go before its first row.
const SCAN_TIME: Duration = Duration::from_secs(55);

fn row_id(cursor: u64) -> i64 {
    i64::try_from(cursor).unwrap_or(i64::MAX)
}

pub(crate) async fn records(
    server: &Server,
    query: &Query,
) -> Result<Page<Arc<Record>>, StoreError> {
    let (among, low, high) = match query.scan() {
        RecordScan::Keys(keys) => {
            ("key BETWEEN $2 AND $3", keys.start().to_vec(), keys.end().to_vec())
        }
        RecordScan::Places(places) => {
            ("place BETWEEN $2 AND $3", places.start().to_vec(), places.end().to_vec())
        }
        RecordScan::Watched => ("watch IS NOT NULL", Vec::new(), Vec::new()),
        _ => ("true", Vec::new(), Vec::new()),
    };
    // The running total of sizes ends a chunk of large records early.
    let sql = server.qualify(&format!(
        "SELECT id, body, idem.millis(clock_timestamp()) FROM (
             SELECT id, body, sum(octet_length(body)) OVER (ORDER BY id DESC) - octet_length(body) AS before
             FROM (SELECT id, body FROM idem.records WHERE id < $1 AND {among} ORDER BY id DESC LIMIT {CHUNK_ROWS}) AS chunk
         ) AS sized WHERE before < {CHUNK_BYTES} ORDER BY id DESC"
    ));
    let mut page = Page::new(query.cursor, server.now());
    while !page.more {
        let below = row_id(page.cursor.unwrap_or(u64::MAX));
        let params: [Param<'_>; _] =
            [(&below, Type::INT8), (&low, Type::BYTEA), (&high, Type::BYTEA)];
        let rows = server.run(&sql, &params, SCAN_TIME).await?;
        let Some(first) = rows.first() else { break };
        server.heard_time(Server::column(first, 2)?);
        page.now = server.now();
        for row in &rows {
            if !page.more {
                let record = Arc::new(Record::decode(Server::column(row, 1)?)?);
                query.offer(&mut page, Server::column::<i64>(row, 0)?.unsigned_abs(), record);
            }
        }
    }
    Ok(page)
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
    let horizon = server
        .run(&server.qualify("SELECT idem.last_settled_entry()"), &[], Duration::ZERO)
        .await?;
    let horizon: i64 = horizon.first().map_or(Ok(0), |row| Server::column(row, 0))?;
    let since = query.since.map_or(0, Timestamp::millis);
    let sql = server.qualify(&format!(
        "SELECT id, body FROM idem.history WHERE id > $1 AND id <= $2 AND at >= $3 AND {among} ORDER BY id LIMIT {CHUNK_ROWS}"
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
            if !page.more {
                query.offer(
                    &mut page,
                    Server::column::<i64>(row, 0)?.unsigned_abs(),
                    Entry::decode(Server::column(row, 1)?)?,
                );
            }
        }
        if page.more || rows.len() < CHUNK_ROWS {
            return Ok(page);
        }
    }
}
