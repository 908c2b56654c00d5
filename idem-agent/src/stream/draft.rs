//! A response under assembly. Every byte that is kept passes the limits here.

use idem_core::limits::{MAX_JSON_BYTES, MAX_NAME_BYTES};
use serde_json::value::RawValue;

use super::incomplete::{Incomplete, Reason};
use super::reply::{Aside, Reply};
use crate::call::ToolCall;

pub(super) const MAX_CALLS: usize = 1024;

/// For all that is kept of a response.
const MAX_TOTAL_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Draft {
    text: String,
    refusal: Option<String>,
    calls: Vec<ToolCall>,
    aside: Aside,
    bytes: usize,
}

impl Draft {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn calls(&self) -> &[ToolCall] {
        &self.calls
    }

    pub fn push_text(&mut self, text: &str) -> Result<(), Incomplete> {
        self.count(text)?;
        self.text.push_str(text);
        Ok(())
    }

    /// Notes a refusal, which OpenAI follows with an ordinary ending.
    pub fn push_refusal(&mut self, words: &str) -> Result<(), Incomplete> {
        self.count(words)?;
        self.refusal.get_or_insert_default().push_str(words);
        Ok(())
    }

    pub fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// Starts a call, and returns its position.
    pub fn open_call(&mut self) -> Result<usize, Incomplete> {
        within(self.calls.len() + self.aside.withdrawn.len() + 1, MAX_CALLS, "calls")?;
        self.calls.push(ToolCall::new("", "", ""));
        Ok(self.calls.len() - 1)
    }

    /// Adds a call that arrived in one piece, and returns its position.
    pub fn push_call(
        &mut self,
        id: &str,
        name: &str,
        arguments: &str,
    ) -> Result<usize, Incomplete> {
        let position = self.open_call()?;
        self.identify(position, id, name)?;
        self.push_arguments(position, arguments)?;
        Ok(position)
    }

    /// Gives a call the id and the name that it lacks.
    pub fn identify(&mut self, position: usize, id: &str, name: &str) -> Result<(), Incomplete> {
        within(id.len(), MAX_NAME_BYTES, "bytes in a call's id")?;
        if self.call(position)?.id.is_empty() {
            self.count(id)?;
            self.call(position)?.id.push_str(id);
        }
        if self.call(position)?.tool.is_empty() {
            self.push_name(position, name)?;
        }
        Ok(())
    }

    pub fn push_name(&mut self, position: usize, more: &str) -> Result<(), Incomplete> {
        self.count(more)?;
        let name = &mut self.call(position)?.tool;
        within(name.len() + more.len(), MAX_NAME_BYTES, "bytes in a tool's name")?;
        name.push_str(more);
        Ok(())
    }

    pub fn push_arguments(&mut self, position: usize, more: &str) -> Result<(), Incomplete> {
        self.count(more)?;
        let arguments = &mut self.call(position)?.arguments;
        within(arguments.len() + more.len(), MAX_JSON_BYTES, "bytes in a call's arguments")?;
        arguments.push_str(more);
        Ok(())
    }

    pub fn replace_arguments(&mut self, position: usize, whole: &str) -> Result<(), Incomplete> {
        self.bytes -= std::mem::take(&mut self.call(position)?.arguments).len();
        self.push_arguments(position, whole)
    }

    pub fn set_namespace(&mut self, position: usize, namespace: &str) -> Result<(), Incomplete> {
        within(namespace.len(), MAX_NAME_BYTES, "bytes in a namespace")?;
        self.set_once(position, namespace, |call| &mut call.namespace)
    }

    pub fn set_signature(&mut self, position: usize, signature: &str) -> Result<(), Incomplete> {
        self.set_once(position, signature, |call| &mut call.signature)
    }

    pub fn set_custom(&mut self, position: usize) -> Result<(), Incomplete> {
        self.call(position)?.is_custom = true;
        Ok(())
    }

    fn set_once(
        &mut self,
        position: usize,
        value: &str,
        field: fn(&mut ToolCall) -> &mut Option<String>,
    ) -> Result<(), Incomplete> {
        match field(self.call(position)?) {
            _ if value.is_empty() => Ok(()),
            Some(known) if known == value => Ok(()),
            Some(_) => Err(disagreement()),
            unset => {
                *unset = Some(value.to_owned());
                self.count(value)
            }
        }
    }

    /// Takes back the calls so far, and all but the first `kept` blocks of reasoning.
    pub fn withdraw(&mut self, kept: usize) {
        self.aside.withdrawn.append(&mut self.calls);
        self.aside.reasoning.truncate(kept);
    }

    pub fn push_reasoning(&mut self, block: Box<RawValue>) -> Result<(), Incomplete> {
        within(self.aside.reasoning.len() + 1, MAX_CALLS, "blocks of reasoning")?;
        self.count(block.get())?;
        self.aside.reasoning.push(block);
        Ok(())
    }

    pub fn push_unread(&mut self, item: Box<RawValue>) -> Result<(), Incomplete> {
        within(self.aside.unread.len() + 1, MAX_CALLS, "calls")?;
        self.count(item.get())?;
        self.aside.unread.push(item);
        Ok(())
    }

    /// The one place where calls are released.
    pub fn conclude(self, ending: Result<(), Incomplete>) -> Result<Reply, Incomplete> {
        let incomplete = match (ending, self.refusal) {
            (Err(incomplete), _) => incomplete,
            (Ok(()), Some(words)) => Incomplete::new(Reason::Refused, words),
            (Ok(()), None) if self.calls.iter().any(|call| call.tool.is_empty()) => {
                Incomplete::malformed("a call names no function")
            }
            (Ok(()), None) => return Ok(Reply::new(self.text, self.calls, self.aside)),
        };
        Err(incomplete.with_text(self.text))
    }

    fn call(&mut self, position: usize) -> Result<&mut ToolCall, Incomplete> {
        self.calls.get_mut(position).ok_or_else(never_started)
    }

    /// Charges the limit for bytes that are kept, here or by a grammar.
    pub fn count(&mut self, kept: &str) -> Result<(), Incomplete> {
        self.bytes += kept.len();
        within(self.bytes, MAX_TOTAL_BYTES, "bytes of text and calls")
    }

    /// Gives back what [`count`](Self::count) charged for bytes that are no longer kept.
    pub fn uncount(&mut self, dropped: &str) {
        self.bytes = self.bytes.saturating_sub(dropped.len());
    }
}

pub(super) fn never_started() -> Incomplete {
    Incomplete::malformed("arguments arrived for a call that is not open")
}

pub(super) fn disagreement() -> Incomplete {
    Incomplete::malformed("two events disagree about a call")
}

pub(super) fn within(amount: usize, limit: usize, what: &str) -> Result<(), Incomplete> {
    if amount > limit {
        return Err(Incomplete::new(Reason::TooLarge, format!("more than {limit} {what}")));
    }
    Ok(())
}
