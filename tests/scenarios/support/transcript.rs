//! What a stateless host stores of a conversation, as far as idem cares.

use idem::{Ledger, Step};

/// The stamps of its last step that had any, as if all else had been summarised.
#[derive(Clone, Default)]
pub struct Transcript(pub Vec<String>);

impl Transcript {
    pub fn step(&self, ledger: &Ledger, turn: usize) -> Step {
        ledger.step_after("conversation-1", format!("message-{turn}"), &self.0).unwrap()
    }

    /// A step of one call, whose result is not saved.
    pub async fn lose<F: Future>(&self, ledger: &Ledger, turn: usize, call: F) -> F::Output {
        self.clone().save(ledger, turn, call).await
    }

    /// A step of one call, whose result is saved.
    pub async fn save<F: Future>(&mut self, ledger: &Ledger, turn: usize, call: F) -> F::Output {
        self.save_in(&self.step(ledger, turn), call).await
    }

    pub async fn save_in<F: Future>(&mut self, step: &Step, call: F) -> F::Output {
        let output = step.call("call_1", call).await;
        self.0 = vec![step.stamp("call_1").expect("it made a call").to_string()];
        output
    }
}
