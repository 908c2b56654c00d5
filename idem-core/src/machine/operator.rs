//! What people and webhooks say of a record.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Answer;
use super::ending::Ending;
use super::rounds::last_effect;
use super::transition::{Change, confirms_a_second_effect, obstacle};
use super::txn::Txn;
use crate::base::{KeyId, Kind, Token};
use crate::model::{Event, Life, Obstacle, Record, State, StoreError};

/// An operator's decision. Each says what the operator saw, so that a stale one changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ruling {
    Resolve { ending: Ending, runs: u32 },
    Approve { request: u32 },
    Deny { request: u32 },
    Reopen,
}

pub(super) fn rule(
    txn: &mut Txn<'_>,
    (key, token): (KeyId, Token),
    ruling: &Ruling,
    reason: &str,
) -> Result<Answer, StoreError> {
    let mut record = txn.current(key)?;
    if let Some(remainder) =
        record.as_ref().filter(|it| *ruling == Ruling::Reopen && !it.may_have_effect())
        && let Some(whole) = remainder.round.completes
    {
        // What keeps the key closed is the partly done round before it.
        record = txn.current(remainder.round_id().numbered(whole).key())?;
    }
    let Some(record) = record.clone().filter(|record| record.resolved_by != Some(token)) else {
        return Ok(Answer::Record(record));
    };
    let obstacle = match *ruling {
        Ruling::Resolve { ref ending, runs } => obstacle(&record, ending, runs),
        Ruling::Approve { request } | Ruling::Deny { request } => {
            record.obstacle_to_deciding(request)
        }
        Ruling::Reopen => obstacle_to_reopening(txn, &record)?,
    };
    if let Some(obstacle) = obstacle {
        return Ok(Answer::Unresolvable(record, obstacle));
    }
    let (mut record, reason) = (Arc::unwrap_or_clone(record), reason.to_owned());
    record.resolved_by = Some(token);
    let record = match ruling.clone() {
        Ruling::Resolve { ending, runs } => {
            txn.announce(record.into(), Change::Resolve { ending, runs, reason })?
        }
        Ruling::Approve { .. } => txn.apply(record.into(), Change::Approve { reason })?,
        Ruling::Deny { .. } => txn.apply(record.into(), Change::Deny { reason })?,
        // A tombstone can be reopened, although nothing else changes one.
        Ruling::Reopen => {
            record.round.reopened_by = Some(token);
            txn.put_logged(record, (Event::Reopened, Some(reason)))?
        }
    };
    Ok(Answer::Record(Some(txn.whole(record)?)))
}

fn obstacle_to_reopening(
    txn: &mut Txn<'_>,
    record: &Record,
) -> Result<Option<Obstacle>, StoreError> {
    let last = last_effect(txn, record.round_id().root)?;
    Ok(match record.state() {
        _ if record.kind != Kind::Business => Some(Obstacle::NoBusinessKey),
        State::Pending | State::Unknown => Some(Obstacle::Unresolved),
        _ if last.is_none_or(|(_, last)| last.key != record.key) => Some(Obstacle::Superseded),
        State::Done | State::Failed | State::Partly if !record.is_reopened() => None,
        _ => Some(Obstacle::NotClosed),
    })
}

/// Takes a provider's word for what became of the runs under one of the record's provider keys.
pub(super) fn confirm(
    txn: &mut Txn<'_>,
    (key, token): (KeyId, Token),
    generation: u32,
    ending: &Ending,
) -> Result<Answer, StoreError> {
    let Some(record) =
        txn.current(key)?.filter(|it| it.runs() > 0 && generation <= it.runs.generation)
    else {
        return Ok(Answer::Record(None));
    };
    if ending.denies_every_effect() && record.live_parts > 0 && record.state() == State::Unknown {
        return Ok(Answer::Unresolvable(record, Obstacle::LiveParts));
    }
    let stand_in = txn.behind(key)?.filter(|it| it.key != key && it.may_have_effect());
    let is_second = ending.is_success()
        && (stand_in.is_some() || confirms_a_second_effect(&record, generation, ending));
    let change = Change::Confirm { generation, ending: ending.clone() };
    // A run that is under way reports its own outcome, at the position that it has.
    let mut record = match record.state() {
        State::Pending => txn.apply(record, change)?,
        _ => txn.announce(record, change)?,
    };
    if is_second {
        let detail = Some("the provider confirms another run than the recorded one".to_owned());
        txn.log(&record, (Event::Duplicate, detail));
    }
    if is_second || txn.has_found_duplicate {
        record = mark_duplicate(txn, record, token, ending)?;
    }
    Ok(Answer::Record(Some(txn.whole(record)?)))
}

/// The command `token` has brought word of a success that is not the only one, so its caller warns.
pub(super) fn mark_duplicate(
    txn: &mut Txn<'_>,
    record: Arc<Record>,
    token: Token,
    ending: &Ending,
) -> Result<Arc<Record>, StoreError> {
    let mut record = Arc::unwrap_or_clone(record);
    if let Life::Done { duplicated_by, .. } = &mut record.life {
        *duplicated_by = Some(token);
        record.keep_other_result(ending);
    }
    txn.put(record)
}
