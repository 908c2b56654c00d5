//! sqlx.
//!
//! Only its own savepoints can be rolled back from a `drop`. They are opened through the transaction
//! manager, because a nested `begin` that is cancelled rolls back twice: the second time, the
//! caller's whole transaction, whose `commit` then succeeds with nothing.

/// The methods of `Driver` that are the same for each database.
macro_rules! statements {
    () => {
        fn run_script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()> {
            Box::pin(async move {
                let script = sqlx::raw_sql(sqlx::AssertSqlSafe(sql));
                sqlx::Executor::execute(&mut **self, script).await.map(drop).map_err(explain)
            })
        }

        fn change_rows<'a>(
            &'a mut self,
            sql: &'static str,
            params: &'a [Param<'a>],
        ) -> Reply<'a, u64> {
            let query = params.iter().fold(sqlx::query(sql), |query, param| match *param {
                Param::Text(text) => query.bind(text),
                Param::Integer(number) => query.bind(number),
            });
            Box::pin(async move {
                Ok(query.execute(&mut **self).await.map_err(explain)?.rows_affected())
            })
        }

        fn find_row<'a>(&'a mut self, key: &'a str) -> Reply<'a, Option<Row>> {
            Box::pin(async move {
                let query = sqlx::query_as(Self::DIALECT.find).bind(key);
                let row = query.fetch_optional(&mut **self).await.map_err(explain)?;
                Ok(row.map(|(format, state, fingerprint, arguments, result, age_millis)| Row {
                    format,
                    state,
                    fingerprint,
                    arguments,
                    result,
                    age_millis,
                }))
            })
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
mod postgres;
#[cfg(feature = "sqlx-sqlite")]
mod sqlite;

fn code_of(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}
