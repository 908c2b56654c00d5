//! A retry of a call that release 0.1 recorded, which made its key of the arguments as they were written.

use std::sync::Arc;

use super::Exchange;
use crate::base::Recipe;
use crate::machine::{Find, Op};
use crate::model::{Error, Form, Key, Once, Origin};

impl Exchange {
    /// `former` if the ledger has this call under that key, and otherwise `key`.
    pub async fn key_on_record(&self, key: Key, former: Key) -> Result<Key, Error> {
        let (ledger, turn) = (self.step().ledger(), self.step().turn());
        let [conversation, turn] = [turn.conversation(), turn.id()].map(str::to_owned);
        let origin = Origin { conversation: Some(conversation.clone()), ..Origin::default() };
        let arguments = former.identity;
        let recipe = former.standalone().unwrap_or(match former.form {
            Form::Once(Once::Turn) => Recipe::OnceInTurn { conversation, turn, arguments },
            Form::Once(Once::Conversation) => {
                Recipe::OnceInConversation { conversation, arguments }
            }
            _ => Recipe::Step { conversation, turn, lane: None, occurrence: 0, arguments },
        });
        let (tool, arguments) = (former.tool.clone(), former.payload.fingerprint);
        let find = Op::Find(Arc::new(Find { tool, recipe, arguments, is_same_key: key == former }));
        let found = ledger.engine().change(ledger.command(&Arc::new(origin), find)).await?;
        Ok(if found.is_some() { former } else { key })
    }
}
