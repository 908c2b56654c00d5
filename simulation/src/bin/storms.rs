//! A long run of the episodes that the tests check: one of each family for every seed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::process::ExitCode;
use std::thread;

use idem_simulation::{Errors, Host, Report, aftermath, check};
use parking_lot::Mutex;

#[derive(Default)]
struct Row {
    episodes: usize,
    failed: usize,
    errors: Errors,
}

/// By host, or for the second family by topic.
type Table = Mutex<BTreeMap<String, Row>>;

pub fn run(seeds: Range<u64>) -> ExitCode {
    let (seeds, table) = (Mutex::new(seeds), Table::default());
    let next = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next() {
            let (host, cast) = (Host::of(seed), aftermath::cast(seed));
            enter(&table, seed, host.name().to_owned(), catch_unwind(|| check(seed, host, None)));
            let report = catch_unwind(|| aftermath::check(seed, cast, None));
            enter(&table, seed, format!("{:?}", cast.0), report);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));

    let titles =
        ["episodes", "failed", "intended", "duplicated", "excused", "swallowed", "undone", "holds"];
    println!("\n{:<36}{}", "", titles.map(|title| format!("{title:>11}")).concat());
    let table = table.into_inner();
    for (name, &Row { episodes, failed, errors }) in &table {
        let Errors { intended, duplicated, unpromised, swallowed, undone, holds } = errors;
        let counts = [episodes, failed, intended, duplicated, unpromised, swallowed, undone, holds];
        println!("{name:<36}{}", counts.map(|count| format!("{count:>11}")).concat());
    }
    if table.values().all(|row| row.failed == 0) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn enter(table: &Table, seed: u64, name: String, report: thread::Result<Report>) {
    let (errors, broken) = match report {
        Ok(Report { errors, broken, .. }) => (errors, broken.into_iter().next()),
        Err(_) => (Errors::default(), Some("it panicked".to_owned())),
    };
    if let Some(promise) = &broken {
        println!("seed {seed}, {name}: {promise}");
    }
    let mut table = table.lock();
    let row = table.entry(name).or_default();
    row.episodes += 1;
    row.failed += usize::from(broken.is_some());
    row.errors += errors;
}
