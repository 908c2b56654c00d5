//! A ledger that was put back from a backup. That it has no run of a call proves nothing.

use serde::{Deserialize, Serialize};

use super::txn::Txn;
use super::{Begin, Write, vault};
use crate::base::{KeyId, Timestamp};
use crate::model::{Permit, Record, Refusal, Restored, Settings, State, StoreError};

/// The mark is the whole ledger's, so it is in no tenant's namespace.
const NAMESPACE: &str = "idem:ledger";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Read,
    Set { taken_at: Option<Timestamp> },
    Lift,
}

fn key() -> KeyId {
    KeyId::of("restored", &[])
}

fn read(txn: &mut Txn<'_>) -> Result<Option<Restored>, StoreError> {
    Ok(match txn.load(key())?.as_ref().and_then(|record| record.settings.as_deref()) {
        Some(Settings::Restored(mark)) => Some(*mark),
        _ => None,
    })
}

impl Mark {
    /// The mark that is set, or that was lifted.
    pub(super) fn decide(self, txn: &mut Txn<'_>) -> Result<Option<Settings>, StoreError> {
        let mut mark = read(txn)?;
        match self {
            Self::Read => {}
            Self::Set { taken_at } => {
                // A backup of a marked ledger lacks what that one lacked.
                let taken_at = mark.map_or(taken_at, |earlier| earlier.taken_at.min(taken_at));
                let set = mark.insert(Restored { taken_at, marked_at: txn.now });
                txn.put_settings(key(), NAMESPACE, Settings::Restored(*set))?;
            }
            Self::Lift => mark.iter().for_each(|_| txn.write(Write::Delete(key()))),
        }
        Ok(mark.map(Settings::Restored))
    }
}

impl Begin {
    /// The mark, if `record` may have had a run that the ledger has lost. The call is refused unless it
    /// could recover from such a run.
    pub(super) fn forgotten(
        &self,
        txn: &mut Txn<'_>,
        record: &Record,
    ) -> Result<Option<Restored>, StoreError> {
        if record.state() != State::NotApplied || self.is_provisional {
            return Ok(None);
        }
        let Some(mark) = read(txn)? else { return Ok(None) };
        let has_run_since = |it: &Record| it.runs() > 0 && it.runs.ended_at >= mark.marked_at;
        let parent = self.recipe.parent().map(|key| txn.get(key)).transpose()?.flatten();
        let is_vouched_for =
            parent.is_some_and(|it| has_run_since(&it) && it.permit() == Some(Permit::Verify));
        if has_run_since(record) || is_vouched_for {
            return Ok(None);
        }
        // The lost run's provider key was made with a salt that is lost too.
        let is_new_salt = vault::record(txn)?.is_some_and(|it| it.created_at >= mark.marked_at);
        let mut oldest = record.clone();
        oldest.runs.first_at = mark.taken_at.unwrap_or(Timestamp::from(0));
        // A re-send asks for no approval, so a call that lacks one must first be found absent.
        let may_resend = record.is_approved() || !self.policy.needs_approval;
        let is_covered = match self.policy.verify {
            true => may_resend || !self.policy.can_resend(),
            false => may_resend && self.provider_remembers(&oldest, txn.now),
        };
        if is_covered && !(is_new_salt && self.keyed_with.is_some()) {
            return Ok(Some(mark));
        }
        Err(Refusal::Restored.error(
            "the ledger was restored from a backup and may have forgotten this call, so it did not run; \
             try again once an operator has checked the calls since the backup and run `idem restore --lift`",
        ))
    }
}
