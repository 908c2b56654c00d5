use anyhow::{Result, ensure};
use idem::{Class, Ledger, Resolution, Run, Verdict, idempotent};
use serde_json::Value;

use super::http::{Api, send, sort};

#[idempotent(classify = sort_stripe, provider_dedupes = "24h", verify = find, settle = "24h")]
pub async fn charge(
    #[idem(skip)] stripe: &Api,
    #[idem(key)] order: &str,
    customer: &str,
    card: &str,
    cents: u64,
) -> Result<Value> {
    let key = idem::current()?.provider_key();
    let form = serde_json::json!({
        "customer": customer, "payment_method": card, "amount": cents, "currency": "usd",
        "confirm": true, "error_on_requires_action": true, "payment_method_types[]": "card",
        "metadata[idem]": key,
    });
    let request = stripe.client.post(format!("{}/v1/payment_intents", stripe.url));
    let payment: Value = send(request.header("Idempotency-Key", key).form(&form)).await?;
    ensure!(payment["status"] == "succeeded", "the payment is {}", payment["status"]);
    Ok(payment["id"].clone())
}

fn sort_stripe(error: &anyhow::Error) -> Class {
    // This 400 says that the key has been used, so a charge may exist.
    if error.to_string().contains("idempotency_error") { Class::Unknown } else { sort(error) }
}

/// Call it once the signature is checked. Answer 200 to `Ok`, and log an error and answer 500.
pub async fn on_webhook(ledger: &Ledger, event: &Value) -> Result<()> {
    let payment = &event["data"]["object"];
    let outcome = match event["type"].as_str() {
        Some("payment_intent.succeeded") => Resolution::done(&payment["id"])?,
        Some("payment_intent.payment_failed") => Resolution::Rejected,
        _ => return Ok(()),
    };
    let key = payment["metadata"]["idem"].as_str().unwrap_or_default();
    let record = match ledger.confirm(key, outcome).await {
        Err(idem::Error::Invalid(_)) => return Ok(()), // another program's payment
        record => record?,
    };
    if let Some(paid) = record.result().filter(|_| payment["status"] == "succeeded") {
        ensure!(paid.decode::<Value>()? == payment["id"], "paid twice: refund {}", payment["id"]);
    }
    Ok(())
}

async fn find(stripe: &Api, run: &Run) -> Result<Verdict<Value>> {
    let query = [("query", format!("metadata['idem']:'{}'", run.provider_key()))];
    let request = stripe.client.get(format!("{}/v1/payment_intents/search", stripe.url));
    let found: Value = send(request.query(&query)).await?;
    Ok(match found["data"].as_array().map(Vec::as_slice) {
        Some([]) => Verdict::DidNot,
        Some([it]) if it["status"] == "succeeded" => Verdict::Happened(it["id"].clone()),
        Some([it]) if it["last_payment_error"].is_object() => Verdict::Rejected,
        _ => Verdict::CannotTell,
    })
}

pub fn at_start_up(ledger: &Ledger, stripe: Api) -> Result<(), idem::Error> {
    ledger.verifier("charge", move |run| {
        let stripe = stripe.clone();
        async move { find(&stripe, &run).await }
    })
}
