//! Guarding one call. The macro, the builder and the adapters all drive [`begin`].

mod builder;
mod caller;
mod claim;
mod compensation;
mod current;
mod hiding;
mod inquiry;
mod names;
mod next;
mod notes;
mod provisional;
mod sole;

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Ledger, Scope};
use crate::machine::Begin;
use crate::model::{Error, Form, Key, Policy};
use crate::protocol::Conclusion;
use crate::runtime::{Stop, ToolLabel};
pub use builder::{ByFrom, Call, MapErr, Returned};
pub(super) use caller::Caller;
pub use claim::Claim;
pub use current::{Current, Run, current};
pub(super) use inquiry::finding;
pub use inquiry::{Answering, Inquiry};
pub use names::Site;
pub use next::Next;
pub use provisional::{Probation, Provisional, StandIn};
pub use sole::as_sole_guard;
pub(super) use sole::check_sole_guard;

/// Runs `tool` once for `key`, and gives every retry that run's result.
///
/// The ledger is the scope's, or else the one given to [`init`](crate::init). An error from the tool
/// leaves the call in doubt; [`call`](call()) takes the options that say more.
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # idem::init(Ledger::new(MemoryStore::new(), Options::new())?)?;
/// # idem::blocking::block_on(async {
/// let key = Key::business("create_invoice", "customer_123:2026-06")?;
/// let first = idem::run(key.clone(), async || Ok::<_, idem::Error>(1001)).await?;
/// let retry = idem::run(key, async || Ok::<_, idem::Error>(1002)).await?;
/// assert_eq!((first, retry), (1001, 1001));
/// # Ok::<(), idem::Error>(()) })?;
/// # Ok::<(), idem::Error>(())
/// ```
pub async fn run<T, E>(key: Key, tool: impl AsyncFnOnce() -> Result<T, E>) -> Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: From<Error> + Display,
{
    Ok(call(key).run(tool).await?.value)
}

/// Starts to build a call on the scope's ledger, or else the default one.
pub fn call<'a, T, E>(key: Key) -> Call<'a, T, E> {
    Call::on(None, key)
}

/// Guards one of several effects inside a tool, with a record and a provider key of its own. When a
/// `resumable` tool runs again, its finished parts replay.
///
/// Each label can succeed once in a run. For a part with its own `classify` or recovery, pass
/// [`Key::part`] to [`call`](call()).
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// # idem::blocking::block_on(async {
/// let fulfil = ledger.call(Key::business("fulfil", "O7")?).resumable().run(async || {
///     let receipt = idem::part("charge", async || Ok::<_, idem::Error>(1001)).await?;
///     idem::part("ship", async || Ok::<_, idem::Error>(())).await?;
///     Ok::<_, idem::Error>(receipt)
/// });
/// assert_eq!(fulfil.await?.value, 1001);
/// # Ok::<(), idem::Error>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn part<T, E>(
    label: impl AsRef<str>,
    effect: impl AsyncFnOnce() -> Result<T, E>,
) -> Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: From<Error> + Display,
{
    let key = Key::part(label)?;
    run(key, effect).await
}

/// Starts a call in the ambient scope, on `ledger` if one is given.
pub async fn begin<T: DeserializeOwned>(
    ledger: Option<Ledger>,
    key: Result<Key, Error>,
    policy: Policy,
) -> Next<T> {
    begin_with(ledger, key, policy, |_| ()).await
}

/// As [`begin`], where `finish` has the last word on what the store is asked.
async fn begin_with<T: DeserializeOwned>(
    ledger: Option<Ledger>,
    key: Result<Key, Error>,
    policy: Policy,
    finish: impl FnOnce(&mut Begin),
) -> Next<T> {
    let label = key.as_ref().map_or(ToolLabel::UNKNOWN, label_of);
    let scope = Scope::ambient();
    let key = match key {
        Ok(key) => hiding::hide_in(&scope, ledger.as_ref(), key, policy.undoes.as_deref()).await,
        refused => refused,
    };
    let new = |key| Caller::new(&scope, ledger, (key, policy), label, finish);
    let caller = key.and_then(new).map(Box::new);
    let withdrawn = provisional::withdraw().await;
    match caller {
        Ok(mut caller) => {
            let stop = match withdrawn {
                Ok(()) => Box::pin(caller.driver.start()).await,
                Err(error) => {
                    caller.driver.error = Some(error);
                    Stop::Over(Conclusion::Unanswered)
                }
            };
            Box::pin(caller.next(stop, None)).await
        }
        Err(error) => {
            label.count_refusal();
            Next::Refuse(error, None)
        }
    }
}

fn label_of(key: &Key) -> ToolLabel {
    match key.form {
        Form::Part => {
            Scope::ambient().parent().map_or(ToolLabel::UNKNOWN, |parent| parent.0.label.parts())
        }
        _ => ToolLabel::of(&key.tool),
    }
}
