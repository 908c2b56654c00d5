//! Postgres.

use super::Dialect;
use crate::error::{Error, Source};

pub(crate) const DIALECT: Dialect = Dialect {
    // `IF NOT EXISTS` alone is not enough: two creators collide in the catalogue, and for an index
    // that exists it still waits for every writer and holds up the rest. The lock's number is "idem".
    create: concat!(
        "DO $$ BEGIN IF to_regclass('idem_calls') IS NULL THEN
            PERFORM pg_advisory_xact_lock(1768187245, 1);",
        include_str!("postgres.sql"),
        "END IF; END $$"
    ),
    find: "SELECT format, state, fingerprint, arguments, result,
               coalesce(extract(epoch FROM clock_timestamp() - done_at) * 1000, 0)::bigint
           FROM idem_calls WHERE key = $1",
    finish: "UPDATE idem_calls SET state = 'done', result = $1, done_at = clock_timestamp()
             WHERE key = $2 AND state = 'running'",
    expire: "UPDATE idem_calls SET state = 'expired', arguments = NULL, result = NULL
             WHERE key = ANY (ARRAY(
                 SELECT key FROM idem_calls WHERE state = 'done' AND format = $1
                     AND done_at <= statement_timestamp() - $2 * interval '1 millisecond'
                 LIMIT $3 FOR UPDATE SKIP LOCKED))",
};

pub(crate) fn explain(sqlstate: Option<&str>, source: Source) -> Error {
    match sqlstate {
        // A serialization failure, a deadlock, and `lock_timeout`.
        Some("40001" | "40P01" | "55P03") => Error::Contended(source),
        Some("42P01") => Error::NoTable(source),
        // No transaction, and no such savepoint.
        Some("25P01" | "3B001") => Error::Ended(Some(source)),
        Some("25P02") => Error::Aborted(source),
        _ => Error::Database(source),
    }
}
