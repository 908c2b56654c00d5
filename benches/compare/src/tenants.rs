//! A quiet tenant of `idem serve`, beside one that sends as much as it can.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use idem::{Key, Ledger, Options, State};

use crate::measure::Sample;
use crate::served::Served;

const PHASE: Duration = Duration::from_secs(12);
/// A fifth of the default, so that a phase has many chances to lose it.
const LEASE: Duration = Duration::from_secs(2);
/// The quiet tenant starts a call this often, and a call's time counts from when it was due.
const PERIOD: Duration = Duration::from_millis(20);
const LARGEST: usize = (16 << 20) - 100;
/// Clients, the bytes of each one's arguments, and whether they only replay one call that has them.
const LOADS: [(usize, usize, bool); 5] = [
    (6, LARGEST, false),
    (128, LARGEST, false),
    (128, LARGEST, true),
    (128, 200 << 10, false),
    (128, 100, false),
];

pub async fn run() -> Result<()> {
    println!(
        "\n{:<40}{:>10}{:>8}{:>11}{:>10}  its answers",
        "A quiet tenant, beside", "median", "ratio", "p99", "server"
    );
    let mut misses = Vec::new();
    for (clients, bytes, replays) in LOADS {
        let server = Served::start().await?;
        let quiet = server.ledger("quiet", Options::new().lease(LEASE))?;
        let idle = quiet_calls(&quiet, PHASE / 4).await?.0.percentile(50);
        if replays {
            let call = server.ledger("noisy", Options::new())?.call(Key::business("upload", 0)?);
            call.run(async || anyhow::Ok("x".repeat(bytes))).await?;
        }
        let (token, is_over) = (server.token("noisy")?, Arc::new(AtomicBool::new(false)));
        let text = Arc::new(if replays {
            String::new()
        } else {
            format!(r#""text":"{}""#, "x".repeat(bytes))
        });
        let noise = Vec::from_iter((0..clients).map(|_| {
            let (address, token, text, is_over) =
                (server.address.clone(), token.clone(), text.clone(), is_over.clone());
            std::thread::spawn(move || {
                let again = std::iter::repeat_with(|| {
                    upload(&address, &token, &text).unwrap_or("broken".into())
                });
                Vec::from_iter(again.take_while(|_| !is_over.load(Relaxed)))
            })
        }));
        let (loaded, has_kept_lease) = quiet_calls(&quiet, PHASE).await?;
        is_over.store(true, Relaxed);
        let peak = server.peak_mib()?;
        drop((quiet, server));
        let mut answers = BTreeMap::<String, usize>::new();
        noise
            .into_iter()
            .flat_map(|client| client.join().unwrap_or_default())
            .for_each(|it| *answers.entry(it).or_default() += 1);

        let (median, p99) = (loaded.percentile(50), loaded.percentile(99));
        let (ratio, what) =
            (median.div_duration_f64(idle), if replays { "replaying" } else { "sending" });
        let name = format!("{clients} clients {what} {:.1} KiB", bytes as f64 / 1024.0);
        println!(
            "  {name:<38}{median:>10.2?}{ratio:>7.1}x{p99:>11.0?}{peak:>6.0} MiB  {answers:?}"
        );
        ensure!(answers.contains_key("200"), "the noisy tenant was never served");
        if !has_kept_lease || peak >= 512.0 || (bytes == LARGEST && ratio > 5.0) {
            misses.push(name);
        }
    }
    ensure!(
        misses.is_empty(),
        "a lease was lost, or the median or the memory is past its bound, beside {misses:?}"
    );
    Ok(())
}

/// Their times, and whether a call that ran throughout never had a lapsed lease.
async fn quiet_calls(ledger: &Ledger, span: Duration) -> Result<(Sample, bool)> {
    let key = || Key::business("charge", fastrand::u64(..));
    let measure = async || {
        let (own, started, mut calls) = (idem::current()?.key(), Instant::now(), Vec::new());
        let mut ticks = tokio::time::interval(PERIOD);
        while started.elapsed() < span {
            let (due, ledger, key) = (ticks.tick().await, ledger.clone(), key()?);
            calls.push(tokio::spawn(async move {
                ledger.call(key).run(async || anyhow::Ok(())).await?;
                let took = due.elapsed();
                anyhow::Ok((
                    took,
                    ledger.outline(own).await?.is_some_and(|it| it.state() == State::Pending),
                ))
            }));
        }
        let (mut latencies, mut has_kept_lease) = (Vec::new(), true);
        for call in calls {
            let (took, is_pending) = call.await??;
            latencies.push(took);
            has_kept_lease &= is_pending;
        }
        anyhow::Ok((latencies, has_kept_lease))
    };
    let (latencies, has_kept_lease) = ledger.call(key()?).run(measure).await?.value;
    Ok((Sample { latencies, elapsed: span }, has_kept_lease))
}

/// Sends a whole request before it reads, as most clients do, and asks again at once. Returns the status.
fn upload(address: &str, token: &str, text: &str) -> Result<String> {
    let (key, claim) =
        (if text.is_empty() { 0 } else { fastrand::u64(1..) }, fastrand::u64(..1 << 48));
    let start = format!(
        r#"{{"claim":"00000000-0000-4000-8000-{claim:012x}","tool":"upload","business_key":{key},"arguments":{{"#
    );
    let length = start.len() + text.len() + 2;
    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    let head = format!(
        "POST /v1/calls HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{start}"
    );
    [&head, text, "}}"].iter().try_for_each(|part| stream.write_all(part.as_bytes()))?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    std::io::copy(&mut stream, &mut std::io::sink())?;
    Ok(String::from_utf8_lossy(&status[9..]).into_owned())
}
