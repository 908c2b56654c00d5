//! The work: 200 bytes of arguments, a tool that does nothing, and 200 bytes of result.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use idem::{Ledger, idempotent};
use serde::Serialize;

use crate::measure::{Contender, Pending, Sample, callers};

/// The length of `note` at which the arguments are 200 bytes of JSON.
const NOTE_BYTES: usize = 150;

/// A conversation ends after this many calls, as real ones do.
pub const CALLS_IN_A_CONVERSATION: usize = 20;

#[derive(Clone, Serialize)]
pub struct Order {
    pub order: String,
    pub cents: u64,
    pub note: String,
}

impl Order {
    pub fn numbered(number: u64) -> Self {
        Self { order: format!("{number:015x}"), cents: 4000, note: "n".repeat(NOTE_BYTES) }
    }

    pub fn random() -> Self {
        Self::numbered(fastrand::u64(1 << 32..1 << 60))
    }

    pub fn json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

pub fn result() -> String {
    "r".repeat(198)
}

#[idempotent]
async fn by_step(order: &str, cents: u64, note: &str) -> Result<String> {
    let _ = (order, cents, note);
    Ok(result())
}

#[idempotent]
async fn by_business_key(
    #[idem(key)] order: &str,
    cents: u64,
    note: &str,
    #[idem(skip)] is_replay: bool,
) -> Result<String> {
    ensure!(!is_replay, "{order} ran again for {cents} cents and {} bytes", note.len());
    Ok(result())
}

pub async fn business_call(ledger: Ledger, order: Order, is_replay: bool) -> Result<()> {
    ledger.scope(by_business_key(&order.order, order.cents, &order.note, is_replay)).await.map(drop)
}

/// An agent that makes one new call in each step, with the hold check and the history that go with it.
pub fn agent(
    ledger: &Ledger,
    calls_in_a_conversation: usize,
) -> Result<impl FnMut() -> Pending<()> + use<>> {
    let ledger = ledger.clone();
    let converse = move || ledger.turn(format!("conversation-{}", fastrand::u64(..)), "message-1");
    let (mut turn, mut calls) = (converse()?, 0);
    Ok(move || -> Pending<()> {
        calls += 1;
        if calls % calls_in_a_conversation == 0 {
            turn = converse().expect("the ids are valid");
        }
        let (step, order) = (turn.step(), Order::random());
        Box::pin(async move {
            step.call("call_1", by_step(&order.order, order.cents, &order.note)).await?;
            step.acknowledge();
            Ok(())
        })
    })
}

pub async fn step_calls(ledger: Ledger, count: usize, span: Duration) -> Result<Sample> {
    callers(count, span, || agent(&ledger, CALLS_IN_A_CONVERSATION)).await
}

/// The receipts and the history that calls leave to be written are part of their cost.
pub async fn with_notes(ledger: &Ledger, mut sample: Sample) -> Sample {
    let started = Instant::now();
    ledger.flush().await;
    sample.elapsed += started.elapsed();
    sample
}

/// First calls through the macro, with each kind of key.
pub fn first_calls(ledger: &Ledger, count: usize) -> [Contender; 3] {
    let steps = |name, calls_in_a_conversation| {
        let ledger = ledger.clone();
        let work = move |span| -> Pending<Sample> {
            let ledger = ledger.clone();
            Box::pin(async move {
                let sample = callers(count, span, || agent(&ledger, calls_in_a_conversation));
                Ok(with_notes(&ledger, sample.await?).await)
            })
        };
        Contender(name, Box::new(work))
    };
    let ledger = ledger.clone();
    let business = move |span| -> Pending<Sample> {
        let ledger = ledger.clone();
        Box::pin(callers(count, span, move || {
            let ledger = ledger.clone();
            Ok(move || -> Pending<()> {
                Box::pin(business_call(ledger.clone(), Order::random(), false))
            })
        }))
    };
    [
        Contender("idem, business key", Box::new(business)),
        steps("idem, step key", CALLS_IN_A_CONVERSATION),
        steps("idem, step key, new conversation", 1),
    ]
}
