//! Finds the record that a key means, and says where else to look when there is nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use idem::store::RecordScan;
use idem::{Arguments, Key, Ledger, Query, Record, Role, Timestamp};
use serde_json::value::RawValue;

use crate::exit::{Exit, Result, Stop};
use crate::location::Location;
use crate::output::words::shell_word;

const CANDIDATES: usize = 10;

/// The namespaces of this many of the newest records are searched for a missing conversation.
const RECENT_RECORDS: usize = 500;
const RECENT_NAMESPACES: usize = 50;

/// The one record with this prefix or provider key, and the store's clock.
pub async fn record(
    ledger: &Ledger,
    location: &Location,
    key: &str,
    all_namespaces: bool,
) -> Result<(Arc<Record>, Timestamp)> {
    let mut query = Query::default();
    query.key = Some(key.to_owned());
    query.all_namespaces = all_namespaces;
    query.limit = Some(CANDIDATES);
    let page = ledger.records(query.clone()).await?;
    match page.items.as_slice() {
        [record] => Ok((Arc::clone(record), page.now)),
        [] => {
            let scope = scope(location, all_namespaces);
            let message = format!("no record in {scope} has the key {key}");
            Err(Exit::NotFound.because(message).with(elsewhere(ledger, query).await))
        }
        several => {
            let candidates = several.iter().map(|record| {
                let (key, state) = (record.key(), record.state());
                format!("{key:.16}  {state:<17}  {} in {}", record.tool(), record.namespace())
            });
            let message = format!("several keys start with {key}; give more digits:");
            let more = page.more.then(|| "and more".to_owned());
            Err(Exit::NotFound.because(message).with(candidates).with(more))
        }
    }
}

/// The key of the round that answers a new call of `tool` with this business key.
pub async fn standing_round(
    ledger: &Ledger,
    location: &Location,
    tool: &str,
    value: &RawValue,
) -> Result<String> {
    let mut latest = ledger.latest(&Key::business(tool, value)?).await?;
    if latest.is_none() {
        // Only the tool's code says whether its key is a secret.
        let mut secret = Arguments::new();
        secret.add_secret("key", Role::Key, value);
        latest = ledger.latest(&Key::from_args(tool, secret)?).await?;
    }
    latest.map(|record| record.key().to_string()).ok_or_else(|| {
        let scope = scope(location, false);
        let hint = r#"hint: a string of digits needs its quotes, as in '"1002"', and several key arguments make an object"#;
        Exit::NotFound
            .because(format!("no record of `{tool}` in {scope} has the business key {value}"))
            .with([hint.to_owned()])
    })
}

/// The error for a conversation of which this namespace knows nothing.
pub async fn no_conversation(ledger: &Ledger, scope: &str, conversation: &str) -> Stop {
    let mut query = Query::default();
    query.conversation = Some(conversation.to_owned());
    let message = format!("there is nothing of the conversation `{conversation}` in {scope}");
    Exit::NotFound.because(message).with(elsewhere(ledger, query).await)
}

/// Where a search looked, in words.
pub fn scope(location: &Location, all_namespaces: bool) -> String {
    if all_namespaces {
        "any namespace".to_owned()
    } else {
        format!("the namespace `{}`", location.namespace())
    }
}

/// A hint, if what `query` did not find is in another namespace. A store may refuse the look, and
/// that is no fault of the search that was asked for.
pub async fn elsewhere(ledger: &Ledger, mut query: Query) -> Option<String> {
    if query.all_namespaces || query.cursor.is_some() {
        return None;
    }
    (query.limit, query.outlines) = (Some(1), true);
    if matches!(query.scan(), RecordScan::Places(_)) {
        return in_recent_namespaces(ledger, query).await;
    }
    query.all_namespaces = true;
    ledger.records(query).await.ok()?.items.first().map(|record| hint(record.namespace()))
}

/// Conversations are indexed by namespace, so to look in all of them is to read every record.
async fn in_recent_namespaces(ledger: &Ledger, query: Query) -> Option<String> {
    let mut newest = Query::default();
    newest.all_namespaces = true;
    newest.limit = Some(RECENT_RECORDS);
    newest.outlines = true;
    let page = ledger.records(newest).await.ok()?;
    let namespaces: BTreeSet<_> = page.items.iter().map(|record| record.namespace()).collect();
    for namespace in namespaces.iter().take(RECENT_NAMESPACES) {
        let found = idem_core::adapter::in_namespace(ledger, namespace)
            .ok()?
            .records(query.clone())
            .await
            .ok()?;
        if !found.items.is_empty() {
            return Some(hint(namespace));
        }
    }
    (page.more || namespaces.len() > RECENT_NAMESPACES).then(|| {
        "hint: `idem list --all-namespaces --conversation ID` looks in every namespace".to_owned()
    })
}

fn hint(namespace: &str) -> String {
    format!("hint: another namespace has a match; pass `--namespace {}`", shell_word(namespace))
}
