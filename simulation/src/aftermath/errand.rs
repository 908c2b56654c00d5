//! The tools' code during one call, with the checks on what may run.

use std::collections::BTreeSet;
use std::sync::Arc;

use idem::{Call, Class, Error, Key, Verdict};
use parking_lot::Mutex;

use super::model::Wording;
use super::plot::Act;
use super::provider::{Fate, Request, send};
use super::stage::Stage;
use crate::fault::Fault;
use crate::provider::ToolError;
use crate::tool::DEDUPE_WINDOW;

/// A checkout's parts, and their labels.
pub const PARTS: [(Act, &str); 5] = [
    (Act::Reserve, "reserve"),
    (Act::Charge, "charge"),
    (Act::Ship, "ship"),
    (Act::Refund, "refund"),
    (Act::Release, "release"),
];

/// Who makes a call, which only the oracle knows.
pub struct Asker {
    pub turn: usize,
    pub wish: usize,
    /// The provider keys of the calls whose refusals its model has read.
    pub refusals_read: BTreeSet<String>,
}

pub struct Errand {
    pub stage: Arc<Stage>,
    asker: Option<Asker>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The precondition has passed, and no run has followed.
    is_checked: bool,
    value: Option<usize>,
    declined_key: Option<String>,
}

impl Errand {
    pub fn new(stage: &Arc<Stage>, asker: Asker) -> Arc<Self> {
        Arc::new(Self { stage: Arc::clone(stage), asker: Some(asker), notes: Mutex::default() })
    }

    /// For tools that are registered only for their verifiers.
    pub fn of_nobody(stage: &Arc<Stage>) -> Arc<Self> {
        Arc::new(Self { stage: Arc::clone(stage), asker: None, notes: Mutex::default() })
    }

    /// The account can pay for each wish once, and the bank does not always say so.
    pub async fn has_funds(&self) -> Result<(), ToolError> {
        let (stage, wish) = (&self.stage, self.asker()?.wish);
        stage.world.pause(1..100).await;
        let is_spent = stage.provider.lock().entries_for(wish).any(|it| it.fate == Fate::Applied);
        // One of several identical wishes may be granted by another's request.
        if (is_spent && !stage.plot.has_repeats) || stage.one_in(5) {
            stage.world.count("failed precondition");
            return Err(ToolError::Refused);
        }
        self.notes.lock().is_checked = true;
        Ok(())
    }

    /// A tool's body, under a guard in this process.
    pub async fn run(self: Arc<Self>, act: Act, wording: Wording) -> Result<usize, ToolError> {
        let call = idem::current()?.provider_key();
        self.run_as(act, wording, call).await
    }

    /// A tool's body, wherever its guard is.
    pub async fn run_as(
        self: &Arc<Self>,
        act: Act,
        wording: Wording,
        call: String,
    ) -> Result<usize, ToolError> {
        let is_checked = std::mem::take(&mut self.notes.lock().is_checked);
        let is_unwinding =
            idem::current().is_ok_and(|it| it.first_run().record().is_compensating());
        self.stage.world.require(is_checked || !self.stage.plot.has_precondition, || {
            "a run did not follow its precondition".into()
        });
        if is_unwinding {
            self.stage.world.count("retry that only compensates");
        }
        let job = Job { errand: Arc::clone(self), wording, call: call.clone() };
        let result = match act {
            Act::Ship => Box::pin(job.check_out()).await,
            _ => job.request(act, call.clone(), None).await,
        };
        match result {
            Ok(receipt) => self.notes.lock().value = Some(receipt),
            Err(ToolError::Declined) => self.notes.lock().declined_key = Some(call),
            Err(_) => {}
        }
        result
    }

    /// The provider key of the call, if its tool has returned a decline.
    pub fn declined_key(&self) -> Option<String> {
        self.notes.lock().declined_key.clone()
    }

    /// Checks what the caller got against what ran.
    pub fn check(&self, result: &Result<usize, ToolError>) {
        let (world, notes) = (&self.stage.world, self.notes.lock());
        world.require(!notes.is_checked, || "a precondition was checked ahead of no run".into());
        let is_passed_on = notes.value.is_none() || notes.value == result.as_ref().ok().copied();
        world.require(is_passed_on, || "bookkeeping hid an effect".into());
    }

    fn asker(&self) -> Result<&Asker, ToolError> {
        self.stage.world.require(self.asker.is_some(), || "reconciling started a tool".into());
        self.asker.as_ref().ok_or(ToolError::Refused)
    }
}

/// One run of a tool.
#[derive(Clone)]
struct Job {
    errand: Arc<Errand>,
    wording: Wording,
    call: String,
}

impl Job {
    async fn check_out(self) -> Result<usize, ToolError> {
        for (act, undo) in [(Act::Reserve, Act::Release), (Act::Charge, Act::Refund)] {
            let job = self.clone();
            let part = self
                .part(act)
                .compensate(self.part(undo), move |receipt| job.run_part(undo, Some(receipt)));
            part.run(|| self.clone().run_part(act, None)).await.map_err(as_tools_own)?;
        }
        let shipped = self.part(Act::Ship).run(|| self.clone().run_part(Act::Ship, None)).await;
        Ok(shipped.map_err(as_tools_own)?.value)
    }

    fn part(&self, act: Act) -> Call<'static, usize, ToolError> {
        let (_, label) = PARTS.into_iter().find(|(part, _)| *part == act).unwrap();
        let (stage, plot) = (Arc::clone(&self.errand.stage), &self.errand.stage.plot);
        let mut call = idem::call(Key::part(label).unwrap()).classify(sort);
        if plot.provider_dedupes {
            call = call.provider_dedupes(DEDUPE_WINDOW);
        }
        if plot.verifies {
            call = call.verify_blocking(move |run| look_up(&stage, &run.provider_key()));
        }
        call
    }

    async fn run_part(self, act: Act, takes_back: Option<usize>) -> Result<usize, ToolError> {
        let provider_key = idem::current()?.provider_key();
        self.request(act, provider_key, takes_back).await
    }

    async fn request(
        self,
        act: Act,
        provider_key: String,
        takes_back: Option<usize>,
    ) -> Result<usize, ToolError> {
        let Self { errand, wording, call } = self;
        let (stage, asker) = (&errand.stage, errand.asker()?);
        let (turn, wish) = (asker.turn, asker.wish);
        let request = Request { act, wording, provider_key, takes_back, call, turn, wish };
        let is_resent = resends(stage, asker, &request);
        stage.world.require(!is_resent, || format!("a refused request was sent again: {act:?}"));
        send(stage, request).await
    }
}

/// Whether `request` tries a declined one again, although no model or later turn has asked for that.
/// A model asks for it by calling after it has read that decline, or a later one.
fn resends(stage: &Stage, asker: &Asker, request: &Request) -> bool {
    let provider = stage.provider.lock();
    let declined = provider.entries_for(request.wish).filter(|it| it.fate == Fate::Declined);
    let declined: Vec<_> = declined.map(|it| &it.request).collect();
    declined.iter().enumerate().any(|(number, first)| {
        let is_dropped_by_provider =
            stage.plot.provider_dedupes && first.provider_key == request.provider_key;
        let is_read = declined[number..].iter().any(|it| asker.refusals_read.contains(&it.call));
        first.act == request.act
            && first.wording.is_same_call(&request.wording)
            && !is_dropped_by_provider
            && ((first.turn == request.turn && !is_read) || first.call == request.call)
    })
}

/// A part's rejection is the checkout's, and any other notice about a part is not.
fn as_tools_own(error: ToolError) -> ToolError {
    match error {
        ToolError::Idem(Error::Rejected(_)) => ToolError::Declined,
        other => other.without_notice(),
    }
}

pub fn sort(error: &ToolError) -> Class {
    match error {
        ToolError::Refused => Class::NotApplied,
        ToolError::Declined => Class::Rejected,
        _ => Class::Unknown,
    }
}

/// Its answer is a little old when it comes.
pub async fn verify(stage: Arc<Stage>, provider_key: String) -> Result<Verdict<usize>, ToolError> {
    let found = look_up(&stage, &provider_key);
    stage.world.pause(1..300).await;
    found
}

fn look_up(stage: &Stage, provider_key: &str) -> Result<Verdict<usize>, ToolError> {
    match stage.world.strikes(Fault::FailedVerify) {
        true => Err(ToolError::NoReply),
        false => Ok(stage.provider.lock().look_up(provider_key)),
    }
}
