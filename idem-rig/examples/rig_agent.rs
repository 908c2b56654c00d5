//! A rig agent is cut off after charging a card. Its turn is retried three ways, and the bank sees
//! one charge. The model is rig's mock, so this needs no key and no network.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use idem::Checkpoint;
use idem_rig::Tools;
use rig_agent::agent::{CompletionCallAction, CompletionCallEvent};
use rig_agent::core::message::{Message, UserContent};
use rig_agent::test_utils::{MockCompletionModel, MockTurn};
use rig_agent::tool::{Tool, ToolContext, ToolExecutionError};
use rig_agent::{AgentBuilder, AgentHook, AgentRun, HookContext};
use serde_json::{Value, json};

/// An ordinary rig tool, which knows nothing of idem. The counter is the bank's own.
struct Charge(Arc<AtomicUsize>);

#[derive(serde::Deserialize)]
struct ChargeArgs {
    customer: String,
    cents: u64,
}

impl Tool for Charge {
    const NAME: &'static str = "charge";
    type Args = ChargeArgs;
    type Output = String;
    type Error = ToolExecutionError;

    fn description(&self) -> String {
        "Charges a customer's card".to_owned()
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {
            "customer": {"type": "string"}, "cents": {"type": "integer"}, "memo": {"type": "string"},
        }})
    }

    async fn call(&self, _: &mut ToolContext, args: ChargeArgs) -> Result<String, Self::Error> {
        let number = self.0.fetch_add(1, Ordering::SeqCst) + 1;
        Ok(format!("ch_{number}: {} paid {} cents", args.customer, args.cents))
    }
}

/// Prints the tool results in each request, and saves the run as it stands.
#[derive(Clone, Default)]
struct Journal(Arc<parking_lot::Mutex<Option<(AgentRun, Checkpoint)>>>);

impl AgentHook for Journal {
    async fn on_completion_call(
        &self,
        context: &HookContext,
        event: CompletionCallEvent<'_>,
    ) -> CompletionCallAction {
        if let Message::User { content } = event.prompt {
            for part in content {
                let UserContent::ToolResult(result) = part else { continue };
                for text in result.content.iter().filter_map(|block| block.as_text()) {
                    println!("  the model reads: {text}");
                }
            }
        }
        let run =
            AgentRun::new(event.prompt.clone()).with_history(event.history.to_vec()).max_turns(4);
        *self.0.lock() = idem_rig::checkpoint(context, &event).map(|checkpoint| (run, checkpoint));
        CompletionCallAction::Continue
    }
}

fn charge(call_id: &str, customer: &str, memo: &str) -> MockTurn {
    MockTurn::tool_call(
        call_id,
        "charge",
        json!({"customer": customer, "cents": 4000, "memo": memo}),
    )
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let overloaded = || MockTurn::error("the provider is overloaded");
    let model = MockCompletionModel::from_turns([
        charge("call_1", "ada", "March rent"),
        overloaded(),
        charge("call_2", "Ada Lovelace", "March rent"),
        overloaded(),
        charge("call_3", "ada", "Rent for March"),
        overloaded(),
        MockTurn::text("Ada has paid $40."),
    ]);
    let charges = Arc::new(AtomicUsize::new(0));
    let agent =
        AgentBuilder::new(model).default_max_turns(4).tool(Charge(Arc::clone(&charges))).build();

    let ledger = idem::open("memory:")?;
    let guard = Tools::new(&ledger).write("charge", |tool| tool.ignore("memo")).guard(&agent)?;

    let journal = Journal::default();
    for story in
        ["The first attempt", "A retry that rewords the customer", "A retry with another memo"]
    {
        println!("{story}");
        let run =
            agent.prompt("Charge Ada $40").add_hook(guard.turn("conversation-42", "message-7")?);
        let error = run.add_hook(journal.clone()).await.err().context("the model should fail")?;
        println!("  the run fails: {error}");
    }

    println!("A resume from where that one stopped");
    let (run, checkpoint) = journal.0.lock().take().context("no run was saved")?;
    let hook = guard.resume(&run, checkpoint)?;
    let response = agent.resume(run).add_hook(hook).await?;
    println!("  the model says: {}", response.output());

    let charges = charges.load(Ordering::SeqCst);
    println!("Charges at the bank: {charges}");
    ensure!(charges == 1, "the card should have been charged once");
    Ok(())
}
