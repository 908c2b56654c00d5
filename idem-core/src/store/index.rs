//! The values by which a store finds records. They are opaque bytes to it.

use std::ops::RangeInclusive;

use crate::key::Digest;
use crate::record::{Kind, Record, State};
use crate::time::Timestamp;

/// A record's place among its conversation's. Places compare as bytes.
pub type Place = [u8; 40];

/// The name of a group of records or of history entries.
pub type Tag = [u8; 16];

/// What a store indexes for one record, besides its key.
///
/// A field that a later release adds will only make something faster, so a store may ignore it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Index {
    /// Found through [`View::placed`](super::View::placed).
    pub place: Option<Place>,
    /// Found through [`View::watched`](super::View::watched). Every unresolved record has one, and
    /// few others do.
    pub watch: Option<Tag>,
    /// Found through [`View::due`](super::View::due).
    pub expires_at: Option<Timestamp>,
}

impl Record {
    /// What a store indexes for this record.
    pub fn index(&self) -> Index {
        Index { place: self.place(), watch: self.watch(), expires_at: self.expires_at }
    }

    pub(crate) fn place(&self) -> Option<Place> {
        if let Some(position) = self.position {
            return Some(self.lane().place(position));
        }
        // Outside every lane, with a part of the key to keep places apart.
        let conversation = self.origin.conversation.as_deref()?;
        let mut place = *turn_places(&self.namespace, conversation, self.turn()).start();
        place[POSITION_AT..].copy_from_slice(&self.key.0.prefix::<8>());
        Some(place)
    }

    pub(crate) fn lane(&self) -> Lane {
        let conversation = self.origin.conversation.as_deref().unwrap_or_default();
        let mut first = *turn_places(&self.namespace, conversation, self.turn()).start();
        let parent = self.parent.as_ref().map_or(&[][..], |parent| parent.as_bytes());
        let tool = Digest::of_fields("lane", &[parent, self.tool.as_bytes()]);
        first[TOOL_AT..POSITION_AT].copy_from_slice(&tool.prefix::<8>());
        Lane(first)
    }

    fn turn(&self) -> &str {
        self.origin.turn.as_deref().unwrap_or_default()
    }

    /// Whether a later turn could repeat this call under another key.
    pub(crate) fn can_be_orphan(&self) -> bool {
        matches!(self.kind, Kind::Step | Kind::Once) && self.parent.is_none()
    }

    /// Whether, as an orphan, it holds every call of its tool and not only an identical one.
    pub(crate) fn holds_later_turns(&self) -> bool {
        self.position.is_some() && !self.passed
    }

    fn watch(&self) -> Option<Tag> {
        if !self.can_be_orphan() {
            return self.state.is_unresolved().then_some(Tag::default());
        }
        // A pending record may have lost its caller without anyone having noticed yet.
        (self.orphan || self.state == State::Pending)
            .then(|| self.orphan_tag(self.holds_later_turns()))
    }

    /// The group of the conversation's orphans of this tool: those that hold any call, or those
    /// with these arguments that do not. The split keeps old doubt out of the hold check.
    pub(crate) fn orphan_tag(&self, holding: bool) -> Tag {
        let conversation = self.origin.conversation.as_deref().unwrap_or_default();
        let [namespace, conversation, tool] =
            [&self.namespace, conversation, &self.tool].map(str::as_bytes);
        let arguments = if holding { &[][..] } else { &self.arguments.fingerprint.0 };
        Digest::of_fields("orphans", &[namespace, conversation, tool, arguments]).prefix()
    }
}

// A place is hashes of the conversation, the turn and the tool, and then the position.
const TURN_AT: usize = 16;
const TOOL_AT: usize = 24;
const POSITION_AT: usize = 32;

/// One tool's records in one turn, or under one parent, in the order in which they were claimed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lane(Place);

impl Lane {
    fn place(self, position: u64) -> Place {
        let mut place = self.0;
        place[POSITION_AT..].copy_from_slice(&position.to_be_bytes());
        place
    }

    pub(crate) fn places(self, positions: RangeInclusive<u64>) -> RangeInclusive<Place> {
        self.place(*positions.start())..=self.place(*positions.end())
    }
}

pub(crate) fn conversation_tag(namespace: &str, conversation: &str) -> Tag {
    Digest::of_fields("conversation", &[namespace.as_bytes(), conversation.as_bytes()]).prefix()
}

pub(crate) fn conversation_places(namespace: &str, conversation: &str) -> RangeInclusive<Place> {
    starting_with(&conversation_tag(namespace, conversation))
}

pub(crate) fn turn_places(
    namespace: &str,
    conversation: &str,
    turn: &str,
) -> RangeInclusive<Place> {
    let mut prefix = [0; TOOL_AT];
    prefix[..TURN_AT].copy_from_slice(&conversation_tag(namespace, conversation));
    prefix[TURN_AT..].copy_from_slice(&Digest::of_fields("turn", &[turn.as_bytes()]).prefix::<8>());
    starting_with(&prefix)
}

pub(crate) fn starting_with<const N: usize>(prefix: &[u8]) -> RangeInclusive<[u8; N]> {
    let padded = |fill| std::array::from_fn(|at| prefix.get(at).copied().unwrap_or(fill));
    padded(0)..=padded(u8::MAX)
}
