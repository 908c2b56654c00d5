//! What the parties to one of these episodes share, besides the world.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use idem::Ledger;
use parking_lot::Mutex;

use super::approver::Approval;
use super::plot::Plot;
use super::provider::Provider;
use super::webhooks::Outbox;
use crate::link::Link;
use crate::world::{World, ledger_on};

pub struct Stage {
    pub world: Arc<World>,
    pub plot: Plot,
    pub provider: Mutex<Provider>,
    pub outbox: Outbox,
    pub approvals: Mutex<Vec<Approval>>,
}

impl Stage {
    pub fn new(world: &Arc<World>, plot: Plot) -> Self {
        let (provider, outbox, approvals) = Default::default();
        Self { world: Arc::clone(world), plot, provider, outbox, approvals }
    }

    /// Does `work` in a process of its own. `None` if that dies first.
    pub async fn in_process<T>(&self, work: impl AsyncFnOnce(Ledger, &Link) -> T) -> Option<T> {
        let link = Link::new(&self.world, self.plot.host);
        let work = Box::pin(work(ledger_on(link.clone(), &self.world.tally), &link));
        match select(pin!(link.death()), work).await {
            Either::Left(_) => None,
            Either::Right((done, _)) => Some(done),
        }
    }

    /// A twist that, like a fault, stops with the storm.
    pub fn one_in(&self, odds: u64) -> bool {
        self.world.is_faulty() && self.world.pick(0..odds) == 0
    }
}
