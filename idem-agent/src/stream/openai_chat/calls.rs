//! Which call a fragment belongs to. Servers leave the index out, give every call the same one, or
//! change a call's id, so each of the three has only a say.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::pieces::{Pieces, Syntax, unspaced};
use crate::call::ToolCall;
use crate::stream::draft::{Draft, never_started};
use crate::stream::events::arguments_text;
use crate::stream::incomplete::{Incomplete, Reason};

#[derive(Deserialize)]
pub struct Fragment<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    custom: Option<Function<'a>>,
    #[serde(default)]
    extra_content: Value,
}

#[derive(Default, Deserialize)]
pub struct Function<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl Function<'_> {
    pub fn is_named(&self) -> bool {
        self.name.as_ref().is_some_and(|name| !name.is_empty())
    }
}

#[derive(Default)]
pub struct Calls {
    /// One for each of the draft's calls.
    slots: Vec<Slot>,
    /// How many calls the latest `finish_reason` said were whole.
    whole: usize,
    /// The call that the model was writing last.
    latest: usize,
}

#[derive(Default)]
struct Slot {
    index: Option<i64>,
    fragments: usize,
    pieces: Pieces,
    /// Its name came again in mid-arguments, so here a name does not start a call.
    repeats_name: bool,
    changed_id: bool,
}

impl Calls {
    /// Returns whether the fragment held anything.
    pub fn read(&mut self, fragment: Fragment, draft: &mut Draft) -> Result<bool, Incomplete> {
        if fragment.custom.is_some_and(|custom| custom.is_named()) {
            return Err(Incomplete::malformed("a custom tool was called")
                .with_fix("offer it as a function, or use the Responses API"));
        }
        let function = fragment.function.unwrap_or_default();
        let (id, name) = (fragment.id.unwrap_or_default(), function.name.unwrap_or_default());
        let arguments = arguments_text(function.arguments)?;
        let signed = |by: &&str| fragment.extra_content[by]["thought_signature"].as_str();
        let signature = ["google", "vertex"].iter().find_map(signed).unwrap_or_default();
        if id.is_empty() && name.is_empty() && arguments.is_empty() && signature.is_empty() {
            return Ok(false);
        }

        let known = self.continued(fragment.index, &id, &name, draft);
        let position =
            match known.or_else(|| self.renamed(fragment.index, &name, &arguments, draft)) {
                // A stream that had dropped a moment sooner would have released another call.
                Some(position) if position < self.whole => {
                    return Err(Incomplete::malformed("a call went on after its `finish_reason`"));
                }
                Some(position) => position,
                None => {
                    self.slots.push(Slot { index: fragment.index, ..Slot::default() });
                    draft.open_call()?
                }
            };
        let (slot, call) = self
            .slots
            .get_mut(position)
            .zip(draft.calls().get(position))
            .ok_or_else(never_started)?;
        slot.fragments += 1;
        slot.pieces.note(&call.arguments, &arguments);
        if slot.fragments == 1 || !arguments.is_empty() {
            self.latest = position;
        }
        if call.tool != name {
            draft.push_name(position, &name)?;
        }
        draft.identify(position, &id, &name)?;
        draft.set_signature(position, signature)?;
        draft.push_arguments(position, &arguments)?;
        Ok(true)
    }

    /// The call that a fragment continues.
    fn continued(
        &mut self,
        index: Option<i64>,
        id: &str,
        name: &str,
        draft: &Draft,
    ) -> Option<usize> {
        let mut calls = self.slots.iter_mut().zip(draft.calls()).enumerate();
        let (position, (slot, call)) = calls.rfind(|(_, (slot, call))| {
            // An id that comes late belongs to a call that has none, unless it brings its own name.
            let same_id = id.is_empty() || call.id == id || (call.id.is_empty() && name.is_empty());
            same_id && (index.is_none() || slot.index == index)
        })?;
        let starts_another = if name.is_empty() || call.tool.is_empty() {
            false
        } else if name != call.tool {
            // Before the arguments of a call with an id, this is the rest of its name.
            call.id.is_empty() || !call.arguments.is_empty()
        } else if call.id.is_empty() && !call.arguments.is_empty() && !slot.repeats_name {
            // Asked once per call, which keeps the time linear.
            slot.repeats_name = serde_json::from_str::<IgnoredAny>(&call.arguments).is_err();
            !slot.repeats_name
        } else {
            false
        };
        (!starts_another).then_some(position)
    }

    /// The only open call at `index`, if a fragment with a new id cannot be the start of another.
    fn renamed(
        &mut self,
        index: Option<i64>,
        name: &str,
        arguments: &str,
        draft: &Draft,
    ) -> Option<usize> {
        let open = self.slots.iter_mut().zip(draft.calls()).enumerate().skip(self.whole);
        let mut there = open.filter(|(_, (slot, _))| index.is_none() || slot.index == index);
        let (position, (slot, call)) = there.next()?;
        let start = arguments.trim_start();
        let could_start =
            arguments.is_empty() || start.starts_with('{') || start.starts_with("\"{");
        let continues = name.is_empty() || (name == call.tool && !could_start);
        if !continues || call.id.is_empty() || there.next().is_some() {
            return None;
        }
        slot.changed_id = true;
        Some(position)
    }

    /// Settles the calls that a `finish_reason` says are whole.
    pub fn finish(&mut self, draft: &mut Draft) -> Result<(), Incomplete> {
        let mut syntaxes = Vec::new();
        for (position, slot) in self.slots.iter().enumerate().skip(self.whole) {
            let call = draft.calls().get(position).ok_or_else(never_started)?;
            let resolved = slot.pieces.resolve(&call.arguments)?;
            let syntax = Syntax::of(resolved.as_deref().unwrap_or(&call.arguments));
            let may_be_two = slot.changed_id || (call.id.is_empty() && slot.repeats_name);
            if (may_be_two && slot.pieces.goes_past_the_end(&call.arguments))
                || (slot.changed_id && syntax == Syntax::Broken)
            {
                return Err(one_call_or_two());
            }
            if let Some(arguments) = resolved {
                draft.replace_arguments(position, &arguments)?;
            }
            syntaxes.push(syntax);
        }
        // vLLM reports `tool_calls` even when the token limit stopped the model inside one.
        let last_written = self.latest.checked_sub(self.whole).and_then(|at| syntaxes.get(at));
        if last_written == Some(&Syntax::Unfinished) {
            let detail = "the last call's arguments stop before their end";
            return Err(Incomplete::new(Reason::Truncated, detail));
        }
        let calls: Vec<_> = self.slots.iter().zip(draft.calls()).collect();
        for (position, &later) in calls.iter().enumerate().skip(self.whole) {
            let shares_index =
                |(slot, _): &(&Slot, _)| slot.index.zip(later.0.index).is_none_or(|(a, b)| a == b);
            let Some(before) = calls[..position].iter().rposition(shares_index) else { continue };
            let syntax = before.checked_sub(self.whole).and_then(|at| syntaxes.get(at));
            if may_be_one(calls[before], syntax.copied().unwrap_or(Syntax::Whole), later) {
                return Err(one_call_or_two());
            }
        }
        self.whole = self.slots.len();
        Ok(())
    }
}

/// Whether a call could be only the rest, or the repeat, of the one before it at the same index.
fn may_be_one(
    (slot, call): (&Slot, &ToolCall),
    syntax: Syntax,
    (next_slot, next): (&Slot, &ToolCall),
) -> bool {
    // A server sends all its calls in pieces, or all of them whole.
    let is_summary = || {
        slot.fragments > 1
            && next_slot.fragments == 1
            && unspaced(&call.arguments).eq(unspaced(&next.arguments))
    };
    slot.changed_id
        || (call.tool == next.tool
            && (matches!(syntax, Syntax::Empty | Syntax::Unfinished) || is_summary()))
}

fn one_call_or_two() -> Incomplete {
    Incomplete::ambiguous("the fragments at one index could be one call or two")
}
