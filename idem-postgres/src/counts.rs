//! The sums of events, as parameters of a write and as the answer to a query.

use idem_core::store::{Count, CountQuery, Grain, StoreError, Sums};
use idem_core::{Event, Timestamp};
use tokio_postgres::types::Type;

use crate::queries::SCAN_TIME;
use crate::server::{Param, Server};

/// About one commit in so many moves the fresh counts into the sums.
const SUMMED_EVERY: u32 = 1000;

/// The columns of `idem.fresh_counts`.
#[derive(Default)]
pub(crate) struct Columns<'a> {
    pub(crate) times: Vec<i64>,
    pub(crate) sizes: Vec<i64>,
    pub(crate) namespaces: Vec<&'a [u8]>,
    pub(crate) tools: Vec<&'a [u8]>,
    pub(crate) events: Vec<&'static str>,
}

impl<'a> Columns<'a> {
    pub(crate) fn of(sums: &'a Sums) -> Self {
        let mut columns = Self::default();
        for (at, namespace, tool, event, size) in sums.iter() {
            columns.times.push(at.millis());
            columns.sizes.push(size);
            columns.namespaces.push(namespace.as_bytes());
            columns.tools.push(tool.as_bytes());
            columns.events.push(event.as_str());
        }
        columns
    }

    /// Whether the commit that adds these should also sum up.
    pub(crate) fn draws_summing_up(&self) -> bool {
        !self.sizes.is_empty() && fastrand::u32(..SUMMED_EVERY) == 0
    }
}

fn millis(grain: Grain) -> i64 {
    grain.length().as_millis() as i64
}

/// The arguments of `idem.sum_up_counts`.
pub(crate) fn grains_at(now: Timestamp) -> (Vec<i64>, Vec<i64>) {
    Grain::ALL.into_iter().map(|grain| (millis(grain), grain.kept_since(now).millis())).unzip()
}

pub(crate) async fn read(
    server: &Server,
    query: &CountQuery,
) -> Result<Option<Vec<Count>>, StoreError> {
    let sql = "SELECT at - (at - $1) % $2, namespace, tool, event, sum(count)::bigint FROM (
                   SELECT at, count, namespace, tool, event FROM idem.counts WHERE grain = $3
                   UNION ALL SELECT * FROM idem.fresh_counts
               ) AS counted WHERE at >= $1 AND ($4 OR namespace = $5) GROUP BY 1, 2, 3, 4";
    let params: [Param<'_>; _] = [
        (&query.since.millis(), Type::INT8),
        (&query.bucket_millis(), Type::INT8),
        (&millis(query.grain), Type::INT8),
        (&query.all_namespaces, Type::BOOL),
        (&query.namespace.as_bytes(), Type::BYTEA),
    ];
    let rows = server.run(&server.qualify(sql), &params, SCAN_TIME).await?;
    let count = |row| {
        let name =
            |at| Server::column(row, at).map(|name| String::from_utf8_lossy(name).into_owned());
        let (at, sum): (i64, i64) = (Server::column(row, 0)?, Server::column(row, 4)?);
        let event = Event::named(Server::column(row, 3)?);
        Ok(Count::new(at.into(), name(1)?, name(2)?, event, sum.unsigned_abs()))
    };
    rows.iter().map(count).collect::<Result<_, _>>().map(Some)
}
