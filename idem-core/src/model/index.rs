//! The values by which a store finds records. They are opaque bytes to it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Delivery, Record, State};
use crate::base::{Digest, KeyId, Kind, Timestamp};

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
    /// Found through [`View::placed`](crate::store::View::placed).
    pub place: Option<Place>,
    /// Found through [`View::watched`](crate::store::View::watched). Every unresolved record has one, and
    /// so has an outcome that no model is known to have seen.
    pub watch: Option<Tag>,
    /// When a sweep should look at it. Found through [`View::due`](crate::store::View::due).
    pub expires_at: Option<Timestamp>,
}

impl Record {
    /// What a store indexes for this record.
    pub fn index(&self) -> Index {
        Index { place: self.place(), watch: self.watch(), expires_at: self.due_at() }
    }

    pub(crate) fn place(&self) -> Option<Place> {
        let among_its_shape = |positions: RangeInclusive<u64>| {
            positions.start() | (u64::from_be_bytes(self.key.0.prefix()) >> (u64::BITS - KEY_BITS))
        };
        if let Some(position) =
            self.position.or_else(|| self.positions_of_shape().map(among_its_shape))
        {
            return Some(self.shelf().place(position));
        }
        // Outside every shelf, with a part of the key to keep places apart.
        self.origin.conversation.as_ref()?;
        let mut place = *self.turn_places().start();
        place[POSITION_AT..].copy_from_slice(&self.key.0.prefix::<8>());
        Some(place)
    }

    /// Where on its shelf the business keys with the same key arguments stand: past every numbered
    /// position, at their shape and then a part of their key.
    pub(crate) fn positions_of_shape(&self) -> Option<RangeInclusive<u64>> {
        let first = (1 << 63) | (u64::from(self.shape?) << KEY_BITS);
        Some(first..=first | ((1 << KEY_BITS) - 1))
    }

    pub(crate) fn shelf(&self) -> Shelf {
        let mut first = *self.turn_places().start();
        if self.kind == Kind::Turn {
            // The conversation's turns share one.
            first[TURN_AT..].fill(0);
        }
        let parent = self.parent.as_ref().map_or(&[][..], |parent| parent.as_bytes());
        let tool =
            KeyId::of("lane", &[parent, self.tool.as_bytes()]).in_lane(self.origin.lane.as_deref());
        first[TOOL_AT..POSITION_AT].copy_from_slice(&tool.0.prefix::<8>());
        Shelf(first)
    }

    fn turn(&self) -> &str {
        self.origin.turn.as_deref().unwrap_or_default()
    }

    /// Whether a later turn could repeat this call under another key.
    pub(crate) fn meets_other_turns(&self) -> bool {
        matches!(self.kind, Kind::Step | Kind::Once) && self.parent.is_none()
    }

    /// Whether it is unresolved or partly done, or its outcome is known to have missed its caller.
    pub(crate) fn is_open(&self) -> bool {
        self.state().is_unresolved()
            || self.state() == State::Partly
            || matches!(self.life.delivery(), Some(Delivery::Lost | Delivery::Offered))
    }

    /// When it expires or, if that is sooner, when its missing receipt stops mattering.
    pub(crate) fn due_at(&self) -> Option<Timestamp> {
        let is_awaited =
            self.life.delivery() == Some(Delivery::Awaited) && self.passed_by.is_none();
        let window_end = self.runs.ended_at.plus(Duration::from_secs(self.window_secs));
        self.expires_at
            .map(|expires_at| if is_awaited { expires_at.min(window_end) } else { expires_at })
    }

    fn watch(&self) -> Option<Tag> {
        if !self.meets_other_turns() {
            return self.state().is_watched().then_some(Tag::default());
        }
        match (self.is_open(), self.life.delivery(), self.passed_by) {
            _ if self.is_queued() => Some(self.twin_tag()),
            // The call for its remainder has other arguments, and must find it.
            _ if self.state() == State::Partly && self.round.completed_by.is_none() => {
                Some(self.tool_tag())
            }
            (true, _, None) => Some(self.tool_tag()),
            (true, _, Some(_)) | (_, Some(Delivery::Awaited), None) => Some(self.twin_tag()),
            _ => None,
        }
    }

    /// The group of the conversation's records that bear on every call of this tool.
    pub(crate) fn tool_tag(&self) -> Tag {
        self.tag(&[])
    }

    /// The group of those that bear only on a call with these arguments. The split keeps old doubt
    /// out of other calls' reads.
    pub(crate) fn twin_tag(&self) -> Tag {
        self.tag(&self.arguments.fingerprint.0)
    }

    fn tag(&self, arguments: &[u8]) -> Tag {
        let conversation = self.origin.conversation.as_deref().unwrap_or_default();
        let [namespace, conversation, tool] =
            [&self.namespace, conversation, &self.tool].map(str::as_bytes);
        // Stores hold these tags, so the word stays.
        KeyId::of("orphans", &[namespace, conversation, tool, arguments])
            .in_lane(self.origin.lane.as_deref())
            .0
            .prefix()
    }

    /// The places of all the records of its turn.
    pub(crate) fn turn_places(&self) -> RangeInclusive<Place> {
        let conversation = self.origin.conversation.as_deref().unwrap_or_default();
        turn_places(&self.namespace, conversation, self.turn())
    }
}

// A place is hashes of the conversation, the turn and the tool, and then the position.
const TURN_AT: usize = 16;
const TOOL_AT: usize = 24;
const POSITION_AT: usize = 32;
/// How much of a position a business key takes from its name.
const KEY_BITS: u32 = 46;

/// One tool's records in one turn, or under one parent, in the order in which they were claimed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shelf(Place);

impl Shelf {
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

/// The least place after `place`, if there is one.
pub(crate) fn place_after(mut place: Place) -> Option<Place> {
    let last = place.iter().rposition(|byte| *byte < u8::MAX)?;
    place[last] += 1;
    place[last + 1..].fill(0);
    Some(place)
}
