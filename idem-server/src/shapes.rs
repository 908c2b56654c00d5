//! The JSON that the API and the command's `--json` promise. It is apart from the stored format,
//! and may only gain fields.

use std::sync::Arc;

use idem_core::{Json, KeyId, Page, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Record<'a> {
    #[schema(value_type = String)]
    key: KeyId,
    provider_key: String,
    namespace: &'a str,
    tool: &'a str,
    /// `pending`, `done`, `failed`, `not_applied`, `unknown`, `attached`, `rejected`, `partly` or
    /// `awaiting_approval`.
    state: &'static str,
    #[serde(flatten)]
    origin: Origin<'a>,
    #[schema(value_type = Option<Value>)]
    business_key: Option<&'a Json>,
    #[schema(value_type = Value)]
    arguments: &'a Json,
    /// Tells a stored `null` from no result.
    has_result: bool,
    #[schema(value_type = Option<Value>)]
    result: Option<&'a Json>,
    /// Whether two of its runs are known to have taken effect.
    succeeded_twice: bool,
    /// What its further successes returned. One of over 2 KiB is a string that holds its start.
    #[schema(value_type = Vec<Value>)]
    other_results: &'a [Json],
    error: Option<&'a str>,
    error_code: Option<&'a str>,
    runs: u32,
    replays: u64,
    created_at: String,
    changed_at: String,
    unknown_since: Option<String>,
    expires_at: Option<String>,
    tombstone: bool,
    #[schema(value_type = Option<String>)]
    parent: Option<KeyId>,
    #[schema(value_type = Option<String>)]
    attached_to: Option<KeyId>,
    /// Which of its business key's rounds it is, from 0.
    round: u32,
    /// Whether a later call has taken its effect back.
    undone: bool,
    /// Whether an operator has let its key run again.
    reopened: bool,
    /// The record whose effect this call takes back.
    #[schema(value_type = Option<String>)]
    undoes: Option<KeyId>,
    /// While it awaits approval, the number that a decision on these arguments names.
    approval_request: Option<u32>,
    approved: bool,
    partial: Option<Partial>,
}

/// What happened of a call that is partly done, and what is left.
#[derive(Serialize, ToSchema)]
struct Partial {
    #[schema(value_type = Value)]
    done: Json,
    /// The arguments that change in the call for the rest.
    #[schema(value_type = Value)]
    remainder: Json,
}

#[derive(Serialize, ToSchema)]
pub struct Entry<'a> {
    at: String,
    event: &'static str,
    #[schema(value_type = String)]
    key: KeyId,
    namespace: &'a str,
    tool: &'a str,
    state: &'static str,
    runs: u32,
    count: u64,
    #[serde(flatten)]
    origin: Origin<'a>,
    by: Option<&'a str>,
    detail: Option<&'a str>,
    /// Those of the call that a `conflict` refused. Of large ones, only those that differ.
    #[schema(value_type = Option<Value>)]
    arguments: Option<&'a Json>,
}

#[derive(Serialize, ToSchema)]
struct Origin<'a> {
    conversation: Option<&'a str>,
    turn: Option<&'a str>,
    attempt: Option<&'a str>,
    call_id: Option<&'a str>,
    worker: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
pub struct Paging {
    /// Whether another page follows.
    more: bool,
    /// Where to continue, also to follow the history as it grows. It is opaque.
    cursor: Option<String>,
}

#[derive(Serialize)]
pub struct Removed {
    deleted: u64,
    tombstoned: u64,
    kept: u64,
}

fn time(at: Timestamp) -> String {
    at.to_string()
}

impl<'a> Record<'a> {
    pub fn all(records: &'a [Arc<idem_core::Record>]) -> Vec<Self> {
        records.iter().map(|record| Self::of(record)).collect()
    }

    pub fn of(record: &'a idem_core::Record) -> Self {
        Self {
            key: record.key(),
            provider_key: record.provider_key(),
            namespace: record.namespace(),
            tool: record.tool(),
            state: record.state().as_str(),
            origin: Origin::of(record.origin()),
            business_key: record.business_key(),
            arguments: record.arguments(),
            has_result: record.result().is_some(),
            result: record.result(),
            succeeded_twice: record.has_succeeded_twice(),
            other_results: record.other_results(),
            error: record.failure().map(|failure| failure.message.as_str()),
            error_code: record.failure().and_then(|failure| failure.code.as_deref()),
            runs: record.runs(),
            replays: record.replays(),
            created_at: time(record.created_at()),
            changed_at: time(record.changed_at()),
            unknown_since: record.unknown_since().map(time),
            expires_at: record.expires_at().map(time),
            tombstone: record.is_tombstone(),
            parent: record.parent(),
            attached_to: record.attached_to(),
            round: record.round(),
            undone: record.is_undone(),
            reopened: record.is_reopened(),
            undoes: record.undoes(),
            approval_request: record.approval_request(),
            approved: record.is_approved(),
            partial: record.partial().map(|it| Partial { done: it.done, remainder: it.remainder }),
        }
    }
}

impl<'a> Entry<'a> {
    pub fn of(entry: &'a idem_core::Entry) -> Self {
        Self {
            at: entry.at.to_string(),
            event: entry.event.as_str(),
            key: entry.key,
            namespace: &entry.namespace,
            tool: &entry.tool,
            state: entry.state.as_str(),
            runs: entry.runs,
            count: entry.count,
            origin: Origin::of(&entry.origin),
            by: entry.by.as_deref(),
            detail: entry.detail.as_deref(),
            arguments: entry.arguments.as_ref(),
        }
    }
}

impl<'a> Origin<'a> {
    fn of(origin: &'a idem_core::Origin) -> Self {
        Self {
            conversation: origin.conversation.as_deref(),
            turn: origin.turn.as_deref(),
            attempt: origin.attempt.as_deref(),
            call_id: origin.call_id.as_deref(),
            worker: origin.worker.as_deref(),
        }
    }
}

impl Paging {
    pub fn of<T>(page: &Page<T>) -> Self {
        Self { more: page.more, cursor: page.cursor.map(|cursor| cursor.to_string()) }
    }
}

impl Removed {
    pub fn of(idem_core::Removed { deleted, tombstoned, kept, .. }: idem_core::Removed) -> Self {
        Self { deleted, tombstoned, kept }
    }
}
