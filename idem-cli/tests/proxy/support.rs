//! Each test plays both the client and the server, so it decides the order of every message.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

pub use serde_json::{Value, json};

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// The proxy's child: it joins its standard streams to two named pipes that the test holds.
pub const BRIDGE: &str = "cat said & exec cat >heard";

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn configured(toml: &str) -> Self {
        let folder = Self::new();
        fs::write(folder.path("idem.toml"), toml).unwrap();
        folder
    }

    pub fn idem(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_idem"));
        command.current_dir(&self.0).env_clear().env("PATH", env!("PATH"));
        command.env("HOME", self.0.path()).env("IDEM_LEDGER", "ledger.db").args(args);
        command
    }

    /// Starts `idem`, with the test as its client.
    pub fn spawn(&self, command: &mut Command) -> (Program, Peer) {
        let log = self.path("stderr");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log).unwrap());
        let mut child = command.spawn().unwrap();
        let client = Peer::new(child.stdout.take().unwrap(), child.stdin.take().unwrap());
        (Program { child, log }, client)
    }

    /// Starts `idem`, with the test as its server too.
    pub fn bridge(&self, command: &mut Command, script: &str) -> Session {
        let pipes = ["said", "heard"].map(|name| self.path(name));
        pipes.iter().for_each(|pipe| drop(fs::remove_file(pipe)));
        assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
        let (program, client) = self.spawn(command.args(["--", "sh", "-c", script]));
        let (opened, server) = mpsc::channel();
        thread::spawn(move || {
            let said = File::create(&pipes[0]).unwrap();
            let _ = opened.send(Peer::new(File::open(&pipes[1]).unwrap(), said));
        });
        let server = server.recv_timeout(DEADLINE).unwrap_or_else(|_| panic!("{}", program.log()));
        Session { program, client, server }
    }

    pub fn unlisted(&self, options: &[&str]) -> Session {
        self.bridge(self.idem(&["mcp"]).args(options), BRIDGE)
    }

    /// A proxy that has seen the list of tools.
    pub fn proxy(&self, options: &[&str]) -> Session {
        self.unlisted(options).listed()
    }

    pub fn states(&self) -> Vec<String> {
        let listed = self.idem(&["list", "--json"]).output().unwrap();
        let listed: Value = serde_json::from_slice(&listed.stdout).unwrap();
        let records = listed["records"].as_array().unwrap();
        records.iter().map(|record| record["state"].as_str().unwrap().to_owned()).collect()
    }
}

pub struct Program {
    child: Child,
    log: PathBuf,
}

impl Program {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let tries = std::iter::repeat_with(|| {
        found().or_else(|| {
            thread::sleep(DEADLINE / 6000);
            None
        })
    });
    tries.take(6000).flatten().next().expect("it never happened")
}

pub struct Peer {
    heard: mpsc::Receiver<String>,
    output: Option<Box<dyn Write + Send>>,
}

impl Peer {
    fn new(input: impl Read + Send + 'static, output: impl Write + Send + 'static) -> Self {
        let (lines, heard) = mpsc::channel();
        thread::spawn(move || {
            let mut input = BufReader::new(input).split(b'\n').map_while(Result::ok);
            input.try_for_each(|line| lines.send(String::from_utf8(line).unwrap()))
        });
        Self { heard, output: Some(Box::new(output)) }
    }

    pub fn say(&mut self, line: impl ToString) {
        self.output.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    pub fn hear_line(&self) -> String {
        self.heard.recv_timeout(DEADLINE).unwrap()
    }

    pub fn hear(&self) -> Value {
        serde_json::from_str(&self.hear_line()).unwrap()
    }

    /// All that comes until the stream ends.
    pub fn rest(&self) -> Vec<String> {
        std::iter::from_fn(|| self.heard.recv_timeout(DEADLINE).ok()).collect()
    }

    #[track_caller]
    pub fn expect(&self, method: &str) -> Value {
        let request = self.hear();
        assert_eq!(request["method"], method, "{request}");
        request
    }

    pub fn answer(&mut self, request: &Value, result: Value) {
        self.say(reply(request, result));
    }

    pub fn hang_up(&mut self) {
        self.output = None;
    }
}

pub struct Session {
    pub program: Program,
    pub client: Peer,
    pub server: Peer,
}

impl Session {
    pub fn listed(mut self) -> Self {
        self.list(tools());
        self
    }

    /// Returns what the client hears of the server's `tools`.
    pub fn list(&mut self, tools: Value) -> Value {
        self.client.say(request(0, "tools/list", json!({})));
        let listing = self.server.expect("tools/list");
        self.server.answer(&listing, tools);
        self.client.hear()["result"].take()
    }

    /// Checks that a request and its reply are the next lines that each side hears, unchanged.
    #[track_caller]
    pub fn passes(&mut self, request: Value, result: Value) {
        self.client.say(&request);
        assert_eq!(self.server.hear(), request);
        self.server.answer(&request, result.clone());
        assert_eq!(self.client.hear(), reply(&request, result));
    }

    /// Checks that neither side has anything unread, and that the proxy has read all that was said.
    #[track_caller]
    pub fn is_quiet(&mut self) {
        self.passes(request(999, "ping", json!({})), json!({}));
    }

    /// Starts a charge, and returns it as the server heard it.
    #[track_caller]
    pub fn start_charge(&mut self, id: u64) -> Value {
        self.client.say(charge(id));
        self.server.expect("tools/call")
    }

    #[track_caller]
    pub fn charge_runs(&mut self, id: u64, receipt: &str) {
        let heard = self.start_charge(id);
        self.server.answer(&heard, text(receipt));
        assert_eq!(self.client.hear(), reply(&charge(id), text(receipt)));
    }

    /// Checks that a charge is held, and that it then runs with its pass, which the server does not see.
    #[track_caller]
    pub fn charge_runs_with_a_pass(&mut self, id: u64, receipt: &str) {
        self.client.say(charge(id));
        let (labels, mut second) = (self.client.hear()["result"]["_meta"].take(), charge(id));
        assert_eq!(labels["idem/outcome"], "held");
        second["params"]["arguments"]["idem_pass"] = labels["idem/pass"].clone();
        self.client.say(second);
        let heard = self.server.expect("tools/call");
        assert_eq!(heard["params"], charge(id)["params"]);
        self.server.answer(&heard, text(receipt));
        assert_eq!(self.client.hear(), reply(&charge(id), text(receipt)));
    }

    #[track_caller]
    pub fn charge_replays(&mut self, id: u64, receipt: &str) {
        self.client.say(charge(id));
        assert_replay(&self.client.hear(), id, receipt);
        self.is_quiet();
    }

    #[track_caller]
    pub fn charge_is_in_doubt(&mut self, id: u64) {
        self.client.say(charge(id));
        let notice = self.client.hear();
        assert_eq!((&notice["id"], &notice["result"]["isError"]), (&json!(id), &json!(true)));
        self.is_quiet();
    }

    /// Closes the proxy's input, and returns its standard error.
    pub fn end(mut self) -> String {
        self.client.hang_up();
        assert_eq!(self.server.rest(), [""; 0]);
        self.server.hang_up();
        assert_eq!(self.program.exit_code(), Some(0));
        self.program.log()
    }
}

#[track_caller]
pub fn assert_replay(reply: &Value, id: u64, receipt: &str) {
    let content = reply["result"]["content"].as_array().unwrap_or_else(|| panic!("{reply}"));
    assert_eq!(
        (&reply["id"], &reply["result"]["_meta"]["idem/outcome"]),
        (&json!(id), &json!("replayed")),
        "{reply}"
    );
    assert!(content.iter().any(|block| block["text"] == receipt), "{reply}");
}

#[track_caller]
pub fn assert_failure(reply: &Value, id: u64) {
    assert_eq!(reply["id"], id, "{reply}");
    assert!(reply["error"].is_object() || reply["result"]["isError"] == true, "{reply}");
}

pub fn tools() -> Value {
    let cents = json!({ "type": "integer", "x-mcp-header": "Cents" });
    json!({ "tools": [
        { "name": "balance", "inputSchema": {}, "annotations": { "readOnlyHint": true } },
        { "name": "charge", "inputSchema": { "type": "object", "properties": { "cents": cents } } },
    ] })
}

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params })
}

pub fn reply(request: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
}

pub fn charge(id: u64) -> Value {
    request(id, "tools/call", json!({ "name": "charge", "arguments": { "cents": 4000 } }))
}

pub fn balance(id: u64) -> Value {
    request(id, "tools/call", json!({ "name": "balance" }))
}

pub fn cancel(id: u64) -> Value {
    notification("cancelled", json!({ "requestId": id }))
}

pub fn text(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

/// What every request of 2026-07-28 carries.
pub fn stateless_meta() -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    })
}
