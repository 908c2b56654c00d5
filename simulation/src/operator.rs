//! Checks the ledger against the provider, and resolves doubt truthfully but not at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use idem::{Record, Replan, Resolution, State};
use serde_json::json;
use tokio::time::sleep;

use crate::answer::receipt_in;
use crate::fault::Fault;
use crate::provider::{Effect, Leg, send};
use crate::tool::{RESUMABLE, Tool};
use crate::world::{LEASE, World};

/// For how many calm rounds a call with parts is left to resume.
const PATIENCE: u32 = 30;

pub async fn operate(world: &World, tool: Tool) {
    let mut rounds_in_doubt = BTreeMap::new();
    loop {
        let mut noticed = world.records().await;
        check_places(world, &noticed);
        for parent in noticed.extract_if(.., |record| record.tool() == RESUMABLE) {
            if parent.state() == State::Unknown && may_never_resume(world, tool) {
                let rounds = rounds_in_doubt.entry((parent.key(), parent.runs())).or_insert(0);
                *rounds += 1;
                if *rounds == PATIENCE {
                    finish_by_hand(world, &parent).await;
                }
            }
        }
        for record in &noticed {
            let effect = world.provider.lock().foresee(&record.provider_key());
            let is_true = match record.state() {
                State::NotApplied | State::Failed => effect.is_none(),
                // The MCP guard stores a decline as a result.
                State::Done => effect.is_some() == receipt_in(record).is_some(),
                _ => true,
            };
            world.require(is_true, || format!("the ledger is wrong: {record}"));
        }
        sleep(LEASE).await;
        noticed.retain(|record| record.state() == State::Unknown && world.pick(0..3) == 0);
        for record in &noticed {
            let receipt = world.provider.lock().foresee(&record.provider_key());
            resolve(world, record, receipt).await;
        }
    }
}

/// A real store would refuse two records at one place in its index.
pub fn check_places(world: &World, records: &[Arc<Record>]) {
    let mut places = BTreeMap::new();
    for (place, record) in records.iter().filter_map(|it| Some((it.index().place?, it))) {
        if let Some(other) = places.insert(place, record) {
            world.require(false, || {
                format!("two records share a place: {}", json!([other, record]))
            });
        }
    }
}

/// Returns whether the ledger took the resolution.
async fn resolve(world: &World, record: &Record, receipt: Option<usize>) -> bool {
    let found = receipt.map_or(Resolution::NotApplied, |it| Resolution::done(it).unwrap());
    let resolved = world.operator.resolve(record, found, "operator", "asked").await;
    if let Ok(record) = &resolved {
        world.count("resolution");
        world.trace(format_args!("{:.6} {record}", record.key()));
    }
    resolved.is_ok()
}

/// Another turn does not resume a call that a jump has carried out of the retry window, and two
/// open calls may block each other. Any other call with parts has to finish without help.
fn may_never_resume(world: &World, tool: Tool) -> bool {
    let has_jumped = world.tally.lock().contains_key(Fault::ClockJump.name());
    !world.is_faulty() && (has_jumped || tool.replan == Replan::Block)
}

/// Charges what the call has reserved, if anything, on that call's behalf. It is resolved first, since
/// a retry may resume it until then.
async fn finish_by_hand(world: &World, parent: &Record) {
    world.count("finished by hand");
    let [reserved, charged] =
        [Leg::Reserve, Leg::Charge].map(|leg| world.provider.lock().made_by(parent.key(), leg));
    let unpaid = reserved.filter(|_| charged.is_none());
    let receipt = charged.or(unpaid.map(|_| world.provider.lock().next_receipt()));
    if resolve(world, parent, receipt).await
        && let Some(reserved) = unpaid
    {
        let effect = Effect { leg: Leg::Charge, ..world.provider.lock().effect_of(reserved) };
        let sender = world.provider.lock().sender_of(reserved);
        let sent = send(world, effect, sender, String::new(), false).await.ok();
        world.require(sent == receipt, || "the operator recorded another receipt".into());
    }
}
