//! The kill storm: workers share a ledger and are killed at seeded moments, while a provider in
//! this process keeps the true count. `docs/evidence.md` describes it.

#[macro_use]
#[path = "../scenarios/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the stories use the rest")]
mod support;

mod aftermath;
mod figures;
mod integrity;
mod killer;
mod line;
mod outside;
mod task;
mod tools;
mod worker;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use idem_core::testing::TestClock;

use figures::Figures;
use outside::Outside;
use support::stores::{self, Backend};
use support::{Process, World, assert_mentions};
use task::Script;

/// Only something that hangs takes this long.
const DEADLINE: Duration = Duration::from_mins(5);

#[test]
fn the_promises_survive_a_storm_on_sqlite() -> Result<()> {
    survive("storm::the_promises_survive_a_storm_on_sqlite", stores::sqlite)
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_promises_survive_a_storm_on_postgres() -> Result<()> {
    survive("storm::the_promises_survive_a_storm_on_postgres", stores::postgres)
}

#[test]
fn a_tool_wrongly_declared_safe_to_repeat_is_caught() {
    let test = "storm::a_tool_wrongly_declared_safe_to_repeat_is_caught";
    let script = Script { seed: 1, claims_safe_to_repeat: true };
    let failure = storm(test, stores::sqlite, script, killer::FEWEST_KILLS).unwrap_err();
    assert_mentions(format!("{failure:#}"), &["happened twice"]);
}

fn survive(test: &'static str, store: fn(&Path, TestClock) -> Backend) -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse());
    let (seed, kills) = (setting("IDEM_SEED", 1)?, setting("IDEM_KILLS", 60)?);
    let figures = storm(test, store, Script { seed, claims_safe_to_repeat: false }, kills)?;
    println!("seed {seed}, {kills} kills\n{figures}");
    figures.check_that_kills_hurt()
}

/// A worker is the same test run again, which turns off here and never comes back.
fn storm(
    test: &'static str,
    store: fn(&Path, TestClock) -> Backend,
    script: Script,
    kills: u64,
) -> Result<Figures> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(process) = Process::if_child() {
        let Err(error) = runtime.block_on(worker::work(process));
        panic!("a worker failed: {error:?}");
    }
    let (world, outside) = (World::new(test, store), Outside::new(script));
    runtime.block_on(async {
        killer::rage(&world, &outside, script, kills).await?;
        aftermath::audit(&world, &outside, script).await
    })
}
