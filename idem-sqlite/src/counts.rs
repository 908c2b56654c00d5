//! The sums of events: adding to them in a command's commit, and reading them.

use idem_core::store::{Count, CountQuery, Grain, Sums};
use idem_core::{Event, Timestamp};
use rusqlite::{Connection, named_params, params};

use crate::Snapshot;
use crate::failure::Failure;
use crate::rows::execute;
use crate::schema::Version;

const ADD: &str = "UPDATE fresh_counts SET count = count + ?5
                   WHERE at = ?1 AND namespace = ?2 AND tool = ?3 AND event = ?4";
const START: &str = "INSERT INTO fresh_counts VALUES (?1, ?2, ?3, ?4, ?5)";
const SUM_UP: &str = "INSERT INTO counts SELECT ?1, namespace, at - at % ?1, tool, event, count
                      FROM fresh_counts WHERE at != ?2
                      ON CONFLICT DO UPDATE SET count = count + excluded.count";
const EXPIRE: &str = "DELETE FROM counts
                      WHERE grain = ?1 AND namespace IN (SELECT namespace FROM fresh_counts) AND at < ?2";

fn millis(grain: Grain) -> i64 {
    grain.length().as_millis() as i64
}

pub(crate) fn add(connection: &Connection, sums: &Sums) -> Result<(), Failure> {
    for (minute, namespace, tool, event, times) in sums.iter() {
        let values = params![minute.millis(), namespace, tool, event.as_str(), times];
        if connection.prepare_cached(ADD)?.execute(values)? == 0 {
            sum_up_all_but(connection, minute)?;
            execute(connection, START, values)?;
        }
    }
    Ok(())
}

fn sum_up_all_but(connection: &Connection, minute: Timestamp) -> Result<(), Failure> {
    let others = "SELECT 1 FROM fresh_counts WHERE at < ?1 OR at > ?1";
    if !connection.prepare_cached(others)?.exists([minute.millis()])? {
        return Ok(());
    }
    for grain in Grain::ALL {
        execute(connection, SUM_UP, [millis(grain), minute.millis()])?;
        execute(connection, EXPIRE, [millis(grain), grain.kept_since(minute).millis()])?;
    }
    execute(connection, "DELETE FROM fresh_counts WHERE at != ?1", [minute.millis()])
}

pub(crate) fn read(
    snapshot: Snapshot<'_>,
    query: &CountQuery,
) -> Result<Option<Vec<Count>>, Failure> {
    if snapshot.version == Version::One {
        return Ok(None);
    }
    let wanted =
        if query.all_namespaces { ":namespace IS NOT NULL" } else { "namespace = :namespace" };
    let mut select = snapshot.connection.prepare_cached(&format!(
        "SELECT at - (at - :since) % :bucket, namespace, tool, event, sum(count) FROM (
             SELECT at, namespace, tool, event, count FROM counts WHERE grain = :grain
             UNION ALL SELECT * FROM fresh_counts
         ) WHERE {wanted} AND at >= :since GROUP BY 1, 2, 3, 4"
    ))?;
    let terms = named_params! {
        ":namespace": query.namespace,
        ":grain": millis(query.grain),
        ":since": query.since.millis(),
        ":bucket": query.bucket_millis(),
    };
    let counts = select.query_map(terms, |row| {
        let (at, namespace, tool, event, sum) = <(i64, _, _, String, i64)>::try_from(row)?;
        Ok(Count::new(at.into(), namespace, tool, Event::named(&event), sum.unsigned_abs()))
    })?;
    Ok(Some(counts.collect::<Result<_, _>>()?))
}
