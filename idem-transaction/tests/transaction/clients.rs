//! The four libraries behind one interface, so that a story is written once.

use anyhow::Result;
use idem::transaction::Transaction;
use sqlx::{AssertSqlSafe, Connection};

pub trait Client: Sized + 'static {
    const NAME: &str;
    const IS_POSTGRES: bool;
    type Tx<'a>: Tx + for<'b> Transaction<'a, Lent<'b> = Self::Tx<'b>>;

    async fn connect(address: &str) -> Result<Self>;
    async fn begin(&mut self) -> Result<Self::Tx<'_>>;
    async fn outside(&mut self, sql: &str) -> Result<()>;

    /// Has SQLite call `hook` inside each COMMIT, once it holds its locks.
    async fn during_commit(&mut self, _hook: fn() -> bool) -> Result<()> {
        anyhow::bail!("only SQLite has a commit hook")
    }
}

pub trait Tx {
    async fn sql(&mut self, sql: &str) -> Result<()>;
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>>;
    async fn end(self) -> Result<()>;
    async fn abort(self) -> Result<()>;
}

pub struct TokioPostgres(pub tokio_postgres::Client);

impl Client for TokioPostgres {
    const NAME: &str = "tokio-postgres";
    const IS_POSTGRES: bool = true;
    type Tx<'a> = tokio_postgres::Transaction<'a>;

    async fn connect(address: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(address, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    async fn begin(&mut self) -> Result<Self::Tx<'_>> {
        Ok(self.0.transaction().await?)
    }

    async fn outside(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.batch_execute(sql).await?)
    }
}

impl Tx for tokio_postgres::Transaction<'_> {
    async fn sql(&mut self, sql: &str) -> Result<()> {
        Ok(self.batch_execute(sql).await?)
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    async fn end(self) -> Result<()> {
        Ok(self.commit().await?)
    }

    async fn abort(self) -> Result<()> {
        Ok(self.rollback().await?)
    }
}

pub struct Rusqlite(pub rusqlite::Connection);

impl Client for Rusqlite {
    const NAME: &str = "rusqlite";
    const IS_POSTGRES: bool = false;
    type Tx<'a> = rusqlite::Transaction<'a>;

    async fn connect(address: &str) -> Result<Self> {
        Ok(Self(rusqlite::Connection::open(address)?))
    }

    async fn begin(&mut self) -> Result<Self::Tx<'_>> {
        Ok(self.0.transaction()?)
    }

    async fn outside(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    async fn during_commit(&mut self, hook: fn() -> bool) -> Result<()> {
        Ok(self.0.commit_hook(Some(hook))?)
    }
}

impl Tx for rusqlite::Transaction<'_> {
    async fn sql(&mut self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    async fn end(self) -> Result<()> {
        Ok(self.commit()?)
    }

    async fn abort(self) -> Result<()> {
        Ok(self.rollback()?)
    }
}

macro_rules! sqlx_client {
    ($client:ident($database:ty), $($more:item)*) => {
        pub struct $client(pub <$database as sqlx::Database>::Connection);

        impl Client for $client {
            const NAME: &str = stringify!($client);
            type Tx<'a> = sqlx::Transaction<'a, $database>;
            $($more)*

            async fn connect(address: &str) -> Result<Self> {
                Ok(Self(<$database as sqlx::Database>::Connection::connect(address).await?))
            }

            async fn begin(&mut self) -> Result<Self::Tx<'_>> {
                Ok(self.0.begin().await?)
            }

            async fn outside(&mut self, sql: &str) -> Result<()> {
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.0).await?;
                Ok(())
            }
        }

        impl Tx for sqlx::Transaction<'_, $database> {
            async fn sql(&mut self, sql: &str) -> Result<()> {
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut **self).await?;
                Ok(())
            }

            async fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
                Ok(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut **self).await?)
            }

            async fn end(self) -> Result<()> {
                Ok(self.commit().await?)
            }

            async fn abort(self) -> Result<()> {
                Ok(self.rollback().await?)
            }
        }
    };
}

sqlx_client! {
    SqlxPostgres(sqlx::Postgres),
    const IS_POSTGRES: bool = true;
}

sqlx_client! {
    SqlxSqlite(sqlx::Sqlite),
    const IS_POSTGRES: bool = false;

    async fn during_commit(&mut self, hook: fn() -> bool) -> Result<()> {
        self.0.lock_handle().await?.set_commit_hook(hook);
        Ok(())
    }
}
