//! Checks that `again` adds no effect to one that may or may not have happened. The final count
//! cannot tell, since the user wants both.

use std::collections::BTreeMap;

use idem::{KeyId, State};

use crate::answer::{Answer, Told};
use crate::model::Request;
use crate::task::Charge;
use crate::world::World;

/// The first calls of the orders that one step repeats.
#[derive(Default)]
pub struct Originals {
    /// Those that were unresolved when the step began, each with its count of runs.
    open: BTreeMap<Charge, (KeyId, u32)>,
}

impl Originals {
    pub async fn look(&mut self, world: &World, requests: &[Request]) {
        self.open.clear();
        for request in requests.iter().filter(|request| request.label().is_some()) {
            let Some(key) = world.first_calls.lock().get(&request.wording.charge).copied() else {
                continue;
            };
            let Some(record) = world.operator.record(key).await.unwrap() else { continue };
            world.count(match record.state() {
                State::Pending => "again over a running call",
                State::Unknown => "again over a doubt",
                _ => "again over a settled call",
            });
            if record.state().is_unresolved() {
                self.open.insert(request.wording.charge, (key, record.runs()));
            }
        }
    }

    pub async fn check(&self, world: &World, requests: &[Request], answers: &[Answer]) {
        for (request, answer) in requests.iter().zip(answers) {
            let charge = request.wording.charge;
            if request.copy == Some(0) {
                world.first_calls.lock().extend(answer.key.map(|key| (charge, key)));
            }
            let (Some(&(key, runs)), Some(own)) = (self.open.get(&charge), &answer.record) else {
                continue;
            };
            let has_run = matches!(answer.told, Told::Value { is_replay: false, .. });
            if has_run && own.key() != key && own.runs() == 1 {
                let first = world.operator.record(key).await.unwrap().unwrap();
                world.require(!first.state().is_unresolved() || first.runs() != runs, || {
                    format!("`again` ran beside an open call: {first}")
                });
            }
        }
    }
}
