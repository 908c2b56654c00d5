//! What `idem mcp` adds to a call: a server that does nothing, reached directly and through it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::measure::{ROUND, ROUNDS, Sample};
use crate::scale::build_command;
use crate::sqlite::{floor_calls, open_floor};
use crate::work::{Order, result};

/// Makes this program the server.
pub const SERVER_FLAG: &str = "--mcp-server";

/// A reply's delivery is recorded after it is sent, and a write that follows at once waits for that.
const PAUSE: Duration = Duration::from_millis(3);

pub fn run() -> Result<()> {
    let (folder, this) = (tempfile::tempdir()?, std::env::current_exe()?);
    let mut direct = Client::start(Command::new(&this).arg(SERVER_FLAG))?;
    let mut proxy = Command::new(build_command()?);
    proxy.args(["mcp", "--ledger"]).arg(folder.path().join("idem.db"));
    let mut proxied = Client::start(proxy.arg("--").arg(&this).arg(SERVER_FLAG))?;
    let mut floor = open_floor(&folder.path().join("floor.db"))?;

    let mut samples: [Sample; 8] = Default::default();
    for round in 0..=ROUNDS {
        let measured = [
            direct.calls("read", Duration::ZERO)?,
            proxied.calls("read", Duration::ZERO)?,
            direct.calls("write", Duration::ZERO)?,
            proxied.calls("write", Duration::ZERO)?,
            floor_calls(&mut floor, 1, ROUND)?,
            direct.calls("write", PAUSE)?,
            proxied.calls("write", PAUSE)?,
            paused_floor(&mut floor)?,
        ];
        // The first round only warms up.
        if round > 0 {
            samples.iter_mut().zip(measured).for_each(|(sample, more)| sample.add(more));
        }
    }
    direct.stop()?;
    proxied.stop()?;

    let [read, proxied_read, write, proxied_write, floor, lone, proxied_lone, lone_floor] =
        samples.map(|sample| [sample.percentile(50), sample.percentile(99)]);
    let minus = |a: [Duration; 2], b: [Duration; 2]| [0, 1].map(|at| a[at].saturating_sub(b[at]));
    println!("\n{:<36}{:>11}{:>11}", "MCP proxy, 1 caller", "p50", "p99");
    for (name, [p50, p99]) in [
        ("read, direct", read),
        ("read, added by the proxy", minus(proxied_read, read)),
        ("write, direct", write),
        ("write, added by the proxy", minus(proxied_write, write)),
        ("floor: two syncs", floor),
        ("write, added beyond the floor", minus(minus(proxied_write, write), floor)),
        ("after a pause: write, added", minus(proxied_lone, lone)),
        ("after a pause: floor", lone_floor),
        ("after a pause: beyond the floor", minus(minus(proxied_lone, lone), lone_floor)),
    ] {
        println!("  {name:<34}{p50:>11.2?}{p99:>11.2?}");
    }
    Ok(())
}

fn paused_floor(floor: &mut rusqlite::Connection) -> Result<Sample> {
    let (started, mut sample) = (Instant::now(), Sample::default());
    while started.elapsed() < ROUND {
        std::thread::sleep(PAUSE);
        // Less than a call takes, so it makes one.
        sample.add(floor_calls(floor, 1, Duration::from_micros(100))?);
    }
    Ok(sample)
}

pub fn serve() -> Result<()> {
    let tools = json!({ "tools": [
        { "name": "read", "inputSchema": {}, "annotations": { "readOnlyHint": true } },
        { "name": "write", "inputSchema": {} },
    ] });
    let done = json!({ "content": [{ "type": "text", "text": result() }] });
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = if request["method"] == "tools/list" { &tools } else { &done };
        let reply = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
        std::io::stdout().write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}

struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    next_id: u64,
}

impl Client {
    fn start(command: &mut Command) -> Result<Self> {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(server.stdout.take().context("no stdout")?);
        Ok(Self { server, replies, next_id: 0 })
    }

    /// One round of calls, each with new arguments.
    fn calls(&mut self, tool: &str, pause: Duration) -> Result<Sample> {
        let stdin = self.server.stdin.as_mut().context("no stdin")?;
        let (started, mut latencies) = (Instant::now(), Vec::new());
        while started.elapsed() < ROUND {
            self.next_id += 1;
            let arguments: Value = serde_json::from_str(&Order::random().json())?;
            let request = json!({
                "jsonrpc": "2.0",
                "id": self.next_id,
                "method": "tools/call",
                "params": { "name": tool, "arguments": arguments },
            });
            let (request, mut reply) = (format!("{request}\n"), String::new());
            std::thread::sleep(pause);
            let before = Instant::now();
            stdin.write_all(request.as_bytes())?;
            self.replies.read_line(&mut reply)?;
            latencies.push(before.elapsed());
            let reply: Value = serde_json::from_str(&reply)?;
            let content = json!([{ "type": "text", "text": result() }]);
            ensure!(reply["result"]["content"] == content, "the call did not run: {reply}");
        }
        Ok(Sample { latencies, elapsed: started.elapsed() })
    }

    fn stop(mut self) -> Result<()> {
        ensure!(self.server.wait()?.success(), "the server or the proxy failed");
        Ok(())
    }
}
