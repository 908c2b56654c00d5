//! The downstream service, which remembers what became of every request that reached it.

use std::time::Duration;

use idem::{Partial, Resolution, Verdict};
use serde_json::json;
use tokio::time::Instant;

use super::model::Wording;
use super::plot::Act;
use super::stage::Stage;
use crate::fault::Fault;
use crate::provider::ToolError;
use crate::world::SETTLE;

/// A receipt is a place in `entries`.
#[derive(Default)]
pub struct Provider {
    pub entries: Vec<Entry>,
}

pub struct Request {
    pub act: Act,
    pub wording: Wording,
    pub provider_key: String,
    /// The receipt that a compensation takes back.
    pub takes_back: Option<usize>,
    /// The provider key of the model's call, which is the same for all of its parts.
    pub call: String,
    pub turn: usize,
    pub wish: usize,
}

pub struct Entry {
    pub request: Request,
    pub fate: Fate,
    pub lands_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Applied,
    /// It stopped after this many rows.
    Cut(usize),
    Declined,
    /// It was dropped, and its key closed, so that a webhook can say for good that nothing happened.
    Voided,
}

impl Provider {
    /// The receipts of the effects that have landed, or will.
    pub fn effects(&self, act: Act, order: u64) -> Vec<usize> {
        let is_it = |Entry { request, fate, .. }: &Entry| {
            (request.act, request.wording.order, *fate) == (act, order, Fate::Applied)
        };
        (0..self.entries.len()).filter(|&receipt| is_it(&self.entries[receipt])).collect()
    }

    pub fn entries_for(&self, wish: usize) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |it| it.request.wish == wish)
    }

    pub fn find(&self, provider_key: &str) -> Option<usize> {
        self.entries.iter().position(|it| it.request.provider_key == provider_key)
    }

    /// What has come of a key so far. A late import's first row lands at once.
    pub fn look_up(&self, provider_key: &str) -> Verdict<usize> {
        let Some(receipt) = self.find(provider_key) else { return Verdict::DidNot };
        let entry = &self.entries[receipt];
        let is_late = Instant::now() < entry.lands_at;
        match entry.fate {
            _ if is_late && entry.request.wording.rows.len() > 1 => Verdict::Partly(entry.after(1)),
            _ if is_late => Verdict::DidNot,
            Fate::Applied => Verdict::Happened(receipt),
            Fate::Cut(rows) => Verdict::Partly(entry.after(rows)),
            Fate::Declined => Verdict::Rejected,
            Fate::Voided => Verdict::DidNot,
        }
    }

    /// What comes of a key in the end, which only an operator or the provider can be sure of.
    pub fn foresee(&self, provider_key: &str) -> Resolution {
        let Some(receipt) = self.find(provider_key) else { return Resolution::NotApplied };
        match self.entries[receipt].fate {
            Fate::Applied => Resolution::done(receipt).unwrap(),
            Fate::Cut(rows) => Resolution::Partly(self.entries[receipt].after(rows)),
            Fate::Declined => Resolution::Rejected,
            Fate::Voided => Resolution::NotApplied,
        }
    }
}

impl Entry {
    pub fn rows_written(&self) -> &[u8] {
        match self.fate {
            Fate::Applied => &self.request.wording.rows,
            Fate::Cut(rows) => &self.request.wording.rows[..rows],
            Fate::Declined | Fate::Voided => &[],
        }
    }

    fn after(&self, rows: usize) -> Partial {
        let (done, left) = self.request.wording.rows.split_at(rows);
        Partial::new(done, json!({"rows": left})).unwrap()
    }
}

/// Sends one request. Its fate is sealed as it leaves, whatever becomes of the sender.
pub async fn send(stage: &Stage, request: Request) -> Result<usize, ToolError> {
    let reply = receive(stage, request);
    let slowest = if stage.world.strikes(Fault::SlowReply) { 90_000 } else { 300 };
    stage.world.pause(1..slowest).await;
    reply
}

fn receive(stage: &Stage, request: Request) -> Result<usize, ToolError> {
    let (world, provider) = (&stage.world, &mut *stage.provider.lock());
    if world.strikes(Fault::Refusal) {
        return Err(ToolError::Refused);
    }
    if world.strikes(Fault::LostRequest) {
        return Err(ToolError::NoReply);
    }
    let is_remembered = |receipt: &usize| {
        stage.plot.provider_dedupes || provider.entries[*receipt].fate == Fate::Voided
    };
    let earlier = provider.find(&request.provider_key).filter(is_remembered);
    let receipt = earlier.unwrap_or_else(|| enter(stage, provider, request));
    let entry = &provider.entries[receipt];
    let is_lost = Instant::now() < entry.lands_at
        || world.strikes(Fault::LostReply)
        || world.strikes(Fault::ErrorAfterEffect);
    match entry.fate {
        Fate::Applied if !is_lost => Ok(receipt),
        Fate::Declined if !is_lost => Err(ToolError::Declined),
        Fate::Voided if !is_lost && earlier.is_some() => Err(ToolError::Refused),
        _ => Err(ToolError::NoReply),
    }
}

fn enter(stage: &Stage, provider: &mut Provider, request: Request) -> usize {
    let (world, rows) = (&stage.world, request.wording.rows.len() as u64);
    let (declines, declined_act) = stage.plot.wishes[request.wish].declines;
    let so_far = provider.entries_for(request.wish).filter(|it| it.fate == Fate::Declined).count();
    let fate = if stage.plot.has_webhooks && stage.one_in(8) {
        Fate::Voided
    } else if request.act == declined_act && so_far < declines {
        Fate::Declined
    } else if rows > 1 && world.pick(0..2) == 0 {
        Fate::Cut(world.pick(1..rows) as usize)
    } else {
        Fate::Applied
    };
    let is_late = matches!(fate, Fate::Applied | Fate::Cut(_)) && world.strikes(Fault::LateCommit);
    let delay = if is_late { world.pick(1..SETTLE.as_millis() as u64) } else { 0 };
    let lands_at = Instant::now() + Duration::from_millis(delay);
    let (receipt, Request { act, wording, provider_key, .. }) = (provider.entries.len(), &request);
    world.trace(format_args!("entry {receipt}: {act:?} {wording:?} {provider_key} {fate:?}"));
    if stage.plot.has_webhooks {
        stage.outbox.announce(world, provider_key, lands_at);
    }
    provider.entries.push(Entry { request, fate, lands_at });
    receipt
}
