//! `idem erase`

use idem::{HistoryQuery, Key, KeyId, Removed};
use serde_json::value::RawValue;

use super::purge::print_removed;
use crate::exit::{Exit, Result};
use crate::find;
use crate::location::{Access, Location};
use crate::output::{Output, json, words};

#[derive(clap::Args)]
pub struct Erase {
    /// The conversation's id; its calls could then run again
    #[arg(required_unless_present_any = ["damaged", "business_key"])]
    conversation: Option<String>,

    /// Erase the calls with this business key instead, and keep their tombstones. JSON, for a key of several arguments
    #[arg(long, value_name = "VALUE", conflicts_with_all = ["conversation", "damaged"])]
    business_key: Option<String>,

    /// Only this tool's calls with that key
    #[arg(long, value_name = "NAME", requires = "business_key", conflicts_with_all = ["conversation", "damaged"])]
    tool: Option<String>,

    /// Erase this damaged record instead: its whole key, as `idem verify` prints it
    #[arg(long, value_name = "KEY", value_parser = whole_key, conflicts_with = "conversation")]
    damaged: Option<KeyId>,
}

impl Erase {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        if let Some(key) = self.damaged {
            return erase_damaged(key, location, out).await;
        }
        if let Some(typed) = &self.business_key {
            return erase_key(typed, self.tool.as_deref(), location, out).await;
        }
        let ledger = location.open(Access::Write)?;
        let conversation = &self.conversation.unwrap_or_default();
        let scope = find::scope(location, false);
        // A mistyped id must not pass for an erasure.
        let mut query = HistoryQuery::default();
        query.conversation = Some(conversation.clone());
        query.limit = Some(1);
        let has_history = !ledger.entries(query).await?.items.is_empty();
        let removed = ledger.erase(conversation).await?;
        if !has_history && removed == Removed::default() {
            return Err(find::no_conversation(&ledger, &scope, conversation).await);
        }

        let filter = format!(" --conversation {}", words::shell_word(conversation));
        report(
            removed,
            (&format!("The records of `{conversation}` in {scope}:"), &filter),
            location,
            out,
        )
    }
}

/// `filter` narrows `idem list` to what was kept.
fn report(
    removed: Removed,
    (title, filter): (&str, &str),
    location: &Location,
    out: &mut Output,
) -> Result {
    let printed = if out.wants_json() {
        out.json(&json::Removed::of(removed))
    } else {
        out.line(title)
            .and_then(|()| print_removed(removed, "kept, because a record is unresolved", out))
    };
    if removed.kept == 0 {
        return printed;
    }
    let list = format!(
        "idem list --state pending,unknown --namespace {}{filter}",
        words::shell_word(location.namespace())
    );
    let message = "the erasure is incomplete; resolve what this lists, and erase again:";
    Err(Exit::Refused.because(message).with([list]))
}

/// The key may be a secret, so it is never printed.
async fn erase_key(
    typed: &str,
    tool: Option<&str>,
    location: &Location,
    out: &mut Output,
) -> Result {
    let (ledger, mut removed) = (location.open(Access::Write)?, Removed::default());
    // `1002` may have been given as a number or as text, and is the same customer.
    let as_text = serde_json::value::to_raw_value(typed).ok();
    for value in as_text.as_deref().into_iter().chain(serde_json::from_str::<&RawValue>(typed).ok())
    {
        removed += match tool {
            Some(tool) => ledger.erase_key(&Key::business(tool, value)?).await?,
            None => ledger.erase_business_value(value).await?,
        };
    }
    let scope = find::scope(location, false);
    if removed == Removed::default() {
        return Err(Exit::NotFound.because(format!(
            "nothing is left to erase under that business key in {scope}; if it was not erased before, check how \
             `idem list` spells it"
        )));
    }
    report(removed, (&format!("The records of that key in {scope}:"), ""), location, out)
}

async fn erase_damaged(key: KeyId, location: &Location, out: &mut Output) -> Result {
    location.require_own()?;
    location.open(Access::Write)?.erase_damaged(key).await.map_err(|error| match error {
        idem::Error::Invalid(_) => Exit::NotFound.because(error.to_string()),
        other => other.into(),
    })?;
    if out.wants_json() {
        let mut removed = Removed::default();
        removed.deleted = 1;
        return out.json(&json::Removed::of(removed));
    }
    out.line(format!(
        "Erased the damaged record {key:.12}. Its call will run when it is next made."
    ))
}

fn whole_key(text: &str) -> std::result::Result<KeyId, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "give all 64 hex digits of the key")
}
