//! Takes one safeguard away by rewriting commands, to show that the simulation can fail.

use std::time::Duration;

use idem::KeyId;
use idem_core::store::Command;
use serde_json::{Value, json};

use crate::link::Link;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub enum Sabotage {
    /// Any run's ending counts as the current owner's.
    Fencing,
    /// The hold check is made a moment before the claim.
    HoldAtomicity,
    /// An error counts as "nothing happened".
    UnknownState,
    /// A result that no model has seen means nothing to a later turn.
    RetryWindow,
    /// `again` does not find the business key that it repeats.
    Original,
    /// A rejection counts as "nothing happened".
    Rejection,
    /// Each claim on a business key seems to come from a turn of its own.
    Pins,
    /// A tool does not say what it undoes.
    Undoing,
    /// A failed tool does not say which parts it has to compensate.
    Unwinding,
    /// A verdict of "partly" counts as "did not happen".
    Remainder,
    /// A webhook about an earlier provider key counts for the latest.
    WebhookKey,
    /// The reconciler believes "did not happen" at once.
    Settling,
    /// No call needs approval.
    Approval,
    /// A business key does not meet its turn's calls that were keyed in another way.
    DeployCheck,
}

impl Sabotage {
    pub async fn on_its_way(self, world: &World, link: &Link, command: Command) -> Command {
        let before = world.records().await;
        link.hazard().await;
        let now = world.records().await;
        let mut command = json!(command);
        let has_business_key = command.pointer("/op/begin/recipe/business").is_some();
        let is_again = command["op"]["begin"]["again"].is_string();
        let says_partly = command.pointer("/op/begin/answer/finding/partly").is_some();
        match (self, command.pointer_mut("/op/end")) {
            (Self::Fencing, Some(end)) => {
                let record =
                    now.iter().find(|it| json!(it.key()) == end["key"]).map(|it| json!(it));
                if let Some(owner) =
                    record.as_ref().and_then(|record| record.pointer("/runs/latest/token"))
                {
                    end["token"] = owner.clone();
                }
            }
            (Self::UnknownState, Some(end)) => {
                if let Some(failure) = end["end"]["ending"].get("unknown") {
                    end["end"]["ending"] = json!({"not_applied": failure});
                }
            }
            (Self::HoldAtomicity, _) => {
                if let Some(Value::Object(sight)) = command.pointer_mut("/op/begin/sight") {
                    let is_new = |key: &KeyId| before.iter().all(|record| record.key() != *key);
                    let new =
                        now.iter().map(|record| record.key()).filter(is_new).map(|key| json!(key));
                    let marks = sight.entry("marks").or_insert(json!([]));
                    marks.as_array_mut().unwrap().extend(new);
                }
            }
            (Self::RetryWindow, _) => {
                if let Some(window) = command.pointer_mut("/op/begin/window") {
                    *window = json!(Duration::ZERO);
                }
            }
            (Self::Original, _) if has_business_key && is_again => {
                command["op"]["begin"]["tool"] = json!("another");
            }
            (Self::Rejection, Some(end)) => {
                if let Some(failure) = end["end"]["ending"].get("rejected") {
                    end["end"]["ending"] = json!({"not_applied": failure});
                }
            }
            (Self::Pins, _) if has_business_key => {
                command["origin"]["turn"] = command["op"]["begin"]["token"].clone();
            }
            (Self::Undoing, _) => replace(&mut command, "/op/begin/policy/undoes", json!(null)),
            (Self::Unwinding, _) => replace(&mut command, "/op/unwind/unwinding/parts", json!([])),
            (Self::Remainder, _) if says_partly => {
                replace(&mut command, "/op/begin/answer/finding", json!("did_not"));
            }
            (Self::WebhookKey, _) => {
                let is_it = |key| json!(key) == command["op"]["confirm"]["key"];
                let record = json!(now.iter().find(|it| is_it(it.key())));
                if let Some(latest) = record.pointer("/runs/generation") {
                    replace(&mut command, "/op/confirm/generation", latest.clone());
                }
            }
            (Self::Settling, _) => replace(&mut command, "/op/answer/believable_at", json!(0)),
            (Self::Approval, _) => {
                replace(&mut command, "/op/begin/policy/needs_approval", json!(false));
            }
            (Self::DeployCheck, _) if has_business_key => {
                replace(&mut command, "/op/begin/sight", json!(null));
            }
            _ => {}
        }
        serde_json::from_str(&command.to_string()).unwrap()
    }
}

fn replace(command: &mut Value, pointer: &str, with: Value) {
    if let Some(member) = command.pointer_mut(pointer) {
        *member = with;
    }
}
