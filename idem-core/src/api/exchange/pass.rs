//! A pass as text: `p`, its occurrence, `-`, and in hex the hash of what was shown and a checksum.
//!
//! The checksum covers the call, so a pass that is made up, miscopied or meant for another call counts
//! as none. It is no signature: a client that may call a tool may as well call it twice.

use super::Arrival;
use crate::api::Step;
use crate::base::Digest;
use crate::model::{Error, Key, Receipt};
use crate::protocol::Pass;

/// Reads and writes the passes of one call.
pub(super) struct Passes {
    call: Digest,
    has_secrets: bool,
    pub(super) brought: Option<Pass>,
}

impl Passes {
    pub(super) fn new(key: &Key, arrival: &Arrival<'_>) -> Self {
        let names = [arrival.conversation, arrival.turn.unwrap_or_default(), &key.tool];
        let [conversation, turn, tool] = names.map(str::as_bytes);
        let fields = [conversation, turn, tool, &key.identity.0, &key.payload.fingerprint.0];
        let (call, has_secrets) =
            (Digest::of_fields("passes", &fields), !key.payload.secret.is_empty());
        let mut passes = Self { call, has_secrets, brought: None };
        passes.brought = arrival.pass.and_then(|text| passes.read(text.trim()));
        passes
    }

    /// The id of the turn that it opens. That is stored, and the checksum would give a PIN away.
    pub(super) fn turn(&self) -> Option<String> {
        self.brought.map(|pass| if self.has_secrets { start(pass) } else { self.write(pass) })
    }

    pub(super) fn offered(&self, step: &Step, is_own_turn: bool) -> Option<String> {
        // With no turn id, only a pass tells a new call of an undone key from a late retry.
        let after_undoing = || match step.receipts().pop()? {
            Receipt { error: Some(Error::Undone(record)), tool, .. }
                if is_own_turn && record.tool == tool =>
            {
                Some(Pass::over([&record], 0))
            }
            _ => None,
        };
        let mut pass = step.stage().with(|step| step.pass()).or_else(after_undoing)?;
        if let Some(brought) = self.brought.filter(|_| is_own_turn) {
            // It names a turn, and one that has been held before could be held for ever.
            pass.occurrence = pass.occurrence.max(brought.occurrence.saturating_add(1));
        }
        Some(self.write(pass))
    }

    fn write(&self, pass: Pass) -> String {
        let start = start(pass);
        let check = Digest::of_fields("pass-check", &[&self.call.0, start.as_bytes()]);
        start + &hex::encode(check.prefix::<4>())
    }

    fn read(&self, text: &str) -> Option<Pass> {
        let (occurrence, digits) = text.strip_prefix('p')?.split_once('-')?;
        let occurrence = occurrence.parse::<u32>().ok()?.into();
        let pass = Pass { occurrence, shown: u32::from_str_radix(digits.get(..8)?, 16).ok()? };
        (self.write(pass) == text).then_some(pass)
    }
}

fn start(Pass { occurrence, shown }: Pass) -> String {
    format!("p{occurrence}-{shown:08x}")
}
