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
}

impl Sabotage {
    pub async fn on_its_way(self, world: &World, link: &Link, command: Command) -> Command {
        let before = world.records().await;
        link.hazard().await;
        let now = world.records().await;
        let mut command = json!(command);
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
            (Self::Original, _) => {
                let begin = &command["op"]["begin"];
                if begin["again"].is_string() && begin["sight"].is_null() {
                    command["op"]["begin"]["tool"] = json!("another");
                }
            }
            _ => {}
        }
        serde_json::from_str(&command.to_string()).unwrap()
    }
}
