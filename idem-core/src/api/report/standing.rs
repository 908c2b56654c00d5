//! Where a record stands, as both the command and the operator's page tell it.

use crate::api::Ledger;
use crate::base::KeyId;
use crate::model::{Error, Record, State};

/// Every state, with those that wait for a person first.
pub const STATES: [State; 9] = [
    State::Unknown,
    State::AwaitingApproval,
    State::Partly,
    State::Pending,
    State::Done,
    State::Rejected,
    State::Failed,
    State::NotApplied,
    State::Attached,
];

/// What its state alone would hide, such as `round 1, undone`.
pub fn marks(record: &Record) -> Option<String> {
    let round = format!("round {}", record.round());
    let marks = [
        (record.round() > 0, round.as_str()),
        (record.is_approved() && record.state() == State::NotApplied, "approved"),
        (record.is_undone(), "undone"),
        (record.is_reopened(), "reopened"),
    ];
    let set: Vec<_> = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| *mark).collect();
    (!set.is_empty()).then(|| set.join(", "))
}

/// The round that now answers `record`'s key, if that is another.
pub async fn later_round(ledger: &Ledger, record: &Record) -> Result<Option<KeyId>, Error> {
    match ledger.latest_of(record.key()).await {
        // Damage to another round must not keep this one from being read.
        Err(Error::Store(error)) if error.is_unreadable_row() => Ok(None),
        latest => Ok(latest?.filter(|it| it.round() != record.round()).map(|it| it.key())),
    }
}
