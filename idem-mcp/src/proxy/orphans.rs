//! Settles a write whose task began under an earlier proxy, and has now ended in this one's sight.

use std::sync::Arc;

use idem_core::{Error, Event, Ledger, Query, Record, Resolution, State};
use serde_json::value::RawValue;

use crate::guard::Server;

/// Records `result` for the run of one of `server`'s tools that went on as `task`, if there is one.
pub async fn settle(
    ledger: &Ledger,
    server: &Server,
    task: &str,
    result: &RawValue,
) -> Result<(), Error> {
    if let Some(record) = find(ledger, server, task).await? {
        // The result may echo a secret, which only the process that made the call knew.
        let done =
            if record.has_secrets() { Resolution::Done(None) } else { Resolution::done(result)? };
        ledger.confirm(record.provider_key(), done).await?;
    }
    Ok(())
}

async fn find(ledger: &Ledger, server: &Server, task: &str) -> Result<Option<Arc<Record>>, Error> {
    let (mut query, prefix) = (Query::default(), format!("{server}/"));
    (query.states, query.outlines) = (vec![State::Pending, State::Unknown], true);
    let mut pages = ledger.pages(query);
    while let Some(page) = pages.next().await? {
        for record in page.items.into_iter().filter(|it| it.tool().starts_with(&prefix)) {
            let history = ledger.history(record.key()).await?;
            let started = history.iter().rfind(|entry| entry.event == Event::TaskStarted);
            if started
                .is_some_and(|it| it.detail.as_deref() == Some(task) && it.runs == record.runs())
            {
                return Ok(Some(record));
            }
        }
    }
    Ok(None)
}
