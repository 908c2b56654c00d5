//! Whether the database is whole, by its own account and by idem's.

use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use idem::{Entry, HistoryQuery, Ledger, Page, Query, Record};

use crate::aftermath::patiently;

/// Returns a row for each fault in a table. A fault in an index is an error. amcheck reads only B-trees.
const AMCHECK: &str = "
    SELECT bt_index_parent_check(oid, heapallindexed => true)::text FROM pg_class
        WHERE relnamespace = current_schema::regnamespace AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
    UNION ALL SELECT msg FROM pg_class, verify_heapam(oid, check_toast => true)
        WHERE relnamespace = current_schema::regnamespace AND relkind = 'r'";

pub fn check_structure(location: &str) -> Result<()> {
    if postgres_schema(location).is_none() {
        let report = ask(location, "PRAGMA integrity_check")?;
        ensure!(report == "ok", "SQLite's integrity_check says: {report}");
        return Ok(());
    }
    ask(location, "CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA public")?;
    // Each sound index gives a blank row.
    let report = ask(location, AMCHECK)?;
    ensure!(!report.is_empty(), "amcheck found no index to check");
    ensure!(report.trim().is_empty(), "amcheck says: {report}");
    Ok(())
}

/// Decodes every record and history entry, and checks against the tables that none was left out.
pub async fn read_everything(
    location: &str,
    ledger: &Ledger,
) -> Result<(Vec<Arc<Record>>, Vec<Entry>)> {
    check_structure(location)?;
    let (rows, records) = (listing(ledger, true).await?, records(ledger).await?);
    let history = every_page(async |cursor| {
        let mut query = HistoryQuery::default();
        query.cursor = cursor;
        ledger.entries(query).await
    });
    let history = history.await?;
    for (table, decoded) in [("records", rows.len()), ("history", history.len())] {
        let rows: usize = ask(location, &format!("SELECT CAST(count(*) AS text) FROM {table}"))?
            .trim()
            .parse()?;
        ensure!(rows == decoded, "{table} has {rows} rows, and {decoded} were read");
    }
    Ok((records, history))
}

pub async fn records(ledger: &Ledger) -> Result<Vec<Arc<Record>>> {
    listing(ledger, false).await
}

async fn listing(ledger: &Ledger, pins: bool) -> Result<Vec<Arc<Record>>> {
    every_page(async |cursor| {
        let mut query = Query::default();
        query.pins = pins;
        query.cursor = cursor;
        ledger.records(query).await
    })
    .await
}

async fn every_page<T>(
    page_at: impl AsyncFn(Option<u64>) -> Result<Page<T>, idem::Error>,
) -> Result<Vec<T>> {
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let page = patiently(async || Ok(page_at(cursor).await?)).await?;
        items.extend(page.items);
        if !page.more {
            return Ok(items);
        }
        cursor = page.cursor;
    }
}

fn postgres_schema(location: &str) -> Option<(&str, &str)> {
    location.split_once("?schema=")
}

/// Puts `sql` to the database itself, past idem.
fn ask(location: &str, sql: &str) -> Result<String> {
    let Some((server, schema)) = postgres_schema(location) else {
        return Ok(rusqlite::Connection::open(location)?.query_row(sql, [], |row| row.get(0))?);
    };
    let mut psql = Command::new("psql");
    psql.env("PGOPTIONS", format!("-c search_path={schema},public"));
    let output = psql.args([server, "-XAtc", sql]).output()?;
    ensure!(output.status.success(), "psql: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
