//! How one tool is guarded, once its hints and its entry are put together.

use std::fmt;

use idem_core::adapter::{Policy, Roles};
use idem_core::text::quote;
use idem_core::{OnUnknown, Once, Replan};

use super::entry::{Cancel, Entry, Errors, Kind};

/// How one tool is guarded. It displays as one line, without the tool's name.
#[derive(Clone, Debug)]
pub struct Contract {
    tool: String,
    /// Why it passes through, if it does.
    passes: Option<&'static str>,
    entry: Entry,
}

impl Contract {
    pub(super) fn new(tool: &str, hint: Option<&'static str>, entry: Option<&Entry>) -> Self {
        let entry = entry.cloned().unwrap_or_default();
        let passes = match entry.kind {
            Some(Kind::Read) => Some("configured as a read"),
            Some(Kind::Write) => None,
            None => hint.filter(|_| !entry.has_options()),
        };
        Self { tool: tool.to_owned(), passes, entry }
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
        entry.cancel = None;
        entry.has_options()
    }

    pub(crate) fn doubts_errors(&self) -> bool {
        self.entry.errors == Some(Errors::Unknown)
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

    /// Without a turn, nothing tells a reworded retry from the next call, so holds are opt-in.
    pub(crate) fn policy(&self, has_turn: bool) -> Policy {
        let entry = &self.entry;
        let mut policy = Policy::default();
        policy.replan = entry.replan.unwrap_or(if has_turn { Replan::Hold } else { Replan::Run });
        policy.provider_dedupes = entry.provider_dedupes.map(|span| span.0);
        policy.safe_to_repeat = entry.safe_to_repeat.unwrap_or_default();
        policy.on_unknown = entry.on_unknown.unwrap_or_default();
        policy.needs_approval = entry.approval.unwrap_or_default();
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
        let choices = [
            (entry.approval == Some(true), "needs approval"),
            (self.once() == Some(Once::Turn), "once in a turn"),
            (self.once() == Some(Once::Conversation), "once in a conversation"),
            (entry.replan == Some(Replan::Hold), "a reworded retry is held"),
            (entry.replan == Some(Replan::Block), "a reworded retry is blocked"),
            (entry.replan == Some(Replan::Run), "a reworded retry runs"),
            (entry.safe_to_repeat == Some(true), "safe to repeat"),
            (entry.on_unknown == Some(OnUnknown::AskModel), "the model decides in doubt"),
            (self.doubts_errors(), "an error leaves doubt"),
            (self.forwards_cancellation(), "cancellation is forwarded"),
        ];
        for (_, phrase) in choices.iter().filter(|(is_set, _)| *is_set) {
            write!(f, "; {phrase}")?;
        }
        let spans = [
            ("provider dedupes for", entry.provider_dedupes),
            ("timeout", entry.timeout),
            ("wait", entry.wait),
        ];
        for (name, span) in spans {
            if let Some(span) = span {
                write!(f, "; {name} {}", humantime::format_duration(span.0))?;
            }
        }
        Ok(())
    }
}
