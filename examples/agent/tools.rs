//! The agent's tools, which call the payment service.

use anyhow::Result;
use idem::agent::{Tool, Toolbox};
use idem::{Ledger, Run, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::services::Services;

/// Every argument is in the key, so a retry with another description is held. `#[idem(ignore)]` on
/// `description` would make it replay.
#[derive(Clone, Serialize, Deserialize, idem::Args)]
struct Charge {
    customer: String,
    cents: u64,
    description: String,
}

pub fn toolbox(ledger: &Ledger, services: &Services) -> Result<Toolbox> {
    let [writer, verifier, reader] = [(); 3].map(|()| services.clone());
    let charge_card = Tool::write("charge_card", move |charge| charge_card(writer.clone(), charge))
        .verify(move |first| find_charge(verifier.clone(), first));
    let list_charges = Tool::read("list_charges", move |()| list_charges(reader.clone()));
    let toolbox = Toolbox::new(ledger).register(charge_card)?.register(list_charges)?;
    toolbox.check(definitions())?;
    Ok(toolbox)
}

async fn charge_card(services: Services, charge: Charge) -> Result<Value> {
    let reference = idem::current()?.provider_key();
    let request = json!({"charge": charge, "reference": reference});
    Ok(services.post("charges", &request).await?["receipt"].take())
}

/// The service takes no idempotency key, but a charge can be found by its reference.
async fn find_charge(services: Services, first: Run) -> Result<Verdict<Value>> {
    let reference = first.provider_key();
    let found = list_charges(services).await?.into_iter().find(|it| it["reference"] == *reference);
    Ok(found.map_or(Verdict::DidNot, |mut charge| Verdict::Happened(charge["receipt"].take())))
}

async fn list_charges(services: Services) -> Result<Vec<Value>> {
    services.get("charges").await
}

pub fn definitions() -> Value {
    json!([
        {"type": "function", "function": {
            "name": "charge_card",
            "description": "Charges a customer's card.",
            "parameters": {
                "type": "object",
                "properties": {
                    "customer": {"type": "string"},
                    "cents": {"type": "integer"},
                    "description": {"type": "string"},
                },
                "required": ["customer", "cents", "description"],
            },
        }},
        {"type": "function", "function": {
            "name": "list_charges",
            "description": "Lists the charges made so far.",
            "parameters": {"type": "object", "properties": {}},
        }},
    ])
}
