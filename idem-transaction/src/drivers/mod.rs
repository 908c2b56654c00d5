//! What idem asks of a database library. A driver carries statements and decides nothing.

#[cfg(feature = "rusqlite")]
mod rusqlite;
#[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
mod sqlx;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::call::Row;
use crate::dialect::Dialect;
use crate::error::Error;

/// An open transaction of tokio-postgres, sqlx or rusqlite, each behind its feature.
///
/// A connection or a pool is not one, since each of its statements would commit alone.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that idem can write to",
    note = "begin a transaction and pass `&mut transaction`, or `&mut *transaction` for a pool's wrapper",
    note = "each library needs its feature of idem-rs, such as `transaction-sqlx-postgres`"
)]
pub trait Transaction<'c>: Driver {
    #[doc(hidden)]
    fn lend(&mut self) -> &mut Self::Lent<'c>;
}

/// Boxed, so that a call is `Send` whenever its transaction and its closure are.
pub type Reply<'a, T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

pub enum Param<'a> {
    Text(&'a str),
    Integer(i64),
}

pub trait Driver {
    /// `Self`, with any lifetime. The compiler cannot prove a call `Send` if its closure takes a
    /// transaction of only one.
    type Lent<'any>;

    const DIALECT: Dialect;

    fn run_script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()>;

    /// Gives the number of rows that changed.
    fn change_rows<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64>;

    fn find_row<'a>(&'a mut self, key: &'a str) -> Reply<'a, Option<Row>>;

    /// Gives its name. Fails with [`Error::Ended`] if the connection is in autocommit.
    fn open_savepoint(&mut self) -> Reply<'_, String>;

    /// Takes the name out of `open` at the moment when it is too late to undo.
    fn release_savepoint<'a>(&'a mut self, open: &'a mut Option<String>) -> Reply<'a, ()>;

    /// Puts the rollback ahead of any later statement, without awaiting anything.
    fn start_undo(&mut self, name: &str);

    /// For a library that does nothing in the background.
    fn finish_undo<'a>(&'a mut self, _name: &'a str) -> Reply<'a, ()> {
        Box::pin(std::future::ready(Ok(())))
    }
}

/// A cancelled inner call can leave its savepoint behind. Under a shared name, the outer call would
/// roll back only as far as that one.
fn unique_savepoint() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("idem_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
