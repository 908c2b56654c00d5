//! A worker process: it takes one delivery of a task, and plays the agent with a scripted model.

use std::time::Duration;

use anyhow::Context;
use idem::{Ledger, Options, Outcome, Receipt, State, Turn};
use serde::{Deserialize, Serialize};

use crate::api::{self, Api};
use crate::tools::{self, ToolError};
use crate::wire::{Created, Refusal};

const TOTAL_CENTS: u64 = 8000;
const EMAIL: &str = "customer@example.com";
const PHONE: &str = "+1 202 555 0100";
const TRIES: u32 = 3;
/// The exit code that asks the queue to deliver the task again.
pub const TRY_LATER: i32 = 75;

/// A queued task. Its ids are the same on every delivery.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub conversation: String,
    pub message: String,
    pub order: String,
    /// The customer offers each in turn, until one is not declined.
    pub cards: Vec<String>,
    pub instalments: u64,
    pub wants_text: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub task: Task,
    pub is_first: bool,
    pub shop_port: u16,
    /// Without a ledger, the worker calls the shop unguarded.
    pub ledger: Option<String>,
}

pub fn open_ledger(path: &str) -> Result<Ledger, idem::Error> {
    // Far shorter than the defaults, so that nobody waits long for the killed worker's lease.
    let second = Duration::from_secs(1);
    idem::open_with(path, Options::new().lease(second).settle(second))
}

pub async fn work(delivery: Delivery) -> anyhow::Result<()> {
    let Delivery { task, is_first, shop_port, ledger } = delivery;
    let api = &Api::on_loopback(shop_port);
    let ledger = ledger.as_deref().map(open_ledger).transpose()?;
    let turn = ledger.map(|ledger| ledger.turn(&task.conversation, &task.message)).transpose()?;
    let agent = Agent { turn };

    let (order, cents) = (task.order.as_str(), TOTAL_CENTS / task.instalments);
    // A model that is asked twice seldom uses the same words.
    let (memo, body) = if is_first {
        ("Online order", "Thank you for your order.")
    } else {
        ("Web shop purchase", "Thanks! Your order is confirmed.")
    };

    let guarded = || tools::create_order(api, order, TOTAL_CENTS);
    agent.step(guarded, || api.create_order(order, TOTAL_CENTS)).await?;
    for _ in 0..task.instalments {
        let mut cards = task.cards.iter();
        loop {
            let card = cards.next().context("every card was declined")?;
            let guarded = || tools::charge_card(api, order, card, cents, memo);
            match agent.step(guarded, || api.charge(order, card, cents, memo, None)).await {
                Ok(_) => break,
                Err(error) if error.is_decline() => {}
                // It may have been charged, so the next card must not be.
                Err(ToolError::Shop(api::Error::Refused(Refusal::Internal))) => {
                    agent.flush().await;
                    std::process::exit(TRY_LATER);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    let guarded = || tools::send_email(api, EMAIL, order, body);
    agent.step(guarded, || api.send_email(EMAIL, order, body, None)).await?;
    if task.wants_text {
        let guarded = || tools::send_text(api, PHONE, order, body);
        match agent.step(guarded, || api.send_text(PHONE, order, body)).await {
            // The order stands either way, and the ledger keeps the question for an operator.
            Ok(_) | Err(ToolError::Idem(idem::Error::Unknown(_))) => {}
            Err(error) => return Err(error.into()),
        }
    }
    agent.flush().await;
    Ok(())
}

struct Agent {
    turn: Option<Turn>,
}

impl Agent {
    /// One model response with one tool call, made through idem if there is a ledger.
    async fn step(
        &self,
        guarded: impl AsyncFn() -> Result<Created, ToolError>,
        unguarded: impl AsyncFn() -> api::Result<Created>,
    ) -> Result<Created, ToolError> {
        let Some(turn) = &self.turn else {
            return retry(async || Ok(unguarded().await?)).await;
        };
        let step = turn.step();
        let result = step.scope(retry(guarded)).await;
        // Here a real agent adds the result to the model's transcript.
        step.acknowledge();
        narrate(&step.receipts());
        result
    }

    /// The last step's receipts are written in the background.
    async fn flush(&self) {
        if let Some(turn) = &self.turn {
            turn.ledger().flush().await;
        }
    }
}

/// The blind retry that most agents have somewhere.
async fn retry(call: impl AsyncFn() -> Result<Created, ToolError>) -> Result<Created, ToolError> {
    for _ in 1..TRIES {
        match call().await {
            Err(ref error @ ToolError::Shop(_)) if !error.is_decline() => {}
            Err(ToolError::Idem(error)) if error.is_retryable() => {}
            settled => return settled,
        }
    }
    call().await
}

fn narrate(receipts: &[Receipt]) {
    let Some(first) = receipts.first() else { return };
    let outcomes = receipts.iter().map(|receipt| match (receipt.outcome, &receipt.record) {
        (Outcome::Ran, Some(record)) if record.runs() > 1 => "re-sent under the same provider key",
        (Outcome::Replayed, _) if first.outcome == Outcome::Errored => "found by verify",
        (Outcome::Errored, Some(record)) if record.state() == State::Rejected => "declined",
        (Outcome::Rejected, _) => "declined before, so not tried again",
        (Outcome::Unknown, _) => "in doubt, so not sent again",
        (outcome, _) => outcome.as_str(),
    });
    println!("{:<13} {}", first.tool, outcomes.collect::<Vec<_>>().join("; retry: "));
}
