//! Each database's SQL, and what its errors mean. No text of a user's is ever part of a statement.

pub(crate) mod postgres;
pub(crate) mod sqlite;

/// The table for Postgres, to put in a migration.
pub const POSTGRES_TABLE: &str = include_str!("postgres.sql");

/// The table for SQLite, to put in a migration.
pub const SQLITE_TABLE: &str = include_str!("sqlite.sql");

pub(crate) const INSERT: &str = "\
    INSERT INTO idem_calls (key, format, namespace, tool, fingerprint, arguments, state)
    VALUES ($1, $2, $3, $4, $5, $6, 'running') ON CONFLICT (key) DO NOTHING";

pub(crate) const INSERT_SALT: &str = "\
    INSERT INTO idem_calls (key, format, namespace, tool, fingerprint, state)
    VALUES ('salt', $1, '', '', $2, 'salt') ON CONFLICT (key) DO NOTHING";

/// Parameters first appear in the order of their numbers, which is how rusqlite binds them.
pub struct Dialect {
    pub(crate) create: &'static str,
    /// Takes the key, and gives the fields of a `Row`.
    pub(crate) find: &'static str,
    /// Takes the result and the key.
    pub(crate) finish: &'static str,
    /// Takes the format, an age in milliseconds and a limit.
    pub(crate) expire: &'static str,
}
