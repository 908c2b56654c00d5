//! What a transcript has shown its model, in few enough bytes to ride on each tool result.
//! `docs/formats.md` specifies the text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::base::{Digest, KeyId, Numbers};

const PREFIX: &str = "idem1.";
const CHECK_BYTES: usize = 4;
/// Far past any stamp that idem makes in practice. It bounds the work that a transcript can cause.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// No position or turn's number comes near it, and positions far above it have another meaning.
const MAX_NUMBER: u64 = 1 << 40;

/// The mark of a trail that may lack results of its latest turn.
const PARTIAL: Short = 0;

/// The start of a hash: 49 bits, which take seven bytes in a stamp.
pub(crate) type Short = u64;

pub(crate) fn short(hash: Digest) -> Short {
    u64::from_be_bytes(hash.prefix()) >> 15
}

fn short_of(kind: &str, fields: &[&str]) -> Short {
    short(Digest::of_fields(kind, &Vec::from_iter(fields.iter().map(|it| it.as_bytes()))))
}

/// The evidence that goes with one tool result. Store its text beside that result, and give it to
/// [`Ledger::step_after`](crate::Ledger::step_after).
///
/// It holds counters and short hashes of ids, and no arguments or results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp(String);

/// What a stamp says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Trail {
    /// Its namespace, conversation and lane.
    pub(crate) scope: Short,
    /// The id of the latest turn.
    pub(crate) turn: Short,
    /// That turn's place among the stamped turns of its scope, from 1. It is 0 until one has begun.
    pub(crate) number: u64,
    /// The turns that have nothing recent that the transcript lacks.
    pub(crate) cleared: Numbers,
    /// What it has of the other turns, by their number and then by tool.
    pub(crate) shelves: BTreeMap<u64, BTreeMap<Short, Read>>,
    /// Of the latest turn: what it was shown off its shelves.
    pub(crate) marks: BTreeSet<Short>,
    /// Of the latest turn, by business key: the first round not seen to end, and the last seen done.
    pub(crate) rounds: BTreeMap<Short, (u32, Option<u32>)>,
}

/// The positions on one shelf that a transcript has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Read {
    /// Those whose results it has, and those that are empty for good.
    pub(crate) results: Numbers,
    /// Those that were only in a hold, or given as a doubt.
    pub(crate) mentions: Numbers,
}

impl Read {
    pub(crate) fn add(&mut self, more: &Self) {
        self.results.extend(&more.results);
        self.mentions.extend(&more.mentions);
        self.mentions = self.mentions.without(&self.results);
    }

    pub(crate) fn all(&self) -> Numbers {
        let mut all = self.results.clone();
        all.extend(&self.mentions);
        all
    }
}

impl Trail {
    pub(crate) fn scope_of(namespace: &str, conversation: &str, lane: Option<&str>) -> Short {
        short_of("stamp-scope", &[namespace, conversation, lane.unwrap_or_default()])
    }

    pub(crate) fn turn_of(turn: &str) -> Short {
        short_of("stamp-turn", &[turn])
    }

    /// Five bytes in a stamp: a turn has few tools, and each takes room.
    pub(crate) fn tool_of(tool: &str) -> Short {
        short_of("stamp-tool", &[tool]) >> 14
    }

    pub(crate) fn is_in(&self, turn: &str) -> bool {
        self.number > 0 && self.turn == Self::turn_of(turn)
    }

    pub(crate) fn has(&self, mark: KeyId) -> bool {
        self.marks.contains(&short(mark.0))
    }

    /// Whether the model may have seen results of the latest turn that this does not list.
    pub(crate) fn is_partial(&self) -> bool {
        self.marks.contains(&PARTIAL)
    }

    pub(crate) fn mark_partial(&mut self) {
        self.marks.insert(PARTIAL);
    }

    /// What those of `stamps` that are of `scope` say together, to a step of `turn`.
    pub(crate) fn merged(stamps: &[Self], scope: Short, turn: &str) -> Self {
        let ours = || stamps.iter().filter(|it| it.scope == scope);
        let turn = Self::turn_of(turn);
        let latest = ours().max_by_key(|it| (it.turn == turn, it.number));
        let (turn, number) = latest.map(|it| (it.turn, it.number)).unwrap_or_default();
        let mut all = Self { scope, turn, number, ..Self::default() };
        ours().for_each(|stamp| all.cleared.extend(&stamp.cleared));
        for stamp in ours() {
            let is_needed = |it: &u64| *it == number || !all.cleared.contains(*it);
            for (number, tools) in stamp.shelves.iter().filter(|(it, _)| is_needed(it)) {
                let shelves = all.shelves.entry(*number).or_default();
                tools.iter().for_each(|(tool, read)| shelves.entry(*tool).or_default().add(read));
            }
            if stamp.number == number {
                all.marks.extend(&stamp.marks);
                stamp.rounds.iter().for_each(|(root, progress)| all.advance(*root, *progress));
            }
        }
        all
    }

    pub(crate) fn advance(&mut self, root: Short, (ended, done): (u32, Option<u32>)) {
        let known = self.rounds.entry(root).or_default();
        *known = (known.0.max(ended), known.1.max(done));
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        let mut bytes = postcard::to_allocvec(self).ok()?;
        bytes.extend(check(&bytes));
        Some(Stamp(format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))))
    }

    /// `None` if `text` is not, byte for byte, a stamp that this release could have made.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let encoded = text.strip_prefix(PREFIX).filter(|it| it.len() <= MAX_TEXT_BYTES)?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        let trail: Self = postcard::from_bytes(body).ok().filter(|_| check(body) == *sum)?;
        (trail.is_sound() && trail.stamp()?.0 == text).then_some(trail)
    }

    pub(crate) fn is_sound(&self) -> bool {
        let reads = self.shelves.values().flat_map(BTreeMap::values);
        let sets = reads.flat_map(|read| [&read.results, &read.mentions]).chain([&self.cleared]);
        let mut numbers = sets.filter_map(Numbers::last).chain(self.shelves.keys().copied());
        self.number < MAX_NUMBER && numbers.all(|number| number < MAX_NUMBER)
    }
}

fn check(body: &[u8]) -> [u8; CHECK_BYTES] {
    Digest::of_fields("stamp", &[body]).prefix()
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl AsRef<str> for Stamp {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}
