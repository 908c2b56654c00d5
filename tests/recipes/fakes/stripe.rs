//! Stripe's payment intents, with their events and their search. The page lists the sources.

use idem::Timestamp;
use serde_json::{Value, json};

use super::keys::{Keys, Known};
use super::server::{Reply, Request, Service};
use crate::world::HOUR;

pub const VISA: &str = "pm_visa";
pub const MASTERCARD: &str = "pm_mastercard";
pub const DECLINED: &str = "pm_declined";
pub const NEEDS_AUTHENTICATION: &str = "pm_3ds";
pub const SLOW: &str = "pm_slow";

#[derive(Default)]
pub struct Stripe {
    /// Every event so far. A story delivers them as often, and in whatever order, it likes.
    pub events: Vec<Value>,
    /// The next request that runs gets a 500, and has no effect until [`Stripe::roll_forward`].
    pub has_incident: bool,
    keys: Keys,
    payments: Vec<(Timestamp, Value)>,
    half_done: Option<Request>,
}

impl Stripe {
    /// Completes the request that got a 500. Its stored reply stays, and its events name no request.
    pub fn roll_forward(&mut self) {
        let request = self.half_done.take().expect("no request got a 500");
        self.pay(&Request { key: None, ..request });
    }

    pub fn finish_processing(&mut self) {
        let (_, payment) = self.payments.last_mut().unwrap();
        assert_eq!(std::mem::replace(&mut payment["status"], json!("succeeded")), "processing");
        self.events.push(event("succeeded", payment, None));
    }

    fn pay(&mut self, request: &Request) -> Reply {
        let fields = &request.fields;
        let (status, outcome) = match fields["payment_method"].as_str().unwrap() {
            VISA | MASTERCARD => ("succeeded", "succeeded"),
            SLOW => ("processing", "processing"),
            NEEDS_AUTHENTICATION if fields["error_on_requires_action"] != "true" => {
                ("requires_action", "requires_action")
            }
            DECLINED | NEEDS_AUTHENTICATION => ("requires_payment_method", "payment_failed"),
            _ => return error(400, "invalid_request_error"),
        };
        let mut payment = json!({
            "id": format!("pi_{}", self.payments.len() + 1),
            "status": "requires_confirmation",
            "metadata": {"idem": fields["metadata[idem]"]},
            "last_payment_error": null,
        });
        self.events.push(event("created", &payment, request.key.as_deref()));
        let is_declined = outcome == "payment_failed";
        payment["status"] = json!(status);
        payment["last_payment_error"] = json!(is_declined.then(|| json!({"type": "card_error"})));
        self.events.push(event(outcome, &payment, request.key.as_deref()));
        self.payments.push((request.at, payment.clone()));
        if is_declined { error(402, "card_error") } else { (200, payment) }
    }
}

impl Service for Stripe {
    const PATH: &str = "/v1/payment_intents";

    fn turn_away(&mut self, request: &Request) -> Option<Reply> {
        Some(match self.keys.meet(request)? {
            Known::WithOtherFields => error(400, "idempotency_error"),
            Known::Running => error(409, "invalid_request_error"),
            Known::Answered(reply) => reply,
        })
    }

    fn run(&mut self, request: &Request) -> Reply {
        let reply = if std::mem::take(&mut self.has_incident) {
            self.half_done = Some(request.clone());
            error(500, "api_error")
        } else {
            self.pay(request)
        };
        self.keys.store(request, reply)
    }

    /// As far behind as it is documented to get.
    fn search(&self, request: &Request) -> Reply {
        let found = self.payments.iter().filter(|(at, payment)| {
            let key = payment["metadata"]["idem"].as_str().unwrap_or_default();
            !request.is_within(HOUR, *at)
                && request.fields["query"] == format!("metadata['idem']:'{key}'")
        });
        (200, json!({"data": Vec::from_iter(found.map(|(_, payment)| payment))}))
    }

    fn effects(&self) -> usize {
        self.payments.iter().filter(|(_, payment)| payment["status"] == "succeeded").count()
    }
}

fn event(what: &str, payment: &Value, key: Option<&str>) -> Value {
    json!({
        "type": format!("payment_intent.{what}"),
        "data": {"object": payment},
        "request": {"idempotency_key": key},
    })
}

fn error(status: u16, kind: &str) -> Reply {
    (status, json!({"error": {"type": kind}}))
}
