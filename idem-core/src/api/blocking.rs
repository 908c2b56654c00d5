//! Forms that block the calling thread. None needs an async runtime.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scope::Entry;
use crate::model::{Error, Key, Receipt};

/// The blocking form of [`run`](crate::run).
pub fn run<T, E>(key: Key, tool: impl FnOnce() -> Result<T, E>) -> Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: From<Error> + Display,
{
    block_on(super::run(key, async || tool()))
}

/// The blocking form of [`part`](crate::part).
pub fn part<T, E>(label: impl AsRef<str>, effect: impl FnOnce() -> Result<T, E>) -> Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: From<Error> + Display,
{
    run(Key::part(label)?, effect)
}

/// The blocking form of [`again`](crate::again).
pub fn again<R>(label: impl Into<String>, body: impl FnOnce() -> R) -> R {
    Entry::Again(label.into()).enter(body)
}

/// The blocking form of [`with_receipt`](crate::with_receipt).
pub fn with_receipt<R>(body: impl FnOnce() -> R) -> (R, Option<Receipt>) {
    block_on(super::with_receipt(async { body() }))
}

/// Blocks on any of idem's futures, such as [`Ledger::resolve`](crate::Ledger::resolve).
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    // Inside a tokio task, a spent budget would defer the wake-up to the thread that is blocked here.
    pollster::block_on(tokio::task::coop::unconstrained(future.into_future()))
}
