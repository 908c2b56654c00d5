//! Orders the commands that one process sends at the same instant.
//!
//! tokio's `watch` wakes its waiters in an order that no seed decides. That shows in a host that polls
//! its calls in the order of their waking.

use std::collections::BTreeMap;
use std::time::Duration;

use idem_core::store::Command;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Lineup {
    call_ids: Mutex<BTreeMap<Instant, Vec<Option<String>>>>,
}

impl Lineup {
    /// Waits until the others of this instant have come, and then a tick for each lower call id.
    pub async fn wait(&self, command: &Command) {
        let call_id = json!(command)["origin"]["call_id"].as_str().map(str::to_owned);
        let arrival = Instant::now();
        self.call_ids.lock().entry(arrival).or_default().push(call_id.clone());
        sleep(TICK).await;
        let ahead = self.call_ids.lock()[&arrival].iter().filter(|other| **other < call_id).count();
        sleep(TICK * (1 + ahead as u32)).await;
    }
}
