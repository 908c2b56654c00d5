//! Resend's `POST /emails`.

use serde_json::json;

use super::keys::{Keys, Known};
use super::server::{Reply, Request, Service};

#[derive(Default)]
pub struct Resend {
    /// The text of each mail.
    pub sent: Vec<String>,
    keys: Keys,
}

impl Service for Resend {
    const PATH: &str = "/emails";

    fn turn_away(&mut self, request: &Request) -> Option<Reply> {
        if !request.fields["to"].as_str().unwrap().contains('@') {
            return Some((422, json!({"name": "invalid_parameter"})));
        }
        Some(match self.keys.meet(request)? {
            Known::WithOtherFields => (409, json!({"name": "invalid_idempotent_request"})),
            Known::Running => (409, json!({"name": "concurrent_idempotent_requests"})),
            Known::Answered(reply) => reply,
        })
    }

    fn run(&mut self, request: &Request) -> Reply {
        self.sent.push(request.fields["text"].as_str().unwrap().to_owned());
        self.keys.store(request, (200, json!({"id": format!("mail_{}", self.sent.len())})))
    }

    fn effects(&self) -> usize {
        self.sent.len()
    }
}
