//! All that outlives a worker apart from the ledger: the queue, the provider, and what workers
//! say that they were given.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::line::{Delivery, Order, Request};
use crate::task::{Recovery, Script};

#[derive(Clone)]
pub struct Outside(Arc<Mutex<Facts>>);

pub struct Facts {
    pub queue: Queue,
    pub provider: Provider,
    /// The values that steps were given, by task, step and value, each with a way back to its step.
    pub returned: BTreeMap<(usize, usize, String), Delivery>,
    /// Each intent's name and a value that its part was given.
    pub parts_returned: Vec<(String, String)>,
    /// The intents that were approved before their effect.
    pub approved_in_time: HashSet<String>,
    pub values_returned: usize,
    pub values_unrecorded: usize,
}

impl Outside {
    pub fn new(script: Script) -> Self {
        let dice = fastrand::Rng::with_seed(script.seed);
        Self(Arc::new(Mutex::new(Facts {
            queue: Queue { dice, saved: Vec::new(), deliveries: 0, resumes: 0 },
            provider: Provider::default(),
            returned: BTreeMap::new(),
            parts_returned: Vec::new(),
            approved_in_time: HashSet::new(),
            values_returned: 0,
            values_unrecorded: 0,
        })))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap()
    }

    pub fn answer(&self, request: Request) -> Value {
        let mut facts = self.facts();
        match request {
            Request::Receive => return json!(facts.queue.deliver()),
            Request::Perform(order) => return json!(facts.provider.perform(order)),
            Request::LookUp { provider_key, run } => {
                return json!(facts.provider.look_up(&provider_key, run));
            }
            Request::Approve(name) => {
                let has_run = facts.provider.effects.iter().any(|it| it.order.intent.name == name);
                facts.approved_in_time.extend((!has_run).then_some(name));
            }
            Request::Save(progress) => facts.queue.save(progress),
            Request::Returned(place, value) => {
                facts.values_returned += 1;
                facts.returned.entry((place.task, place.step, value)).or_insert(place);
            }
            Request::PartReturned(intent, value) => {
                facts.values_returned += 1;
                facts.parts_returned.push((intent, value));
            }
            Request::Unrecorded => facts.values_unrecorded += 1,
        }
        Value::Null
    }
}

/// Delivers a task again whether or not it is finished, or in another worker's hands.
pub struct Queue {
    dice: fastrand::Rng,
    /// For each task, the checkpoint that was saved last.
    saved: Vec<Delivery>,
    pub deliveries: usize,
    pub resumes: usize,
}

impl Queue {
    pub fn tasks(&self) -> usize {
        self.saved.len()
    }

    fn deliver(&mut self) -> Delivery {
        self.deliveries += 1;
        let next = self.tasks();
        if next == 0 || self.dice.u8(..3) == 0 {
            self.saved.push(Delivery::from_the_top(next));
            return Delivery::from_the_top(next);
        }
        // The newest tasks are still running. Older ones have had time to lose their leases.
        let reach = if self.dice.bool() { 4 } else { 40 };
        let task = self.dice.usize(next.saturating_sub(reach)..next);
        let resumes = self.dice.bool() && self.saved[task].step > 0;
        self.resumes += usize::from(resumes);
        if resumes { self.saved[task].clone() } else { Delivery::from_the_top(task) }
    }

    fn save(&mut self, progress: Delivery) {
        let task = progress.task;
        self.saved[task] = progress;
    }
}

pub struct Effect {
    pub order: Order,
    pub receipt: String,
}

#[derive(Default)]
pub struct Provider {
    /// All that has really happened.
    pub effects: Vec<Effect>,
    /// The first receipt under each provider key.
    receipts: HashMap<String, String>,
    /// For each provider key, the latest run that a look-up has reported on.
    reported_on: HashMap<String, u32>,
    pub too_late: usize,
}

impl Provider {
    /// Whether `order` would be the first effect under its key.
    pub fn is_news(&self, order: &Order) -> bool {
        !self.is_too_late(order) && !self.receipts.contains_key(&order.provider_key)
    }

    /// `verify` relies on no request landing later than `settle`. A loaded machine keeps no such
    /// bound, so the provider keeps it: what it has once called missing, it no longer accepts.
    fn is_too_late(&self, order: &Order) -> bool {
        self.reported_on.get(&order.provider_key).is_some_and(|&run| order.run <= run)
    }

    fn perform(&mut self, order: Order) -> Option<String> {
        if self.is_too_late(&order) {
            self.too_late += 1;
            return None;
        }
        if order.intent.recovery == Recovery::ProviderDedupes
            && let Some(receipt) = self.receipts.get(&order.provider_key)
        {
            return Some(receipt.clone());
        }
        let receipt = format!("receipt {} for {}", self.effects.len(), order.intent.name);
        self.receipts.entry(order.provider_key.clone()).or_insert_with(|| receipt.clone());
        self.effects.push(Effect { order, receipt: receipt.clone() });
        Some(receipt)
    }

    pub fn look_up(&mut self, provider_key: &str, run: u32) -> Option<String> {
        let receipt = self.receipts.get(provider_key).cloned();
        if receipt.is_none() {
            let latest = self.reported_on.entry(provider_key.to_owned()).or_default();
            *latest = run.max(*latest);
        }
        receipt
    }
}
