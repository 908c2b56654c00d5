//! A fake provider. Its effects go to an append-only file, so they outlive a killed process.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem::store::Clock;
use idem::{Timestamp, Verdict};
use idem_core::testing::{Gate, Stop, TestClock, gate};
use serde::{Deserialize, Serialize};

/// By default, the serial number of an effect, from 1.
pub type ToolResult<T = usize> = Result<T, ToolError>;

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("the connection closed before the reply")]
    LostReply,
    #[error("the request timed out")]
    TimedOut,
    #[error("rate limited")]
    RateLimited,
    #[error("too early")]
    TooEarly,
    #[error("the card was declined")]
    Declined,
    #[error("the address was refused")]
    Refused,
    #[error(transparent)]
    Idem(#[from] idem::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    BeforeEffect,
    AfterEffect,
}

#[derive(Clone)]
pub struct Service {
    file: PathBuf,
    clock: TestClock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// What happens to the coming requests, one each.
    script: VecDeque<Mishap>,
    key_window: Option<Duration>,
    keys_received: Vec<String>,
    late: Option<Effect>,
    lookups: usize,
}

enum Mishap {
    Refuse(ToolError),
    LoseReply,
    LandLate,
    Pause(Moment, Stop),
    PauseThenRefuse(Stop, ToolError),
}

#[derive(Serialize, Deserialize)]
struct Effect {
    what: String,
    key: Option<String>,
    at: Timestamp,
}

/// What tools call.
impl Service {
    pub async fn perform(&self, what: impl Into<String>) -> ToolResult {
        self.request(what.into(), None).await
    }

    pub fn perform_blocking(&self, what: impl Into<String>) -> ToolResult {
        idem::blocking::block_on(self.perform(what))
    }

    pub async fn perform_with_key(&self, what: impl Into<String>, key: String) -> ToolResult {
        self.state.lock().unwrap().keys_received.push(key.clone());
        self.request(what.into(), Some(key)).await
    }

    /// Looks for the effect of the request that carried `key`.
    pub fn look_up(&self, key: &str) -> Verdict<usize> {
        let found = self.read().iter().position(|effect| effect.key.as_deref() == Some(key));
        let mut state = self.state.lock().unwrap();
        state.lookups += 1;
        if let Some(effect) = state.late.take() {
            self.commit(&state, &effect);
        }
        found.map_or(Verdict::DidNot, |index| Verdict::Happened(index + 1))
    }

    async fn request(&self, what: String, key: Option<String>) -> ToolResult {
        let effect = Effect { what, key, at: self.clock.now() };
        let commit = |effect| self.commit(&self.state.lock().unwrap(), &effect);
        let mishap = self.state.lock().unwrap().script.pop_front();
        match mishap {
            None => Ok(commit(effect)),
            Some(Mishap::Refuse(error)) => Err(error),
            Some(Mishap::PauseThenRefuse(stop, error)) => {
                stop.pass().await;
                Err(error)
            }
            Some(Mishap::LoseReply) => {
                commit(effect);
                Err(ToolError::LostReply)
            }
            Some(Mishap::LandLate) => {
                self.state.lock().unwrap().late = Some(effect);
                Err(ToolError::TimedOut)
            }
            Some(Mishap::Pause(Moment::BeforeEffect, stop)) => {
                stop.pass().await;
                Ok(commit(effect))
            }
            Some(Mishap::Pause(Moment::AfterEffect, stop)) => {
                let serial = commit(effect);
                stop.pass().await;
                Ok(serial)
            }
        }
    }

    fn commit(&self, state: &State, effect: &Effect) -> usize {
        let earlier = self.read();
        let is_remembered = |first: &Effect| {
            let age = effect.at.since(first.at).unwrap_or_default();
            first.key.is_some()
                && first.key == effect.key
                && state.key_window.is_some_and(|window| age < window)
        };
        if let Some(index) = earlier.iter().position(is_remembered) {
            return index + 1;
        }
        let line = serde_json::to_string(effect).unwrap() + "\n";
        File::options().append(true).open(&self.file).unwrap().write_all(line.as_bytes()).unwrap();
        earlier.len() + 1
    }

    fn read(&self) -> Vec<Effect> {
        let lines = fs::read_to_string(&self.file).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// What stories call.
impl Service {
    pub(super) fn open(folder: &Path, clock: TestClock) -> Self {
        let file = folder.join("effects.jsonl");
        File::options().create(true).append(true).open(&file).unwrap();
        Self { file, clock, state: Arc::default() }
    }

    /// From now on, a request whose key was seen within `window` has no effect of its own.
    pub fn honour_keys_for(&self, window: Duration) {
        self.state.lock().unwrap().key_window = Some(window);
    }

    /// The next request has no effect, and gets `error`.
    pub fn refuse_next(&self, error: ToolError) {
        self.plan(Mishap::Refuse(error));
    }

    /// The next request takes effect, and gets [`ToolError::LostReply`].
    pub fn lose_next_reply(&self) {
        self.plan(Mishap::LoseReply);
    }

    /// The next request times out, and takes effect just after a look-up has missed it.
    pub fn land_next_late(&self) {
        self.plan(Mishap::LandLate);
    }

    pub fn pause_next(&self, moment: Moment) -> Gate {
        let (gate, stop) = gate();
        self.plan(Mishap::Pause(moment, stop));
        gate
    }

    /// The next request stops at the gate, and then gets `error` with no effect.
    pub fn pause_then_refuse_next(&self, error: ToolError) -> Gate {
        let (gate, stop) = gate();
        self.plan(Mishap::PauseThenRefuse(stop, error));
        gate
    }

    fn plan(&self, mishap: Mishap) {
        self.state.lock().unwrap().script.push_back(mishap);
    }

    /// All that has really happened, in order.
    pub fn effects(&self) -> Vec<String> {
        self.read().into_iter().map(|effect| effect.what).collect()
    }

    pub fn count(&self) -> usize {
        self.read().len()
    }

    /// The provider key of each request that had one, whether or not it took effect.
    pub fn keys_received(&self) -> Vec<String> {
        self.state.lock().unwrap().keys_received.clone()
    }

    pub fn lookups(&self) -> usize {
        self.state.lock().unwrap().lookups
    }
}
