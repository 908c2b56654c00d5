//! A rig agent under `idem-rig`'s guard. rig has a loop of its own, so an agent run is kept from one
//! step to the next, and waits wherever it needs the simulator's model.

mod results;
mod run;
mod save;
mod script;
mod tool;

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use idem::{KeyId, Ledger, Replan};
use idem_core::adapter::with_receipts;
use idem_rig::Guard;
use rig_agent::core::message::ToolCall;
use rig_agent::{Agent, AgentBuilder, AgentRunner};

use self::run::{Run, suspended_before};
use self::save::{Save, Saved};
use self::script::Script;
use self::tool::CurrentErrand;
use super::{Answers, CONVERSATION, Memory, Session, attribute};
use crate::answer::{Answer, Told};
use crate::errand::Errand;
use crate::model::Request;
use crate::tool::Tool;
use crate::world::World;

/// More than an attempt has steps.
const MAX_TURNS: usize = 100;

pub struct Worker {
    world: Arc<World>,
    ledger: Ledger,
    turn: String,
    agent: Agent,
    guard: Guard,
    script: Script,
    errand: CurrentErrand,
    /// Without checkpoints, a run that ends early is retried from the top of its turn.
    takes_checkpoints: bool,
    saved: Saved,
    run: Option<Run>,
    /// A run whose results were lost, and which has yet to hear of it.
    doomed: Option<Run>,
    /// What the model's next response acknowledges, where no checkpoint does.
    unacknowledged: Vec<Answer>,
    released: Vec<KeyId>,
}

pub fn draw(world: &World) -> Tool {
    match world.pick(0..4) {
        0 => Tool { is_declared_idempotent: true, ..attribute::draw(world) },
        1 => Tool { has_retry: true, ..Tool::draw(world) },
        _ => Tool::draw(world),
    }
}

impl Worker {
    pub fn new(world: &Arc<World>, ledger: Ledger, tool: Tool, turn: &str, memory: Memory) -> Self {
        let (script, errand) = (Script::new(), CurrentErrand::default());
        let agent = AgentBuilder::new(script.model()).dynamic_tool(tool::build(tool, &errand));
        let agent = agent.default_max_turns(MAX_TURNS).build();
        let stored = if let Memory::Checkpoint(stored) = memory { Some(stored) } else { None };
        Self {
            guard: tool::declare(&ledger, tool, &errand).guard(&agent).unwrap(),
            // Only a checkpoint can carry a release.
            takes_checkpoints: tool.replan == Replan::Block
                || stored.is_some()
                || world.pick(0..2) == 0,
            saved: Saved::from(stored),
            world: Arc::clone(world),
            turn: turn.to_owned(),
            run: None,
            doomed: None,
            unacknowledged: Vec::new(),
            released: Vec::new(),
            ledger,
            agent,
            script,
            errand,
        }
    }

    /// A run whose model has just responded with `calls`.
    async fn run_with(&mut self, calls: Vec<ToolCall>, tool: Tool) -> Result<Run, String> {
        if let Some(doomed) = self.doomed.take() {
            doomed.fail().await?;
        }
        let mut run = match (self.run.take(), self.saved.load()) {
            (Some(run), _) => run,
            (None, None) => {
                let hook = self.guard.turn(CONVERSATION, &self.turn).unwrap();
                self.start(self.agent.prompt("Take the payments").add_hook(hook))
            }
            (None, Some((run, checkpoint))) if self.world.pick(0..2) == 0 => {
                self.world.count("rig resumes ahead of the tools");
                let definition = tool::build(tool, &self.errand).definition();
                return Ok(self.resume(suspended_before(calls, run, definition), checkpoint));
            }
            (None, Some((run, checkpoint))) => {
                self.world.count("rig resumes ahead of the model");
                self.resume(run, checkpoint)
            }
        };
        self.respond(&mut run, calls).await?;
        Ok(run)
    }

    fn resume(&self, run: rig_agent::AgentRun, checkpoint: idem::Checkpoint) -> Run {
        let hook = self.guard.resume(&run, checkpoint).unwrap();
        self.start(self.agent.resume(run).add_hook(hook))
    }

    fn start(&self, mut runner: AgentRunner) -> Run {
        if self.takes_checkpoints {
            runner = runner.add_hook(Save::new(&self.script, &self.saved));
        }
        let runner = runner.tool_concurrency(self.world.pick(1..4) as usize);
        Run::start(runner, &self.script, self.world.pick(0..2) == 0)
    }

    async fn respond(&mut self, run: &mut Run, calls: Vec<ToolCall>) -> Result<(), String> {
        run.respond(calls).await?;
        self.world.oracle.lock().acknowledge(&std::mem::take(&mut self.unacknowledged));
        Ok(())
    }

    /// This future owns the run, so that cancelling the calls drops it.
    async fn step(&mut self, tool: Tool, requests: &[Request]) -> Result<Vec<Answer>, String> {
        let calls = requests.iter().map(|request| tool::call(tool, request)).collect();
        let mut run = self.run_with(calls, tool).await?;
        let (prompt, receipts) = with_receipts(run.next_prompt()).await;
        let answers = results::read(&prompt?, requests, &receipts)?;
        if !self.takes_checkpoints {
            self.unacknowledged.clone_from(&answers);
        }
        self.run = Some(run);
        Ok(answers)
    }

    async fn take_checkpoint(&mut self) -> Result<(), String> {
        let Some(run) = &mut self.run else { return Ok(()) };
        run.reach_the_model().await?;
        if !self.released.is_empty() {
            self.world.count("rig resumes with a release");
            let (run, checkpoint) = self.saved.load().ok_or("no checkpoint was taken")?;
            let turn = self.ledger.resume(checkpoint).unwrap();
            self.released.drain(..).for_each(|key| turn.release(key));
            self.saved.store(&run, &turn.checkpoint());
            self.run = None;
        }
        Ok(())
    }

    async fn end_run(&mut self) -> Result<(), String> {
        let Some(mut run) = self.run.take() else { return Ok(()) };
        self.respond(&mut run, Vec::new()).await?;
        run.finish().await
    }

    fn require<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|problem| self.world.require(false, || format!("rig: {problem}"))).ok()
    }
}

impl Session for Worker {
    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a> {
        self.errand.set(errand);
        Box::pin(async move {
            let answers = self.step(errand.tool, requests).await;
            let unanswered = || vec![Answer::new(Told::Nothing, None); requests.len()];
            self.require(answers).unwrap_or_else(unanswered)
        })
    }

    fn give_up(&mut self) {
        self.unacknowledged.clear();
        self.doomed = self.run.take().or(self.doomed.take());
    }

    fn defers_acknowledgement(&self) -> bool {
        !self.takes_checkpoints
    }

    fn acknowledge(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if self.takes_checkpoints {
                let taken = self.take_checkpoint().await;
                self.require(taken);
            }
        })
    }

    fn end_turn(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let ended = self.end_run().await;
            self.require(ended);
        })
    }

    fn release(&mut self, key: KeyId) {
        self.released.push(key);
    }

    fn memory(&self) -> Memory {
        self.saved.json().map_or(Memory::Nothing, Memory::Checkpoint)
    }
}
