//! The hashes that name things. `docs/formats.md` specifies those that must never change.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

const KEY_FORMAT: &str = "idem/1";

/// A SHA-256 hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest(pub(crate) [u8; 32]);

impl Digest {
    pub(crate) fn of(canonical: &str) -> Self {
        Self(Sha256::digest(canonical).into())
    }

    /// Hashes length-prefixed fields, so that no two lists of them run together alike.
    pub(crate) fn of_fields(kind: &str, fields: &[&[u8]]) -> Self {
        let mut input = Vec::with_capacity(256);
        for field in [KEY_FORMAT.as_bytes(), kind.as_bytes()].iter().chain(fields) {
            input.extend_from_slice(&u32::try_from(field.len()).unwrap_or(u32::MAX).to_be_bytes());
            input.extend_from_slice(field);
        }
        Self(Sha256::digest(input).into())
    }

    pub(crate) fn prefix<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|at| self.0[at])
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hex::deserialize(deserializer).map(Self)
    }
}

/// The name of a record: the hash of a [`Key`](crate::Key) in its namespace. It prints as 64 hex
/// digits, and `{:.12}` gives the first twelve.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyId(pub(crate) Digest);

impl KeyId {
    /// How many of a key's bytes open its provider keys, which lets the key index find those too.
    pub(crate) const SHARED_WITH_PROVIDER_KEY: usize = 6;

    /// The hash itself.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0.0
    }

    /// For a store: the reverse of [`KeyId::as_bytes`].
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Digest(bytes))
    }

    pub(crate) fn of(kind: &str, fields: &[&[u8]]) -> Self {
        Self(Digest::of_fields(kind, fields))
    }

    /// The key that `idem::again(label, …)` makes of this one.
    pub(crate) fn again(&self, label: &str) -> Self {
        Self::of("again", &[self.as_bytes(), label.as_bytes()])
    }

    /// The same in a lane, if there is one.
    pub(crate) fn in_lane(self, lane: Option<&str>) -> Self {
        lane.map_or(self, |lane| Self::of("in-lane", &[self.as_bytes(), lane.as_bytes()]))
    }

    /// Shaped as a version 4 UUID, which is all that the strictest providers take.
    pub(crate) fn provider_key(&self, generation: u32) -> String {
        let generation = generation.to_string();
        let mut bytes: [u8; 16] =
            Digest::of_fields("provider", &[self.as_bytes(), generation.as_bytes()]).prefix();
        let shared = ..Self::SHARED_WITH_PROVIDER_KEY;
        bytes[shared].copy_from_slice(&self.as_bytes()[shared]);
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A random name for one claim on a record. Writes that carry another are fenced off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Token(uuid::Uuid);

impl Token {
    pub(crate) fn random() -> Self {
        Self(uuid::Uuid::new_v4())
    }

    /// The same for every copy of one request.
    pub(crate) fn of(kind: &str, fields: &[&[u8]]) -> Self {
        Self(uuid::Uuid::from_bytes(Digest::of_fields(kind, fields).prefix()))
    }

    /// The name of the same call's next claim.
    pub(crate) fn next(self) -> Self {
        Self::of("claim", &[self.0.as_bytes()])
    }

    /// The next in a series. Those of one series have the same first half, and sort in their order.
    pub(crate) fn following(self) -> Self {
        let (series, number) = self.0.as_u64_pair();
        Self(uuid::Uuid::from_u64_pair(series, number.wrapping_add(1)))
    }

    pub(crate) fn is_in_series_of(self, other: Self) -> bool {
        self.0.as_u64_pair().0 == other.0.as_u64_pair().0
    }

    /// Twelve hex digits: enough to tell workers and attempts apart in a history.
    pub(crate) fn short(self) -> String {
        hex::encode(&self.0.as_bytes()[..6])
    }
}
