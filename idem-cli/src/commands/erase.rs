//! `idem erase`

use idem::HistoryQuery;

use super::purge::print_removed;
use crate::exit::{Exit, Result};
use crate::find;
use crate::location::{Access, Location};
use crate::output::{Output, json, words};

#[derive(clap::Args)]
pub struct Erase {
    /// The conversation's id
    conversation: String,
}

impl Erase {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let ledger = location.open(Access::Write)?;
        let (conversation, scope) = (&self.conversation, find::scope(location, false));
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
