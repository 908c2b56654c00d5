//! The ways in which a conversation can grow.

use anyhow::{Result, bail, ensure};
use idem::{Error, Key, Ledger, Step, Turn, blocking};

#[derive(Clone, Copy)]
pub enum Growth {
    CallsInATurn,
    TurnsInAConversation,
    DoubtsInAConversation,
    DoubtsInAStep,
}

/// A conversation that grows by one call at a time.
pub struct History {
    growth: Growth,
    turn: Turn,
    step: Step,
    size: usize,
}

/// Calls a tool that does nothing, and then succeeds or times out.
fn post(step: &Step, text: &str, times_out: bool) -> Result<()> {
    let tool = || if times_out { bail!("timed out") } else { Ok(()) };
    let called = step.scope_blocking(|| blocking::run(Key::step("post", text)?, tool));
    called.or_else(|error| if error.is::<Error>() { Err(error) } else { Ok(()) })
}

pub fn is_held(called: Result<()>) -> bool {
    called.is_err_and(|error| matches!(error.downcast_ref(), Some(Error::Held(_))))
}

impl History {
    pub fn new(ledger: &Ledger, growth: Growth, size: usize) -> Result<Self> {
        let turn = ledger.turn("conversation", "first")?;
        let mut history = Self { growth, step: turn.step(), turn, size: 0 };
        (0..size).try_for_each(|_| history.grow())?;
        Ok(history)
    }

    pub fn grow(&mut self) -> Result<()> {
        self.size += 1;
        let text = format!("{:0200}", self.size);
        let next_turn = || self.turn.ledger().turn("conversation", self.size.to_string());
        let (step, times_out) = match self.growth {
            Growth::DoubtsInAStep => return post(&self.step, &text, true),
            Growth::CallsInATurn => (self.turn.step(), false),
            Growth::TurnsInAConversation => (next_turn()?.step(), false),
            Growth::DoubtsInAConversation => {
                let first = next_turn()?.step();
                if self.size > 1 {
                    ensure!(
                        is_held(post(&first, &text, true)),
                        "the last turn's doubt did not hold"
                    );
                    first.acknowledge();
                }
                (first.turn().step(), true)
            }
        };
        post(&step, &text, times_out)?;
        step.acknowledge();
        Ok(())
    }
}
