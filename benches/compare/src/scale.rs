//! A large ledger against a small one: the cost of a call, memory, and the operator's commands.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use idem::{Key, Ledger, Query};

use crate::measure::Sample;
use crate::work::{CALLS_IN_A_CONVERSATION, agent, step_calls};

pub const CHILD_FLAG: &str = "--measure-ledger";
const FILLERS: usize = 250;

pub async fn run() -> Result<()> {
    let idem = build_command()?;
    let folder = tempfile::tempdir()?;
    let [small, large] = ["small.db", "large.db"].map(|name| folder.path().join(name));
    fill(&large, 200_000).await?;
    std::fs::copy(&large, &small)?;
    fill(&large, 800_000).await?;
    operate(&idem, &large, &small).await?;
    fill(&large, 1_000_000).await?;
    // What the filling left to be written must not slow the first measurement.
    for ledger in [&small, &large] {
        std::fs::File::open(ledger)?.sync_all()?;
    }

    // Each in a process of its own, whose peak memory is then that ledger's alone.
    let mut found = [[0.0; 3]; 2];
    const ROUNDS: u8 = 5;
    for _ in 0..ROUNDS {
        for (ledger, [one, many, memory]) in [&small, &large].into_iter().zip(&mut found) {
            let child = Command::new(std::env::current_exe()?)
                .arg(CHILD_FLAG)
                .arg(ledger)
                .stderr(Stdio::inherit())
                .output()?;
            let [with_one, with_many, peak]: [f64; 3] = serde_json::from_slice(&child.stdout)?;
            *one += with_one / f64::from(ROUNDS);
            *many += with_many / f64::from(ROUNDS);
            *memory = peak.max(*memory);
        }
    }
    println!(
        "\n{:<36}{:>10}{:>11}{:>11}",
        "SQLite, step keys, by records", "200,000", "2,000,000", "ratio"
    );
    for (at, name) in ["µs a call, 1 caller", "µs a call, 64 callers", "peak resident MiB"]
        .into_iter()
        .enumerate()
    {
        let [small, large] = found.map(|figures| figures[at]);
        println!("  {name:<34}{small:>10.1}{large:>11.1}{:>11.2}", large / small);
    }
    Ok(())
}

pub async fn measure_in_this_process(path: &str) -> Result<()> {
    let ledger = idem::open(path)?;
    let micros = |sample: Sample| 1e6 / sample.rate();
    let one = micros(step_calls(ledger.clone(), 1, Duration::from_secs(1)).await?);
    let many = micros(step_calls(ledger, 64, Duration::from_millis(500)).await?);
    println!(
        "[{one}, {many}, {}]",
        peak_mib(std::process::id()).context("no /proc on this system")?
    );
    Ok(())
}

pub fn peak_mib(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim_end_matches("kB");
    Some(kib.trim().parse::<f64>().ok()? / 1024.0)
}

/// Builds the `idem` command as `cargo install` would, and returns its path.
pub fn build_command() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let build =
        ["build", "--quiet", "--release", "--package", "idem-cli", "--target-dir", "target"];
    ensure!(
        Command::new(env!("CARGO")).args(build).current_dir(&root).status()?.success(),
        "idem-cli did not build"
    );
    Ok(root.join("target/release/idem"))
}

/// Adds `records` through real calls, one in ten thousand of which is left in doubt.
async fn fill(path: &Path, records: usize) -> Result<()> {
    eprintln!("adding {records} records");
    let ledger = idem::open(path)?;
    let mut fillers = tokio::task::JoinSet::new();
    for _ in 0..FILLERS {
        let mut call = agent(&ledger, CALLS_IN_A_CONVERSATION)?;
        fillers.spawn(async move {
            for _ in 0..records / FILLERS {
                call().await?;
            }
            anyhow::Ok(())
        });
    }
    for _ in 0..records / 10_000 {
        let lost = idem::run::<(), _>(Key::business("send_text", fastrand::u64(..))?, async || {
            bail!("no reply")
        });
        ensure!(ledger.scope(lost).await.is_err());
    }
    fillers.join_all().await.into_iter().collect()
}

async fn operate(idem: &Path, large: &Path, small: &Path) -> Result<()> {
    let (key, provider_key, conversation) = a_call_in(&idem::open(small)?).await?;
    let command = |ledger: &Path, words: &[&str]| {
        let mut command = Command::new(idem);
        command.args(words).arg("--ledger").arg(ledger).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    println!("\n{:<46}{:>11}{:>11}", "The command, on 1,000,000 records", "p50", "worst");
    let questions: [(&str, &[&str]); _] = [
        ("show KEY", &["show", &key[..12]]),
        ("show PROVIDER_KEY", &["show", &provider_key]),
        ("trace CONVERSATION", &["trace", &conversation]),
        ("list --state unknown", &["list", "--state", "unknown"]),
    ];
    for (name, words) in questions {
        let mut sample = Sample::default();
        for _ in 0..20 {
            let started = Instant::now();
            ensure!(command(large, words).status()?.success(), "`idem {name}` failed");
            sample.latencies.push(started.elapsed());
        }
        println!("  {name:<44}{:>11.1?}{:>11.1?}", sample.percentile(50), sample.percentile(100));
    }
    for (records, ledger) in [("200,000", small), ("1,000,000", large)] {
        let (started, mut export, mut peak) =
            (Instant::now(), command(ledger, &["audit"]).spawn()?, 0.0);
        while export.try_wait()?.is_none() {
            peak = peak_mib(export.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(20));
        }
        ensure!(export.wait()?.success(), "`idem audit` failed");
        println!("  audit of {records} records: {:.1?}, at most {peak:.1} MiB", started.elapsed());
    }
    Ok(())
}

/// A call's key, provider key and conversation.
async fn a_call_in(ledger: &Ledger) -> Result<(String, String, String)> {
    let mut query = Query::default();
    query.tool = Some("by_step".to_owned());
    let record = ledger.records(query).await?.items.pop().context("the ledger is empty")?;
    let conversation =
        record.origin().conversation.clone().context("a step key has a conversation")?;
    Ok((record.key().to_string(), record.provider_key(), conversation))
}
