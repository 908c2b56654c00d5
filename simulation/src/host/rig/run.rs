//! One agent run, moved on from pause to pause. An error says how it left the script.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::future::{Either, LocalBoxFuture, select};
use futures_util::{FutureExt, TryFutureExt, TryStreamExt};
use rig_agent::agent::ModelTurn;
use rig_agent::completion::PromptError;
use rig_agent::core::completion::ToolDefinition;
use rig_agent::core::message::{AssistantContent, AssistantMessage, Message, ToolCall};
use rig_agent::{AgentRun, AgentRunner};
use serde_json::Value;
use tokio::sync::oneshot;

use super::script::{Gate, Pause, Script};

pub struct Run {
    work: LocalBoxFuture<'static, Result<(), PromptError>>,
    script: Script,
    waits_at: Option<Gate>,
}

impl Run {
    pub fn start(runner: AgentRunner, script: &Script, streams: bool) -> Self {
        let work = match streams {
            true => runner.stream().try_for_each(async |_| Ok(())).boxed_local(),
            false => runner.into_future().map_ok(drop).boxed_local(),
        };
        Self { work, script: script.clone(), waits_at: None }
    }

    /// Goes on until the run has something to send: after a response with calls, their results.
    pub async fn next_prompt(&mut self) -> Result<Message, String> {
        match select(&mut self.work, pin!(self.script.next_pause())).await {
            Either::Left((ending, _)) => Err(format!("the run ended early, with {ending:?}")),
            Either::Right((Pause { prompt, at }, _)) => {
                self.waits_at = Some(at);
                Ok(prompt)
            }
        }
    }

    /// Goes through the checkpoint, if the run takes them.
    pub async fn reach_the_model(&mut self) -> Result<(), String> {
        self.waits_at = Some(Gate::Model(self.request().await?));
        Ok(())
    }

    pub async fn respond(&mut self, calls: Vec<ToolCall>) -> Result<(), String> {
        self.request().await?.send(calls).map_err(|_| "nothing awaits the response".into())
    }

    pub async fn finish(self) -> Result<(), String> {
        self.work.await.map_err(|error| format!("the run failed: {error}"))
    }

    /// Fails the request or the hook that the run waits for.
    pub async fn fail(self) -> Result<(), String> {
        drop(self.waits_at);
        self.work.await.err().map(drop).ok_or_else(|| "the run hid a failure".into())
    }

    async fn request(&mut self) -> Result<oneshot::Sender<Vec<ToolCall>>, String> {
        loop {
            match self.waits_at.take() {
                Some(Gate::Model(request)) => return Ok(request),
                Some(Gate::Checkpoint(gate)) => gate.send(()).map_err(|()| "the hook is gone")?,
                None => drop(self.next_prompt().await?),
            }
        }
    }
}

/// `run`, as a host would store it between a response with `calls` and their tools.
pub fn suspended_before(calls: Vec<ToolCall>, mut run: AgentRun, tool: ToolDefinition) -> AgentRun {
    let calls = calls.into_iter().map(AssistantContent::ToolCall).collect();
    let (head, names) =
        (AssistantMessage::new(Vec::new()), BTreeSet::from([tool.name.to_string()]));
    run.next_step().unwrap();
    run.advertise_tools(run.turn(), vec![tool]);
    let response =
        ModelTurn::new(head, calls, Default::default(), names.clone(), names, Value::Null);
    run.model_response(response).unwrap();
    run.next_step().unwrap();
    run
}
