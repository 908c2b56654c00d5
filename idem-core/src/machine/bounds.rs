//! The limits that a ledger keeps to when it makes a command, checked again for one from elsewhere.

use std::time::Duration;

use super::retention::BATCH;
use super::{Begin, Command, Ending, Finding, Op, Ruling, Swap};
use crate::base::{
    Json, MAX_JSON_BYTES, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, MAX_RESPELLINGS, Recipe, SEALED_TEXT,
};
use crate::model::{Failure, Origin, Payloads, Slot, StoreError, StoreErrorKind};

/// Not even an operator can resolve a call while its lease lasts.
const MAX_LEASE: Duration = Duration::from_hours(24);

/// How many calls of one tool a step may list, for a host that gets them one by one.
pub(crate) const MAX_STEP_CALLS: usize = 256;

/// Room for some thousands of changes of key.
const MAX_VAULT_BYTES: usize = 256 << 10;

type Checked = Result<(), StoreError>;

impl Command {
    /// Refuses, as [`StoreErrorKind::Denied`], a name or value past idem's
    /// [`limits`](crate::limits), or a lease of over a day. For the receiver of a forwarded command.
    pub fn check_limits(&self) -> Checked {
        name("namespace", &self.namespace)?;
        origin(&self.origin)?;
        match &self.op {
            Op::Begin(call) => begin(call),
            Op::Enter(enter) if enter.trail.is_sound() => Ok(()),
            Op::Enter(_) => Err(StoreError::new(
                StoreErrorKind::Denied,
                "the stamps are damaged; send them as they were given",
            )),
            Op::Recall(recall) if recall.calls.len() <= MAX_STEP_CALLS + 1 => {
                name("tool name", &recall.tool)
            }
            Op::Recall(_) => Err(StoreError::new(
                StoreErrorKind::Denied,
                "the step has too many calls; split it",
            )),
            Op::Find(find) => fits("tool name", &find.tool, 2 * MAX_NAME_BYTES),
            Op::Renew { lease: span, .. } | Op::Check { lease: span, .. } => lease(*span),
            Op::End { end, .. } => ending(&end.ending),
            Op::Confirm { ending: end, .. } => ending(end),
            Op::Unwind { unwinding, .. } => failure(&unwinding.failure),
            Op::Answer { finding: found, .. } => finding(found),
            Op::Note { notes, .. } => {
                notes.iter().flat_map(|(_, notes)| notes).try_for_each(|note| {
                    origin(&note.origin)?;
                    let arguments = note.arguments.as_ref().map_or("", Json::as_str);
                    fits("note's arguments", arguments, MAX_MESSAGE_BYTES)?;
                    note.detail.as_deref().map_or(Ok(()), message)
                })
            }
            Op::Rule { ruling, by, reason, .. } => {
                if let Ruling::Resolve { ending: end, .. } = ruling {
                    ending(end)?;
                }
                name("operator's name", by).and(message(reason))
            }
            Op::Erase { conversation, .. } => name("conversation id", conversation),
            Op::EraseRecords { keys } if keys.len() <= BATCH => Ok(()),
            Op::EraseRecords { .. } => {
                Err(StoreError::new(StoreErrorKind::Denied, "too many records; split them"))
            }
            Op::Salt(Some(vault)) | Op::Vault(Some(Swap { new: vault, .. })) => {
                fits("list of keys", Json::of(vault).as_str(), MAX_VAULT_BYTES)
            }
            Op::Reseal(reseal) => {
                let (mut op, mut checked) = (self.op.clone(), Ok(()));
                op.visit(&mut |slot| {
                    checked = checked.clone().and_then(|()| match slot {
                        Slot::Text(text) => {
                            fits("message", text, sealed_size(2 * MAX_MESSAGE_BYTES))
                        }
                        Slot::Arguments(value) | Slot::Report(value) | Slot::Value(value) => {
                            json(value)
                        }
                    });
                });
                checked.and_then(|()| {
                    reseal.history.iter().try_for_each(|entry| origin(&entry.origin))
                })
            }
            Op::Salt(None)
            | Op::Vault(None)
            | Op::Mark(_)
            | Op::Read { .. }
            | Op::Send { .. }
            | Op::Withdraw { .. }
            | Op::Retract { .. }
            | Op::Scrub
            | Op::Sweep
            | Op::EraseDamaged { .. } => Ok(()),
        }
    }
}

fn begin(call: &Begin) -> Checked {
    // A part is named after its parent as well.
    fits("tool name", &call.tool, 2 * MAX_NAME_BYTES)?;
    lease(call.lease)?;
    if call.arguments.is_cut {
        return Err(StoreError::new(
            StoreErrorKind::Denied,
            "the arguments are cut; send them whole",
        ));
    }
    if call.respellings.len() > MAX_RESPELLINGS {
        let fix = format!("the key has too many spellings; send {MAX_RESPELLINGS} at most");
        return Err(StoreError::new(StoreErrorKind::Denied, fix));
    }
    json(&call.arguments.shown)?;
    call.arguments.business_value.iter().try_for_each(json)?;
    call.again.iter().try_for_each(|label| name("label of `again`", label))?;
    call.policy.undoes.iter().try_for_each(|tool| name("tool name", tool))?;
    call.answer.iter().try_for_each(|heard| finding(&heard.finding))?;
    match &call.recipe {
        Recipe::Step { conversation, turn, .. } | Recipe::OnceInTurn { conversation, turn, .. } => {
            name("conversation id", conversation).and(name("turn id", turn))
        }
        Recipe::Numbered { conversation, .. } => name("conversation id", conversation),
        Recipe::OnceInConversation { conversation, .. } => name("conversation id", conversation),
        Recipe::Part { label, .. } => name("part's label", label),
        Recipe::Business { .. } | Recipe::Nested { .. } => Ok(()),
    }
}

fn origin(origin: &Origin) -> Checked {
    let Origin { conversation, turn, lane, attempt, call_id, worker } = origin;
    let mut ids = [conversation, turn, lane, attempt, call_id, worker].into_iter().flatten();
    ids.try_for_each(|id| name("id of a conversation, turn, call or worker", id))
}

fn ending(ending: &Ending) -> Checked {
    match ending {
        Ending::Done(result) | Ending::Partly(result) => json(result),
        _ => ending.failure().map_or(Ok(()), failure),
    }
}

fn failure(Failure { message: text, code, value }: &Failure) -> Checked {
    message(text)?;
    value
        .iter()
        .try_for_each(|value| fits("error", value.as_str(), sealed_size(MAX_MESSAGE_BYTES)))?;
    code.iter().try_for_each(|code| name("error code", code))
}

fn finding(finding: &Finding) -> Checked {
    match finding {
        Finding::Happened(result) | Finding::Partly(result) => json(result),
        Finding::CannotTell(Some(why)) => message(why),
        Finding::HappenedWithoutResult
        | Finding::DidNot
        | Finding::Rejected
        | Finding::CannotTell(None) => Ok(()),
    }
}

fn lease(span: Duration) -> Checked {
    if !span.is_zero() && span <= MAX_LEASE {
        return Ok(());
    }
    let fix = "the lease must be above zero and at most a day; change `Options::lease`";
    Err(StoreError::new(StoreErrorKind::Denied, fix))
}

fn name(what: &str, text: &str) -> Checked {
    fits(what, text, MAX_NAME_BYTES)
}

fn message(text: &str) -> Checked {
    let most = if text.starts_with(SEALED_TEXT) {
        sealed_size(MAX_MESSAGE_BYTES)
    } else {
        MAX_MESSAGE_BYTES
    };
    fits("message", text, most)
}

/// With base64, and what is kept to compare it by.
fn sealed_size(bytes: usize) -> usize {
    bytes / 2 * 3
}

fn json(value: &Json) -> Checked {
    let most = if value.is_sealed() { sealed_size(MAX_JSON_BYTES) } else { MAX_JSON_BYTES };
    fits("JSON of the arguments or the result", value.as_str(), most)
}

fn fits(what: &str, text: &str, most: usize) -> Checked {
    let bytes = text.len();
    if bytes <= most {
        return Ok(());
    }
    let fix = format!("the {what} is {bytes} bytes long and the limit is {most}; send less");
    Err(StoreError::new(StoreErrorKind::Denied, fix))
}
