//! What goes into each kind of key. `docs/formats.md` specifies it, and it can never change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, KeyId};

/// How a record's key was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Business,
    Once,
    Step,
    Numbered,
    Nested,
    Part,
    /// No call: it numbers a turn whose host has stamps.
    Turn,
    /// No call: it holds a namespace's keys, or the mark of a restored ledger.
    Settings,
}

impl Kind {
    pub(crate) fn is_business(self) -> bool {
        matches!(self, Self::Business | Self::Once)
    }
}

/// A key with its scope filled in. Stores are sent this and not its hash, so that a caller cannot
/// name a record outside its own namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recipe {
    Business {
        value: Digest,
    },
    Step {
        conversation: String,
        turn: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lane: Option<String>,
        occurrence: u64,
        arguments: Digest,
    },
    Numbered {
        conversation: Arc<str>,
        step: u64,
        arguments: Digest,
    },
    OnceInTurn {
        conversation: String,
        turn: String,
        arguments: Digest,
    },
    OnceInConversation {
        conversation: String,
        arguments: Digest,
    },
    Nested {
        parent: KeyId,
        occurrence: u64,
        arguments: Digest,
    },
    Part {
        parent: KeyId,
        label: String,
    },
}

impl Recipe {
    pub(crate) fn id(&self, namespace: &str, tool: &str) -> KeyId {
        let (namespace, tool) = (namespace.as_bytes(), tool.as_bytes());
        let mut digits = itoa::Buffer::new();
        match self {
            Self::Business { value } => KeyId::of("business", &[namespace, tool, &value.0]),
            Self::Step { conversation, turn, lane, occurrence, arguments } => {
                let [conversation, turn, occurrence] =
                    [conversation, turn, digits.format(*occurrence)].map(str::as_bytes);
                let key = KeyId::of(
                    "step",
                    &[namespace, conversation, turn, occurrence, tool, &arguments.0],
                );
                key.in_lane(lane.as_deref())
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

    /// Its number among the identical calls of a turn or of a tool's body.
    pub(crate) fn occurrence(&self) -> Option<u64> {
        match *self {
            Self::Step { occurrence, .. } | Self::Nested { occurrence, .. } => Some(occurrence),
            _ => None,
        }
    }

    /// The identical call that has another number.
    pub(crate) fn numbered(&self, number: u64) -> Self {
        let mut twin = self.clone();
        if let Self::Step { occurrence, .. } | Self::Nested { occurrence, .. } = &mut twin {
            *occurrence = number;
        }
        twin
    }

    /// The record that stands in for the namespace in this key.
    pub(crate) fn parent(&self) -> Option<KeyId> {
        match self {
            Self::Nested { parent, .. } | Self::Part { parent, .. } => Some(*parent),
            _ => None,
        }
    }
}
