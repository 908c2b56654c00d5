//! The connections to the database, and its clock.

use std::time::{Duration, Instant};

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use idem_core::Timestamp;
use idem_core::store::{Clock, StoreError, StoreErrorKind as Kind};
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::address::Address;
use crate::failure::{about, ended_session, explain, misconfigured};
use crate::recent::Recent;
use crate::{Access, Builder};

pub(crate) type Param<'a> = (&'a (dyn ToSql + Sync), Type);

pub(crate) struct Server {
    pool: Pool,
    schema: String,
    pub(crate) name: String,
    pub(crate) access: Access,
    pub(crate) connections: usize,
    pub(crate) timeout: Duration,
    pub(crate) test_clock: Option<Box<dyn Clock>>,
    /// The database's time, and when that reading arrived.
    last_reading: Mutex<(i64, Instant)>,
    pub(crate) recent: Mutex<Recent>,
}

impl Server {
    pub(crate) fn new(builder: Builder) -> Result<Self, StoreError> {
        let Builder { url, access, connections, timeout, clock } = builder;
        let mut address = Address::parse(&url)?;
        // Otherwise a first host that has vanished would use up the time for all the others.
        if address.config.get_connect_timeout().is_none() {
            let hosts = u32::try_from(address.config.get_hosts().len()).unwrap_or(u32::MAX);
            address.config.connect_timeout(timeout / hosts.max(1));
        }
        let name = address.name();
        let pool = Pool::builder(Manager::new(address.config, address.tls.connector()?))
            .max_size(connections)
            .build()
            .map_err(|error| {
                misconfigured("the connection pool cannot be set up").with_source(error)
            })?;
        let (last_reading, recent) = (Mutex::new((0, Instant::now())), Mutex::default());
        Ok(Self {
            pool,
            schema: address.schema,
            name,
            access,
            connections,
            timeout,
            test_clock: clock,
            last_reading,
            recent,
        })
    }

    /// `sql` with the ledger's schema in place of `idem.`. PgBouncer would not keep a search path.
    pub(crate) fn qualify(&self, sql: &str) -> String {
        sql.replace("idem.", &format!("\"{}\".", self.schema))
    }

    pub(crate) fn schema(&self) -> &str {
        &self.schema
    }

    /// The database's clock, behind by at most the time that its last reading took to arrive.
    pub(crate) fn now(&self) -> Timestamp {
        if let Some(clock) = &self.test_clock {
            return clock.now();
        }
        let (millis, at) = *self.last_reading.lock();
        millis.saturating_add(i64::try_from(at.elapsed().as_millis()).unwrap_or(i64::MAX)).into()
    }

    pub(crate) fn heard_time(&self, millis: i64) {
        *self.last_reading.lock() = (millis, Instant::now());
    }

    pub(crate) fn error(&self, kind: Kind, problem: impl std::fmt::Display) -> StoreError {
        about(&self.name, kind, problem)
    }

    pub(crate) fn too_slow(&self) -> StoreError {
        self.error(
            Kind::Unavailable,
            "did not answer in time; check the server's load and the network, and try again",
        )
    }

    pub(crate) async fn connect(&self) -> Result<Object, StoreError> {
        match tokio::time::timeout(self.timeout, self.pool.get())
            .await
            .map_err(|_| self.too_slow())?
        {
            Ok(connection) => Ok(connection),
            Err(PoolError::Backend(error)) => Err(explain(&self.name, error)),
            Err(error) => Err(self
                .error(Kind::Unavailable, "has no connection to give; try again")
                .with_source(error)),
        }
    }

    /// Runs one statement in one round trip. It is unnamed, so nothing is left on the session.
    /// An error says whether it may have committed.
    pub(crate) async fn run(
        &self,
        sql: &str,
        params: &[Param<'_>],
        extra: Duration,
    ) -> Result<Vec<Row>, StoreError> {
        let connection = self.connect().await?;
        let error =
            match tokio::time::timeout(self.timeout + extra, connection.query_typed(sql, params))
                .await
            {
                Ok(Ok(rows)) => return Ok(rows),
                Ok(Err(error)) if !ended_session(&error) => {
                    let is_standby = error.code().is_some_and(|state| state.code() == "25006");
                    if is_standby {
                        drop(Object::take(connection));
                    }
                    return Err(explain(&self.name, error));
                }
                Ok(Err(error)) => explain(&self.name, error),
                Err(_) => self.too_slow(),
            };
        // What broke this connection has probably broken the idle ones too.
        drop(Object::take(connection));
        self.pool.retain(|_, _| false);
        Err(error.after_commit_began())
    }

    pub(crate) fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
        row: &'a Row,
        at: usize,
    ) -> Result<T, StoreError> {
        row.try_get(at)
            .map_err(|error| StoreError::damaged("a column has another type").with_source(error))
    }
}
