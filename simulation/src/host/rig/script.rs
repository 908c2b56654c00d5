//! A completion model that waits for the simulator to say what it responds.

use std::sync::Arc;

use rig_agent::core::completion::CompletionRequest;
use rig_agent::core::driver::{Exchange, Model, Opening, Transport};
use rig_agent::core::message::{AssistantContent, Message, ToolCall};
use rig_agent::core::wire::Mode;
use rig_agent::test_utils::{
    MockCompletionModel, MockFrame, MockScript, MockStreamEvent, MockTurn,
};
use tokio::sync::{Mutex, mpsc, oneshot};

/// A run that waits to send `prompt`. Dropping this fails the run.
pub struct Pause {
    pub prompt: Message,
    pub at: Gate,
}

pub enum Gate {
    Checkpoint(oneshot::Sender<()>),
    /// A response without calls is the model's last word.
    Model(oneshot::Sender<Vec<ToolCall>>),
}

#[derive(Clone)]
pub struct Script {
    sender: mpsc::UnboundedSender<Pause>,
    pauses: Arc<Mutex<mpsc::UnboundedReceiver<Pause>>>,
}

impl Script {
    pub fn new() -> Self {
        let (sender, pauses) = mpsc::unbounded_channel();
        Self { sender, pauses: Arc::new(Mutex::new(pauses)) }
    }

    pub fn model(&self) -> Model<MockScript, Self> {
        Model::new(MockScript::default(), self.clone())
    }

    pub async fn next_pause(&self) -> Pause {
        let mut pauses = self.pauses.lock().await;
        loop {
            // A run that was cancelled may have left one behind.
            match pauses.recv().await.unwrap() {
                Pause { at: Gate::Checkpoint(gate), .. } if gate.is_closed() => {}
                Pause { at: Gate::Model(gate), .. } if gate.is_closed() => {}
                pause => return pause,
            }
        }
    }

    pub async fn wait<T>(
        &self,
        prompt: Message,
        gate: fn(oneshot::Sender<T>) -> Gate,
    ) -> Option<T> {
        let (sender, reply) = oneshot::channel();
        self.sender.send(Pause { prompt, at: gate(sender) }).ok()?;
        reply.await.ok()
    }
}

impl Transport<MockScript> for Script {
    fn send(&self, request: CompletionRequest, exchange: Exchange) -> Opening<MockFrame> {
        let (script, prompt) = (self.clone(), request.chat_history.last().unwrap().clone());
        Opening::new(async move {
            let calls = script.wait(prompt, Gate::Model).await;
            let mock = match exchange.mode {
                Mode::Unary => MockCompletionModel::from_turns([whole(calls)]),
                Mode::Streaming => MockCompletionModel::from_stream_turns([streamed(calls)]),
            };
            mock.transport.send(request, exchange).await
        })
    }
}

fn whole(calls: Option<Vec<ToolCall>>) -> MockTurn {
    match calls {
        None => MockTurn::error("connection reset"),
        Some(calls) if calls.is_empty() => MockTurn::text("That is all."),
        Some(calls) => MockTurn::from_contents(calls.into_iter().map(AssistantContent::ToolCall)),
    }
}

fn streamed(calls: Option<Vec<ToolCall>>) -> Vec<MockStreamEvent> {
    let mut events = vec![MockStreamEvent::text("I see.")];
    events.extend(calls.iter().flatten().map(|ToolCall { id, function, .. }| {
        let (name, arguments) = (function.name.as_str(), function.arguments_value());
        MockStreamEvent::tool_call(id.to_string(), name, arguments)
    }));
    events.push(match calls {
        Some(_) => MockStreamEvent::final_response_with_default_usage(),
        None => MockStreamEvent::error("connection reset"),
    });
    events
}
