//! The key format of `docs/formats.md`, through the public API.

mod properties;
mod stamps;
mod typed;
mod vectors;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use idem::{Error, Key, Ledger};
use serde::Serialize;
use serde_json::value::RawValue;

fn ledger() -> Ledger {
    idem::open("memory:").unwrap()
}

fn raw(text: &str) -> &RawValue {
    serde_json::from_str(text).unwrap()
}

/// The text that a ledger stores for these arguments.
fn canonical(arguments: impl Serialize) -> String {
    static LEDGER: LazyLock<Ledger> = LazyLock::new(ledger);
    static STEP: AtomicU64 = AtomicU64::new(0);
    let key = Key::derive("c", STEP.fetch_add(1, Ordering::Relaxed), "echo", arguments).unwrap();
    let returned = LEDGER.call(key).run_blocking(|| Ok::<_, Error>(())).unwrap();
    returned.receipt.record.unwrap().arguments().as_str().to_owned()
}

/// Why these arguments make no key.
fn refusal(arguments: impl Serialize) -> String {
    match Key::step("echo", arguments) {
        Err(Error::Invalid(why)) => why.to_string(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}
