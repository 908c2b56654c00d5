//! Ollama's `/api/chat`. A call arrives in one line, and the last line says why the model stopped.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::draft::Draft;
use super::events::{Event, Grammar, Progress, arguments_text};
use super::incomplete::{Incomplete, Reason};

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    message: Option<Message<'a>>,
    response: Option<IgnoredAny>,
    done: bool,
    done_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Message<'a> {
    content: Option<String>,
    #[serde(borrow)]
    tool_calls: Option<Vec<Call<'a>>>,
}

#[derive(Deserialize)]
struct Call<'a> {
    id: Option<String>,
    #[serde(borrow)]
    function: Function<'a>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Ollama;

impl Grammar for Ollama {
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete> {
        let line: Line = event.parse()?;
        if line.response.is_some() {
            return Err(Incomplete::malformed("the stream is from `/api/generate`")
                .with_fix("ask `/api/chat`"));
        }
        let message = line.message.unwrap_or_default();
        draft.push_text(&message.content.unwrap_or_default())?;
        for Call { id, function } in message.tool_calls.into_iter().flatten() {
            let arguments = arguments_text(function.arguments)?;
            draft.push_call(&id.unwrap_or_default(), &function.name, &arguments)?;
        }
        // Ollama gives no reason when it lost its connection to the model's runner.
        match (line.done, line.done_reason.as_deref().unwrap_or("no `done_reason`")) {
            (false, _) => Ok(Progress::More),
            (true, "stop") => Ok(Progress::Whole),
            (true, why @ "length") => Err(Incomplete::new(Reason::Truncated, why)),
            (true, why) => Err(Incomplete::new(Reason::UnknownEnding, why)),
        }
    }
}
