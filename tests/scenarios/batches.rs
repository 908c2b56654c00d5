//! The calls of one response hold neither each other nor their own redelivery.

use futures_util::future::try_join_all;
use idem::Outcome::{Ran, Replayed};
use idem::{Key, Step, idempotent};
use serde_json::json;

use crate::support::*;

on_every_store!(
    an_announced_batch_is_retried_in_another_order,
    a_joined_batch_needs_no_announcement,
    a_spawned_batch_needs_no_announcement,
    a_batch_that_leaves_out_an_earlier_call_is_held_by_it,
    an_announced_call_that_never_ran_is_not_seen,
    a_call_that_paused_for_approval_runs_after_a_restart,
);

const RETRY: [&str; 3] = ["C", "B", "A"];

#[idempotent]
async fn ship(#[idem(skip)] api: Service, parcel: &str) -> ToolResult {
    api.perform(parcel).await
}

fn announce(step: &Step, parcels: &[&str]) -> Result<()> {
    let keys = parcels.iter().map(|parcel| Key::step("ship", json!({ "parcel": parcel })));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    step.announce(parcels.iter().copied().zip(&keys));
    Ok(())
}

/// Ships A and B, dies before C, and returns the first step of the redelivery.
async fn crash_before_the_third(world: &World) -> Result<Step> {
    let step = world.worker().step();
    for parcel in ["A", "B"] {
        step.call(parcel, ship(world.api.clone(), parcel)).await?;
    }
    Ok(world.worker().step())
}

#[track_caller]
fn assert_each_shipped_once(world: &World, results: &[usize]) {
    assert_eq!(results, [3, 2, 1]);
    assert_eq!(world.api.effects(), ["A", "B", "C"]);
}

async fn an_announced_batch_is_retried_in_another_order(world: World) -> Result<()> {
    let step = crash_before_the_third(&world).await?;
    announce(&step, &RETRY)?;
    let mut results = Vec::new();
    for parcel in RETRY {
        results.push(step.call(parcel, ship(world.api.clone(), parcel)).await?);
    }
    assert_each_shipped_once(&world, &results);
    assert_eq!(outcomes(&step), [Ran, Replayed, Replayed]);
    Ok(())
}

async fn a_joined_batch_needs_no_announcement(world: World) -> Result<()> {
    let step = crash_before_the_third(&world).await?;
    let calls = RETRY.map(|parcel| step.call(parcel, ship(world.api.clone(), parcel)));
    assert_each_shipped_once(&world, &try_join_all(calls).await?);
    Ok(())
}

async fn a_spawned_batch_needs_no_announcement(world: World) -> Result<()> {
    let step = crash_before_the_third(&world).await?;
    let calls = RETRY.map(|parcel| step.call(parcel, ship(world.api.clone(), parcel)));
    let results = try_join_all(calls.map(tokio::spawn)).await?;
    assert_each_shipped_once(&world, &results.into_iter().collect::<ToolResult<Vec<_>>>()?);
    Ok(())
}

async fn a_batch_that_leaves_out_an_earlier_call_is_held_by_it(world: World) -> Result<()> {
    let step = crash_before_the_third(&world).await?;
    let [c, a] = ["C", "A"].map(|parcel| step.call(parcel, ship(world.api.clone(), parcel)));
    let (c, a) = tokio::join!(c, a);
    assert_held_by(c, &["B"]);
    assert_eq!((a?, world.api.count()), (1, 2));
    Ok(())
}

async fn an_announced_call_that_never_ran_is_not_seen(world: World) -> Result<()> {
    let step = crash_before_the_third(&world).await?;
    announce(&step, &RETRY)?;
    step.call("C", ship(world.api.clone(), "C")).await?;
    step.acknowledge();
    assert_held_by(shown(step.turn(), ship(world.api.clone(), "D")).await, &["A", "B"]);
    assert_eq!(world.api.count(), 3);
    Ok(())
}

async fn a_call_that_paused_for_approval_runs_after_a_restart(world: World) -> Result<()> {
    let dispatch = async |worker: &Worker, is_approved: bool| {
        let (step, api) = (worker.step(), world.api.clone());
        let gated = step.call("call_1", async move {
            if !is_approved {
                std::future::pending::<()>().await;
            }
            ship(api, "piano").await
        });
        let free = step.call("call_2", ship(world.api.clone(), "books"));
        (tokio::spawn(gated), free.await)
    };
    let before = world.worker();
    let (waiting, books) = dispatch(&before, false).await;
    assert_eq!((books?, before.all_records().await.len()), (1, 1));
    before.crash(waiting).await;

    let after = world.worker();
    let (piano, books) = dispatch(&after, true).await;
    assert_eq!((piano.await??, books?), (2, 1));
    assert!(after.outcomes().contains(&Replayed) && after.outcomes().contains(&Ran));
    assert_eq!(world.api.effects(), ["books", "piano"]);
    Ok(())
}
