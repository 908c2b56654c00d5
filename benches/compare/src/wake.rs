//! How soon a duplicate that waits in the same process gets the result.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use idem::Key;
use tokio::sync::oneshot;

use crate::measure::Sample;
use crate::work::result;

pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let ledger = idem::open(folder.path().join("idem.db"))?;
    let (mut after_tool, mut after_caller) = (Sample::default(), Sample::default());
    for order in 0..500 {
        let key = Key::business("charge", order)?;
        let (running, is_running) = oneshot::channel();
        let duplicate =
            ledger.scope(idem::run::<String, _>(key.clone(), async || bail!("the duplicate ran")));
        let duplicate = tokio::spawn(async {
            is_running.await?;
            duplicate.await.map(|_| Instant::now())
        });
        let mut tool_ended = Instant::now();
        let tool = async || {
            let _ = running.send(());
            tokio::time::sleep(Duration::from_millis(5)).await;
            tool_ended = Instant::now();
            anyhow::Ok(result())
        };
        ledger.scope(idem::run(key, tool)).await?;
        let (caller_returned, woke) = (Instant::now(), duplicate.await??);
        after_tool.latencies.push(woke - tool_ended);
        after_caller.latencies.push(woke.saturating_duration_since(caller_returned));
    }
    println!("\n{:<46}{:>11}{:>11}", "A waiting duplicate gets the result", "p50", "p99");
    for (name, sample) in [
        ("after the first caller", after_caller),
        ("after the tool ends, sync included", after_tool),
    ] {
        println!("  {name:<44}{:>11.2?}{:>11.2?}", sample.percentile(50), sample.percentile(99));
    }
    Ok(())
}
