//! A real `idem serve` on loopback, against the same SQLite ledger in the caller's process.

use anyhow::Result;
use idem::Options;

use crate::measure::{ROUND, ROUNDS, Sample};
use crate::served::Served;
use crate::work::first_calls;

const CALLERS: usize = 64;

pub async fn run() -> Result<()> {
    let server = Served::start().await?;
    let hosted = server.ledger("bench", Options::new())?;
    let embedded = idem::open(server.folder.path().join("embedded.db"))?;

    let title = format!("First calls a second, {CALLERS} callers");
    println!("\n{title:<36}{:>10}{:>11}{:>9}{:>12}", "embedded", "hosted", "ratio", "hosted p99");
    let pairs = first_calls(&embedded, CALLERS).into_iter().zip(first_calls(&hosted, CALLERS));
    for (near, far) in pairs {
        let (mut embedded, mut hosted) = (Sample::default(), Sample::default());
        for round in 0..=ROUNDS {
            let measured = (near.1(ROUND).await?, far.1(ROUND).await?);
            // The first round only warms up.
            if round > 0 {
                embedded.add(measured.0);
                hosted.add(measured.1);
            }
        }
        println!(
            "  {:<34}{:>10.0}{:>11.0}{:>8.0}%{:>12.2?}",
            near.0,
            embedded.rate(),
            hosted.rate(),
            100.0 * hosted.rate() / embedded.rate(),
            hosted.percentile(99)
        );
    }
    let peak = server.peak_mib()?;
    println!("  the server's peak resident memory: {peak:.1} MiB");
    Ok(())
}
