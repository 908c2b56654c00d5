//! Deriving a key, against hashing the same bytes.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use idem::Key;
use sha2::{Digest, Sha256};

use crate::work::Order;

/// The mean time of `work` in the quickest of several runs, which is the least disturbed.
fn time<T>(repeats: u32, mut work: impl FnMut() -> T) -> Duration {
    let mut run = || {
        let started = Instant::now();
        (0..repeats).for_each(|_| drop(black_box(work())));
        started.elapsed() / repeats
    };
    (0..9).map(|_| run()).min().unwrap_or_default()
}

pub fn run() -> Result<()> {
    let ledger = idem::open("memory:")?;
    ensure!(Order::random().json().len() == 200, "the arguments are not 200 bytes");
    println!(
        "\n{:<36}{:>10}{:>11}{:>11}{:>14}",
        "Deriving a key", "bytes", "key", "SHA-256", "x SHA-256"
    );
    let row = |name: &str, arguments: &dyn Fn() -> Result<Key, idem::Error>, json: &str| {
        let repeats = (20_000_000 / json.len()).max(1) as u32;
        ledger.key_id(&arguments()?)?;
        let key = time(repeats, || arguments().and_then(|key| ledger.key_id(&key)));
        let hash = time(repeats, || Sha256::digest(black_box(json)));
        println!(
            "  {name:<34}{:>10}{key:>11.2?}{hash:>11.2?}{:>14.1}",
            json.len(),
            key.div_duration_f64(hash)
        );
        anyhow::Ok(())
    };
    let order = Order::random();
    row(
        "one order",
        &|| Key::derive("conversation-42", 7, "charge", black_box(&order)),
        &order.json(),
    )?;
    for count in [100, 10_000, 80_000] {
        let orders = vec![order.clone(); count];
        let derive = || Key::derive("conversation-42", 7, "charge", black_box(&orders));
        row(&format!("{count} orders"), &derive, &serde_json::to_string(&orders)?)?;
    }
    Ok(())
}
