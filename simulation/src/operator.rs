//! Checks the ledger against the provider, and resolves doubt truthfully but not at once.

use std::collections::BTreeSet;

use idem_core::{Resolution, State};
use tokio::time::sleep;

use crate::answer::receipt_in;
use crate::tool::RESUMABLE;
use crate::world::{LEASE, World};

pub async fn operate(world: &World) {
    loop {
        let mut noticed = world.records().await;
        let places: Vec<_> = noticed.iter().filter_map(|record| record.index().place).collect();
        let are_distinct = BTreeSet::from_iter(&places).len() == places.len();
        world.require(are_distinct, || "two records share a place".into());
        noticed.retain(|record| record.tool() != RESUMABLE);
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
            let effect = world.provider.lock().foresee(&record.provider_key());
            let found =
                effect.map_or(Resolution::NotApplied, |receipt| Resolution::done(receipt).unwrap());
            if let Ok(record) =
                world.operator.resolve(record, found, "operator", "asked the provider").await
            {
                world.count("resolution");
                world.trace(format_args!("{:.6} {record}", record.key()));
            }
        }
    }
}
