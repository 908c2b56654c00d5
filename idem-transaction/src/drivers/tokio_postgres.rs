//! tokio-postgres. Its typed queries are unnamed statements, which take one round trip each.

use std::pin::pin;
use std::task::{Context, Waker};

use tokio_postgres::types::{ToSql, Type};

use super::{Driver, Param, Reply, Transaction, unique_savepoint};
use crate::call::Row;
use crate::dialect::{Dialect, postgres};
use crate::error::Error;

impl<'c> Transaction<'c> for tokio_postgres::Transaction<'c> {
    fn lend(&mut self) -> &mut Self {
        self
    }
}

impl Driver for tokio_postgres::Transaction<'_> {
    type Lent<'any> = tokio_postgres::Transaction<'any>;

    const DIALECT: Dialect = postgres::DIALECT;

    fn run_script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()> {
        Box::pin(async move { self.batch_execute(sql).await.map_err(explain) })
    }

    fn change_rows<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        let typed = params.iter().map(|param| match param {
            Param::Text(text) => (text as &(dyn ToSql + Sync), Type::TEXT),
            Param::Integer(number) => (number as _, Type::INT8),
        });
        let params: Vec<_> = typed.collect();
        Box::pin(async move { self.execute_typed(sql, &params).await.map_err(explain) })
    }

    fn find_row<'a>(&'a mut self, key: &'a str) -> Reply<'a, Option<Row>> {
        Box::pin(async move {
            let row = self.query_typed_opt(Self::DIALECT.find, &[(&key, Type::TEXT)]).await;
            row.and_then(|row| row.as_ref().map(read).transpose()).map_err(explain)
        })
    }

    fn open_savepoint(&mut self) -> Reply<'_, String> {
        Box::pin(async move {
            let name = unique_savepoint();
            self.run_script(&format!("SAVEPOINT {name}")).await?;
            Ok(name)
        })
    }

    fn release_savepoint<'a>(&'a mut self, open: &'a mut Option<String>) -> Reply<'a, ()> {
        Box::pin(async move {
            let Some(name) = open.take() else { return Ok(()) };
            self.run_script(&format!("RELEASE {name}")).await
        })
    }

    fn start_undo(&mut self, name: &str) {
        // A request is queued at its first poll, and runs in its turn even if nobody awaits it.
        let sql = format!("ROLLBACK TO {name}; RELEASE {name}");
        let _ = pin!(self.batch_execute(&sql)).poll(&mut Context::from_waker(Waker::noop()));
    }
}

fn read(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    Ok(Row {
        format: row.try_get(0)?,
        state: row.try_get(1)?,
        fingerprint: row.try_get(2)?,
        arguments: row.try_get(3)?,
        result: row.try_get(4)?,
        age_millis: row.try_get(5)?,
    })
}

fn explain(error: tokio_postgres::Error) -> Error {
    let state = error.code().cloned();
    postgres::explain(state.as_ref().map(|state| state.code()), error.into())
}
