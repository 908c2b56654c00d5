//! Finds the call that a cancellation is about, even just after its reply.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::message::Id;
use crate::guard::Delivery;

/// For how many later calls a finished one is kept, in case a cancellation crossed its reply.
const REMEMBERED: usize = 64;

/// A call that is guarded, or that waits to be classified.
pub struct Ticket {
    pub id: Id,
    pub cancelled: watch::Sender<bool>,
    pub delivery: OnceLock<Delivery>,
}

impl Ticket {
    pub fn is_cancelled(&self) -> bool {
        *self.cancelled.borrow()
    }

    pub async fn cancellation(&self) {
        let _ = self.cancelled.subscribe().wait_for(|is_cancelled| *is_cancelled).await;
    }

    /// The call's task holds the only other reference.
    fn is_running(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Tickets(Mutex<Vec<Arc<Ticket>>>);

impl Tickets {
    pub fn issue(&self, id: Id) -> Arc<Ticket> {
        let (cancelled, delivery) = (watch::Sender::new(false), OnceLock::new());
        let ticket = Arc::new(Ticket { id, cancelled, delivery });
        let mut tickets = self.0.lock();
        let old = tickets.len().saturating_sub(REMEMBERED);
        tickets.extract_if(..old, |ticket| !ticket.is_running()).for_each(drop);
        tickets.push(Arc::clone(&ticket));
        ticket
    }

    /// The id now stands for a request that passes through.
    pub fn retire(&self, id: &Id) {
        self.0.lock().retain(|ticket| ticket.id != *id || ticket.is_running());
    }

    /// Says whether there was such a call.
    pub fn cancel(&self, id: &Id) -> bool {
        let tickets = self.0.lock();
        let Some(ticket) = tickets.iter().rfind(|ticket| ticket.id == *id) else { return false };
        ticket.cancelled.send_replace(true);
        ticket.delivery.get().inspect(|delivery| delivery.cancelled());
        true
    }

    pub fn unanswered(&self) -> Vec<Id> {
        let tickets = self.0.lock();
        let waiting = tickets.iter().filter(|ticket| ticket.is_running() && !ticket.is_cancelled());
        waiting.map(|ticket| ticket.id.clone()).collect()
    }
}
