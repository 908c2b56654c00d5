//! Timing calls, and printing what was found.

use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Contenders take turns in short rounds, so that a disk's slow spell falls on all of them.
pub const ROUNDS: usize = 10;
pub const ROUND: Duration = Duration::from_millis(300);

pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

#[derive(Default)]
pub struct Sample {
    pub latencies: Vec<Duration>,
    pub elapsed: Duration,
}

impl Sample {
    pub fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        let mut sorted = self.latencies.clone();
        sorted.sort_unstable();
        sorted[(sorted.len() - 1) * percent / 100]
    }

    pub fn add(&mut self, other: Self) {
        self.latencies.extend(other.latencies);
        self.elapsed += other.elapsed;
    }
}

/// A name, and a function that works for the time given.
pub struct Contender(pub &'static str, pub Box<dyn Fn(Duration) -> Pending<Sample>>);

/// Runs `callers` tasks for `span`. Each is made by `caller`, and makes one call after another.
pub async fn callers<C>(
    callers: usize,
    span: Duration,
    caller: impl Fn() -> Result<C>,
) -> Result<Sample>
where
    C: FnMut() -> Pending<()> + Send + 'static,
{
    let started = Instant::now();
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..callers {
        let mut call = caller()?;
        tasks.spawn(async move {
            let mut latencies = Vec::new();
            while started.elapsed() < span {
                let before = Instant::now();
                call().await?;
                latencies.push(before.elapsed());
            }
            anyhow::Ok(latencies)
        });
    }
    let latencies = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    Ok(Sample { latencies, elapsed: started.elapsed() })
}

/// Prints a table in which each contender is compared with those named "peer" and "floor".
pub async fn compare(title: &str, contenders: &[Contender]) -> Result<()> {
    let mut samples: Vec<Sample> = contenders.iter().map(|_| Sample::default()).collect();
    for round in 0..=ROUNDS {
        for (Contender(_, work), sample) in contenders.iter().zip(&mut samples) {
            let measured = work(ROUND).await?;
            // The first round only warms up.
            if round > 0 {
                sample.add(measured);
            }
        }
    }
    let rate_of = |name| {
        contenders.iter().position(|contender| contender.0 == name).map(|at| samples[at].rate())
    };
    println!(
        "\n{title:<36}{:>10}{:>11}{:>11}{:>9}{:>10}",
        "calls/s", "p50", "p99", "x peer", "of floor"
    );
    for (Contender(name, _), sample) in contenders.iter().zip(&samples) {
        let rate = sample.rate();
        let peer = rate_of("peer").map_or(String::new(), |peer| format!("{:.1}", rate / peer));
        let floor =
            rate_of("floor").map_or(String::new(), |floor| format!("{:.0}%", 100.0 * rate / floor));
        println!(
            "  {name:<34}{rate:>10.0}{:>11.2?}{:>11.2?}{peer:>9}{floor:>10}",
            sample.percentile(50),
            sample.percentile(99)
        );
    }
    Ok(())
}
