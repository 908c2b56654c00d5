//! sqlx on SQLite. Its worker thread finishes or takes back whatever a cancelled call had begun.

use sqlx::sqlite::{SqliteTransaction, SqliteTransactionManager as Manager};
use sqlx_core::transaction::TransactionManager;

use crate::call::Row;
use crate::dialect::{Dialect, sqlite};
use crate::drivers::{Driver, Param, Reply, Transaction};
use crate::error::Error;

impl<'c> Transaction<'c> for SqliteTransaction<'c> {
    fn lend(&mut self) -> &mut Self {
        self
    }
}

impl Driver for SqliteTransaction<'_> {
    type Lent<'any> = SqliteTransaction<'any>;

    const DIALECT: Dialect = sqlite::DIALECT;

    statements!();

    fn open_savepoint(&mut self) -> Reply<'_, String> {
        Box::pin(async move {
            Manager::begin(self, None).await.map_err(explain)?;
            // In autocommit, the manager has begun a transaction in place of a savepoint.
            if Manager::get_transaction_depth(self) < 2 {
                Manager::start_rollback(self);
                return Err(Error::Ended(None));
            }
            // The manager keeps the name.
            Ok(String::new())
        })
    }

    fn release_savepoint<'a>(&'a mut self, open: &'a mut Option<String>) -> Reply<'a, ()> {
        Box::pin(async move {
            Manager::commit(self).await.map_err(explain)?;
            *open = None;
            Ok(())
        })
    }

    fn start_undo(&mut self, _: &str) {
        Manager::start_rollback(self);
    }
}

fn explain(error: sqlx::Error) -> Error {
    const BUSY: i32 = 5;
    const LOCKED: i32 = 6;
    let extended = super::code_of(&error).and_then(|code| code.parse::<i32>().ok());
    sqlite::explain(matches!(extended.map(|code| code & 0xff), Some(BUSY | LOCKED)), error.into())
}
