//! The harness, and the tools that many stories share.

#[macro_use]
pub mod stores;

pub mod host;
mod lossy;
mod meter;
mod process;
mod service;
mod transcript;
mod world;

use std::fmt::Debug;
use std::time::Duration;

pub use anyhow::Result;
use idem::{Class, Error, Event, KeyId, Ledger, Outcome, Step, Turn, idempotent};
pub use meter::{Meter, Reads};
pub use process::{Child, Process};
pub use service::{Moment, Service, ToolError, ToolResult};
pub use transcript::Transcript;
pub use world::{LEASE, Worker, World, options};

/// The default, which is well inside the retry window.
pub const SETTLE: Duration = Duration::from_mins(5);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

/// Only a story that hangs takes this long.
const DEADLINE: Duration = Duration::from_secs(90);

macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match &$value {
            $pattern $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}

/// A step-keyed tool that declares nothing.
#[idempotent]
pub async fn charge(#[idem(skip)] api: &Service, cents: u64) -> ToolResult {
    api.perform(format!("charge {cents}")).await
}

/// A business-keyed tool that declares nothing.
#[idempotent]
pub async fn refund(
    #[idem(skip)] api: &Service,
    #[idem(key)] order: &str,
    cents: u64,
) -> ToolResult {
    api.perform(format!("refund {order} {cents}")).await
}

/// A step-keyed tool whose free text is part of its key, so that a model can reword it.
#[idempotent(classify = sort_error)]
pub async fn pay_rent(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform(memo).await
}

pub fn sort_error(error: &ToolError) -> Class {
    match error {
        ToolError::RateLimited | ToolError::TooEarly => Class::NotApplied,
        ToolError::Declined => Class::Failed,
        ToolError::Refused => Class::Rejected,
        _ => Class::Unknown,
    }
}

/// One whole step: the model makes `call`, and sees what comes of it.
pub async fn shown<F: Future>(turn: &Turn, call: F) -> F::Output {
    let step = turn.step();
    let output = step.scope(call).await;
    step.acknowledge();
    output
}

/// Checks that a call was held by one record for each of `arguments`, and by no other.
#[track_caller]
pub fn assert_held_by<T: Debug>(result: ToolResult<T>, arguments: &[&str]) -> idem::Hold {
    let hold = match refusal(result) {
        Error::Held(hold) => hold,
        other => panic!("expected a hold, got {other:?}"),
    };
    assert_eq!(hold.records.len(), arguments.len(), "{hold}");
    for (record, argument) in hold.records.iter().zip(arguments) {
        assert_mentions(record.arguments().as_str(), &[&format!("{argument:?}")]);
    }
    hold
}

/// Runs a story to its end.
pub fn finish(story: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let ending = runtime.block_on(async { tokio::time::timeout(DEADLINE, story).await });
    runtime.shutdown_background();
    ending.expect("the story hung")
}

/// Waits for something that happens in the background.
pub async fn until(mut has_happened: impl AsyncFnMut() -> bool) {
    while !has_happened().await {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// idem's reason for not running a tool.
#[track_caller]
pub fn refusal<T: Debug>(result: ToolResult<T>) -> Error {
    match result {
        Err(ToolError::Idem(error)) => error,
        other => panic!("expected a refusal from idem, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from {text:?}");
    }
}

pub fn outcomes(step: &Step) -> Vec<Outcome> {
    step.receipts().iter().map(|receipt| receipt.outcome).collect()
}

pub async fn events(ledger: &Ledger, key: KeyId) -> Result<Vec<Event>> {
    Ok(ledger.history(key).await?.iter().map(|entry| entry.event).collect())
}
