//! sqlx on Postgres.

use sqlx::postgres::{PgTransaction, PgTransactionManager as Manager};
use sqlx_core::transaction::{
    TransactionManager, begin_ansi_transaction_sql, commit_ansi_transaction_sql,
};

use crate::call::Row;
use crate::dialect::{Dialect, postgres};
use crate::drivers::{Driver, Param, Reply, Transaction};
use crate::error::Error;

impl<'c> Transaction<'c> for PgTransaction<'c> {
    fn lend(&mut self) -> &mut Self {
        self
    }
}

// The manager counts a savepoint as open until the reply to its RELEASE arrives. A call that is
// cancelled before then has to roll back to a name that is gone, or that belongs to some older
// savepoint, with the caller's writes since. So a second one of that name is opened just below it.
// The "name" that this driver hands out is the statement that releases the second.
impl Driver for PgTransaction<'_> {
    type Lent<'any> = PgTransaction<'any>;

    const DIALECT: Dialect = postgres::DIALECT;

    statements!();

    fn open_savepoint(&mut self) -> Reply<'_, String> {
        Box::pin(async move {
            let depth = Manager::get_transaction_depth(self);
            if depth == 0 {
                return Err(Error::Ended(None));
            }
            self.run_script(begin_ansi_transaction_sql(depth).as_str()).await?;
            Manager::begin(self, None).await.map_err(explain)?;
            Ok(commit_ansi_transaction_sql(depth + 1).as_str().to_owned())
        })
    }

    fn release_savepoint<'a>(&'a mut self, open: &'a mut Option<String>) -> Reply<'a, ()> {
        Box::pin(async move {
            Manager::commit(self).await.map_err(explain)?;
            let Some(release) = open.take() else { return Ok(()) };
            self.run_script(&release).await
        })
    }

    fn start_undo(&mut self, _: &str) {
        Manager::start_rollback(self);
    }

    fn finish_undo<'a>(&'a mut self, release: &'a str) -> Reply<'a, ()> {
        // A rollback leaves both savepoints open.
        Box::pin(async move { self.run_script(&format!("{release}; {release}")).await })
    }
}

fn explain(error: sqlx::Error) -> Error {
    postgres::explain(super::code_of(&error).as_deref(), error.into())
}
