//! Checks the ledger against the provider, and resolves doubt truthfully but not at once.

use std::collections::{BTreeMap, BTreeSet};

use idem::{Record, Replan, Resolution, State};
use tokio::time::sleep;

use crate::answer::receipt_in;
use crate::fault::Fault;
use crate::model::Wording;
use crate::provider::{Effect, Sender, send};
use crate::tool::{RESUMABLE, Tool};
use crate::world::{LEASE, World};

/// For how many calm rounds a call with parts is left to resume.
const PATIENCE: u32 = 30;

pub async fn operate(world: &World, tool: Tool) {
    let mut rounds_in_doubt = BTreeMap::new();
    loop {
        let mut noticed = world.records().await;
        let places: Vec<_> = noticed.iter().filter_map(|record| record.index().place).collect();
        let are_distinct = BTreeSet::from_iter(&places).len() == places.len();
        world.require(are_distinct, || "two records share a place".into());
        for parent in noticed.extract_if(.., |record| record.tool() == RESUMABLE) {
            if parent.state() == State::Unknown && may_never_resume(world, tool) {
                let rounds = rounds_in_doubt.entry((parent.key(), parent.runs())).or_insert(0);
                *rounds += 1;
                if *rounds == PATIENCE {
                    finish_by_hand(world, tool, &parent).await;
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

async fn resolve(world: &World, record: &Record, receipt: Option<usize>) {
    let found = receipt.map_or(Resolution::NotApplied, |it| Resolution::done(it).unwrap());
    if let Ok(record) = world.operator.resolve(record, found, "operator", "asked").await {
        world.count("resolution");
        world.trace(format_args!("{:.6} {record}", record.key()));
    }
}

/// Another turn does not resume a call that a jump has carried out of the retry window, and two
/// open calls may block each other. Any other call with parts has to finish without help.
fn may_never_resume(world: &World, tool: Tool) -> bool {
    let has_jumped = world.tally.lock().contains_key(Fault::ClockJump.name());
    !world.is_faulty() && (has_jumped || tool.replan == Replan::Block)
}

async fn finish_by_hand(world: &World, tool: Tool, parent: &Record) {
    world.count("finished by hand");
    let wording: Wording = parent.arguments().decode().unwrap();
    let sender = Sender::new(tool, world.oracle.lock().turn(), wording, Some(parent.key()));
    let mut receipt = None;
    for &leg in tool.legs() {
        let effect = Effect { charge: wording.charge, leg };
        receipt = world.provider.lock().made_by(parent.key(), leg);
        if receipt.is_none() {
            receipt = send(world, effect, sender, String::new(), false).await.ok();
        }
    }
    resolve(world, parent, receipt).await;
}
