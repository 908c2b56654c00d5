//! rusqlite. It blocks, so each reply is ready when it is returned.

use rusqlite::{ErrorCode, OptionalExtension, ToSql, params_from_iter};

use super::{Driver, Param, Reply, Transaction, unique_savepoint};
use crate::call::Row;
use crate::dialect::{Dialect, sqlite};
use crate::error::Error;

impl<'c> Transaction<'c> for rusqlite::Transaction<'c> {
    fn lend(&mut self) -> &mut Self {
        self
    }
}

impl Driver for rusqlite::Transaction<'_> {
    type Lent<'any> = rusqlite::Transaction<'any>;

    const DIALECT: Dialect = sqlite::DIALECT;

    fn run_script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()> {
        reply(self.execute_batch(sql))
    }

    fn change_rows<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        let params = params.iter().map(|param| match param {
            Param::Text(text) => text as &dyn ToSql,
            Param::Integer(number) => number,
        });
        reply(self.execute(sql, params_from_iter(params)).map(|rows| rows as u64))
    }

    fn find_row<'a>(&'a mut self, key: &'a str) -> Reply<'a, Option<Row>> {
        let row = self.query_row(Self::DIALECT.find, [key], |row| {
            let (format, state, fingerprint, arguments, result, age_millis) = row.try_into()?;
            Ok(Row { format, state, fingerprint, arguments, result, age_millis })
        });
        reply(row.optional())
    }

    fn open_savepoint(&mut self) -> Reply<'_, String> {
        // In autocommit, SQLite would take the savepoint for a transaction of its own.
        if self.is_autocommit() {
            return Box::pin(std::future::ready(Err(Error::Ended(None))));
        }
        let name = unique_savepoint();
        reply(self.execute_batch(&format!("SAVEPOINT {name}")).map(|()| name))
    }

    fn release_savepoint<'a>(&'a mut self, open: &'a mut Option<String>) -> Reply<'a, ()> {
        let released =
            open.iter().try_for_each(|name| self.execute_batch(&format!("RELEASE {name}")));
        reply(released.map(|()| *open = None))
    }

    fn start_undo(&mut self, name: &str) {
        let _ = self.execute_batch(&format!("ROLLBACK TO {name}; RELEASE {name}"));
    }
}

fn reply<'a, T: Send + 'a>(result: rusqlite::Result<T>) -> Reply<'a, T> {
    Box::pin(std::future::ready(result.map_err(|error| {
        let code = error.sqlite_error_code();
        let is_busy = matches!(code, Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked));
        sqlite::explain(is_busy, error.into())
    })))
}
