//! How one tool is guarded, once its hints and its entry are put together.

use std::fmt;
use std::sync::Arc;

use idem_core::adapter::{Policy, Roles};
use idem_core::text::quote;
use idem_core::{OnUnknown, Once, Replan};

use super::entry::{Approval, Cancel, Entry, Errors, Kind, Rejection, Repeats};
use super::{Config, ListedTool, Lookup};
use crate::guard::PASS;
use crate::schema::Schema;

/// How one tool is guarded. It displays as one line, without the tool's name.
#[derive(Clone, Debug)]
pub struct Contract {
    tool: String,
    /// Why it passes through, if it does.
    passes: Option<&'static str>,
    entry: Entry,
    schema: Option<Arc<Schema>>,
    has_output_schema: bool,
    /// Whether an identical call is held until it brings a pass.
    is_wary: bool,
    #[cfg_attr(not(any(feature = "proxy", feature = "rmcp")), expect(dead_code))]
    can_be_undone: bool,
}

impl Contract {
    pub(super) fn new(tool: &str, listed: Option<&ListedTool>, config: &Config) -> Self {
        let entry = config.tools.get(tool).cloned().unwrap_or_default();
        let passes = match entry.kind {
            Some(Kind::Read) => Some("configured as a read"),
            Some(Kind::Write) => None,
            None => listed.and_then(ListedTool::harmless_hint).filter(|_| !entry.has_options()),
        };
        let undoes_it =
            |other: &Entry| other.undoes.as_ref().is_some_and(|it| it.get_ref() == tool);
        let mut contract = Self {
            tool: tool.to_owned(),
            passes,
            schema: listed.and_then(|tool| tool.input_schema.clone()),
            has_output_schema: listed.is_some_and(|tool| tool.output_schema.is_object()),
            is_wary: entry.repeats.or(config.repeats) != Some(Repeats::Run),
            can_be_undone: config.tools.values().any(undoes_it),
            entry,
        };
        contract.is_wary &= !contract.has_own_passes();
        contract
    }

    /// Whether the server is itself behind idem. A call can bring only one pass, so that one's count.
    pub(crate) fn has_own_passes(&self) -> bool {
        self.schema().is_some_and(|schema| schema.top().fields().contains(PASS))
    }

    /// The schema to list for the argument [`PASS`], and whether to require it, if the tool can get a pass.
    #[cfg(any(feature = "proxy", feature = "rmcp"))]
    pub(crate) fn pass_field(&self) -> Option<(serde_json::Value, bool)> {
        use serde_json::json;

        let runs_once = self.once().is_some() || !self.roles().key.is_empty();
        let is_strict = self.schema()?.is_strict();
        let description =
            "Leave this empty, unless an earlier result gave you a pass for this very call.";
        // A strict schema has no optional fields, and uses null instead.
        let kind = if is_strict { json!(["string", "null"]) } else { json!("string") };
        (self.is_write() && self.is_wary && (!runs_once || self.can_be_undone))
            .then(|| (json!({"type": kind, "description": description}), is_strict))
    }

    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.schema.as_deref()
    }

    pub(crate) fn has_output_schema(&self) -> bool {
        self.has_output_schema
    }

    pub(crate) fn is_wary(&self) -> bool {
        self.is_wary
    }

    pub(crate) fn lookup(&self) -> Option<&Lookup> {
        self.entry.verify.as_ref()
    }

    /// Whether the client's user may give the approval that it needs.
    pub(crate) fn asks_client(&self) -> bool {
        self.entry.approval == Some(Approval::Needed(true))
    }

    /// The tool's name, as the server knows it.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Whether its calls are guarded. All others pass through.
    pub fn is_write(&self) -> bool {
        self.passes.is_none()
    }

    /// Whether the server is told when the client cancels a call.
    pub fn forwards_cancellation(&self) -> bool {
        !self.is_write() || self.asks_for_cancellation()
    }

    pub(crate) fn asks_for_cancellation(&self) -> bool {
        self.entry.cancel == Some(Cancel::Forward)
    }

    /// Whether its entry says what `#[idempotent]` would.
    #[cfg(feature = "rmcp")]
    pub(crate) fn sets_key_or_recovery(&self) -> bool {
        let mut entry = self.entry.clone();
        (entry.cancel, entry.repeats) = (None, None);
        entry.has_options()
    }

    pub(crate) fn errors(&self) -> Option<Errors> {
        self.entry.errors
    }

    pub(crate) fn rejections(&self) -> &[Rejection] {
        &self.entry.rejections
    }

    pub(crate) fn roles(&self) -> Roles {
        self.entry.roles()
    }

    pub(crate) fn once(&self) -> Option<Once> {
        self.entry.once.map(Once::from)
    }

    /// The tool that it takes back, as the server knows it.
    pub(crate) fn undoes(&self) -> Option<&str> {
        self.entry.undoes.as_ref().map(|tool| tool.get_ref().as_str())
    }

    /// `replan` stands unless the entry has its own.
    pub(crate) fn policy(&self, replan: Replan) -> Policy {
        let entry = &self.entry;
        let mut policy = Policy::default();
        policy.replan = entry.replan.unwrap_or(replan);
        policy.provider_dedupes = entry.provider_dedupes.map(|span| span.0);
        policy.safe_to_repeat = entry.safe_to_repeat.unwrap_or_default();
        policy.on_unknown = entry.on_unknown.unwrap_or_default();
        policy.needs_approval = entry.approval.is_some_and(|it| it != Approval::Needed(false));
        policy.verify = entry.verify.is_some();
        policy.settle = entry.settle.map(|span| span.0);
        policy.timeout = entry.timeout.map(|span| span.0);
        policy.wait = entry.wait.map(|span| span.0);
        policy
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(reason) = self.passes {
            return write!(f, "passes through: {reason}");
        }
        f.write_str("write")?;
        let (entry, Roles { key, ignore, secret }) = (&self.entry, self.roles());
        for (role, fields) in [("key", key), ("ignore", ignore), ("secret", secret)] {
            let fields: Vec<_> = fields.iter().map(|name| quote(name, 80)).collect();
            if !fields.is_empty() {
                write!(f, "; {role} {}", fields.join(", "))?;
            }
        }
        if let Some(tool) = self.undoes() {
            write!(f, "; undoes {}", quote(tool, 80))?;
        }
        if let Some(lookup) = self.lookup() {
            write!(f, "; verified by {}", quote(&lookup.tool, 80))?;
        }
        let choices = [
            (self.asks_client(), "needs approval"),
            (matches!(entry.approval, Some(Approval::By(_))), "needs an operator's approval"),
            (
                !self.is_wary && self.once().is_none() && self.roles().key.is_empty(),
                "a repeat runs",
            ),
            (!entry.rejections.is_empty(), "some errors are rejections"),
            (entry.errors == Some(Errors::Outcome), "an error is an outcome"),
            (self.once() == Some(Once::Turn), "once in a turn"),
            (self.once() == Some(Once::Conversation), "once in a conversation"),
            (entry.replan == Some(Replan::Hold), "a reworded retry is held"),
            (entry.replan == Some(Replan::Block), "a reworded retry is blocked"),
            (entry.replan == Some(Replan::Run), "a reworded retry runs"),
            (entry.safe_to_repeat == Some(true), "safe to repeat"),
            (entry.on_unknown == Some(OnUnknown::AskModel), "the model decides in doubt"),
            (entry.errors == Some(Errors::Unknown), "an error leaves doubt"),
            (self.forwards_cancellation(), "cancellation is forwarded"),
        ];
        for (_, phrase) in choices.iter().filter(|(is_set, _)| *is_set) {
            write!(f, "; {phrase}")?;
        }
        let spans = [
            ("provider dedupes for", entry.provider_dedupes),
            ("timeout", entry.timeout),
            ("wait", entry.wait),
            ("settle", entry.settle),
        ];
        for (name, span) in spans {
            if let Some(span) = span {
                write!(f, "; {name} {}", humantime::format_duration(span.0))?;
            }
        }
        Ok(())
    }
}
