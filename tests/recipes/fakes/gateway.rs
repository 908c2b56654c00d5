//! A text gateway that takes no key and answers no questions.

use serde_json::json;

use super::server::{Reply, Request, Service};

#[derive(Default)]
pub struct Gateway {
    sent: usize,
}

impl Service for Gateway {
    const PATH: &str = "/texts";

    fn run(&mut self, request: &Request) -> Reply {
        if !request.fields["to"].as_str().unwrap().starts_with('+') {
            return (400, json!({"error": "not a phone number"}));
        }
        self.sent += 1;
        (201, json!({"id": format!("text_{}", self.sent)}))
    }

    fn effects(&self) -> usize {
        self.sent
    }
}
