//! The bank, its tools, and the model's script.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use idem::store::MemoryStore;
use idem::{Ledger, Options, Query, State};
use idem_core::testing::TestClock;
use idem_rig::{Guard, Tools, TurnHook, Write};
use parking_lot::Mutex;
use rig_agent::core::message::{
    AssistantContent, CallId, Message, ToolCall, ToolFunction, ToolName, ToolResult, UserContent,
};
use rig_agent::test_utils::{MockCompletionModel, MockTurn};
use rig_agent::tool::{Tool, ToolContext, ToolExecutionError, ToolOutput};
use rig_agent::{Agent, AgentBuilder, AgentRunner};
use serde_json::{Value, json};
use tokio::sync::Barrier;

pub const REPLAYED: &str = "This call was already made";

#[derive(Default)]
pub struct Bank {
    charges: Mutex<Vec<(String, String)>>,
    /// What the next charge returns, after it has taken effect.
    pub next_error: Mutex<Option<ToolExecutionError>>,
    /// Where charges wait for each other.
    pub meeting: Mutex<Option<Arc<Barrier>>>,
}

impl Bank {
    pub async fn charge(&self, customer: &str, memo: &str) -> Result<String, ToolExecutionError> {
        let meeting = self.meeting.lock().clone();
        if let Some(meeting) = meeting {
            meeting.wait().await;
        }
        let mut charges = self.charges.lock();
        charges.push((customer.to_owned(), memo.to_owned()));
        self.next_error.lock().take().map_or(Ok(format!("ch_{}", charges.len())), Err)
    }

    pub fn customers(&self) -> Vec<String> {
        self.charges.lock().iter().map(|(customer, _)| customer.clone()).collect()
    }

    pub fn memos(&self) -> Vec<String> {
        self.charges.lock().iter().map(|(_, memo)| memo.clone()).collect()
    }
}

#[derive(serde::Deserialize)]
pub struct Args {
    pub customer: String,
    #[serde(default)]
    pub memo: String,
}

pub type Charged = Result<ToolOutput, ToolExecutionError>;

/// The tool `charge`, with the body that a test gives it.
pub struct Charge {
    bank: Arc<Bank>,
    body: Body,
}

pub type Body = for<'a> fn(&'a Bank, &'a ToolContext, Args) -> BoxFuture<'a, Charged>;

impl Charge {
    pub fn new(bank: Arc<Bank>) -> Self {
        Self::with_body(bank, |bank, _, args| {
            Box::pin(async move { Ok(bank.charge(&args.customer, &args.memo).await?.into()) })
        })
    }

    pub fn with_body(bank: Arc<Bank>, body: Body) -> Self {
        Self { bank, body }
    }
}

impl Tool for Charge {
    const NAME: &'static str = "charge";
    type Args = Args;
    type Output = ToolOutput;
    type Error = ToolExecutionError;

    fn description(&self) -> String {
        "Charges a card".to_owned()
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {"customer": {}, "memo": {}}})
    }

    async fn call(&self, context: &mut ToolContext, args: Args) -> Charged {
        (self.body)(&self.bank, context, args).await
    }
}

/// A guarded agent, and all that surrounds it.
pub struct Shop {
    pub bank: Arc<Bank>,
    pub clock: TestClock,
    pub ledger: Ledger,
    pub model: MockCompletionModel,
    pub agent: Agent,
    pub guard: Guard,
}

impl Shop {
    pub fn new(script: impl IntoIterator<Item = MockTurn>) -> Self {
        Self::with_contract(script, |tool| tool)
    }

    pub fn with_contract(
        script: impl IntoIterator<Item = MockTurn>,
        contract: impl FnOnce(Write) -> Write,
    ) -> Self {
        let model = MockCompletionModel::from_turns(script);
        Self::build(model, Charge::new, |tools| tools.write("charge", contract))
    }

    pub fn with_body(
        script: impl IntoIterator<Item = MockTurn>,
        body: Body,
        declare: impl FnOnce(Tools) -> Tools,
    ) -> Self {
        let model = MockCompletionModel::from_turns(script);
        Self::build(model, |bank| Charge::with_body(bank, body), declare)
    }

    pub fn build<T: Tool + 'static>(
        model: MockCompletionModel,
        tool: impl FnOnce(Arc<Bank>) -> T,
        declare: impl FnOnce(Tools) -> Tools,
    ) -> Self {
        let (bank, clock) = (Arc::default(), TestClock::new());
        let ledger = Ledger::new(MemoryStore::with_clock(clock.clone()), Options::new()).unwrap();
        let agent = agent(model.clone(), tool(Arc::clone(&bank)));
        let guard = declare(Tools::new(&ledger)).guard(&agent).unwrap();
        Self { bank, clock, ledger, model, agent, guard }
    }

    pub fn hook(&self) -> TurnHook {
        self.guard.turn("conversation", "message-1").unwrap()
    }

    /// An attempt at the first turn.
    pub fn run(&self) -> AgentRunner {
        self.agent.prompt("Take the payment").add_hook(self.hook())
    }

    /// An attempt at another turn.
    pub fn run_turn(&self, turn: &str) -> AgentRunner {
        self.agent.prompt("Try again").add_hook(self.guard.turn("conversation", turn).unwrap())
    }

    /// The tool results that the model's latest request ended with.
    pub fn results(&self) -> Vec<ToolResult> {
        let Some(Message::User { content }) =
            self.model.requests().pop().unwrap().chat_history.pop()
        else {
            panic!("the request does not end with a user message");
        };
        let result = |part| match part {
            UserContent::ToolResult(result) => result,
            other => panic!("{other:?} is not a tool result"),
        };
        content.into_iter().map(result).collect()
    }

    /// The blocks of the only such result.
    #[track_caller]
    pub fn told(&self) -> Vec<String> {
        let [result] = &self.results()[..] else { panic!("{:?}", self.results()) };
        blocks(result)
    }

    /// Those that outlast a sweep, as a withdrawn provisional claim does not.
    pub async fn records(&self) -> Vec<State> {
        self.ledger.purge(|_| ()).await.unwrap();
        let page = self.ledger.records(Query::default()).await.unwrap();
        page.items.iter().map(|record| record.state()).collect()
    }
}

pub fn agent(model: MockCompletionModel, tool: impl Tool + 'static) -> Agent {
    AgentBuilder::new(model).default_max_turns(9).tool(tool).build()
}

pub fn blocks(result: &ToolResult) -> Vec<String> {
    let text = |block: &rig_agent::core::message::ToolResultContent| match block.as_text() {
        Some(text) => text.to_owned(),
        None => block.as_json().unwrap().to_string(),
    };
    result.content.iter().map(text).collect()
}

#[track_caller]
pub fn assert_replay(blocks: &[String], result: &str) {
    assert!(
        matches!(blocks, [one, notice] if one == result && notice.starts_with(REPLAYED)),
        "{blocks:?}"
    );
}

/// A call with a new id, as a provider makes them.
pub fn call(tool: &str, arguments: Value) -> AssistantContent {
    let function = ToolFunction::new(ToolName::new(tool).unwrap(), arguments);
    AssistantContent::ToolCall(ToolCall::new(CallId::from_wire(""), function))
}

pub fn asks(tool: &str, arguments: Value) -> MockTurn {
    MockTurn::from_content(call(tool, arguments))
}

/// One response that charges each of `customers`.
pub fn charges(customers: &[&str]) -> MockTurn {
    MockTurn::from_contents(customers.iter().map(|name| call("charge", json!({"customer": name}))))
}

pub fn charge(customer: &str) -> MockTurn {
    charges(&[customer])
}

pub fn outage() -> MockTurn {
    MockTurn::error("overloaded")
}

pub fn done() -> MockTurn {
    MockTurn::text("Done.")
}
