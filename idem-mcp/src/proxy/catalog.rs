//! Which tools are writes, as far as the server has said.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tracing::warn;

use super::server::{Server, list_tools};
use crate::config::{Config, Contract, ListedTool};

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// A list that keeps changing while it is read is given up on after this many readings.
const READINGS: usize = 3;

pub struct Tool {
    /// Or why its entry in idem.toml does not fit it.
    pub contract: Result<Contract, String>,
    pub schema: Option<Arc<Value>>,
}

/// Changes whenever the server says that its list has, so that a list from before is not believed.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Edition(u64);

#[derive(Default)]
struct Known {
    edition: Edition,
    tools: HashMap<String, Arc<Tool>>,
}

pub struct Catalog {
    config: Config,
    known: Mutex<Known>,
    reading: tokio::sync::Mutex<()>,
}

impl Catalog {
    pub fn new(config: Config) -> Self {
        Self { config, known: Mutex::default(), reading: tokio::sync::Mutex::default() }
    }

    pub fn edition(&self) -> Edition {
        self.known.lock().edition
    }

    pub fn forget(&self) {
        let mut known = self.known.lock();
        *known = Known { edition: Edition(known.edition.0 + 1), tools: HashMap::new() };
    }

    /// Takes in entries that were asked for during `edition`, and says whether they are current.
    pub fn learn(&self, edition: Edition, entries: &[Value]) -> bool {
        let mut known = self.known.lock();
        if known.edition != edition {
            return false;
        }
        for entry in entries {
            let Ok(listed) = ListedTool::deserialize(entry) else { continue };
            let contract = self.config.contract(&listed).map_err(|mistake| mistake.to_string());
            if let Err(mistake) = &contract {
                warn!("{mistake}");
            }
            let schema = entry.get("inputSchema").cloned().map(Arc::new);
            known.tools.insert(listed.name().to_owned(), Arc::new(Tool { contract, schema }));
        }
        true
    }

    /// The contract of a `tools/list` entry, whether or not that list is current.
    pub fn contract_of(&self, entry: &RawValue) -> Option<Contract> {
        self.config.contract(&serde_json::from_str(entry.get()).ok()?).ok()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Tool>> {
        self.known.lock().tools.get(name).cloned()
    }

    /// Asks the server about a tool that is not known. One that stays unknown has no hints.
    pub async fn find(&self, name: &str, server: &Server, meta: Option<&Value>) -> Arc<Tool> {
        let _reading = self.reading.lock().await;
        for _ in 0..READINGS {
            if self.get(name).is_some() {
                break;
            }
            let edition = self.edition();
            let entries = list_tools(server, meta, PAGE_TIMEOUT).await;
            let entries = entries.inspect_err(|error| warn!("the tools are not known: {error}"));
            if self.learn(edition, &entries.unwrap_or_default()) {
                break;
            }
        }
        let unlisted = || Tool { contract: Ok(self.config.unlisted(name)), schema: None };
        self.get(name).unwrap_or_else(|| Arc::new(unlisted()))
    }
}

impl Tool {
    pub fn passes(&self) -> bool {
        self.contract.as_ref().is_ok_and(|contract| !contract.is_write())
    }
}
