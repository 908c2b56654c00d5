//! Damage that reading each row would not show.

use idem_core::Damage;
use idem_core::store::{StoreError, StoreErrorKind};

use crate::Snapshot;
use crate::failure::Failure;
use crate::schema::Version;

const STRAY_ENTRIES: &str = "SELECT DISTINCT record FROM history
    WHERE record != 0 AND record NOT IN (SELECT id FROM records) LIMIT 100";
const STRAY_PAYLOADS: &str = "SELECT DISTINCT id >> 1 FROM payloads
    WHERE id >> 1 NOT IN (SELECT id FROM records) LIMIT 100";

/// Broken pages, indexes that disagree with their tables, and the remains of records that are gone.
pub(crate) fn structures(snapshot: Snapshot<'_>) -> Result<Vec<Damage>, Failure> {
    let mut found = Vec::new();
    match pages(snapshot, &mut found).and_then(|()| strays(snapshot, &mut found)) {
        Err(failure) if failure.is_bad_page() => found.push(in_file("a page cannot be read")),
        outcome => outcome?,
    }
    Ok(found)
}

fn pages(snapshot: Snapshot<'_>, found: &mut Vec<Damage>) -> Result<(), Failure> {
    Ok(snapshot.connection.pragma_query(None, "integrity_check", |row| {
        let report: String = row.get(0)?;
        let problems = report.lines().filter(|line| *line != "ok" && !line.starts_with("***"));
        found.extend(problems.map(in_file));
        Ok(())
    })?)
}

fn strays(snapshot: Snapshot<'_>, found: &mut Vec<Damage>) -> Result<(), Failure> {
    let payloads = (snapshot.version != Version::One).then_some(("a payload", STRAY_PAYLOADS));
    for (what, query) in [("history", STRAY_ENTRIES)].into_iter().chain(payloads) {
        for id in snapshot.connection.prepare(query)?.query_map([], |row| row.get::<_, i64>(0))? {
            let error = beyond_erasing(&format!("the row is gone, though it has {what}"));
            found.push(Damage::new(None, format!("row {} of records", id?), &error));
        }
    }
    Ok(())
}

fn in_file(problem: &str) -> Damage {
    Damage::new(None, "the file", &beyond_erasing(problem))
}

fn beyond_erasing(problem: &str) -> StoreError {
    let message = format!("{problem}; keep the file, and restore a backup");
    StoreError::new(StoreErrorKind::Corrupt, message)
}
