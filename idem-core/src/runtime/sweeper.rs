//! Sweeps expired records in the background.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Engine;
use crate::machine::{Answer, Command, Op};
use crate::model::{StoreErrorKind, Warning};
use crate::store::Store;

/// The least rest between batches, in which callers have the store to themselves.
const REST: Duration = Duration::from_millis(5);

pub(super) async fn sweep_while_open(engine: Weak<Engine>, period: Duration) {
    let mut pause = period;
    loop {
        tokio::time::sleep(pause).await;
        let Some(engine) = engine.upgrade() else { return };
        let started = tokio::time::Instant::now();
        let sweep = Command::new(Arc::default(), Arc::clone(&engine.origin), Op::Sweep);
        pause = match engine.store.apply(sweep).await.map(|reply| reply.0) {
            Ok(Answer::Removed { next: Some(_), .. }) => REST.max(started.elapsed()),
            Ok(Answer::Removed { damaged, .. }) => {
                engine.warn_of(&damaged);
                period
            }
            Ok(_) => period,
            // A hosted ledger sweeps itself.
            Err(error) if error.kind() == StoreErrorKind::Denied => return,
            Err(error) => {
                engine.warn(&Warning::Background { task: "sweeping expired records", error });
                period
            }
        };
    }
}
