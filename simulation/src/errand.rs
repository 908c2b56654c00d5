//! The tool's code during one step, with the checks on what its callers get.

use std::sync::Arc;

use idem::{Call, Key, KeyId, Returned, Run, Verdict};
use parking_lot::Mutex;

use crate::answer::{Answer, Told};
use crate::fault::Fault;
use crate::model::Wording;
use crate::provider::{Effect, Leg, Sender, ToolError, send};
use crate::tool::{DEDUPE_WINDOW, Tool};
use crate::world::World;

pub struct Errand {
    pub world: Arc<World>,
    pub tool: Tool,
    turn: usize,
    /// Each run's record, and its value if it succeeded.
    runs: Mutex<Vec<(Option<KeyId>, Option<usize>)>>,
}

impl Errand {
    pub fn new(world: &Arc<World>, tool: Tool, turn: usize) -> Self {
        Self { world: Arc::clone(world), tool, turn, runs: Mutex::default() }
    }

    /// The tool's body, under a guard in this process.
    pub async fn run(&self, wording: Wording) -> Result<usize, ToolError> {
        let current = idem::current()?;
        if !self.tool.has_parts {
            return self.run_as(wording, current.key(), current.provider_key()).await;
        }
        let (record, sender) = (Some(current.key()), self.sender(wording, Some(current.key())));
        // A call that is resumed goes on with the work of the turn that began it.
        let began_in = current.first_run().record().origin().turn.clone().unwrap();
        let sender =
            Sender { turn: began_in.strip_prefix("turn-").unwrap().parse().unwrap(), ..sender };
        let effect = |leg| Effect { charge: wording.charge, leg };
        let parts = async {
            self.part(Key::part("reserve")?, effect(Leg::Reserve), sender).await?;
            self.part(Key::step("charge", wording.charge)?, effect(Leg::Charge), sender).await
        };
        // A notice about a part is not one about the model's own call.
        self.noted(record, parts.await.map_err(ToolError::without_notice))
    }

    /// The body of a tool without parts, wherever its guard is.
    pub async fn run_as(
        &self,
        wording: Wording,
        record: KeyId,
        provider_key: String,
    ) -> Result<usize, ToolError> {
        let effect = Effect { charge: wording.charge, leg: Leg::Charge };
        let sender = self.sender(wording, Some(record));
        self.noted(Some(record), self.request(effect, sender, record, provider_key).await)
    }

    pub async fn run_unguarded(&self, wording: Wording) -> Result<usize, ToolError> {
        let effect = Effect { charge: wording.charge, leg: Leg::Charge };
        let sent = send(&self.world, effect, self.sender(wording, None), String::new(), false);
        self.noted(None, sent.await)
    }

    pub async fn verify(&self, provider_key: &str) -> Result<Verdict<usize>, ToolError> {
        let found = self.world.provider.lock().look_up(provider_key);
        self.world.pause(1..300).await;
        if self.world.strikes(Fault::FailedVerify) {
            return Err(ToolError::NoReply);
        }
        Ok(found.map_or(Verdict::DidNot, Verdict::Happened))
    }

    /// Runs `call` with the classifier and the recoveries of a single request.
    pub async fn with_recovery(
        &self,
        call: Call<'_, usize, ToolError>,
        body: impl AsyncFnOnce() -> Result<usize, ToolError>,
    ) -> Result<Returned<usize>, ToolError> {
        let tool = self.tool;
        let mut call = call.classify(move |error| tool.classify(error));
        if tool.provider_dedupes {
            call = call.provider_dedupes(DEDUPE_WINDOW);
        }
        let verify = async |first: &Run| self.verify(&first.provider_key()).await;
        if tool.verifies { call.verify(verify).run(body).await } else { call.run(body).await }
    }

    /// Every success must reach its caller as news, and every other value must be labelled. A host
    /// that retries may also give as news what it recovered of its own run.
    pub fn check(&self, answers: &[Answer], host_retries: bool) {
        let mut runs = self.runs.lock().clone();
        for answer in answers {
            let Told::Value { receipt, is_replay: false } = answer.told else { continue };
            let record = answer.record.as_ref().map(|record| record.key());
            let recovered = || runs.iter().position(|run| host_retries && *run == (record, None));
            let run = runs.iter().position(|(_, value)| *value == Some(receipt)).or_else(recovered);
            self.world.require(run.is_some(), || "a replay had no label".into());
            run.map(|run| runs.swap_remove(run));
        }
        let is_hidden = runs.iter().any(|(_, value)| value.is_some());
        self.world.require(!is_hidden, || "bookkeeping hid an effect".into());
    }

    async fn part(&self, key: Key, effect: Effect, sender: Sender) -> Result<usize, ToolError> {
        let part = Self::new(&self.world, self.tool, self.turn);
        let body = async || {
            let current = idem::current()?;
            part.noted(
                None,
                self.request(effect, sender, current.key(), current.provider_key()).await,
            )
        };
        let returned = self.with_recovery(idem::call(key), body).await;
        let told = returned
            .as_ref()
            .map_or(Told::Nothing, |it| Told::Value { receipt: it.value, is_replay: it.replayed });
        part.check(&[Answer::new(told, None)], false);
        Ok(returned?.value)
    }

    async fn request(
        &self,
        effect: Effect,
        sender: Sender,
        record: KeyId,
        provider_key: String,
    ) -> Result<usize, ToolError> {
        let (world, record) = (&self.world, self.world.operator.record(record).await?);
        world.require(record.is_some_and(|record| record.runs() > 0), || {
            "intent first: a run has no record".into()
        });
        let is_declined = self.tool.meets_declines() && world.strikes(Fault::Decline);
        if world.provider.lock().declines(&provider_key, is_declined, self.tool.provider_dedupes) {
            return Err(ToolError::Declined);
        }
        send(world, effect, sender, provider_key, self.tool.provider_dedupes).await
    }

    fn sender(&self, wording: Wording, call: Option<KeyId>) -> Sender {
        Sender { turn: self.turn, memo: (!self.tool.ignores_memo).then_some(wording.memo), call }
    }

    fn noted(
        &self,
        record: Option<KeyId>,
        result: Result<usize, ToolError>,
    ) -> Result<usize, ToolError> {
        self.runs.lock().push((record, result.as_ref().ok().copied()));
        result
    }
}
