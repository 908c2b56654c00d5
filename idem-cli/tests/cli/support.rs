use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use idem::store::{Clock, SqliteStore};
use idem::{Key, Ledger, Options, Step};
use idem_core::testing::TestClock;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const IDEM: &str = env!("CARGO_BIN_EXE_idem");
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

/// A ledger on disk, whose writer's clock a test can set back.
pub struct Desk {
    pub ledger: Ledger,
    pub clock: TestClock,
    pub folder: TempDir,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), TestClock::new());
        let store = SqliteStore::builder(folder.path().join("ledger.db")).clock(clock.clone());
        let options = Options::new().sweep_every(None).lease(HOUR);
        Self { ledger: Ledger::new(store.open().unwrap(), options).unwrap(), clock, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes calls as if it were `span` earlier.
    pub fn ago<T>(&self, span: Duration, calls: impl FnOnce() -> T) -> T {
        self.clock.rewind(span);
        let made = calls();
        self.ledger.flush_blocking();
        self.clock.advance(span);
        made
    }

    /// Makes calls as if it were this RFC 3339 time.
    pub fn at<T>(&self, time: &str, calls: impl FnOnce() -> T) -> T {
        let time = time.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        self.ago(self.clock.now().since(time.into()).unwrap(), calls)
    }

    /// The first step of a new attempt.
    pub fn step(&self, conversation: &str, turn: &str) -> Step {
        self.ledger.turn(conversation, turn).unwrap().step()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.ledger.flush_blocking();
        let mut command = Command::new(IDEM);
        command.args(args).current_dir(self.folder.path()).env_clear();
        command.env("IDEM_LEDGER", "ledger.db").env("TZ", "UTC");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn idem(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args), b"")
    }

    pub fn json(&self, args: &[&str]) -> Value {
        self.idem(&[args, &["--json"]].concat()).exits(0).json()
    }

    /// The business keys that `list` finds.
    pub fn listed(&self, filters: &[&str]) -> Vec<String> {
        let found = self.json(&[&["list"], filters].concat());
        column(&found["records"], "business_key")
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in:\n{}", self.out);
        self
    }

    #[track_caller]
    pub fn remarks(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in:\n{}", self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn column(rows: &Value, field: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

pub fn refund_key(order: &str) -> Key {
    Key::business("refund", order).unwrap()
}

/// A refund that succeeds or replays. Returns its key.
pub fn refund(ledger: &Ledger, order: &str) -> String {
    ledger.call(refund_key(order)).run_blocking(|| Ok::<_, String>("re_1".to_owned())).unwrap();
    ledger.key_id(&refund_key(order)).unwrap().to_string()
}

/// A refund whose reply is lost. Returns its key.
pub fn lose_refund(ledger: &Ledger, order: &str) -> String {
    let lost = ledger.call(refund_key(order)).run_blocking(|| Err::<(), _>("timed out".to_owned()));
    assert_eq!(lost.unwrap_err(), "timed out");
    ledger.key_id(&refund_key(order)).unwrap().to_string()
}

/// A step-keyed charge with this body. Returns the key on its receipt.
pub fn charge(step: &Step, cents: u64, body: impl FnOnce() -> Result<(), String>) -> String {
    let key = Key::step("charge", json!({ "cents": cents })).unwrap();
    let _ = step.scope_blocking(|| idem::blocking::run(key, body));
    step.receipts().last().unwrap().key.to_string()
}

pub fn succeed() -> Result<(), String> {
    Ok(())
}

pub fn time_out() -> Result<(), String> {
    Err("timed out".to_owned())
}
