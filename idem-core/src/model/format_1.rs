//! Records as release 0.1 stored them. A store of someone else's has no migration, so these are
//! read wherever they are found.

use serde::Deserialize;

use super::format::Format;
use super::{
    Delivery, Event, Failure, LatestRun, Lease, Life, OpenQuestion, Origin, Permit, Record, Runs,
    State, StoreError, Stored, Tally,
};
use crate::base::{Json, KeyId, Kind, Timestamp, Token};

#[derive(Deserialize)]
pub(super) struct Flat {
    key: KeyId,
    version: u64,
    state: State,
    kind: Kind,
    namespace: String,
    tool: String,
    origin: Origin,
    arguments: Stored,
    #[serde(default, deserialize_with = "Json::present")]
    result: Option<Json>,
    failure: Option<Failure>,
    created_at: Timestamp,
    changed_at: Timestamp,
    retention_secs: u64,
    expires_at: Option<Timestamp>,
    tombstone: Option<bool>,
    runs: u32,
    generation: Option<u32>,
    first_run_at: Timestamp,
    latest_run: Option<FlatRun>,
    earlier_runs: Option<Vec<Token>>,
    lease: Option<FlatLease>,
    inquirers: Option<Vec<Token>>,
    quiet_since: Option<Timestamp>,
    unknown_since: Option<Timestamp>,
    lapsed_at: Option<Timestamp>,
    succeeded_by: Option<Token>,
    given_up: Option<Box<(Token, Stored)>>,
    duplicated_by: Option<Token>,
    #[serde(rename = "adopted_by")]
    _adopted_by: Option<Token>,
    resolved_by: Option<Token>,
    noted_by: Option<Vec<Token>>,
    position: Option<u64>,
    orphan: Option<bool>,
    passed: Option<bool>,
    attached_to: Option<KeyId>,
    attached_turns: Option<Vec<String>>,
    parent: Option<KeyId>,
    parent_generation: Option<u32>,
    live_parts: Option<u32>,
    replays: Option<Tally>,
    holds: Option<Tally>,
    conflicts: Option<Tally>,
}

#[derive(Clone, Copy, Deserialize)]
struct FlatRun {
    token: Token,
    #[serde(default)]
    reported: bool,
    #[serde(default)]
    follows_doubt: bool,
    #[serde(default)]
    needs_window: bool,
}

#[derive(Deserialize)]
struct FlatLease {
    token: Token,
    since: Timestamp,
    until: Timestamp,
    #[serde(rename = "renewals")]
    _renewals: Option<u32>,
}

impl Flat {
    /// Its place and its watch stay as they were stored.
    pub(super) fn into_record(mut self) -> Result<Record, StoreError> {
        let key = self.key;
        let life = self.life().ok_or_else(|| {
            StoreError::damaged(format_args!("of record {key}, the state does not fit its members"))
        })?;
        let latest = self.latest_run.map(|run| {
            // Format 1 kept the permit's name in the history alone. These two stand for its kinds.
            let permit = if run.needs_window { Permit::ProviderDedupes } else { Permit::Resumable };
            let permit = run.follows_doubt.then_some(permit);
            LatestRun { token: run.token, reported: run.reported, permit }
        });
        let tallies = [
            (Event::Replayed, self.replays),
            (Event::Held, self.holds),
            (Event::Conflict, self.conflicts),
        ];
        let mut record = Record {
            format: Format,
            key,
            version: self.version,
            life,
            kind: self.kind,
            namespace: self.namespace,
            tool: self.tool,
            origin: self.origin,
            arguments: self.arguments,
            other_results: Vec::new(),
            runs: Runs {
                count: self.runs,
                generation: self.generation.unwrap_or_default(),
                first_at: self.first_run_at,
                ended_at: self.quiet_since.unwrap_or(self.changed_at),
                latest,
                earlier: self.earlier_runs.unwrap_or_default(),
                given_up: self.given_up,
                ..Runs::none(self.changed_at)
            },
            created_at: self.created_at,
            changed_at: self.changed_at,
            retention_secs: self.retention_secs,
            window_secs: 0,
            expires_at: self.expires_at,
            tombstone: self.tombstone.unwrap_or_default(),
            position: self.position,
            passed_by: None,
            answered_turns: self.attached_turns.unwrap_or_default(),
            has_run_target: false,
            repeated_as: None,
            shape: None,
            round: Default::default(),
            approval: Default::default(),
            unwinding: None,
            parent: self.parent,
            parent_generation: self.parent_generation.unwrap_or_default(),
            live_parts: self.live_parts.unwrap_or_default(),
            tallies: tallies.into_iter().filter_map(|(event, it)| Some((event, it?))).collect(),
            resolved_by: self.resolved_by,
            settings: None,
            noted_by: self.noted_by.unwrap_or_default(),
        };
        // Which call passed it was not kept, and one that had no position held nobody.
        let holds_nobody = record.meets_other_turns() && record.position.is_none();
        let is_passed = self.passed == Some(true) || (holds_nobody && record.is_open());
        record.passed_by = is_passed.then_some(key);
        Ok(record)
    }

    fn life(&mut self) -> Option<Life> {
        let lease = self.lease.take();
        let lease =
            lease.map(|FlatLease { token, since, until, .. }| Lease { token, since, until });
        let (result, failure) = (self.result.take(), self.failure.take());
        let doubt = OpenQuestion {
            lapsed_at: self.lapsed_at,
            inquirers: self.inquirers.take().unwrap_or_default(),
            ..OpenQuestion::since(self.unknown_since.unwrap_or(self.changed_at))
        };
        let delivery = if self.orphan == Some(true) { Delivery::Lost } else { Delivery::Delivered };
        let (by, duplicated_by) = (self.succeeded_by, self.duplicated_by);
        Some(match (self.state, lease, result, self.attached_to) {
            (State::Pending, Some(lease), None, None) => {
                let follows_doubt = self.latest_run.is_some_and(|run| run.follows_doubt);
                Life::Pending { lease, doubt: follows_doubt.then_some(doubt) }
            }
            (State::Unknown, inquiry, None, None) => Life::Unknown { doubt, inquiry, failure },
            (State::Done, None, result, None) => {
                Life::Done { result, is_cut: false, by, duplicated_by, delivery }
            }
            (State::Failed, None, None, None) => Life::Failed { failure, delivery },
            (State::NotApplied, None, None, None) => {
                Life::NotApplied { failure, is_verified: false }
            }
            (State::Attached, None, None, Some(to)) => Life::Attached { to },
            _ => return None,
        })
    }
}
