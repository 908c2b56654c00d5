//! The round trip that commits a plan, or brings back what the database really holds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::store::{StoreError, StoreErrorKind};
use idem_core::{KeyId, Record, Timestamp};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::Access;
use crate::guess::{Plan, Snapshot};
use crate::server::{Param, Server};
use crate::table::{Read, Stamped};

const COMMIT: &str = "SELECT * FROM idem.commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, \
                      $16, $17, $18, $19, $20, $21, $22)";

/// The slowest link on which a large record still arrives in time, in bytes a second.
const SLOWEST_LINK: usize = 1 << 20;

/// How far `idem.commit` lets a decision's time be ahead of the database's.
const LEAD_ALLOWED: Duration = Duration::from_millis(50);

pub(crate) enum Verdict {
    Committed,
    Stale(Snapshot),
    /// The plan's time was too far from the database's.
    Late(Snapshot),
}

/// Sets `accepted_until` to when the database will turn this request away as late.
pub(crate) async fn commit(
    server: &Server,
    plan: &Plan,
    lag_allowed: Duration,
    accepted_until: &mut Instant,
) -> Result<Verdict, StoreError> {
    if server.access == Access::ReadOnly && !plan.writes_nothing() {
        return Err(server.error(StoreErrorKind::Misconfigured, "was opened for reading only"));
    }
    let reads = || plan.assumed.keys();
    let kinds: Vec<i8> = reads().map(|read| read.kind().cast_signed()).collect();
    let (lows, highs): (Vec<_>, Vec<_>) = reads().map(Read::bounds).unzip();
    let limits: Vec<_> = reads().map(Read::limit).collect();
    let read_stamps: Vec<_> = plan.assumed.values().collect();

    let puts = || plan.put_order.iter().filter_map(|key| plan.puts.get(*key));
    let is_new: Vec<_> = plan.put_order.iter().map(|key| !plan.existing.contains(key)).collect();
    let stamps: Vec<_> = puts().map(|(row, _)| row.stamp).collect();
    let expiries: Vec<_> =
        puts().map(|(_, index)| index.expires_at.map(Timestamp::millis)).collect();
    let places: Vec<_> =
        puts().map(|(_, index)| index.place.as_ref().map(|place| &place[..])).collect();
    let watches: Vec<_> =
        puts().map(|(_, index)| index.watch.as_ref().map(|tag| &tag[..])).collect();
    let bodies = puts().map(|(row, _)| row.record.encode()).collect::<Result<Vec<_>, _>>()?;

    let entries = || plan.entries.iter();
    let times: Vec<_> = entries().map(|(entry, _)| entry.at.millis()).collect();
    let entry_keys: Vec<_> = entries().map(|(entry, _)| &entry.key.as_bytes()[..]).collect();
    let visits: Vec<_> = entries().map(|(_, visit)| visit.as_ref().map(|tag| &tag[..])).collect();
    let entry_bodies = entries().map(|(entry, _)| entry.encode()).collect::<Result<Vec<_>, _>>()?;
    let cleared_visits: Vec<_> = plan.cleared_visits.iter().map(|tag| &tag[..]).collect();

    let transfer =
        Duration::from_secs((bodies.iter().map(String::len).sum::<usize>() / SLOWEST_LINK) as u64);
    *accepted_until = Instant::now() + lag_allowed + transfer + LEAD_ALLOWED;
    let lag_allowed = i64::try_from((lag_allowed + transfer).as_millis())
        .ok()
        .filter(|_| server.test_clock.is_none());
    let params: [Param<'_>; _] = [
        (&locks(server, plan), Type::INT8_ARRAY),
        (&plan.now.millis(), Type::INT8),
        (&lag_allowed, Type::INT8),
        (&kinds, Type::CHAR_ARRAY),
        (&lows, Type::BYTEA_ARRAY),
        (&highs, Type::BYTEA_ARRAY),
        (&limits, Type::INT8_ARRAY),
        (&read_stamps, Type::INT8_ARRAY),
        (&is_new, Type::BOOL_ARRAY),
        (&stamps, Type::INT8_ARRAY),
        (&expiries, Type::INT8_ARRAY),
        (&slices(&plan.put_order), Type::BYTEA_ARRAY),
        (&places, Type::BYTEA_ARRAY),
        (&watches, Type::BYTEA_ARRAY),
        (&bodies, Type::TEXT_ARRAY),
        (&times, Type::INT8_ARRAY),
        (&entry_keys, Type::BYTEA_ARRAY),
        (&visits, Type::BYTEA_ARRAY),
        (&entry_bodies, Type::TEXT_ARRAY),
        (&slices(&plan.cleared_keys), Type::BYTEA_ARRAY),
        (&cleared_visits, Type::BYTEA_ARRAY),
        (&slices(&plan.deleted_keys), Type::BYTEA_ARRAY),
    ];
    verdict(server, plan, &server.run(&server.qualify(COMMIT), &params, transfer).await?)
}

/// What the plan's reads by key find. One statement sees one moment, so it needs no lock.
pub(crate) async fn look_up(server: &Server, plan: &Plan) -> Result<Snapshot, StoreError> {
    let reads = plan.assumed.keys().filter(|read| matches!(read, Read::Key(_)));
    let keys: Vec<_> = reads.clone().map(|read| read.bounds().0).collect();
    let sql =
        "SELECT stamp, body, idem.millis(clock_timestamp()) FROM idem.records WHERE key = ANY ($1)";
    let rows =
        server.run(&server.qualify(sql), &[(&keys, Type::BYTEA_ARRAY)], Duration::ZERO).await?;
    if let Some(last) = rows.last() {
        server.heard_time(Server::column(last, 2)?);
    }
    // A key with no record is left out: its call has more to do than a look-up can tell.
    let mut snapshot = Snapshot::new();
    for row in &rows {
        let record = Arc::new(Record::decode(Server::column(row, 1)?)?);
        snapshot.insert(
            Read::Key(record.key()),
            vec![Stamped { record, stamp: Server::column(row, 0)? }],
        );
    }
    Ok(snapshot)
}

fn slices(keys: &[KeyId]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key.as_bytes()[..]).collect()
}

/// A lock for all that is read or written, in one order so that no two batches deadlock.
fn locks(server: &Server, plan: &Plan) -> Vec<i64> {
    // Advisory locks span the database, which has other ledgers and its application's own locks.
    let salt = server.schema().bytes().fold(i64::from_be_bytes(*b"idemlock"), |salt, byte| {
        salt.wrapping_mul(131).wrapping_add(byte.into())
    });
    let written = [&plan.put_order, &plan.cleared_keys, &plan.deleted_keys].into_iter().flatten();
    let written = written.map(|key| Read::Key(*key).lock());
    let all: BTreeSet<_> =
        plan.assumed.keys().map(Read::lock).chain(written).map(|lock| lock ^ salt).collect();
    all.into_iter().collect()
}

fn verdict(server: &Server, plan: &Plan, rows: &[Row]) -> Result<Verdict, StoreError> {
    let Some((last, found)) = rows.split_last() else {
        return Err(StoreError::damaged("a commit gave no verdict"));
    };
    server.heard_time(Server::column(last, 1)?);
    let Some(verdict) = Server::column::<Option<&str>>(last, 2)? else {
        return Ok(Verdict::Committed);
    };
    let mut by_read = vec![Vec::new(); plan.assumed.len() + 1];
    for row in found {
        let read = usize::try_from(Server::column::<i32>(row, 0)?)
            .ok()
            .and_then(|read| by_read.get_mut(read));
        let record = Arc::new(Record::decode(Server::column(row, 2)?)?);
        read.ok_or_else(|| StoreError::damaged("a commit answered a read that was not made"))?
            .push(Stamped { record, stamp: Server::column(row, 1)? });
    }
    let snapshot = plan.assumed.keys().cloned().zip(by_read.into_iter().skip(1)).collect();
    Ok(if verdict == "clock" { Verdict::Late(snapshot) } else { Verdict::Stale(snapshot) })
}

impl Read {
    fn kind(&self) -> u8 {
        match self {
            Self::Key(_) => b'k',
            Self::Places { .. } => b'p',
            Self::Watch(_) => b'w',
            Self::Due { .. } => b'd',
        }
    }

    fn bounds(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Key(key) => (key.as_bytes(), &[]),
            Self::Places { low, high, .. } => (low, high),
            Self::Watch(tag) => (tag, &[]),
            Self::Due { .. } => (&[], &[]),
        }
    }

    fn limit(&self) -> Option<i64> {
        match self {
            Self::Places { limit, .. } | Self::Due { limit } => i64::try_from(*limit).ok(),
            Self::Key(_) | Self::Watch(_) => None,
        }
    }

    /// Keys, tags and the first 32 bytes of a place are hashes already. Those bytes name a lane, so
    /// every range in one lane takes the same lock.
    fn lock(&self) -> i64 {
        let (words, _) = self.bounds().0.as_chunks();
        words.iter().take(4).fold(0, |lock, word| lock ^ i64::from_be_bytes(*word))
    }
}
