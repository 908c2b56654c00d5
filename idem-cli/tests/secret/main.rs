//! A `secret` argument is found nowhere: not in what idem stores, logs, counts, returns or prints.
//!
//! Each place must also show something that is no secret, so that an empty search cannot pass.

mod planted;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, bail};
use idem::agent::{Notice, Tool, ToolCall, Toolbox};
use idem::blocking::block_on;
use idem::{Ledger, Outcome, Query, Receipt, Record, Run, State, Step, Verdict, idempotent};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::FmtSpan;

/// Every secret has this inside it, and it reads the same however the rest is escaped.
const MARK: &str = "hunter2";
const SECRET: &str = "a \"quoted\\\" hunter2";
const OTHER_SECRET: &str = "another hunter2";
const PIN: u64 = 9_081_726_354_091;

/// An ordinary argument, which goes wherever a secret would if it were not one.
const CONTROL: &str = "plain-sight";
const CONVERSATION: &str = "conversation-42";

#[idempotent]
fn charge(#[idem(secret)] card: &str, memo: &str) -> Result<usize> {
    Ok(card.len() + memo.len())
}

#[idempotent]
fn redeem(#[idem(key, secret)] voucher: &str, #[idem(secret)] pin: u64, memo: &str) -> Result<()> {
    assert!(!voucher.is_empty() && pin > 0 && !memo.is_empty());
    Ok(())
}

#[idempotent(approval)]
fn repay(#[idem(key)] order: u8, #[idem(secret)] card: &str, memo: &str) -> Result<usize> {
    Ok(usize::from(order) + card.len() + memo.len())
}

#[derive(Debug, Deserialize, Serialize)]
struct Card {
    number: String,
    pin: u64,
}

#[derive(Deserialize, idem::Args)]
struct Payment {
    #[idem(secret)]
    card: Card,
    memo: String,
}

async fn pay(payment: Payment) -> Result<()> {
    bail!("{:?} was refused for {}", payment.card, payment.memo)
}

#[idempotent(verify = find_wire)]
fn wire(#[idem(skip)] bank: &str, #[idem(secret)] account: &str, memo: &str) -> Result<()> {
    bail!("{bank} did not answer for {account}, {account:?} or {memo}")
}

fn find_wire(bank: &str, first: &Run) -> Result<Verdict<()>> {
    let (memo, account) = (first.arg::<String>("memo")?, first.arg::<String>("account"));
    bail!("{bank} cannot find {SECRET} for {memo}: {account:?} {first:?}")
}

#[idempotent(resumable)]
fn checkout(#[idem(secret)] card: &str, memo: &str) -> Result<()> {
    block_on(idem::part("charge", async || {
        idem::part("authorise", async || -> Result<()> { bail!("{card} timed out for {memo}") })
            .await
    }))
}

/// The text of each place where a secret could be.
#[derive(Default)]
struct Places(BTreeMap<String, String>);

impl Places {
    fn add(&mut self, place: &str, text: impl AsRef<[u8]>) {
        let text = String::from_utf8_lossy(text.as_ref());
        self.0.entry(place.to_owned()).or_default().push_str(&text);
    }

    fn add_receipt(&mut self, receipt: &Receipt) {
        self.add("receipts", format!("{receipt:?}"));
        self.add("notices", format!("{:?}", Notice::of(receipt)));
        if let Some(error) = &receipt.error {
            self.add("errors (Display)", format!("{:#}", anyhow::Error::from(error.clone())));
            self.add("errors (Debug)", format!("{error:?}"));
        }
    }

    fn add_files(&mut self, ledger: &Path) -> Result<()> {
        for suffix in ["", "-wal", "-shm"] {
            let path = PathBuf::from(format!("{}{suffix}", ledger.display()));
            if path.exists() {
                self.add(if suffix == "-wal" { "the log" } else { "the file" }, fs::read(path)?);
            }
        }
        Ok(())
    }

    /// Runs a subcommand, which must succeed, and returns what it printed.
    fn add_output(&mut self, ledger: &Path, arguments: &[&str]) -> Result<String> {
        let mut idem = Command::new(env!("CARGO_BIN_EXE_idem"));
        idem.env_clear()
            .envs((arguments == ["rekey"]).then(|| ("IDEM_ENCRYPTION_KEY", "k".repeat(32))));
        let output = idem.env("IDEM_LEDGER", ledger).args(arguments).output()?;
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        self.add(&format!("idem {}", arguments[0]), &printed);
        Ok(printed)
    }

    fn assert_no_secret(&self, planted: &[String]) {
        for (place, text) in &self.0 {
            let control = match place.as_str() {
                "spans" | "checkpoint" | "idem erase" => CONVERSATION,
                "metrics" | "idem stats" => "redeem",
                "idem resolve" => "failed",
                "idem purge" => "deleted",
                "idem verify" => "damage",
                "idem backup" => "copy",
                "idem restore" => "marked",
                "idem rekey" => "Encrypted",

                "idem token" => "operator",
                "idem check" => "pay",
                "idem completions" | "idem help" => "resolve",
                _ => CONTROL,
            };
            assert!(text.contains(control), "{control:?} is missing from {place}: {text:.2000}");
            // However often it was escaped.
            let text = text.replace('\\', "");
            for secret in
                [MARK, &PIN.to_string()].into_iter().chain(planted.iter().map(String::as_str))
            {
                let leak = text.find(secret).map(|at| {
                    &text[text.floor_char_boundary(at.saturating_sub(300))..at + secret.len()]
                });
                assert_eq!(leak, None, "a secret is in {place}");
            }
        }
    }
}

/// Takes secrets through each way that a call can end. A tool's own error, which goes to its first
/// caller unchanged, is the one thing that is not kept.
fn make_calls(ledger: &Ledger, places: &mut Places) -> Result<()> {
    let toolbox = Toolbox::new(ledger).register(Tool::write("pay", pay))?;
    let payment = |pin| json!({"card": {"number": SECRET, "pin": pin}, "memo": CONTROL});
    let mut attempt = |calls: &dyn Fn(&Step), expected: &[Outcome]| -> Result<()> {
        let turn = ledger.turn(CONVERSATION, "message-7")?;
        let step = turn.step();
        step.scope_blocking(|| calls(&step));
        step.acknowledge();
        let receipts = step.receipts();
        assert_eq!(receipts.iter().map(|receipt| receipt.outcome).collect::<Vec<_>>(), expected);
        receipts.iter().for_each(|receipt| places.add_receipt(receipt));
        places.add("checkpoint", serde_json::to_string(&turn.checkpoint())?);
        places.add("checkpoint", format!("{:?} {turn:?} {step:?}", turn.checkpoint()));
        Ok(())
    };
    use Outcome::{AwaitingApproval, Conflict, Errored, Held, Ran, Replayed, Unknown};
    attempt(&|_| drop(charge(SECRET, CONTROL)), &[Ran])?;
    attempt(&|_| drop(charge(SECRET, CONTROL)), &[Replayed])?;
    attempt(&|_| drop(charge(OTHER_SECRET, CONTROL)), &[Held])?;
    attempt(&|_| drop(redeem(SECRET, PIN, CONTROL)), &[Ran])?;
    attempt(&|_| drop(redeem(SECRET, PIN * 10, CONTROL)), &[Conflict])?;
    attempt(&|_| drop(wire("the bank", SECRET, CONTROL)), &[Errored])?;
    attempt(&|_| drop(wire("the bank", SECRET, CONTROL)), &[Unknown])?;
    attempt(&|_| drop(checkout(SECRET, CONTROL)), &[Errored; 3])?;
    attempt(&|_| drop(checkout(SECRET, CONTROL)), &[Unknown, Errored])?;
    for order in 0..4 {
        attempt(&|_| drop(repay(order, SECRET, CONTROL)), &[AwaitingApproval])?;
    }

    // It fails, is then in doubt, and at last has a secret of the wrong type.
    for pin in [json!(PIN), json!(PIN), json!(SECRET)] {
        let step = ledger.turn(CONVERSATION, "message-7")?.step();
        for answer in toolbox.dispatch_blocking(&step, &[ToolCall::new("1", "pay", payment(pin))]) {
            assert!(answer.is_error());
            places.add("tool messages", format!("{} {answer:?}", answer.content()));
        }
    }
    let recap = block_on(ledger.recap(CONVERSATION, "message-7"))?;
    places.add("recap", format!("{recap} {recap:?}"));
    Ok(())
}

fn start(ledger: &Path, arguments: &[&str]) -> Result<Child> {
    let mut idem = Command::new(env!("CARGO_BIN_EXE_idem"));
    idem.env("IDEM_LEDGER", ledger).args(arguments);
    Ok(idem.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn search_the_server(path: &Path, records: &[Arc<Record>], places: &mut Places) -> Result<()> {
    let created = places
        .add_output(path, &["token", "create", "--namespace", "default", "--role", "operator"])?;
    places.add_output(path, &["token", "list"])?;
    let token = created.lines().next().unwrap();

    let mut server = start(path, &["serve", "--listen", "127.0.0.1:0"])?;
    let mut ask = || {
        let mut listening = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut listening)?;
        let address = listening.split_once("http://").unwrap_or_default().1.trim();
        let api =
            ["/v1/records?limit=1000", "/v1/history?limit=1000", "/metrics"].map(str::to_owned);
        let pages = [
            "/".to_owned(),
            "/ui/search".to_owned(),
            "/ui/outage".to_owned(),
            "/ui/approvals".to_owned(),
            format!("/ui/effects?of={CONVERSATION}"),
            format!("/ui/conversation?id={CONVERSATION}"),
        ];
        let of_records = records.iter().map(|record| format!("/ui/records/{}", record.key()));
        for route in api.into_iter().chain(pages).chain(of_records) {
            let mut socket = TcpStream::connect(address)?;
            let headers = format!(
                "Host: {address}\r\nAuthorization: Bearer {token}\r\nCookie: idem_session=a.{token}\r\nConnection: close"
            );
            write!(socket, "GET {route} HTTP/1.1\r\n{headers}\r\n\r\n")?;
            let mut answer = String::new();
            socket.read_to_string(&mut answer)?;
            anyhow::ensure!(answer.starts_with("HTTP/1.1 200"), "{route}: {answer}");
            places
                .add(if answer.contains("text/html") { "the page" } else { "idem serve" }, answer);
        }
        anyhow::Ok(())
    };
    let asked = ask();
    server.kill()?;
    asked?;
    places.add("idem serve", server.wait_with_output()?.stderr);
    Ok(())
}

fn search_the_local_page(path: &Path, places: &mut Places) -> Result<()> {
    let (mut ui, mut url, mut page) = (start(path, &["ui"])?, String::new(), String::new());
    let mut ask = || {
        BufReader::new(ui.stdout.as_mut().unwrap()).read_line(&mut url)?;
        let (address, root) =
            url.trim().trim_start_matches("http://").split_once('/').unwrap_or_default();
        let mut socket = TcpStream::connect(address)?;
        write!(
            socket,
            "GET /{root}ui/search HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n"
        )?;
        socket.read_to_string(&mut page)
    };
    let asked = ask();
    ui.kill()?;
    asked?;
    assert!(page.contains("redeem"), "{page}");
    places.add("idem ui", [page.into_bytes(), ui.wait_with_output()?.stderr].concat());
    Ok(())
}

/// Has one tool, and fails every call with an error that quotes its arguments.
const MCP_SERVER: &str = r#"
import json, sys
for request in map(json.loads, sys.stdin):
    schema = {"type": "object", "properties": {"card": {}, "memo": {}}}
    if request["method"] == "tools/call":
        answer = {"error": {"code": -32603, "message": json.dumps(request["params"]["arguments"])}}
    elif request["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": "pay", "inputSchema": schema}]}}
    elif request["method"] == "initialize":
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
    else:
        answer = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

fn search_the_proxy(path: &Path, places: &mut Places) -> Result<()> {
    let config = path.with_file_name("idem.toml");
    fs::write(&config, "[tools.pay]\nkind = 'write'\nsecret = 'card'\n")?;
    let params = json!({"name": "pay", "arguments": {"card": SECRET, "memo": CONTROL}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    for (subcommand, input) in [("check", String::new()), ("mcp", format!("{call}\n"))] {
        let config = config.to_str().unwrap();
        let mut idem =
            start(path, &[subcommand, "--config", config, "--", "python3", "-c", MCP_SERVER])?;
        idem.stdin.as_mut().unwrap().write_all(input.as_bytes())?;
        let output = idem.wait_with_output()?;
        assert!(output.status.success(), "{output:?}");
        places.add(&format!("idem {subcommand}"), [output.stdout, output.stderr].concat());
    }
    Ok(())
}

fn run_every_subcommand(path: &Path, places: &mut Places) -> Result<()> {
    let records = block_on(idem::open(path)?.records(Query::default()))?.items;
    let mut in_doubt = records.iter().filter(|record| record.state() == State::Unknown);
    let mut waiting = records.iter().filter(|record| record.state() == State::AwaitingApproval);
    let redeemed = records.iter().find(|record| record.tool() == "redeem").unwrap();
    for (round, format) in [None, Some("--json")].into_iter().enumerate() {
        let copy = path.with_file_name(format!("copy-{round}.db"));
        let mut idem =
            |arguments: &[&str]| places.add_output(path, &[arguments, format.as_slice()].concat());
        idem(&["list"])?;
        for record in &records {
            idem(&["show", &record.key().to_string()])?;
        }
        idem(&["trace", CONVERSATION])?;
        idem(&["effects", CONVERSATION])?;
        let plan = path.with_file_name(format!("plan-{round}"));
        idem(&["outage", "plan", plan.to_str().unwrap(), "--as", "failed"])?;
        idem(&["stats"])?;
        idem(&["verify"])?;
        let audit = idem(&["audit"])?;
        assert!(audit.contains("cannot find [secret]") && audit.contains("[secret] timed out"));
        let key = in_doubt.next().unwrap().key().to_string();
        idem(&["resolve", &key, "--failed", "--by", "on-call", "--reason", "asked the bank"])?;
        for verb in ["approve", "deny"] {
            let key = waiting.next().unwrap().key().to_string();
            idem(&[verb, &key, "--request", "1", "--by", "on-call", "--reason", "read it"])?;
        }
        idem(&["confirm", &redeemed.provider_key(), "--done"])?;
        idem(&["purge", "--dry-run"])?;
        idem(&["purge"])?;
        idem(&["backup", copy.to_str().unwrap()])?;
        places.add("a backup", fs::read(copy)?);
        places.add("a plan", fs::read(plan)?);
    }
    let key = redeemed.key().to_string();
    places
        .add_output(path, &["reopen", &key, "--by", "on-call", "--reason", "a gift", "--json"])?;
    places.add_output(path, &["completions", "bash"])?;
    for record in in_doubt {
        let key = record.key().to_string();
        places.add_output(path, &["resolve", &key, "--done", "--reason", "asked the bank"])?;
    }
    search_the_server(path, &records, places)?;
    search_the_local_page(path, places)?;
    search_the_proxy(path, places)?;
    places.add_files(path)?;
    places.add_output(path, &["erase", CONVERSATION])?;
    places.add_output(path, &["restore", "--mark"])?;
    places.add_output(path, &["rekey"])?;

    let help = places.add_output(path, &["help"])?;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed: BTreeSet<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    let run: BTreeSet<_> =
        places.0.keys().filter_map(|place| place.strip_prefix("idem ")).collect();
    assert_eq!(run, listed, "a subcommand was not searched");
    Ok(())
}

#[test]
fn a_secret_argument_is_found_nowhere() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, spans) = (folder.path().join("ledger.db"), folder.path().join("spans.log"));
    let subscriber = tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE);
    subscriber.with_span_events(FmtSpan::FULL).with_writer(fs::File::create(&spans)?).init();
    let metrics = PrometheusBuilder::new().install_recorder()?;

    let (ledger, mut places) = (idem::open(&path)?, Places::default());
    make_calls(&ledger, &mut places)?;
    places.add_files(&path)?;
    assert!(places.0.contains_key("the log"));
    // Reading its files has released this process's locks on them.
    drop(ledger);
    run_every_subcommand(&path, &mut places)?;
    let planted = planted::everywhere(&path.with_file_name("planted.db"), &mut places)?;
    places.add("spans", fs::read(spans)?);
    places.add("metrics", metrics.render());
    places.assert_no_secret(&planted);
    Ok(())
}
