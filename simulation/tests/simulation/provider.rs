//! The downstream service, which keeps the true count.

use std::time::Duration;

use tokio::time::Instant;

use crate::world::{SETTLE, World};

#[derive(Default)]
pub struct Provider {
    effects: Vec<Effect>,
    /// A clock that jumps forwards shortens `settle`, which idem cannot know. So no request lands
    /// late around a jump.
    prompt_until: Option<Instant>,
}

struct Effect {
    cents: u64,
    provider_key: String,
    lands_at: Instant,
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("refused")]
    Refused,
    #[error("no usable reply")]
    NoReply,
    #[error(transparent)]
    Idem(#[from] idem_core::Error),
}

impl Provider {
    /// Effects that have landed, or will.
    pub fn count(&self, cents: u64) -> usize {
        self.effects.iter().filter(|effect| effect.cents == cents).count()
    }

    /// The receipt of an effect that has landed or will, which only an operator can be sure of.
    pub fn foresee(&self, provider_key: &str) -> Option<usize> {
        self.effects.iter().position(|effect| effect.provider_key == provider_key)
    }

    pub fn look_up(&self, provider_key: &str) -> Option<usize> {
        self.foresee(provider_key)
            .filter(|&receipt| self.effects[receipt].lands_at <= Instant::now())
    }

    pub fn hurry(&mut self) {
        let now = Instant::now();
        self.prompt_until = Some(now + SETTLE);
        self.effects.iter_mut().for_each(|effect| effect.lands_at = effect.lands_at.min(now));
    }
}

/// Sends one request. Its fate is sealed as it leaves, whatever becomes of the sender.
pub async fn charge(
    world: &World,
    cents: u64,
    provider_key: String,
    dedupes: bool,
) -> Result<usize, ToolError> {
    let outcome = if world.strikes("refusal", 0.12) {
        Err(ToolError::Refused)
    } else if world.strikes("lost request", 0.06) {
        Err(ToolError::NoReply)
    } else {
        let (mut provider, now) = (world.provider.lock(), Instant::now());
        let is_late = provider.prompt_until.is_none_or(|until| until < now)
            && world.strikes("late commit", 0.06);
        let delay = if is_late {
            Duration::from_millis(world.pick(1..SETTLE.as_millis() as u64))
        } else {
            Duration::ZERO
        };
        let receipt = provider.foresee(&provider_key).filter(|_| dedupes).unwrap_or_else(|| {
            world.trace(format_args!("effect of {cents} under {provider_key:.12}"));
            provider.effects.push(Effect { cents, provider_key, lands_at: now + delay });
            provider.effects.len() - 1
        });
        let is_lost = is_late
            || world.strikes("lost reply", 0.08)
            || world.strikes("error after the effect", 0.04);
        if is_lost { Err(ToolError::NoReply) } else { Ok(receipt) }
    };
    let slowest = if world.strikes("slow reply", 0.15) { 90_000 } else { 300 };
    world.pause(1..slowest).await;
    outcome
}
