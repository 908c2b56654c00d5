use anyhow::Result;
use idem::{Ledger, Run, Verdict, idempotent};

use super::http::{Api, Created, send, sort};

#[idempotent(classify = sort, verify = find, settle = "2h")]
pub async fn open_ticket(
    #[idem(skip)] tracker: &Api,
    #[idem(key)] order: &str,
    queue: &str,
    #[idem(ignore)] text: &str,
) -> Result<String> {
    let tag = idem::current()?.provider_key();
    let ticket = serde_json::json!({"order": order, "queue": queue, "text": text, "tag": tag});
    let request = tracker.client.post(format!("{}/tickets", tracker.url));
    Ok(send::<Created>(request.json(&ticket)).await?.id)
}

async fn find(tracker: &Api, run: &Run) -> Result<Verdict<String>> {
    let request = tracker.client.get(format!("{}/tickets/search", tracker.url));
    let mut found: Vec<Created> = send(request.query(&[("tag", run.provider_key())])).await?;
    Ok(found.pop().map_or(Verdict::DidNot, |ticket| Verdict::Happened(ticket.id)))
}

pub fn at_start_up(ledger: &Ledger, tracker: Api) -> Result<(), idem::Error> {
    ledger.verifier("open_ticket", move |run| {
        let tracker = tracker.clone();
        async move { find(&tracker, &run).await }
    })
}
