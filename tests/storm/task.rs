//! What the agent means to do. A task follows from the seed and its number, so that every process
//! agrees on it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How many ways there are for a task to end, after its four ordinary steps.
const SEQUELS: usize = 6;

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

/// What the provider does with a request, and what its sender learns.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Succeeds,
    /// A card must not be tried twice either.
    IsDeclined,
    /// Only the first of two rows lands, and no reply comes.
    StopsHalfway,
    /// It lands, and only a webhook or a search says so.
    AnswersLater,
}

/// One request that should reach the provider once. Its name goes there, and never into a key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    pub name: String,
    pub recovery: Recovery,
    pub fate: Fate,
}

/// The call of one step.
pub enum Action {
    /// A step key. Every charge has the same arguments, so a task's second is a real repeat.
    Charge(Intent),
    /// A business key, which neighbouring tasks share.
    Refund { order: usize, intent: Intent },
    /// A resumable parent with a step key, and its parts.
    Checkout([Intent; 3]),
    /// A charge, a shipment that is declined, and the refund that compensates the charge.
    FailedCheckout([Intent; 3]),
    /// One of the calls that the task makes under its own business key.
    Own { tool: Own, arguments: Value, intent: Intent },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Own {
    Pay,
    Book,
    Cancel,
    Import,
    /// It needs approval.
    Wire,
    Payout,
}

impl Action {
    pub fn intents(&self) -> &[Intent] {
        match self {
            Self::Charge(intent) | Self::Refund { intent, .. } | Self::Own { intent, .. } => {
                std::slice::from_ref(intent)
            }
            Self::Checkout(parts) | Self::FailedCheckout(parts) => parts,
        }
    }

    /// Whether it ends as rejected or as partly done, and so without a value.
    pub fn falls_short(&self) -> bool {
        self.intents().iter().any(|it| matches!(it.fate, Fate::IsDeclined | Fate::StopsHalfway))
    }
}

impl Intent {
    fn new(name: String, recovery: Recovery) -> Self {
        Self { name, recovery, fate: Fate::Succeeds }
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
                Action::Refund { order, intent: Intent::new(name, recovery) }
            }
            1 => Action::Checkout([0, 1, 2].map(|part| {
                Intent::new(format!("task {task} step {step} part {part}"), RECOVERIES[part])
            })),
            _ => {
                Action::Charge(Intent::new(format!("task {task} step {step}"), charges_recover_by))
            }
        };
        (0..4).map(action).chain(sequel(task)).collect()
    }
}

/// Whether the task's host keeps stamps. The others keep checkpoints.
pub fn has_stamps(task: usize) -> bool {
    !(task / SEQUELS).is_multiple_of(2)
}

/// The steps that go beyond a call's first outcome.
fn sequel(task: usize) -> Vec<Action> {
    use {Fate::*, Own::*};
    let any = RECOVERIES[task / SEQUELS % 3];
    let intent =
        |what: &str, recovery, fate| Intent { name: format!("task {task} {what}"), recovery, fate };
    let own = |tool, arguments, intent| Action::Own { tool, arguments, intent };
    match task % SEQUELS {
        0 => vec![
            own(Pay, json!({"card": 1}), intent("first card", Recovery::Verify, IsDeclined)),
            own(Pay, json!({"card": 2}), intent("second card", Recovery::Verify, Succeeds)),
        ],
        1 => [(Book, "booking"), (Cancel, "cancellation"), (Book, "second booking")]
            .map(|(tool, what)| own(tool, json!({}), intent(what, any, Succeeds)))
            .into(),
        2 => vec![
            own(Import, json!({"rows": [1, 2]}), intent("row 1", Recovery::Verify, StopsHalfway)),
            own(Import, json!({"rows": [2]}), intent("row 2", Recovery::Verify, Succeeds)),
        ],
        3 => vec![own(Wire, json!({}), intent("wire", any, Succeeds))],
        4 => vec![own(Payout, json!({}), intent("payout", Recovery::None, AnswersLater))],
        _ => vec![Action::FailedCheckout([
            intent("charge", Recovery::Verify, Succeeds),
            intent("shipment", Recovery::Verify, IsDeclined),
            intent("refund", Recovery::ProviderDedupes, Succeeds),
        ])],
    }
}
