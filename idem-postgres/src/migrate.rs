//! Creating the schema, and bringing it up to date. Either is one transaction, so a process that is
//! killed leaves the ledger as it was.
//!
//! A released step never changes. Workers that are already running never look at the version, so a
//! step stops them with the error code `ID002`.

use idem_core::store::{Bulk, Count, Split, Sums};
use idem_core::{Entry, Record, Timestamp};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, IsolationLevel, Transaction};

use crate::counts::{Columns, grains_at};
use crate::row::{PARTS, array_of, checksum, fresh_stamp, payload_checksum};
use crate::schema::version;
use crate::server::{Param, Server};

pub(crate) const VERSION: usize = 2;

const CHUNK_ROWS: usize = 1000;
const CHUNK_BYTES: usize = 4 << 20;

/// Lifts the limits that a role or a database may set, since they would fail a large ledger every
/// time. The one on idling applies to each chunk, and frees the locks of a machine that has vanished.
/// Stale statistics must not make each chunk scan the table.
const SETTINGS: &str = "
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = '5min';
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL jit = off";

/// What a step creates belongs to the ledger's owner, even if a superuser runs it.
const TAKE_OVER: &str = "
    SELECT set_config('role', pg_get_userbyid(relowner), true) FROM pg_class
    WHERE oid = 'idem.records'::regclass AND pg_get_userbyid(relowner) <> current_user;
    LOCK TABLE idem.records, idem.history";

/// The version afterwards, or `None` if the schema is another program's.
pub(crate) async fn migrate(server: &Server, client: &mut Client) -> Result<Option<usize>, Error> {
    loop {
        match try_once(server, client).await {
            // A query of the history takes the two tables in the other order.
            Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {}
            outcome => return outcome,
        }
    }
}

async fn try_once(server: &Server, client: &mut Client) -> Result<Option<usize>, Error> {
    let transaction =
        client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    let run = async |sql: &str| transaction.batch_execute(&server.qualify(sql)).await;
    run(SETTINGS).await?;
    let schema = server.schema();
    let named = [(&schema as _, Type::TEXT)];
    transaction
        .query_typed("SELECT pg_advisory_xact_lock(1768187244, hashtext($1))::text", &named)
        .await?;
    // `IF NOT EXISTS` would ask for the right to create schemas even where an owner has made this one.
    if transaction
        .query_typed("SELECT FROM pg_namespace WHERE nspname = $1", &named)
        .await?
        .is_empty()
    {
        transaction.batch_execute(&format!("CREATE SCHEMA \"{schema}\"")).await?;
    }
    let found = version(server, &transaction).await?;
    if found == 0 {
        let tables = "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                      WHERE nspname = $1 LIMIT 1";
        if !transaction.query_typed(tables, &named).await?.is_empty() {
            return Ok(None);
        }
        run(include_str!("schema-1.sql")).await?;
    }
    if found < 2 {
        run(TAKE_OVER).await?;
        run(include_str!("schema-2.sql")).await?;
        rewrite_records(server, &transaction).await?;
        run(include_str!("schema-2-finish.sql")).await?;
        count_history(server, &transaction).await?;
        run("UPDATE idem.ledger SET version = 2").await?;
    }
    transaction.commit().await?;
    Ok(Some(found.max(VERSION)))
}

/// Rewrites the records where they are, a chunk at a time, so ids and grants stay.
async fn rewrite_records(server: &Server, transaction: &Transaction<'_>) -> Result<(), Error> {
    // The running total of sizes ends a chunk of large records early.
    let select = server.qualify(&format!(
        "SELECT id, key, body FROM (
             SELECT *, sum(octet_length(body)) OVER (ORDER BY id) - octet_length(body) AS before
             FROM (SELECT id, key, body FROM idem.records WHERE id > $1 ORDER BY id LIMIT {CHUNK_ROWS}) AS chunk
         ) AS sized WHERE before < {CHUNK_BYTES} ORDER BY id"
    ));
    let mut after = i64::MIN;
    loop {
        let rows = transaction.query_typed(&select, &[(&after, Type::INT8)]).await?;
        if rows.is_empty() {
            return Ok(());
        }
        let mut chunk = Chunk::default();
        for row in rows {
            after = row.try_get(0)?;
            let key: &[u8] = row.try_get(1)?;
            let body: Option<&str> = row.try_get(2).ok();
            let record = body.and_then(|body| Record::decode(body).ok());
            let record = record.filter(|record| key == record.key().as_bytes());
            match record.and_then(|record| Some((record.split().ok()?, record))) {
                Some((split, record)) => chunk.add(after, &record, split),
                None => chunk.unreadable.push((after, body.map_or(0, |it| checksum(&[], it)))),
            }
        }
        chunk.write(server, transaction).await?;
    }
}

/// Makes the counts that version 1 did not keep.
async fn count_history(server: &Server, transaction: &Transaction<'_>) -> Result<(), Error> {
    // Only a part, which has a slash in its name, needs its record.
    let select = server.qualify(&format!(
        "SELECT id, body, CASE WHEN body LIKE '%/%' THEN (SELECT body FROM idem.records WHERE key = history.key) END
         FROM idem.history WHERE id > $1 ORDER BY id LIMIT {CHUNK_ROWS}"
    ));
    let insert =
        server.qualify("INSERT INTO idem.fresh_counts SELECT * FROM unnest($1, $2, $3, $4, $5)");
    let mut after = i64::MIN;
    loop {
        let (rows, mut sums) =
            (transaction.query_typed(&select, &[(&after, Type::INT8)]).await?, Sums::default());
        let Some(last) = rows.last() else { break };
        after = last.try_get(0)?;
        for row in &rows {
            let record = row.try_get(2).ok().and_then(|body| Record::decode(body).ok());
            let entry = row.try_get(1).ok().and_then(|body| Entry::decode(body).ok());
            entry.into_iter().for_each(|entry| sums.add(Count::of(entry, record.as_ref())));
        }
        let counts = Columns::of(&sums);
        let params: [Param<'_>; _] = [
            (&counts.times, Type::INT8_ARRAY),
            (&counts.sizes, Type::INT8_ARRAY),
            (&counts.namespaces, Type::BYTEA_ARRAY),
            (&counts.tools, Type::BYTEA_ARRAY),
            (&counts.events, Type::TEXT_ARRAY),
        ];
        transaction.query_typed(&insert, &params).await?;
    }
    let (grains, kept_since) = grains_at(server.now());
    let params: [Param<'_>; _] = [(&grains, Type::INT8_ARRAY), (&kept_since, Type::INT8_ARRAY)];
    transaction
        .query_typed(&server.qualify("SELECT idem.sum_up_counts($1, $2)::text"), &params)
        .await
        .map(drop)
}

#[derive(Default)]
struct Chunk {
    ids: Vec<i64>,
    stamps: Vec<i64>,
    expiries: Vec<Option<i64>>,
    checksums: Vec<i64>,
    places: Vec<Option<Vec<u8>>>,
    watches: Vec<Option<Vec<u8>>>,
    terms: Vec<String>,
    bodies: Vec<String>,
    payload_checksums: Vec<i64>,
    parts: Vec<i64>,
    payload_keys: Vec<Vec<u8>>,
    payload_terms: Vec<String>,
    payloads: Vec<String>,
    /// The ids and checksums of rows that stay as they are, and so go on failing as they did.
    unreadable: Vec<(i64, i64)>,
}

impl Chunk {
    fn add(&mut self, id: i64, record: &Record, split: Split) {
        let (key, index) = (record.key(), record.index());
        self.ids.push(id);
        self.stamps.push(fresh_stamp());
        self.expiries.push(index.expires_at.map(Timestamp::millis));
        self.checksums.push(checksum(&[], &split.outline));
        self.places.push(index.place.map(Vec::from));
        self.watches.push(index.watch.map(Vec::from));
        self.terms.push(array_of(&record.terms()));
        self.bodies.push(split.outline);
        for (part, bulk) in PARTS.into_iter().zip([split.arguments, split.result]) {
            if let Bulk::New(json) = bulk {
                self.payload_checksums.push(payload_checksum(key, part, json.as_str()));
                self.parts.push(part.into());
                self.payload_keys.push(key.as_bytes().to_vec());
                self.payload_terms.push(array_of(&record.terms_of(&json)));
                self.payloads.push(json.as_str().to_owned());
            }
        }
    }

    async fn write(&self, server: &Server, transaction: &Transaction<'_>) -> Result<(), Error> {
        let sql = "
            WITH apart AS (
                INSERT INTO idem.payloads (checksum, part, key, body, terms)
                SELECT checksum, part, key, body, terms::integer[]
                FROM unnest($8, $9, $10, $11, $15) AS new (checksum, part, key, body, terms)
            ), kept AS (
                UPDATE idem.records SET checksum = old.checksum
                FROM unnest($12, $13) AS old (id, checksum) WHERE records.id = old.id
            )
            UPDATE idem.records
            SET stamp = new.stamp, expires_at = new.expires_at, checksum = new.checksum, place = new.place,
                watch = new.watch, body = new.body, terms = new.terms::integer[]
            FROM unnest($1, $2, $3, $4, $5, $6, $7, $14) AS new (id, stamp, expires_at, checksum, place, watch, body, terms)
            WHERE records.id = new.id";
        let (kept_ids, kept_checksums): (Vec<_>, Vec<_>) = self.unreadable.iter().copied().unzip();
        let params: [Param<'_>; _] = [
            (&self.ids, Type::INT8_ARRAY),
            (&self.stamps, Type::INT8_ARRAY),
            (&self.expiries, Type::INT8_ARRAY),
            (&self.checksums, Type::INT8_ARRAY),
            (&self.places, Type::BYTEA_ARRAY),
            (&self.watches, Type::BYTEA_ARRAY),
            (&self.bodies, Type::TEXT_ARRAY),
            (&self.payload_checksums, Type::INT8_ARRAY),
            (&self.parts, Type::INT8_ARRAY),
            (&self.payload_keys, Type::BYTEA_ARRAY),
            (&self.payloads, Type::TEXT_ARRAY),
            (&kept_ids, Type::INT8_ARRAY),
            (&kept_checksums, Type::INT8_ARRAY),
            (&self.terms, Type::TEXT_ARRAY),
            (&self.payload_terms, Type::TEXT_ARRAY),
        ];
        transaction.query_typed(&server.qualify(sql), &params).await.map(drop)
    }
}
