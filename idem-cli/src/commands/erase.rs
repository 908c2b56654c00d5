//! `idem erase`

use idem::{HistoryQuery, KeyId};

use super::purge::print_removed;
use crate::exit::{Exit, Result};
use crate::find;
use crate::location::{Access, Location};
use crate::output::{Output, json, words};

#[derive(clap::Args)]
pub struct Erase {
    /// The conversation's id
    #[arg(required_unless_present = "damaged")]
    conversation: Option<String>,

    /// Erase this damaged record instead: its whole key, as `idem verify` prints it
    #[arg(long, value_name = "KEY", value_parser = whole_key, conflicts_with = "conversation")]
    damaged: Option<KeyId>,
}

impl Erase {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        if let Some(key) = self.damaged {
            return erase_damaged(key, location, out).await;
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
        if !has_history && removed == idem::Removed::default() {
            return Err(find::no_conversation(&ledger, &scope, conversation).await);
        }

        let printed = if out.wants_json() {
            out.json(&json::Removed::of(removed))
        } else {
            out.line(format!("The records of `{conversation}` in {scope}:"))
                .and_then(|()| print_removed(removed, "kept, because a record is unresolved", out))
        };
        if removed.kept == 0 {
            return printed;
        }
        let list = format!(
            "idem list --state pending,unknown --namespace {} --conversation {}",
            words::shell_word(location.namespace()),
            words::shell_word(conversation),
        );
        let message = "the erasure is incomplete; resolve what this lists, and erase again:";
        Err(Exit::Refused.because(message).with([list]))
    }
}

async fn erase_damaged(key: KeyId, location: &Location, out: &mut Output) -> Result {
    location.require_own()?;
    location.open(Access::Write)?.erase_damaged(key).await.map_err(|error| match error {
        idem::Error::Invalid(_) => Exit::NotFound.because(error.to_string()),
        other => other.into(),
    })?;
    if out.wants_json() {
        let mut removed = idem::Removed::default();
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
