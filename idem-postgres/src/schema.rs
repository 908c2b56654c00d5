//! Finding the ledger's schema, and deciding whether to create or migrate it.

use std::time::Duration;

use idem_core::store::{StoreError, StoreErrorKind as Kind};
use tokio_postgres::types::Type;
use tokio_postgres::{Error, GenericClient};

use crate::Access;
use crate::failure::{RELAX_ISOLATION, USE_ANOTHER_SCHEMA, explain};
use crate::migrate::{VERSION, migrate};
use crate::server::Server;

/// Version 14 brought `bit_xor`.
const OLDEST_SERVER: i32 = 140_000;

/// A worker may have to wait while others create the schema.
const CREATION_TIME: Duration = Duration::from_secs(60);

pub(crate) async fn prepare(server: &Server) -> Result<(), StoreError> {
    let mut connection = server.connect().await?;
    let client: &mut tokio_postgres::Client = &mut connection;
    let facts =
        "SELECT current_setting('server_version_num')::integer, current_setting('server_encoding'),
                        floor(date_part('epoch', clock_timestamp()) * 1000)::bigint,
                        current_setting('transaction_isolation')";
    let inspect = async {
        let facts = client.query_typed_one(facts, &[]).await?;
        server.heard_time(facts.try_get(2)?);
        Ok((
            facts.try_get::<_, i32>(0)?,
            facts.try_get::<_, String>(1)?,
            facts.try_get::<_, String>(3)?,
            version(server, client).await?,
        ))
    };
    let (release, encoding, isolation, mut found) = within(server, server.timeout, inspect).await?;
    if release < OLDEST_SERVER || !matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
        return Err(server.error(
            Kind::Incompatible,
            "needs Postgres 14 or later, and a database encoded in UTF8",
        ));
    }
    if isolation != "read committed" {
        let problem =
            format_args!("cannot work under the isolation level {isolation}; {RELAX_ISOLATION}");
        return Err(server.error(Kind::Misconfigured, problem));
    }
    if found == 0 && server.access != Access::Create {
        return Err(
            server.error(Kind::Misconfigured, "does not exist; check the database and `?schema=`")
        );
    }
    if found < VERSION && server.access == Access::ReadOnly {
        let problem = format_args!(
            "has schema {found}, and opening it for reading does not migrate it; to bring it to schema \
             {VERSION}, open it for writing once as its owner (start an upgraded worker, or run `idem \
             purge`), which stops workers of the older idem; or read it with that idem"
        );
        return Err(server.error(Kind::Incompatible, problem));
    }
    if found < VERSION {
        // Migrating takes as long as the ledger is large.
        let time = if found == 0 { CREATION_TIME } else { Duration::MAX };
        found = within(server, time, migrate(server, client)).await?.ok_or_else(|| {
            let problem =
                format_args!("would share its schema with other tables; {USE_ANOTHER_SCHEMA}");
            server.error(Kind::Incompatible, problem)
        })?;
    }
    if found > VERSION {
        let problem = format_args!(
            "has schema {found}, and this idem knows only up to {VERSION}; upgrade idem"
        );
        return Err(server.error(Kind::Incompatible, problem));
    }
    Ok(())
}

async fn within<T>(
    server: &Server,
    time: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, StoreError> {
    let outcome = tokio::time::timeout(time, work).await.map_err(|_| server.too_slow())?;
    outcome.map_err(|error| explain(&server.name, error))
}

/// 0 where there is no ledger.
pub(crate) async fn version(server: &Server, client: &impl GenericClient) -> Result<usize, Error> {
    // The catalogue is read as a table, since cached look-ups can miss what was just committed.
    let is_ours = "SELECT FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
                   WHERE nspname = $1 AND proname = 'last_settled_entry'";
    if client.query_typed(is_ours, &[(&server.schema(), Type::TEXT)]).await?.is_empty() {
        return Ok(0);
    }
    let row =
        client.query_typed_one(&server.qualify("SELECT version FROM idem.ledger"), &[]).await?;
    Ok(usize::try_from(row.try_get::<_, i32>(0)?).unwrap_or(usize::MAX))
}
