//! What goes into each kind of key. `docs/keys.md` specifies it, and it can never change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, KeyId};
use crate::record::Kind;

/// A key with its scope filled in. Stores are sent this and not its hash, so that a caller cannot
/// name a record outside its own namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recipe {
    Business { value: Digest },
    Step { conversation: String, turn: String, occurrence: u64, arguments: Digest },
    Numbered { conversation: Arc<str>, step: u64, arguments: Digest },
    OnceInTurn { conversation: String, turn: String, arguments: Digest },
    OnceInConversation { conversation: String, arguments: Digest },
    Nested { parent: KeyId, occurrence: u64, arguments: Digest },
    Part { parent: KeyId, label: String },
}

impl Recipe {
    pub(crate) fn id(&self, namespace: &str, tool: &str) -> KeyId {
        let (namespace, tool) = (namespace.as_bytes(), tool.as_bytes());
        let mut digits = itoa::Buffer::new();
        match self {
            Self::Business { value } => KeyId::of("business", &[namespace, tool, &value.0]),
            Self::Step { conversation, turn, occurrence, arguments } => {
                let [conversation, turn, occurrence] =
                    [conversation, turn, digits.format(*occurrence)].map(str::as_bytes);
                KeyId::of("step", &[namespace, conversation, turn, occurrence, tool, &arguments.0])
            }
            Self::Numbered { conversation, step, arguments } => {
                let [conversation, step] = [conversation, digits.format(*step)].map(str::as_bytes);
                KeyId::of("numbered", &[namespace, conversation, step, tool, &arguments.0])
            }
            Self::OnceInTurn { conversation, turn, arguments } => {
                let (conversation, turn) = (conversation.as_bytes(), turn.as_bytes());
                KeyId::of("once-turn", &[namespace, conversation, turn, tool, &arguments.0])
            }
            Self::OnceInConversation { conversation, arguments } => {
                let conversation = conversation.as_bytes();
                KeyId::of("once-conversation", &[namespace, conversation, tool, &arguments.0])
            }
            Self::Nested { parent, occurrence, arguments } => {
                let occurrence = digits.format(*occurrence).as_bytes();
                KeyId::of("nested", &[parent.as_bytes(), occurrence, tool, &arguments.0])
            }
            Self::Part { parent, label } => {
                KeyId::of("part", &[parent.as_bytes(), label.as_bytes()])
            }
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Business { .. } => Kind::Business,
            Self::Step { .. } => Kind::Step,
            Self::Numbered { .. } => Kind::Numbered,
            Self::OnceInTurn { .. } | Self::OnceInConversation { .. } => Kind::Once,
            Self::Nested { .. } => Kind::Nested,
            Self::Part { .. } => Kind::Part,
        }
    }

    /// The identical calls of the same turn that are numbered before this one.
    pub(crate) fn earlier_occurrences(&self) -> impl Iterator<Item = Self> {
        let count = if let Self::Step { occurrence, .. } = self { *occurrence } else { 0 };
        (0..count).map(|number| {
            let mut earlier = self.clone();
            if let Self::Step { occurrence, .. } = &mut earlier {
                *occurrence = number;
            }
            earlier
        })
    }

    /// The record that stands in for the namespace in this key.
    pub(crate) fn parent(&self) -> Option<KeyId> {
        match self {
            Self::Nested { parent, .. } | Self::Part { parent, .. } => Some(*parent),
            _ => None,
        }
    }
}
