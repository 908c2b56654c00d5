//! Finding a call under the key that an earlier release made of the same request.

use serde::{Deserialize, Serialize};

use super::txn::{Found, Scan, Txn};
use crate::base::{Digest, Json, Recipe, is_default};
use crate::model::{Record, Stored};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Find {
    pub(crate) tool: String,
    pub(crate) recipe: Recipe,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) again: Option<String>,
    /// The hash that the release made of its plain arguments.
    pub(crate) arguments: Digest,
    /// The key is the same as today's, and only that hash differs.
    pub(crate) is_same_key: bool,
}

impl Find {
    /// A record that the call would meet as its own or its twin, if it had that key.
    pub(super) fn decide(&self, txn: &mut Txn<'_>) -> Found {
        let (key, kind) = (self.recipe.id(txn.namespace, &self.tool), self.recipe.kind());
        let arguments = Stored::plain(Json::null(), self.arguments);
        let mut call = Record::blank(key, kind, [txn.namespace, &self.tool], arguments, txn.now);
        call.origin = txn.origin.clone();
        for key in self.again.iter().map(|label| key.again(label)).chain([key]) {
            let own = txn.behind(key)?.filter(|it| !self.is_same_key || it.has_arguments_of(&call));
            if own.is_some() {
                return Ok(own);
            }
        }
        if !call.meets_other_turns() {
            return Ok(None);
        }
        for tag in [call.twin_tag(), call.tool_tag()] {
            let mut scan = Scan::watched(tag, None);
            while let Some(record) = scan.next(txn)? {
                if record.has_arguments_of(&call) {
                    return Ok(Some(record));
                }
            }
        }
        Ok(None)
    }
}
