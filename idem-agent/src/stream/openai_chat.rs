//! OpenAI Chat Completions. A call has no end of its own: only `finish_reason` says that it is whole.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::draft::Draft;
use super::events::{Event, Grammar, Progress, arguments_text};
use super::incomplete::{Incomplete, Reason};

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    content: Option<Content>,
    refusal: Option<String>,
    #[serde(borrow)]
    tool_calls: Option<Vec<Fragment<'a>>>,
}

/// Mistral's reasoning models send a list of parts.
#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Fragment<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Chat {
    /// One for each of the draft's calls.
    slots: Vec<Slot>,
    finished: bool,
    /// How many calls the latest `finish_reason` said were whole.
    whole_calls: usize,
}

struct Slot {
    index: Option<i64>,
    /// Its name came again in mid-arguments, so here a name does not start a call.
    repeats_name: bool,
}

impl Grammar for Chat {
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete> {
        let chunk: Chunk = match event.parse() {
            Ok(chunk) => chunk,
            // Chunks have no name, so this is some gateway's own event.
            Err(_) if event.kind.is_some() && !event.data.contains("\"choices\"") => {
                return Ok(Progress::More);
            }
            Err(unreadable) => return Err(unreadable),
        };
        // The other choices are alternatives to the first, not more work.
        for choice in
            chunk.choices.into_iter().flatten().filter(|choice| choice.index.unwrap_or(0) == 0)
        {
            if let Some(error) = choice.error {
                return Err(Incomplete::provider(error.get()));
            }
            if let Some(delta) = choice.delta {
                self.read_delta(delta, draft)?;
            }
            match choice.finish_reason.as_deref().unwrap_or_default() {
                "" => {}
                "tool_calls" | "stop" => {
                    (self.finished, self.whole_calls) = (true, self.slots.len())
                }
                why @ ("length" | "model_length") => {
                    return Err(Incomplete::new(Reason::Truncated, why));
                }
                why @ "content_filter" => return Err(Incomplete::new(Reason::Refused, why)),
                why @ "error" => return Err(Incomplete::new(Reason::ProviderError, why)),
                why => return Err(Incomplete::new(Reason::UnknownEnding, why)),
            }
        }
        Ok(Progress::More)
    }

    fn may_stop_here(&self) -> bool {
        self.finished
    }
}

impl Chat {
    fn read_delta(&mut self, delta: Delta, draft: &mut Draft) -> Result<(), Incomplete> {
        match delta.content {
            Some(Content::Text(text)) => draft.push_text(&text)?,
            Some(Content::Parts(parts)) => {
                parts
                    .iter()
                    .filter_map(|part| part.text.as_deref())
                    .try_for_each(|text| draft.push_text(text))?;
            }
            None => {}
        }
        if let Some(words) = delta.refusal.filter(|words| !words.is_empty()) {
            draft.push_refusal(&words)?;
        }
        delta
            .tool_calls
            .into_iter()
            .flatten()
            .try_for_each(|fragment| self.read_fragment(fragment, draft))
    }

    fn read_fragment(&mut self, fragment: Fragment, draft: &mut Draft) -> Result<(), Incomplete> {
        let function = fragment.function.unwrap_or_default();
        let (id, name) = (fragment.id.unwrap_or_default(), function.name.unwrap_or_default());
        let arguments = arguments_text(function.arguments)?;
        if id.is_empty() && name.is_empty() && arguments.is_empty() {
            return Ok(());
        }
        // Some servers finish after each call. What follows a finish needs one of its own.
        self.finished = false;

        let position = match self.continued(fragment.index, &id, &name, draft) {
            // A stream that had dropped a moment sooner would have released another call.
            Some(position) if position < self.whole_calls => {
                return Err(Incomplete::malformed("a call went on after its `finish_reason`"));
            }
            Some(position) => position,
            None => {
                self.slots.push(Slot { index: fragment.index, repeats_name: false });
                draft.open_call()?
            }
        };
        if draft.calls().get(position).is_some_and(|call| call.tool != name) {
            draft.push_name(position, &name)?;
        }
        draft.identify(position, &id, &name)?;
        draft.push_arguments(position, &arguments)
    }

    /// The call that a fragment continues. Servers leave the index out, or give every call the
    /// same one, so the id and the name have a say.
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
}
