//! Times a call after some history and after ten times as much, and fails if the ratio is past 1.5.
//! `docs/evidence.md` has the method.

mod history;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use idem::{Key, Ledger, blocking};

use history::{Growth, History, is_held};

const MOST_GROWTH: f64 = 1.5;
/// The two sizes take turns, so that a slow spell of the machine falls on both.
const SAMPLES: usize = 101;
const RECORDS_BEHIND_A_HOLD: usize = 100;

const GROWTHS: [(&str, Growth, usize); 4] = [
    ("calls in a turn", Growth::CallsInATurn, 1000),
    ("turns in a conversation", Growth::TurnsInAConversation, 1000),
    ("records in doubt in a conversation", Growth::DoubtsInAConversation, 200),
    ("records in doubt in one step", Growth::DoubtsInAStep, 200),
];

fn main() -> Result<()> {
    if let Some(location) = std::env::args().nth(1) {
        return print_peak_memory_of_a_hold(&location);
    }
    let (folder, mut ratios) = (tempfile::tempdir()?, Vec::new());
    let mut files =
        (0..).map(|number| folder.path().join(format!("{number}.db")).display().to_string());
    for store in ["memory", "SQLite"] {
        for (name, growth, size) in GROWTHS {
            let mut grown = |size| {
                let location = files.next().filter(|_| store == "SQLite");
                History::new(&idem::open(location.as_deref().unwrap_or("memory:"))?, growth, size)
            };
            let mut histories = [grown(size)?, grown(10 * size)?];
            let times = medians(|which| histories[which].grow())?;
            ratios.push(report(
                &format!("{store}, {name}: {size} and {}", 10 * size),
                times.map(micros),
                "µs",
            ));
        }
    }

    let locations: Vec<_> = files.take(2).collect();
    let ledgers = [fill(&locations[0], 100_000)?, fill(&locations[1], 1_000_000)?];
    let name = "SQLite, a hold on payloads of 0.1 and 1 MB";
    ratios.push(report(name, medians(|which| hold(&ledgers[which]))?.map(micros), "µs"));
    ratios.push(report(name, [peak_memory(&locations[0])?, peak_memory(&locations[1])?], "MiB"));
    ensure!(ratios.iter().all(|ratio| *ratio <= MOST_GROWTH), "a cost grows with history");
    Ok(())
}

fn medians(mut call: impl FnMut(usize) -> Result<()>) -> Result<[Duration; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for which in (0..2 * SAMPLES).map(|sample| sample % 2) {
        let started = Instant::now();
        call(which)?;
        times[which].push(started.elapsed());
    }
    Ok(times.map(|mut times| *times.select_nth_unstable(SAMPLES / 2).1))
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn report(name: &str, [small, large]: [f64; 2], unit: &str) -> f64 {
    println!("{name:<62}{small:>9.1}{large:>9.1} {unit:<4}{:>6.2} x", large / small);
    large / small
}

/// A turn whose step was lost, with calls whose arguments and results are each `bytes` long.
fn fill(location: &str, bytes: usize) -> Result<Ledger> {
    let ledger = idem::open(location)?;
    let step = ledger.turn("conversation", "first")?.step();
    for number in 0..RECORDS_BEHIND_A_HOLD {
        let text = number.to_string() + &"x".repeat(bytes);
        step.scope_blocking(|| {
            blocking::run(Key::step("upload", &text)?, || anyhow::Ok(text.clone()))
        })?;
    }
    Ok(ledger)
}

fn hold(ledger: &Ledger) -> Result<()> {
    let step = ledger.turn("conversation", "first")?.step();
    let reworded = step.scope_blocking(|| blocking::run(Key::step("upload", "other")?, || Ok(())));
    ensure!(is_held(reworded), "the call was not held");
    Ok(())
}

/// In MiB, of a process that does nothing but meet the hold.
fn peak_memory(location: &str) -> Result<f64> {
    let output = Command::new(std::env::current_exe()?).arg(location).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().parse::<f64>()? / 1024.0)
}

fn print_peak_memory_of_a_hold(location: &str) -> Result<()> {
    hold(&idem::open(location)?)?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak is given")?;
    println!("{}", peak.trim_end_matches("kB"));
    Ok(())
}
