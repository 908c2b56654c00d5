//! `Agent::resume`, from a run and a checkpoint that went through JSON.

use std::collections::BTreeSet;
use std::sync::Arc;

use idem::Checkpoint;
use parking_lot::Mutex;
use rig_agent::agent::{CompletionCallAction, CompletionCallEvent, ModelTurn};
use rig_agent::core::completion::ToolDefinition;
use rig_agent::core::message::AssistantMessage;
use rig_agent::tool::tool_definition;
use rig_agent::{AgentHook, AgentRun, HookContext};
use serde_json::{Value, json};

use crate::support::*;

/// Saves the run before each request.
#[derive(Clone, Default)]
struct Saves(Arc<Mutex<Vec<String>>>);

impl AgentHook for Saves {
    async fn on_completion_call(
        &self,
        context: &HookContext,
        event: CompletionCallEvent<'_>,
    ) -> CompletionCallAction {
        if let Some(checkpoint) = idem_rig::checkpoint(context, &event) {
            let run = AgentRun::new(event.prompt.clone()).with_history(event.history.to_vec());
            self.0.lock().push(serde_json::to_string(&(run.max_turns(9), checkpoint)).unwrap());
        }
        CompletionCallAction::Continue
    }
}

impl Saves {
    fn load(&self, index: usize) -> (AgentRun, Checkpoint) {
        serde_json::from_str(&self.0.lock()[index]).unwrap()
    }
}

async fn resume(shop: &Shop, run: AgentRun, checkpoint: Checkpoint) {
    let hook = shop.guard.resume(&run, checkpoint).unwrap();
    shop.agent.resume(run).add_hook(hook).await.unwrap();
}

/// `run`, suspended once the model has asked to charge `customers`.
pub fn awaiting_tools(mut run: AgentRun, customers: &[&str]) -> AgentRun {
    let calls = customers.iter().map(|name| call("charge", json!({"customer": name}))).collect();
    let definitions: Vec<ToolDefinition> = vec![tool_definition(&Charge::new(Arc::default()))];
    let (head, names) = (AssistantMessage::new(Vec::new()), BTreeSet::from(["charge".to_owned()]));
    run.next_step().unwrap();
    run.advertise_tools(run.turn(), definitions);
    let response =
        ModelTurn::new(head, calls, Default::default(), names.clone(), names, Value::Null);
    run.model_response(response).unwrap();
    run.next_step().unwrap();
    run
}

#[tokio::test]
async fn an_unanswered_call_replays_and_its_new_neighbour_runs() {
    let (shop, saves) = (Shop::new([charge("ada"), outage(), done()]), Saves::default());
    shop.run().add_hook(saves.clone()).await.unwrap_err();

    let (run, checkpoint) = saves.load(0);
    resume(&shop, awaiting_tools(run, &["bob", "ada"]), checkpoint).await;
    assert_eq!(blocks(&shop.results()[0]), ["ch_2"]);
    assert_replay(&blocks(&shop.results()[1]), "ch_1");
    assert_eq!(shop.bank.customers(), ["ada", "bob"]);
}

#[tokio::test]
async fn an_unanswered_second_charge_replays_as_the_second() {
    let shop = Shop::new([charge("ada"), charge("ada"), outage(), done()]);
    let saves = Saves::default();
    shop.run().add_hook(saves.clone()).await.unwrap_err();

    let (run, checkpoint) = saves.load(1);
    resume(&shop, awaiting_tools(run, &["ada"]), checkpoint).await;
    assert_replay(&shop.told(), "ch_2");
    assert_eq!(shop.bank.customers(), ["ada", "ada"]);
}

#[tokio::test]
async fn a_resumed_model_that_saw_the_first_charge_gets_a_second_in_either_order_of_hooks() {
    for saves_first in [false, true] {
        let shop = Shop::new([charge("ada"), outage(), charge("ada"), done()]);
        let saves = Saves::default();
        let runner = match saves_first {
            true => shop.agent.prompt("Pay twice").add_hook(saves.clone()).add_hook(shop.hook()),
            false => shop.run().add_hook(saves.clone()),
        };
        runner.await.unwrap_err();

        let last = saves.0.lock().len() - 1;
        let (run, checkpoint) = saves.load(last);
        resume(&shop, run, checkpoint).await;
        assert_eq!(shop.told(), ["ch_2"]);
        assert_eq!(shop.bank.customers(), ["ada", "ada"]);
    }
}
