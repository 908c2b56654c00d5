//! A ticket tracker that takes no key, and whose search is an hour behind.

use serde_json::json;

use super::server::{Reply, Request, Service};
use crate::world::HOUR;

#[derive(Default)]
pub struct Tracker {
    pub is_search_down: bool,
    tickets: Vec<Request>,
}

impl Service for Tracker {
    const PATH: &str = "/tickets";

    fn run(&mut self, request: &Request) -> Reply {
        if request.fields["queue"] != "support" {
            return (422, json!({"error": "no such queue"}));
        }
        self.tickets.push(request.clone());
        (201, json!({"id": format!("ticket_{}", self.tickets.len())}))
    }

    fn search(&self, request: &Request) -> Reply {
        if self.is_search_down {
            return (503, json!([]));
        }
        let found = self.tickets.iter().zip(1..).filter(|(ticket, _)| {
            !request.is_within(HOUR, ticket.at) && ticket.fields["tag"] == request.fields["tag"]
        });
        (200, found.map(|(_, number)| json!({"id": format!("ticket_{number}")})).collect())
    }

    fn effects(&self) -> usize {
        self.tickets.len()
    }
}
