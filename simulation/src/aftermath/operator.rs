//! Checks the ledger against the provider, resolves what nobody else will, and reopens keys.

use idem::{Key, Record, Resolution, State};
use tokio::time::sleep;

use super::plot::{Act, Wish};
use super::stage::Stage;
use crate::answer::receipt_in;
use crate::operator::check_places;
use crate::world::LEASE;

const TRIES_TO_REOPEN: usize = 500;

pub async fn operate(stage: &Stage) {
    let world = &stage.world;
    loop {
        let mut noticed = world.records().await;
        check_places(world, &noticed);
        // A checkout sends nothing itself, and only its retry can finish it.
        noticed.retain(|record| record.tool() != stage.plot.tool(Act::Ship));
        for record in &noticed {
            world.require(is_true(stage, record), || format!("the ledger is wrong: {record}"));
        }
        sleep(LEASE).await;
        noticed.retain(|record| needs_a_person(stage, record) && world.pick(0..3) == 0);
        for record in &noticed {
            let found = stage.provider.lock().foresee(&record.provider_key());
            if let Ok(record) = world.operator.resolve(record, found, "operator", "asked").await {
                world.count("resolution");
                world.trace(format_args!("{:.6} {record}", record.key()));
            }
        }
    }
}

fn is_true(stage: &Stage, record: &Record) -> bool {
    match (record.state(), stage.provider.lock().foresee(&record.provider_key())) {
        (State::Pending | State::Unknown | State::Attached, _) => true,
        (State::Done, Resolution::Done(Some(receipt))) => {
            receipt_in(record) == receipt.decode().ok()
        }
        (State::Partly, Resolution::Partly(partial)) => record.partial() == Some(partial),
        (State::Rejected, Resolution::Rejected) => true,
        (State::Rejected, Resolution::NotApplied) => {
            record.failure().is_some_and(|it| it.code.as_deref() == Some("denied"))
        }
        (State::NotApplied | State::AwaitingApproval, Resolution::NotApplied) => true,
        _ => false,
    }
}

/// A webhook is left to settle a first run that reached the provider. It may have come and gone
/// before a later run under the same key.
fn needs_a_person(stage: &Stage, record: &Record) -> bool {
    let has_webhook = stage.plot.has_webhooks
        && record.runs() == 1
        && stage.provider.lock().find(&record.provider_key()).is_some();
    record.state() == State::Unknown && !stage.plot.reconciles && !has_webhook
}

/// Lets `wish` book a seat that the ledger takes to be booked.
pub async fn reopen(stage: &Stage, wish: Wish) {
    let (world, key) =
        (&stage.world, Key::business(stage.plot.tool(wish.act), wish.order).unwrap());
    for _ in 0..TRIES_TO_REOPEN {
        let Some(latest) = world.operator.latest(&key).await.unwrap() else { break };
        if latest.is_reopened() {
            return world.count("reopening");
        }
        let reason = "cancelled by phone";
        stage.in_process(async |ledger, _| ledger.reopen(&latest, "operator", reason).await).await;
        world.pause(0..20_000).await;
    }
    world.require(false, || "a key could not be reopened".into());
}
