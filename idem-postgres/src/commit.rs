//! The round trip that commits a plan, or brings back what the database really holds.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use idem_core::store::{StoreError, StoreErrorKind};
use idem_core::{Json, KeyId, Timestamp};
use tokio_postgres::types::Type;

use crate::Access;
use crate::counts::{Columns, grains_at};
use crate::guess::Snapshot;
use crate::locks::locks;
use crate::plan::Plan;
use crate::row::{
    PAYLOAD_COLUMNS, Payloads, RECORD_COLUMNS, Row, array_of, checksum, payload_checksum, terms_of,
};
use crate::server::{Param, Server};
use crate::table::Read;

const PARAMETERS: usize = 39;

static COMMIT: LazyLock<String> = LazyLock::new(|| {
    let parameters: Vec<_> = (1..=PARAMETERS).map(|number| format!("${number}")).collect();
    format!("SELECT * FROM idem.commit_batch({})", parameters.join(", "))
});

/// The slowest link on which a large record still arrives in time, in bytes a second.
const SLOWEST_LINK: usize = 1 << 20;

/// How far `idem.commit_batch` lets a decision's time be ahead of the database's.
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
    let (locks, are_shared): (Vec<_>, Vec<_>) = locks(server.schema(), plan).into_iter().unzip();
    let (mut kinds, mut lows, mut highs, mut limits, mut read_stamps) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let of_records = plan.assumed.iter().map(|(read, stamps)| (read.terms(), *stamps));
    let of_payloads =
        plan.wanted_payloads.iter().map(|key| ((b'b', &key.as_bytes()[..], &[][..], None), 0));
    for ((kind, low, high, limit), stamps) in of_records.chain(of_payloads) {
        kinds.push(kind.cast_signed());
        lows.push(low);
        highs.push(high);
        limits.push(limit.and_then(|limit| i64::try_from(limit).ok()));
        read_stamps.push(stamps);
    }

    let puts = || plan.written();
    let keys: Vec<_> = puts().map(|row| row.record.key()).collect();
    let is_new: Vec<_> = keys.iter().map(|key| !plan.existing.contains_key(key)).collect();
    let stamps: Vec<_> = puts().map(|row| row.stamp).collect();
    let expiries: Vec<_> = puts().map(|row| row.index.expires_at.map(Timestamp::millis)).collect();
    let places: Vec<_> = puts().map(|row| row.index.place.as_ref().map(|it| &it[..])).collect();
    let watches: Vec<_> = puts().map(|row| row.index.watch.as_ref().map(|it| &it[..])).collect();
    let terms: Vec<_> = puts().map(|row| terms_of(&row.record)).collect();
    let bodies: Vec<_> = plan.bodies().collect();
    let checksums: Vec<_> = bodies.iter().map(|body| checksum(&[], body)).collect();

    // A plan that cannot commit need not carry them.
    let payloads = || plan.payloads.iter().filter(|_| !plan.lacks_payloads);
    let payload_keys: Vec<_> = payloads().map(|((key, _), _)| &key.as_bytes()[..]).collect();
    let parts: Vec<_> = payloads().map(|((_, part), _)| i64::from(*part)).collect();
    let texts: Vec<_> = payloads().map(|(_, json)| json.as_ref().map(Json::as_str)).collect();
    let payload_terms: Vec<_> = payloads()
        .map(|((key, _), json)| {
            Some(array_of(&plan.puts.get(*key)?.record.terms_of(json.as_ref()?)))
        })
        .collect();
    let payload_checksums: Vec<_> = payloads()
        .map(|(&(key, part), json)| Some(payload_checksum(key, part, json.as_ref()?.as_str())))
        .collect();

    let entries = || plan.entries.iter();
    let times: Vec<_> = entries().map(|(entry, _)| entry.at.millis()).collect();
    let entry_keys: Vec<_> = entries().map(|(entry, _)| &entry.key.as_bytes()[..]).collect();
    let visits: Vec<_> = entries().map(|(_, visit)| visit.as_ref().map(|tag| &tag[..])).collect();
    let entry_bodies = entries().map(|(entry, _)| entry.encode()).collect::<Result<Vec<_>, _>>()?;
    let entry_checksums: Vec<_> = (visits.iter().zip(&entry_bodies))
        .map(|(visit, body)| checksum(visit.unwrap_or_default(), body))
        .collect();
    let cleared_visits: Vec<_> = plan.cleared_visits.iter().map(|tag| &tag[..]).collect();

    let counts = Columns::of(&plan.counts);
    let summing_up = counts.draws_summing_up().then(|| grains_at(plan.now.into()));
    let (grains, kept_since) = summing_up.unwrap_or_default();

    let bytes: usize = bodies.iter().chain(texts.iter().flatten()).map(|text| text.len()).sum();
    let transfer = Duration::from_secs((bytes / SLOWEST_LINK) as u64);
    *accepted_until = Instant::now() + lag_allowed + transfer + LEAD_ALLOWED;
    let lag_allowed = i64::try_from((lag_allowed + transfer).as_millis())
        .ok()
        .filter(|_| server.test_clock.is_none());
    let params: [Param<'_>; PARAMETERS] = [
        (&locks, Type::INT8_ARRAY),
        (&are_shared, Type::BOOL_ARRAY),
        (&plan.now, Type::INT8),
        (&lag_allowed, Type::INT8),
        (&plan.lacks_payloads, Type::BOOL),
        (&plan.needs_sync, Type::BOOL),
        (&kinds, Type::CHAR_ARRAY),
        (&lows, Type::BYTEA_ARRAY),
        (&highs, Type::BYTEA_ARRAY),
        (&limits, Type::INT8_ARRAY),
        (&read_stamps, Type::INT8_ARRAY),
        (&is_new, Type::BOOL_ARRAY),
        (&stamps, Type::INT8_ARRAY),
        (&expiries, Type::INT8_ARRAY),
        (&checksums, Type::INT8_ARRAY),
        (&slices(&keys), Type::BYTEA_ARRAY),
        (&places, Type::BYTEA_ARRAY),
        (&watches, Type::BYTEA_ARRAY),
        (&terms, Type::TEXT_ARRAY),
        (&bodies, Type::TEXT_ARRAY),
        (&payload_checksums, Type::INT8_ARRAY),
        (&parts, Type::INT8_ARRAY),
        (&payload_keys, Type::BYTEA_ARRAY),
        (&payload_terms, Type::TEXT_ARRAY),
        (&texts, Type::TEXT_ARRAY),
        (&times, Type::INT8_ARRAY),
        (&entry_checksums, Type::INT8_ARRAY),
        (&entry_keys, Type::BYTEA_ARRAY),
        (&visits, Type::BYTEA_ARRAY),
        (&entry_bodies, Type::TEXT_ARRAY),
        (&counts.sizes, Type::INT8_ARRAY),
        (&counts.namespaces, Type::BYTEA_ARRAY),
        (&counts.tools, Type::BYTEA_ARRAY),
        (&counts.events, Type::TEXT_ARRAY),
        (&grains, Type::INT8_ARRAY),
        (&kept_since, Type::INT8_ARRAY),
        (&slices(&plan.cleared_keys), Type::BYTEA_ARRAY),
        (&cleared_visits, Type::BYTEA_ARRAY),
        (&slices(&plan.deleted_keys), Type::BYTEA_ARRAY),
    ];
    verdict(server, plan, &server.run(&server.qualify(&COMMIT), &params, transfer).await?)
}

/// The records with these `keys`, and the payloads of those in `wholly`. One statement sees one
/// moment, so it needs no lock.
pub(crate) async fn look_up(
    server: &Server,
    keys: &[KeyId],
    wholly: &[KeyId],
    extra_time: Duration,
) -> Result<Snapshot, StoreError> {
    let sql = format!(
        "SELECT {RECORD_COLUMNS}, array_position($1, key), idem.millis(clock_timestamp())
         FROM idem.records WHERE key = ANY ($1)
         UNION ALL SELECT {PAYLOAD_COLUMNS}, cardinality($1) + array_position($2, key), idem.millis(clock_timestamp())
         FROM idem.payloads WHERE key = ANY ($2)"
    );
    let params: [Param<'_>; _] =
        [(&slices(keys), Type::BYTEA_ARRAY), (&slices(wholly), Type::BYTEA_ARRAY)];
    let rows = server.run(&server.qualify(&sql), &params, extra_time).await?;
    if let Some(last) = rows.last() {
        server.heard_time(Server::column(last, 9)?);
    }
    snapshot(keys.iter().copied().map(Read::Key).collect(), wholly, &rows)
}

fn slices(keys: &[KeyId]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key.as_bytes()[..]).collect()
}

fn verdict(
    server: &Server,
    plan: &Plan,
    rows: &[tokio_postgres::Row],
) -> Result<Verdict, StoreError> {
    let Some((last, found)) = rows.split_last() else {
        return Err(StoreError::damaged("a commit gave no verdict"));
    };
    server.heard_time(Server::column(last, 1)?);
    let Some(verdict) = Server::column::<Option<&str>>(last, 6)? else {
        return Ok(Verdict::Committed);
    };
    let wholly: Vec<_> = plan.wanted_payloads.iter().copied().collect();
    let snapshot = snapshot(plan.assumed.keys().cloned().collect(), &wholly, found)?;
    Ok(if verdict == "clock" { Verdict::Late(snapshot) } else { Verdict::Stale(snapshot) })
}

/// Each row says who found it, counting from 1 through `reads` and then through `wholly`.
fn snapshot(
    reads: Vec<Read>,
    wholly: &[KeyId],
    rows: &[tokio_postgres::Row],
) -> Result<Snapshot, StoreError> {
    let mut found: Vec<_> = reads.into_iter().map(|read| (read, Vec::new())).collect();
    let mut payloads: Vec<_> = wholly.iter().map(|key| (*key, Payloads::default())).collect();
    for row in rows {
        let at = usize::try_from(Server::column::<i32>(row, 8)?).unwrap_or(0).wrapping_sub(1);
        if let Some((_, found)) = found.get_mut(at) {
            found.push(Row::read(row)?);
        } else if let Some((key, payloads)) = payloads.get_mut(at - found.len()) {
            payloads.add(*key, row)?;
        } else {
            return Err(StoreError::damaged("the database answered a read that was not made"));
        }
    }
    Ok(Snapshot { rows: found.into_iter().collect(), payloads: payloads.into_iter().collect() })
}

impl Read {
    /// Its kind, bounds and limit, as `idem.commit_batch` takes them.
    fn terms(&self) -> (u8, &[u8], &[u8], Option<usize>) {
        match self {
            Self::Key(key) => (b'k', key.as_bytes(), &[], None),
            Self::Places { low, high, limit } => (b'p', low, high, Some(*limit)),
            Self::Watch(tag) => (b'w', tag, &[], None),
            Self::WatchFrom { tag, low, limit } => (b'f', tag, low, Some(*limit)),
            Self::Due { limit } => (b'd', &[], &[], Some(*limit)),
        }
    }
}
