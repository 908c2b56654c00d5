//! A fake bank, and short ways to call it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem::agent::{Retry, Status, Tool, ToolCall, ToolResult, Toolbox, Write};
use idem::{Class, Ledger, Query, Record, Step};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const DAY: Duration = Duration::from_hours(24);
pub const AT_ONCE: Retry = Retry::new().backoff(Duration::ZERO, Duration::ZERO);
/// Only ever meets a tool that answers at its first poll, or never.
pub const BRIEF: Duration = Duration::from_millis(20);

#[derive(Deserialize, idem::Args)]
pub struct Charge {
    pub cents: u64,
    #[serde(default)]
    #[idem(ignore)]
    pub memo: String,
}

/// Its members are out of order, so that a replay that sorted them would show.
#[derive(Serialize, Deserialize)]
pub struct Paid {
    pub number: usize,
    pub cents: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("the bank is busy")]
    Busy(Option<Duration>),
    #[error("the card was declined")]
    Declined,
    #[error("the reply was lost")]
    LostReply,
    #[error("the bank never answers")]
    Silence,
    #[error(transparent)]
    Idem(#[from] idem::Error),
}

pub fn sort(trouble: &Trouble) -> Class {
    match trouble {
        Trouble::Busy(_) => Class::NotApplied,
        Trouble::Declined => Class::Failed,
        _ => Class::Unknown,
    }
}

/// Charges once for each provider key, and meets its first requests with the given troubles.
#[derive(Clone, Default)]
pub struct Bank(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    troubles: VecDeque<Trouble>,
    memos: Vec<String>,
    charges: Vec<(String, u64)>,
}

impl Bank {
    pub fn with(troubles: impl IntoIterator<Item = Trouble>) -> Self {
        let troubles = troubles.into_iter().collect();
        Self(Arc::new(Mutex::new(Books { troubles, ..Books::default() })))
    }

    pub async fn charge(self, cents: u64, memo: String) -> Result<Paid, Trouble> {
        let key = idem::current()?.provider_key();
        let is_new = self.find(&key).is_none();
        let trouble = {
            let mut books = self.0.lock().unwrap();
            books.memos.push(memo);
            let trouble = books.troubles.pop_front();
            if is_new && !matches!(trouble, Some(Trouble::Busy(_) | Trouble::Declined)) {
                books.charges.push((key.clone(), cents));
            }
            trouble
        };
        match trouble {
            None => Ok(self.find(&key).unwrap()),
            Some(Trouble::Silence) => std::future::pending().await,
            Some(trouble) => Err(trouble),
        }
    }

    pub fn find(&self, key: &str) -> Option<Paid> {
        let books = self.0.lock().unwrap();
        let at = books.charges.iter().position(|(used, _)| used == key)?;
        Some(Paid { number: at + 1, cents: books.charges[at].1 })
    }

    /// The memo of each request that arrived.
    pub fn memos(&self) -> Vec<String> {
        self.0.lock().unwrap().memos.clone()
    }

    pub fn requests(&self) -> usize {
        self.memos().len()
    }

    pub fn charges(&self) -> usize {
        self.0.lock().unwrap().charges.len()
    }

    /// The tool `charge`, with no recovery.
    pub fn tool(&self) -> Tool<Write, Charge, Paid, Trouble> {
        let bank = self.clone();
        let run = move |Charge { cents, memo }| bank.clone().charge(cents, memo);
        Tool::write("charge", run).classify(sort).retry(AT_ONCE)
    }
}

pub struct Agent {
    pub ledger: Ledger,
    pub toolbox: Toolbox,
}

impl Agent {
    pub fn with<K, A, T, E>(tool: Tool<K, A, T, E>) -> Self
    where
        A: serde::de::DeserializeOwned + 'static,
        T: Serialize + 'static,
        E: Display + 'static,
    {
        Self::on(idem::open("memory:").unwrap(), tool)
    }

    pub fn on<K, A, T, E>(ledger: Ledger, tool: Tool<K, A, T, E>) -> Self
    where
        A: serde::de::DeserializeOwned + 'static,
        T: Serialize + 'static,
        E: Display + 'static,
    {
        Self { toolbox: Toolbox::new(&ledger).register(tool).unwrap(), ledger }
    }

    /// The first step of a new attempt at the same turn.
    pub fn attempt(&self) -> Step {
        self.ledger.turn("conversation", "turn").unwrap().step()
    }

    /// Makes one call, in a new attempt.
    pub async fn call(&self, tool: &str, arguments: impl Display) -> ToolResult {
        self.call_in(&self.attempt(), tool, arguments).await
    }

    pub async fn call_in(&self, step: &Step, tool: &str, arguments: impl Display) -> ToolResult {
        self.toolbox.dispatch(step, &[ToolCall::new("call_1", tool, arguments)]).await.remove(0)
    }

    /// Those that outlast a sweep, as a withdrawn provisional claim does not.
    pub async fn records(&self) -> Vec<Arc<Record>> {
        self.ledger.purge(|_| ()).await.unwrap();
        self.ledger.records(Query::default()).await.unwrap().items
    }
}

pub fn cents(cents: u64) -> Value {
    json!({"cents": cents})
}

pub fn statuses(results: &[ToolResult]) -> Vec<Status> {
    results.iter().map(|result| result.status).collect()
}
