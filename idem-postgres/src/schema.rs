//! Finding, creating and migrating the ledger's schema.

use std::time::Duration;

use idem_core::store::{StoreError, StoreErrorKind as Kind};
use tokio_postgres::types::Type;
use tokio_postgres::{Error, GenericClient, IsolationLevel};

use crate::Access;
use crate::failure::{RELAX_ISOLATION, USE_ANOTHER_SCHEMA, explain};
use crate::server::Server;

/// Each takes the schema to the next version. A released one never changes. Workers that are
/// already running never look at the version: a migration stops them with the error code `ID002`.
const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];

/// Version 14 brought `bit_xor`.
const OLDEST_SERVER: i32 = 140_000;

/// A worker may have to wait for another's migration.
const MIGRATION_TIME: Duration = Duration::from_secs(60);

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
    if found < MIGRATIONS.len() && server.access != Access::ReadOnly {
        found =
            within(server, MIGRATION_TIME, migrate(server, client)).await?.ok_or_else(|| {
                let problem =
                    format_args!("would share its schema with other tables; {USE_ANOTHER_SCHEMA}");
                server.error(Kind::Incompatible, problem)
            })?;
    }
    if found > MIGRATIONS.len() {
        let known = MIGRATIONS.len();
        let problem = format_args!(
            "has schema {found}, and this idem knows only up to {known}; upgrade idem"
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
async fn version(server: &Server, client: &impl GenericClient) -> Result<usize, Error> {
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

/// The version afterwards, or `None` if the schema is another program's.
async fn migrate(
    server: &Server,
    client: &mut tokio_postgres::Client,
) -> Result<Option<usize>, Error> {
    let transaction =
        client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    let schema = server.schema();
    let named = [(&schema as _, Type::TEXT)];
    transaction
        .query_typed("SELECT pg_advisory_xact_lock(1768187244, hashtext($1))::text", &named)
        .await?;
    // `IF NOT EXISTS` would ask for the right to create schemas even where an owner has made this one.
    if transaction
        .query_typed("SELECT FROM pg_namespace WHERE nspname = $1", &named)
        .await?
        .is_empty()
    {
        transaction.batch_execute(&format!("CREATE SCHEMA \"{schema}\"")).await?;
    }
    let found = version(server, &transaction).await?;
    let tables = "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                  WHERE nspname = $1 LIMIT 1";
    if found == 0 && !transaction.query_typed(tables, &named).await?.is_empty() {
        return Ok(None);
    }
    for (migration, version) in MIGRATIONS.iter().zip(1..).skip(found) {
        let sql = format!("{migration}; UPDATE idem.ledger SET version = {version}");
        transaction.batch_execute(&server.qualify(&sql)).await?;
    }
    transaction.commit().await?;
    Ok(Some(found.max(MIGRATIONS.len())))
}
