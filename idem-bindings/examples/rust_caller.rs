//! Rust's side of the tests and the benchmark that compare languages.
//!
//!     rust_caller LEDGER call ORDER   makes two calls, and prints who ran each
//!     rust_caller LEDGER time CALLS   prints the seconds that this many first calls took

use std::io;
use std::time::Instant;

use idem::idempotent;
use serde_json::{Value, json};

#[idempotent]
fn refund(
    #[idem(key)] order: &str,
    amount: &str,
    #[idem(ignore)] reason: &str,
) -> io::Result<Value> {
    Ok(json!({"by": "rust", "order": order, "amount": amount, "reason": reason}))
}

#[idempotent]
fn ship(id: u128, label: &[u8], at: &str) -> io::Result<String> {
    Ok("rust".to_owned())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [location, mode, given] = &arguments[..] else {
        return Err("give a ledger, a mode and its argument".into());
    };
    let ledger = idem::open(location)?;
    if mode == "call" {
        let step = ledger.step_after(given, "message-1", [""; 0])?;
        let refunded = step.call_blocking("call_1", || refund(given, "4.5", "in Rust's words"))?;
        let shipped = step
            .call_blocking("call_2", || ship((1 << 64) + 1, &[0, 255], "2026-06-01T09:30:00Z"))?;
        println!("{}", json!([refunded["by"], shipped]));
        return Ok(());
    }
    let (calls, started) = (given.parse::<u32>()?, Instant::now());
    ledger.scope_blocking(|| {
        (0..calls).try_for_each(|order| refund(&format!("O{order}"), "4.5", "broken").map(drop))
    })?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
