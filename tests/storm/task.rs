//! What the agent means to do. A task follows from the seed and its number, so that every process
//! agrees on it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Script {
    pub seed: u64,
    /// The tools with no recovery say that they are `safe_to_repeat`, which is untrue.
    pub claims_safe_to_repeat: bool,
}

/// What a tool can do about a run in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Recovery {
    None,
    Verify,
    ProviderDedupes,
}

pub const RECOVERIES: [Recovery; 3] = [Recovery::None, Recovery::Verify, Recovery::ProviderDedupes];

/// One effect that should happen once. Its name goes to the provider, and never into a key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    pub name: String,
    pub recovery: Recovery,
}

/// The call of one step.
pub enum Action {
    /// A step key. Every charge has the same arguments, so a task's second is a real repeat.
    Charge(Intent),
    /// A business key, which neighbouring tasks share.
    Refund { order: usize, intent: Intent },
    /// A resumable parent with a step key, and its parts.
    Checkout([Intent; 3]),
}

impl Action {
    pub fn intents(&self) -> &[Intent] {
        match self {
            Self::Charge(intent) | Self::Refund { intent, .. } => std::slice::from_ref(intent),
            Self::Checkout(parts) => parts,
        }
    }
}

impl Script {
    /// The steps of a task, which is one turn of a conversation of its own.
    pub fn steps(self, task: usize) -> Vec<Action> {
        let mut dice = fastrand::Rng::with_seed(self.seed ^ ((task as u64) << 32));
        let charges_recover_by = RECOVERIES[task % 3];
        let action = |step| match dice.u8(..4) {
            0 => {
                let order = task / 4;
                let (name, recovery) = (format!("refund of order {order}"), RECOVERIES[order % 3]);
                Action::Refund { order, intent: Intent { name, recovery } }
            }
            1 => Action::Checkout([0, 1, 2].map(|part| Intent {
                name: format!("task {task} step {step} part {part}"),
                recovery: RECOVERIES[part],
            })),
            _ => Action::Charge(Intent {
                name: format!("task {task} step {step}"),
                recovery: charges_recover_by,
            }),
        };
        (0..4).map(action).collect()
    }
}
