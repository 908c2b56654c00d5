//! OpenAI Chat Completions. A call has no end of its own: only `finish_reason` says that it is whole.

mod calls;
mod pieces;

use serde::Deserialize;
use serde_json::value::RawValue;

use self::calls::{Calls, Fragment, Function};
use super::draft::Draft;
use super::events::{Event, Grammar, Progress};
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
    function_call: Option<Function<'a>>,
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

#[derive(Default)]
pub(super) struct Chat {
    calls: Calls,
    finished: bool,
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
                    self.calls.finish(draft)?;
                    self.finished = true;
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
        if delta.function_call.is_some_and(|function| function.is_named()) {
            return Err(Incomplete::malformed("a call came as the deprecated `function_call`")
                .with_fix("offer `tools` in place of `functions`"));
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            // Some servers finish after each call. What follows a finish needs one of its own.
            self.finished &= !self.calls.read(fragment, draft)?;
        }
        Ok(())
    }
}
