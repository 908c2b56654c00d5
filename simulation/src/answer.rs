//! What a model is told about one call, in the same terms for every host.

use std::sync::Arc;

use idem::{Error, Hold, KeyId, Outcome, Receipt, Record};
use serde_json::Value;

use crate::provider::ToolError;

#[derive(Clone)]
pub struct Answer {
    pub told: Told,
    /// The call's own key, and the record that it led to.
    pub key: Option<KeyId>,
    pub record: Option<Arc<Record>>,
    pub stamp: Option<String>,
}

#[derive(Clone)]
pub enum Told {
    Value {
        receipt: usize,
        is_replay: bool,
    },
    Declined,
    Held(Hold),
    /// A conflict or a doubt, which shows this record.
    Shown(Arc<Record>),
    /// An error that shows nothing.
    Nothing,
}

impl Answer {
    pub fn new(told: Told, receipt: Option<&Receipt>) -> Self {
        let (key, record) = receipt.map(|it| (it.key, it.record.clone())).unzip();
        Self { told, key, record: record.flatten(), stamp: None }
    }

    /// For a host that returns values and errors.
    pub fn of(result: Result<usize, ToolError>, receipt: Option<&Receipt>) -> Self {
        let is_replay = receipt.is_some_and(|it| it.outcome == Outcome::Replayed);
        let told = match result {
            Ok(receipt) => Told::Value { receipt, is_replay },
            Err(ToolError::Declined) => Told::Declined,
            Err(ToolError::Idem(error)) => Told::by(&error),
            Err(_) => Told::Nothing,
        };
        Self::new(told, receipt)
    }

    /// The records that it shows in place of a value.
    pub fn shown(&self) -> &[Arc<Record>] {
        match &self.told {
            Told::Held(hold) => &hold.records,
            Told::Shown(record) => std::slice::from_ref(record),
            _ => &[],
        }
    }
}

impl Told {
    /// A value as a model reads it. Only the `notice` beside it can say that it is a replay.
    pub fn value(text: &str, notice: &str) -> Self {
        Self::Value {
            receipt: text.parse().unwrap(),
            is_replay: notice.contains("did not run again"),
        }
    }

    fn by(error: &Error) -> Self {
        match error {
            Error::Held(hold) => Self::Held(hold.clone()),
            Error::Conflict(conflict) => Self::Shown(Arc::clone(&conflict.record)),
            Error::Unknown(doubt) => Self::Shown(Arc::clone(&doubt.record)),
            Error::Failed(_) => Self::Declined,
            _ => Self::Nothing,
        }
    }

    /// For a host that answers in words. The receipt spares the model parsing them, and counts only
    /// for the records that they show.
    pub fn in_words(notice: &str, receipt: Option<&Receipt>) -> Self {
        let is_shown = |record: &Arc<Record>| {
            // The MCP guard quotes the words of a result, and not its JSON.
            let words = record.result().and_then(|it| it.decode::<Value>().ok()).map(|it| match it
                .pointer("/content/0/text")
            {
                Some(text) => text.to_string(),
                None => format!("\"{it}\""),
            });
            notice.contains(&record.to_string())
                || (notice.contains(record.arguments().as_str())
                    && words.is_some_and(|it| notice.contains(&it)))
        };
        let Some(receipt) = receipt else { return Self::Nothing };
        let about_own = || receipt.record.clone().map_or(Self::Nothing, Self::Shown);
        match receipt.error.as_ref().map_or_else(about_own, Self::by) {
            Self::Held(hold) if !hold.records.iter().all(is_shown) => Self::Nothing,
            Self::Shown(record) if !is_shown(&record) => Self::Nothing,
            told => told,
        }
    }
}

impl std::fmt::Display for Told {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Value { receipt, is_replay: false } => write!(f, "receipt {receipt}"),
            Self::Value { receipt, is_replay: true } => write!(f, "a replay of receipt {receipt}"),
            Self::Declined => f.write_str("a decline"),
            Self::Held(hold) => {
                f.write_str("a hold")?;
                hold.records.iter().try_for_each(|it| write!(f, "; {:.6} {it}", it.key()))
            }
            Self::Shown(record) => write!(f, "a notice: {record}"),
            Self::Nothing => f.write_str("an error"),
        }
    }
}

/// The provider's receipt in a record's result, which MCP and rig wrap in a text block.
pub fn receipt_in(record: &Record) -> Option<usize> {
    let result: Value = record.result()?.decode().unwrap();
    let in_text = || result.get("content").unwrap_or(&result)[0]["text"].as_str()?.parse().ok();
    result.as_u64().map(|receipt| receipt as usize).or_else(in_text)
}
