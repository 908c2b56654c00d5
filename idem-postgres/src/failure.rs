//! Turns what the driver and the server report into a cause and a fix.

use std::error::Error as _;

use idem_core::store::{StoreError, StoreErrorKind as Kind};
use tokio_postgres::error::Severity;

pub(crate) const RELAX_ISOLATION: &str =
    "run `ALTER ROLE … SET default_transaction_isolation = 'read committed'` for idem's role";
pub(crate) const USE_ANOTHER_SCHEMA: &str = "give the ledger a schema of its own with `?schema=`";

pub(crate) fn misconfigured(message: impl Into<String>) -> StoreError {
    StoreError::new(Kind::Misconfigured, message)
}

pub(crate) fn no_thread(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    let message =
        "the thread of the Postgres store did not start or has died; check the limit on threads";
    StoreError::new(Kind::Unavailable, message).with_source(error)
}

pub(crate) fn about(ledger: &str, kind: Kind, problem: impl std::fmt::Display) -> StoreError {
    StoreError::new(kind, format!("the Postgres ledger {ledger} {problem}"))
}

/// Whether the session is over, so that a statement in it may or may not have committed.
pub(crate) fn ended_session(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_none_or(|reported| {
        // A pooler reports a lost server in class 08, and not always as fatal.
        reported.code().code().starts_with("08")
            || matches!(reported.parsed_severity(), Some(Severity::Fatal | Severity::Panic))
            || reported.severity() == "FATAL"
    })
}

pub(crate) fn explain(ledger: &str, error: tokio_postgres::Error) -> StoreError {
    let Some(reported) = error.as_db_error() else {
        let cause =
            error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        let is_tls =
            io.and_then(std::io::Error::get_ref).is_some_and(|cause| cause.is::<rustls::Error>());
        let (kind, fix) = if is_tls || (io.is_none() && !error.is_closed()) {
            (Kind::Misconfigured, "check the URL, with its password, `sslmode` and `sslrootcert`")
        } else {
            (Kind::Unavailable, "check that the server is up, and try again")
        };
        return about(ledger, kind, format_args!("cannot be reached ({cause}); {fix}"))
            .with_source(error);
    };
    let code = reported.code().code();
    let (kind, fix) = match (code, code.get(..2).unwrap_or_default()) {
        ("53100", _) => (Kind::Full, "free some space on the server"),
        (_, "28") => (Kind::Misconfigured, "check the user, the password and pg_hba.conf"),
        (_, "3D") => (Kind::Misconfigured, "create the database, or correct its name"),
        ("42501", _) => (
            Kind::Misconfigured,
            "make this role the owner of the schema, or grant it the use of the schema and its tables",
        ),
        // After a failover, the old primary answers so for a while.
        ("25006", _) => (Kind::Unavailable, "connect to the primary"),
        ("ID001", _) => (Kind::Misconfigured, RELAX_ISOLATION),
        // A later migration raises this from `idem.commit_batch`, to stop the workers that it leaves behind.
        ("ID002", _) => (Kind::Incompatible, "upgrade idem"),
        ("42P07" | "42723", _) => (Kind::Incompatible, USE_ANOTHER_SCHEMA),
        // Not XX000, which passing faults use too: idem gives up on a result when the ledger is corrupt.
        ("XX001" | "XX002", _) | (_, "42" | "3F" | "23") => {
            (Kind::Corrupt, "restore the schema from a backup")
        }
        _ => (Kind::Unavailable, "try again, and see the server's log"),
    };
    about(ledger, kind, format_args!("refused ({}); {fix}", reported.message())).with_source(error)
}
