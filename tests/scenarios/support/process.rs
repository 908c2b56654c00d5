//! Real child processes: this binary again, spoken to over its standard streams.

use std::env;
use std::path::PathBuf;
use std::process::Stdio;

use idem::{Ledger, Options, Step};
use idem_core::testing::TestClock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use super::{Result, Service, options};

const ORDERS_VARIABLE: &str = "IDEM_SCENARIO_ORDERS";
/// Tells a child's own words from the test runner's.
const MARK: &str = "child says: ";

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub location: String,
    pub namespace: String,
    pub folder: PathBuf,
    pub role: serde_json::Value,
}

/// A child, as its parent sees it. Dropping it kills it.
pub struct Child {
    process: tokio::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(super) fn spawn(test: &str, orders: &Orders, token: Option<&str>) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--include-ignored", "--nocapture"])
            .env(ORDERS_VARIABLE, serde_json::to_string(orders).unwrap())
            .envs(token.map(|token| ("IDEM_TOKEN", token)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// The next thing that it says.
    pub async fn hear<T: DeserializeOwned>(&mut self) -> T {
        loop {
            let line = self.output.next_line().await.unwrap().expect("the child ended early");
            if let Some((_, said)) = line.split_once(MARK) {
                return serde_json::from_str(said).unwrap();
            }
        }
    }

    /// Returns once it is in [`Process::wait_for_parent`].
    pub async fn is_waiting(&mut self) {
        self.hear::<()>().await;
    }

    pub async fn release(&mut self) {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    }

    /// The last thing that it says, before it exits cleanly.
    pub async fn report<T: DeserializeOwned>(mut self) -> T {
        let report = self.hear().await;
        assert!(self.process.wait().await.unwrap().success());
        report
    }

    /// Sends SIGKILL, and waits until it is dead.
    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
        let status = self.process.wait().await.unwrap();
        assert!(!status.success());
        #[cfg(unix)]
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(9));
    }
}

/// A child, as it sees itself. Its ledgers run on the system clock.
pub struct Process {
    pub api: Service,
    orders: Orders,
}

impl Process {
    pub fn if_child() -> Option<Self> {
        let orders: Orders = serde_json::from_str(&env::var(ORDERS_VARIABLE).ok()?).unwrap();
        Some(Self { api: Service::open(&orders.folder, TestClock::new()), orders })
    }

    pub fn role<T: DeserializeOwned>(&self) -> T {
        T::deserialize(&self.orders.role).unwrap()
    }

    pub fn location(&self) -> &str {
        &self.orders.location
    }

    pub fn open(&self, options: Options) -> Result<Ledger> {
        Ok(idem::open_with(self.location(), options)?.namespace(&self.orders.namespace)?)
    }

    /// The first step of a fresh attempt at the turn of [`Worker::attempt`](super::Worker::attempt).
    pub fn step(&self) -> Result<Step> {
        self.step_with(options())
    }

    pub fn step_with(&self, options: Options) -> Result<Step> {
        Ok(self.open(options)?.turn("conversation-1", "message-1")?.step())
    }

    pub fn say(&self, words: impl Serialize) {
        println!("{MARK}{}", serde_json::to_string(&words).unwrap());
    }

    /// Blocks until [`Child::release`].
    pub fn wait_for_parent(&self) {
        self.say(());
        std::io::stdin().lines().next().expect("the parent has gone").unwrap();
    }
}
