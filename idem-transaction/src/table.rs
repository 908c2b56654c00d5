//! Creating the table, and dropping old results from it.

use std::time::Duration;

use crate::call::FORMAT;
use crate::drivers::Param::Integer;
use crate::drivers::Transaction;
use crate::error::Error;

/// Longer than any row has lived, and short enough for Postgres to subtract from a date.
const MILLENNIUM_MILLIS: i64 = 1000 * 365 * 86_400_000;

/// Creates the table `idem_calls` unless it exists. Commit afterwards.
///
/// Every process may call this when it starts. For a migration, see
/// [`POSTGRES_TABLE`](crate::POSTGRES_TABLE) and [`SQLITE_TABLE`](crate::SQLITE_TABLE).
pub async fn create_table<'c, X: Transaction<'c>>(transaction: &mut X) -> Result<(), Error> {
    transaction.run_script(X::DIALECT.create).await
}

/// Drops the arguments and results of up to `limit` calls that ran at least `age` ago, in every
/// namespace, and says how many. Commit, and repeat until it gives 0.
///
/// Each key stays as a tombstone, so a repeat gets [`Error::ResultUnavailable`] and does not run.
pub async fn expire<'c, X: Transaction<'c>>(
    transaction: &mut X,
    age: Duration,
    limit: u32,
) -> Result<u64, Error> {
    let millis = i64::try_from(age.as_millis()).unwrap_or(i64::MAX).min(MILLENNIUM_MILLIS);
    let params = [Integer(FORMAT), Integer(millis), Integer(limit.into())];
    transaction.change_rows(X::DIALECT.expire, &params).await
}

/// The blocking form of [`create_table`], for rusqlite.
#[cfg(feature = "rusqlite")]
pub fn create_table_blocking(transaction: &mut rusqlite::Transaction<'_>) -> Result<(), Error> {
    idem_core::blocking::block_on(create_table(transaction))
}

/// The blocking form of [`expire`], for rusqlite.
#[cfg(feature = "rusqlite")]
pub fn expire_blocking(
    transaction: &mut rusqlite::Transaction<'_>,
    age: Duration,
    limit: u32,
) -> Result<u64, Error> {
    idem_core::blocking::block_on(expire(transaction, age, limit))
}
