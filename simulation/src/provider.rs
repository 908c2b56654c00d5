//! The downstream service, which keeps the true count.

use std::collections::BTreeSet;
use std::time::Duration;

use idem::KeyId;
use tokio::time::Instant;

use crate::fault::Fault;
use crate::task::Charge;
use crate::world::{SETTLE, World};

#[derive(Default)]
pub struct Provider {
    effects: Vec<Committed>,
    declined_keys: BTreeSet<String>,
    /// A clock that jumps forwards shortens `settle`, which idem cannot know. So no request lands
    /// late around a jump.
    prompt_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leg {
    Reserve,
    Charge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effect {
    pub charge: Charge,
    pub leg: Leg,
}

/// Where a request came from, which only the oracle knows.
#[derive(Clone, Copy)]
pub struct Sender {
    pub turn: usize,
    /// Its call's memo, unless the tool ignores that.
    pub memo: Option<u64>,
    /// Its call, which is the same for all of a tool's parts.
    pub call: Option<KeyId>,
}

struct Committed {
    effect: Effect,
    sender: Sender,
    provider_key: String,
    lands_at: Instant,
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("refused")]
    Refused,
    #[error("declined")]
    Declined,
    #[error("no usable reply")]
    NoReply,
    #[error(transparent)]
    Idem(#[from] idem_core::Error),
}

impl ToolError {
    pub fn without_notice(self) -> Self {
        if matches!(self, Self::Idem(_)) { Self::NoReply } else { self }
    }
}

impl Provider {
    /// One for each such effect that has landed, or will.
    pub fn senders(&self, effect: Effect) -> Vec<Sender> {
        self.effects.iter().filter(|it| it.effect == effect).map(|it| it.sender).collect()
    }

    pub fn made_by(&self, call: KeyId, leg: Leg) -> Option<usize> {
        self.effects.iter().position(|it| it.sender.call == Some(call) && it.effect.leg == leg)
    }

    pub fn next_receipt(&self) -> usize {
        self.effects.len()
    }

    pub fn effect_of(&self, receipt: usize) -> Effect {
        self.effects[receipt].effect
    }

    pub fn sender_of(&self, receipt: usize) -> Sender {
        self.effects[receipt].sender
    }

    /// The receipt of an effect that has landed or will, which only an operator can be sure of.
    pub fn foresee(&self, provider_key: &str) -> Option<usize> {
        self.effects.iter().position(|effect| effect.provider_key == provider_key)
    }

    pub fn look_up(&self, provider_key: &str) -> Option<usize> {
        self.foresee(provider_key)
            .filter(|&receipt| self.effects[receipt].lands_at <= Instant::now())
    }

    /// Whether a request is declined. A provider that `dedupes` repeats a key's decline.
    pub fn declines(&mut self, provider_key: &str, is_declined: bool, dedupes: bool) -> bool {
        if is_declined && dedupes && self.foresee(provider_key).is_none() {
            self.declined_keys.insert(provider_key.to_owned());
        }
        is_declined || self.declined_keys.contains(provider_key)
    }

    pub fn hurry(&mut self) {
        let now = Instant::now();
        self.prompt_until = Some(now + SETTLE);
        self.effects.iter_mut().for_each(|effect| effect.lands_at = effect.lands_at.min(now));
    }
}

/// Sends one request. Its fate is sealed as it leaves, whatever becomes of the sender.
pub async fn send(
    world: &World,
    effect: Effect,
    sender: Sender,
    provider_key: String,
    dedupes: bool,
) -> Result<usize, ToolError> {
    let outcome = if world.strikes(Fault::Refusal) {
        Err(ToolError::Refused)
    } else if world.strikes(Fault::LostRequest) {
        Err(ToolError::NoReply)
    } else {
        let (mut provider, now) = (world.provider.lock(), Instant::now());
        let is_late = provider.prompt_until.is_none_or(|until| until < now)
            && world.strikes(Fault::LateCommit);
        let delay = if is_late {
            Duration::from_millis(world.pick(1..SETTLE.as_millis() as u64))
        } else {
            Duration::ZERO
        };
        let receipt = provider.foresee(&provider_key).filter(|_| dedupes).unwrap_or_else(|| {
            world.trace(format_args!("effect {}: {effect:?}", provider.effects.len()));
            provider.effects.push(Committed {
                effect,
                sender,
                provider_key,
                lands_at: now + delay,
            });
            provider.effects.len() - 1
        });
        let is_lost =
            is_late || world.strikes(Fault::LostReply) || world.strikes(Fault::ErrorAfterEffect);
        if is_lost { Err(ToolError::NoReply) } else { Ok(receipt) }
    };
    let slowest = if world.strikes(Fault::SlowReply) { 90_000 } else { 300 };
    world.pause(1..slowest).await;
    outcome
}
