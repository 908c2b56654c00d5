//! Gemini's `streamGenerateContent`. A call arrives in one part, and no event closes the stream.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::draft::Draft;
use super::events::{Event, Grammar, Progress};
use super::incomplete::{Incomplete, Reason};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow)]
    candidates: Option<Vec<Candidate<'a>>>,
    prompt_feedback: Option<Feedback>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    content: Option<Content<'a>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    parts: Option<Vec<Part<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    text: Option<String>,
    thought: Option<bool>,
    thought_signature: Option<String>,
    #[serde(borrow)]
    function_call: Option<Call<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call<'a> {
    id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    partial_args: Option<Vec<&'a RawValue>>,
    will_continue: Option<bool>,
}

#[derive(Default)]
pub(super) struct Gemini {
    finished: bool,
}

impl Grammar for Gemini {
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete> {
        // Chunks have no name, so this is some gateway's own event.
        if event.kind.is_some() && !event.data.contains("\"candidates\"") {
            return Ok(Progress::More);
        }
        let chunk: Chunk = event.parse()?;
        if let Some(why) = chunk.prompt_feedback.and_then(|feedback| feedback.block_reason) {
            return Err(Incomplete::new(Reason::Refused, why));
        }
        // The other candidates are alternatives to the first, not more work.
        let candidates = chunk.candidates.into_iter().flatten();
        for candidate in candidates.filter(|candidate| candidate.index.unwrap_or(0) == 0) {
            for part in candidate.content.and_then(|content| content.parts).into_iter().flatten() {
                self.read_part(part, draft)?;
            }
            match candidate.finish_reason.as_deref().unwrap_or_default() {
                "" | "FINISH_REASON_UNSPECIFIED" => {}
                "STOP" => self.finished = true,
                why => return Err(Incomplete::new(reason(why), why)),
            }
        }
        Ok(Progress::More)
    }

    fn may_stop_here(&self) -> bool {
        self.finished
    }
}

impl Gemini {
    /// What follows a `STOP` needs one of its own.
    fn read_part(&mut self, part: Part, draft: &mut Draft) -> Result<(), Incomplete> {
        let text = part.text.unwrap_or_default();
        self.finished &= text.is_empty() && part.function_call.is_none();
        if part.thought != Some(true) {
            draft.push_text(&text)?;
        }
        let Some(call) = part.function_call else { return Ok(()) };
        if call.will_continue == Some(true)
            || call.partial_args.is_some_and(|args| !args.is_empty())
        {
            return Err(Incomplete::malformed("a call's arguments came as `partialArgs`")
                .with_fix("turn `streamFunctionCallArguments` off"));
        }
        let position = draft.push_call(
            &call.id.unwrap_or_default(),
            &call.name.unwrap_or_default(),
            call.args.map_or("", RawValue::get),
        )?;
        draft.set_signature(position, &part.thought_signature.unwrap_or_default())
    }
}

fn reason(finish_reason: &str) -> Reason {
    match finish_reason {
        "MAX_TOKENS" | "CONTINUATION" | "TOO_MANY_TOOL_CALLS" => Reason::Truncated,
        "SAFETY"
        | "RECITATION"
        | "LANGUAGE"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT"
        | "IMAGE_RECITATION"
        | "ESCALATION"
        | "MODEL_ARMOR"
        | "PUP_LIMITED_DISABLED" => Reason::Refused,
        "MALFORMED_FUNCTION_CALL"
        | "MALFORMED_RESPONSE"
        | "UNEXPECTED_TOOL_CALL"
        | "MISSING_THOUGHT_SIGNATURE" => Reason::ProviderError,
        _ => Reason::UnknownEnding,
    }
}
