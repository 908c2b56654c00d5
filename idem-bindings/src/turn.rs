//! Turns and steps.

use crate::Ledger;
use crate::problem::{Problem, Result};
use crate::shapes::{self, json};

/// See [`idem::Turn`].
#[derive(Clone)]
pub struct Turn {
    pub(crate) core: idem::Turn,
    pub(crate) ledger: Ledger,
}

impl Turn {
    /// Starts a step.
    pub fn step(&self) -> Step {
        Step { core: self.core.step(), ledger: self.ledger.clone() }
    }

    /// What has been acknowledged, as JSON.
    pub fn checkpoint(&self) -> String {
        json(&self.core.checkpoint())
    }

    /// Stops a record from holding this attempt's calls.
    pub fn release(&self, key: &str) -> Result<()> {
        key.parse().map(|key| self.core.release(key)).map_err(Problem::invalid)
    }
}

/// See [`idem::Step`].
#[derive(Clone)]
pub struct Step {
    pub(crate) core: idem::Step,
    pub(crate) ledger: Ledger,
}

impl Step {
    /// The stamp to store beside a call's result.
    pub fn stamp(&self, call_id: &str) -> Option<String> {
        self.core.stamp(call_id).map(|stamp| stamp.to_string())
    }

    /// A step of a sub-agent.
    pub fn lane(&self, name: &str) -> Result<Self> {
        Ok(Self { core: self.core.lane(name)?, ledger: self.ledger.clone() })
    }

    /// Says that the results are in the transcript.
    pub fn acknowledge(&self) {
        self.core.acknowledge();
    }

    /// Says that one is not.
    pub fn discard(&self, call_id: &str) {
        self.core.discard(call_id);
    }

    /// The receipts of its calls, as JSON.
    pub fn receipts(&self) -> String {
        json(&Vec::from_iter(self.core.receipts().iter().map(shapes::Receipt::from)))
    }

    /// The attempt that it belongs to.
    pub fn turn(&self) -> Turn {
        Turn { core: self.core.turn().clone(), ledger: self.ledger.clone() }
    }
}
