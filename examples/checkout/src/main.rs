//! Seven checkouts against a shop on loopback, each played without idem and with it.
//!
//! ```sh
//! cargo run -p checkout
//! cargo run -p checkout -- --ledger checkout.db   # keeps the ledger
//! ```
//!
//! Start with `tools.rs`, and then `worker.rs`: they are what a user of idem writes.

mod api;
mod report;
mod shop;
mod story;
mod tools;
mod wire;
mod worker;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use idem::{Key, Ledger, Query, Record, State};

use report::Row;
use story::STORIES;
use worker::Task;

const USAGE: &str = "\
Plays seven checkouts without idem and with it, and fails if idem's counts are wrong.

Usage: checkout [--ledger PATH]

  --ledger PATH  Keep the ledger of the first five in this file, to explore afterwards";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => {
            compare(None).await?;
            println!("\nPass `--ledger PATH` to keep the ledger and resolve that call.");
        }
        ["--ledger", path] => {
            compare(Some(path)).await?;
            println!("\nThe ledger is kept in {path}.");
        }
        ["--worker", delivery] => worker::work(serde_json::from_str(delivery)?).await?,
        ["--help" | "-h"] => println!("{USAGE}"),
        _ => bail!("unexpected arguments\n\n{USAGE}"),
    }
    Ok(())
}

async fn compare(kept: Option<&str>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let scratch = folder.path().join("ledger.db").to_string_lossy().into_owned();
    let kept = kept.unwrap_or(&scratch);
    let tasks = fresh_tasks(&worker::open_ledger(kept)?).await?;
    let (mut rows, mut in_doubt) = (Vec::new(), Vec::new());
    for (story, task) in STORIES.iter().zip(tasks) {
        let path = if story.is_kept { kept } else { &scratch };
        println!("{} ({}), with idem:", story.title, task.order);
        let without_idem = story.play(&task, None).await?;
        let with_idem = story.play(&task, Some(path)).await?;
        println!("  {}\n", with_idem.log.join("\n  "));
        in_doubt.extend(unresolved(&worker::open_ledger(path)?, &task).await?);
        rows.push(Row {
            title: story.title,
            intended: story.intended(),
            without_idem: without_idem.counts,
            with_idem: with_idem.counts,
        });
    }

    report::print(&rows);
    println!("\nLeft in doubt by this run, for an operator to resolve: {}", in_doubt.len());
    for record in &in_doubt {
        println!("  {:.12}  {record}", record.key());
    }
    ensure!(rows.iter().all(|row| row.with_idem == row.intended), "idem's counts are wrong");
    let tools: Vec<_> = in_doubt.iter().map(|record| record.tool()).collect();
    ensure!(tools == ["send_text"], "the text, and nothing else, should be in doubt");
    println!("The text did go out, but its gateway cannot be asked, and idem does not guess.");
    Ok(())
}

/// A task for each story: orders 1001 to 1007, or 2001 to 2007 if the ledger knows those, and so on.
async fn fresh_tasks(ledger: &Ledger) -> Result<Vec<Task>> {
    let mut first = 1001;
    loop {
        let tasks: Vec<_> = STORIES.iter().zip(first..).map(|(story, n)| story.task(n)).collect();
        // Each run starts with this order, and a business key outlasts expiry and erasure.
        let key = ledger.key_id(&Key::business("create_order", &tasks[0].order)?)?;
        if ledger.record(key).await?.is_none() {
            return Ok(tasks);
        }
        first += 1000;
    }
}

async fn unresolved(ledger: &Ledger, task: &Task) -> Result<Vec<Arc<Record>>> {
    let mut query = Query::default();
    query.conversation = Some(task.conversation.clone());
    query.states = vec![State::Pending, State::Unknown];
    Ok(ledger.records(query).await?.items)
}
