//! What is to become of each record, and carrying that out.

use idem_core::report::decision::{Choice, Seen, Signature};
use idem_core::{Error, KeyId, Ledger, Resolution, State};
use serde_json::value::RawValue;

use super::Advice;

/// What a record can be resolved as with no more than a result.
pub const ENDINGS: [State; 4] = [State::Done, State::Rejected, State::Failed, State::NotApplied];

/// One record as it was seen, and its resolution.
pub struct Item {
    pub seen: Seen,
    pub resolution: Resolution,
}

#[derive(Default)]
pub struct Report {
    pub resolved: u64,
    /// The records that were left as they are, and why.
    pub left: Vec<(KeyId, String)>,
}

pub fn ending(name: &str) -> Result<State, Advice> {
    let name = name.trim().to_lowercase().replace(['-', ' '], "_");
    let found = ENDINGS.into_iter().find(|state| state.as_str() == name);
    found.ok_or_else(|| "Choose done, rejected, failed or not applied.".to_owned())
}

/// `result` is JSON, or blank for none.
pub fn resolution(ending: State, result: &str) -> Result<Resolution, Advice> {
    match (ending, result.trim()) {
        (State::Done, "") => Ok(Resolution::Done(None)),
        (State::Done, result) => {
            // The JSON stays text, so that no number is rounded.
            let result: &RawValue = serde_json::from_str(result).map_err(|error| {
                format!(
                    "The result is not JSON ({error}). A string needs its quotes, as in \"sent\"."
                )
            })?;
            Resolution::done(result).map_err(|error| error.to_string())
        }
        (State::Rejected, "") => Ok(Resolution::Rejected),
        (State::Failed, "") => Ok(Resolution::Failed),
        (State::NotApplied, "") => Ok(Resolution::NotApplied),
        _ => {
            Err("Only a record that is done has a result. Clear the result, or choose done."
                .to_owned())
        }
    }
}

/// Resolves each record that is still as it was seen. After an error, it is safe to do again.
pub async fn apply(
    ledger: &Ledger,
    mut items: Vec<Item>,
    signature: Signature<'_>,
) -> Result<Report, Error> {
    let mut report = Report::default();
    // A parent is older than its parts, and can have had no effect only once they have had none.
    items.sort_by_key(|item| std::cmp::Reverse(item.seen.created_at));
    for Item { seen, resolution } in items {
        let why = match seen.decide(ledger, Choice::Resolve(resolution), signature).await {
            Ok(Some(it)) if it.state() == State::Unknown => {
                "it was resolved so before, and has since run and fallen into doubt again"
                    .to_owned()
            }
            Ok(Some(_)) => {
                report.resolved += 1;
                continue;
            }
            Ok(None) => "it is not in this namespace, or has been erased".to_owned(),
            Err(Error::Unresolvable(it)) => format!("it is {}: {}", it.record.state(), it.reason),
            Err(Error::Store(error)) if error.is_unreadable_row() => "it is damaged".to_owned(),
            Err(error) => return Err(error),
        };
        report.left.push((seen.key, why));
    }
    Ok(report)
}
