//! The handle that users hold, and the order of one call's statements.

use std::sync::Arc;

use idem_core::text::quote;
use idem_core::{Invalid, Key, Ledger};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::{Call, Columns, FORMAT, Returned};
use crate::dialect::{INSERT, INSERT_SALT};
use crate::drivers::Param::{Integer, Text};
use crate::drivers::Transaction;
use crate::error::Error;
use crate::savepoint::Savepoint;

/// Records calls in one namespace of the table `idem_calls`. It holds no connection, and clones are
/// cheap.
#[derive(Clone, Debug)]
pub struct Guard {
    namespace: Arc<str>,
}

impl Guard {
    /// A guard for one tenant or environment. A ledger's namespace is `"default"` unless it is
    /// given another.
    pub fn new(namespace: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { namespace: Ledger::check_namespace(namespace.as_ref())?.into() })
    }

    /// A guard in the namespace of the ledger or step whose scope is around the caller.
    pub fn of_scope() -> Result<Self, Error> {
        let fix = "`Guard::of_scope` was called outside every scope; wrap it in `ledger.scope(..)` \
                   or `step.scope(..)`, again inside any spawned task, or use `Guard::new`";
        Ok(Self { namespace: Ledger::namespace_in_scope().ok_or_else(|| Invalid::new(fix))? })
    }

    /// Runs `write` on `transaction` unless the business key `key` already has a result there, and
    /// records the call beside its writes. You then commit, or roll back, as usual. `write` is lent
    /// the same transaction: `X::Lent` is `X`.
    ///
    /// If `write` fails, panics or is cancelled, its writes are undone and nothing is recorded. The
    /// rest of the transaction stands. A call that meets another open transaction with the same key
    /// waits for it to end.
    ///
    /// Only what `write` does on the transaction is protected. Guard any other effect with a ledger.
    pub async fn run<'c, X, T, E>(
        &self,
        transaction: &mut X,
        key: Key,
        write: impl AsyncFnOnce(&mut X::Lent<'_>) -> Result<T, E>,
    ) -> Result<Returned<T>, E>
    where
        X: Transaction<'c>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.check_scope()?;
        let savepoint = Savepoint::open(transaction).await?;
        match run_or_replay(savepoint.transaction, (&self.namespace, key), write).await {
            Ok(returned) => {
                savepoint.keep().await?;
                Ok(returned)
            }
            Err(error) => {
                savepoint.undo().await;
                Err(error)
            }
        }
    }

    /// The blocking form of [`Guard::run`], for rusqlite.
    #[cfg(feature = "rusqlite")]
    pub fn run_blocking<T, E>(
        &self,
        transaction: &mut rusqlite::Transaction<'_>,
        key: Key,
        write: impl FnOnce(&mut rusqlite::Transaction<'_>) -> Result<T, E>,
    ) -> Result<Returned<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        idem_core::blocking::block_on(self.run(transaction, key, async |lent| write(lent)))
    }

    /// One guard that served several tenants' scopes would replay each one's calls to the others.
    fn check_scope(&self) -> Result<(), Error> {
        match Ledger::namespace_in_scope() {
            Some(tenant) if tenant != self.namespace && &*tenant != "default" => {
                Err(Error::Invalid(Invalid::new(format!(
                    "a guard of the namespace {} was used in a scope of {}, so the call did not \
                     run; use `Guard::of_scope()`, so that tenants do not share keys",
                    quote(&self.namespace, 80),
                    quote(&tenant, 80),
                ))))
            }
            _ => Ok(()),
        }
    }
}

async fn run_or_replay<'c, X, T, E>(
    transaction: &mut X,
    (namespace, key): (&str, Key),
    write: impl AsyncFnOnce(&mut X::Lent<'_>) -> Result<T, E>,
) -> Result<Returned<T>, E>
where
    X: Transaction<'c>,
    T: Serialize + DeserializeOwned,
    E: From<Error>,
{
    let salt = match key.salt_to_offer().map_err(Error::from)? {
        Some(fresh) => Some(salt(transaction, &fresh).await?),
        None => None,
    };
    let call = Call::new(namespace, key, salt.as_deref())?;
    let Columns { key, namespace, tool, fingerprint, arguments } = &call.columns;
    // The row goes in first, so that a rival waits on the unique index before it runs anything.
    let row = [
        Text(key),
        Integer(FORMAT),
        Text(namespace),
        Text(tool),
        Text(fingerprint),
        Text(arguments),
    ];
    if transaction.change_rows(INSERT, &row).await? == 0 {
        let replay = call.replay(transaction.find_row(key).await?)?;
        tracing::info!(target: "idem", tool, key, outcome = "replayed", "duplicate suppressed");
        return Ok(replay);
    }
    let value = Ledger::without_again(async { write(transaction.lend()).await }).await?;
    let result = call.encode(&value)?;
    let outcome = [Text(result.as_str()), Text(key)];
    if transaction.change_rows(X::DIALECT.finish, &outcome).await? == 0 {
        return Err(Error::Ended(None).into());
    }
    Ok(call.ran(value))
}

/// The random value with which secrets are hashed. It has a row of its own, which the first call with a secret makes.
async fn salt<'c, X: Transaction<'c>>(transaction: &mut X, fresh: &str) -> Result<String, Error> {
    transaction.change_rows(INSERT_SALT, &[Integer(FORMAT), Text(fresh)]).await?;
    let fix =
        "the row `salt` of `idem_calls` is hidden, so the call did not run; let this role read it";
    Ok(transaction.find_row("salt").await?.ok_or_else(|| Invalid::new(fix))?.fingerprint)
}
