//! OpenAI Responses. `function_call_arguments.done` fires for truncated arguments too, so only the
//! status of the item and that of the response count.

mod item;
mod verbatim;

use serde::Deserialize;
use serde_json::value::RawValue;

use self::item::Item;
use self::verbatim::Verbatim;
use super::draft::{Draft, disagreement, never_started};
use super::events::{Event, Grammar, Progress, parse};
use super::incomplete::{Incomplete, Reason};

#[derive(Deserialize)]
struct Delta {
    output_index: Option<i64>,
    delta: Option<String>,
}

#[derive(Deserialize)]
struct ItemEvent<'a> {
    output_index: Option<i64>,
    #[serde(borrow)]
    item: &'a RawValue,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct End<'a> {
    #[serde(borrow)]
    response: Option<Response<'a>>,
}

#[derive(Default, Deserialize)]
struct Response<'a> {
    status: Option<String>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    incomplete_details: Option<Details>,
    output: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Details {
    reason: Option<String>,
}

#[derive(Default)]
pub(super) struct Responses {
    started: bool,
    /// One for each of the draft's calls.
    slots: Vec<Slot>,
    /// Whether a call's item ended unfinished. The response's own ending says why.
    cut_short: bool,
    reasoning: Verbatim,
    unread: Verbatim,
    /// Whether an item for `unread` was announced, so that one must follow.
    expects_unread: bool,
}

struct Slot {
    index: Option<i64>,
    done: bool,
}

impl Grammar for Responses {
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete> {
        let kind = event.kind.as_deref().and_then(|kind| kind.strip_prefix("response."));
        match kind.unwrap_or_default() {
            "created" if self.started => {
                return Err(Incomplete::malformed("a second response started"));
            }
            "created" => self.started = true,
            "output_text.delta" => {
                draft.push_text(&event.parse::<Delta>()?.delta.unwrap_or_default())?
            }
            "refusal.delta" => {
                draft.push_refusal(&event.parse::<Delta>()?.delta.unwrap_or_default())?
            }
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                let Delta { output_index, delta } = event.parse()?;
                let position = self.find_open(output_index, "", draft).ok_or_else(never_started)?;
                draft.push_arguments(position, &delta.unwrap_or_default())?;
            }
            kind @ ("output_item.added" | "output_item.done") => {
                let ItemEvent { output_index, item: json } = event.parse()?;
                let item: Item = parse(json.get())?;
                self.expects_unread |= item.is_unread();
                match (item.is_call(), kind) {
                    (false, "output_item.done") if item.is_reasoning() => {
                        self.reasoning.push(json, draft)?
                    }
                    (false, "output_item.done") if item.is_unread() => {
                        self.unread.push(json, draft)?
                    }
                    (false, _) => {}
                    (true, "output_item.added") => self.add(output_index, &item, draft)?,
                    (true, _) => self.close(output_index, &item, draft)?,
                }
            }
            status @ ("completed" | "incomplete" | "failed" | "cancelled") => {
                let response = event.parse::<End>()?.response.unwrap_or_default();
                response.check(status)?;
                return self.complete(&response.output.unwrap_or_default(), draft);
            }
            _ => {}
        }
        Ok(Progress::More)
    }
}

impl Responses {
    /// An open item that is announced again is still one call.
    fn add(
        &mut self,
        index: Option<i64>,
        item: &Item,
        draft: &mut Draft,
    ) -> Result<(), Incomplete> {
        let known = self.find_open(index, item.id(), draft).and_then(|at| draft.calls().get(at));
        if item.id().is_empty() || known.is_none_or(|call| call.id != item.id()) {
            self.open(index, item, draft)?;
        }
        Ok(())
    }

    fn open(
        &mut self,
        index: Option<i64>,
        item: &Item,
        draft: &mut Draft,
    ) -> Result<usize, Incomplete> {
        let position = draft.open_call()?;
        self.slots.push(Slot { index, done: false });
        if item.is_custom() {
            draft.set_custom(position)?;
        }
        item.identify(position, draft)?;
        Ok(position)
    }

    fn find_open(&self, index: Option<i64>, id: &str, draft: &Draft) -> Option<usize> {
        self.slots.iter().zip(draft.calls()).rposition(|(slot, call)| {
            let same_id = id.is_empty() || call.id.is_empty() || call.id == id;
            !slot.done && same_id && (index.is_none() || slot.index == index)
        })
    }

    fn close(
        &mut self,
        index: Option<i64>,
        item: &Item,
        draft: &mut Draft,
    ) -> Result<(), Incomplete> {
        // An item that is reported twice is still one call.
        let repeated = || {
            let mut calls = self.slots.iter().zip(draft.calls());
            calls.rposition(|(slot, call)| slot.index == index && call.id == item.id())
        };
        let position = match self.find_open(index, item.id(), draft).or_else(repeated) {
            Some(position) => position,
            None => self.open(index, item, draft)?,
        };
        self.settle(position, item, draft)
    }

    /// Takes a call's last word from its finished item.
    fn settle(
        &mut self,
        position: usize,
        item: &Item,
        draft: &mut Draft,
    ) -> Result<(), Incomplete> {
        self.cut_short |= item.is_cut_short();
        let whole = item.arguments()?;
        item.identify(position, draft)?;
        let (slot, call) = self
            .slots
            .get_mut(position)
            .zip(draft.calls().get(position))
            .ok_or_else(never_started)?;
        let was_done = std::mem::replace(&mut slot.done, true);

        let differs =
            |now: &str, before: &str| !now.is_empty() && !before.is_empty() && now != before;
        if differs(item.id(), &call.id)
            || differs(item.name(), &call.tool)
            || item.is_custom() != call.is_custom
            || (was_done && differs(&whole, &call.arguments))
        {
            return Err(disagreement());
        }
        if whole.is_empty() { Ok(()) } else { draft.replace_arguments(position, &whole) }
    }

    /// The final `output` repeats the items, unless the server leaves it empty.
    fn complete(&mut self, json: &[&RawValue], draft: &mut Draft) -> Result<Progress, Incomplete> {
        let output: Vec<Item> =
            json.iter().map(|item| parse(item.get())).collect::<Result<_, _>>()?;
        let listed_as = |is_wanted: fn(&Item) -> bool| {
            let wanted = output.iter().zip(json).filter(|(item, _)| is_wanted(item));
            wanted.map(|(_, json)| *json).collect::<Vec<_>>()
        };
        for block in self.reasoning.take(&listed_as(|item| item.is_reasoning()), draft) {
            draft.push_reasoning(block)?;
        }
        let unread = self.unread.take(&listed_as(|item| item.is_unread()), draft);
        self.cut_short |= self.expects_unread && unread.is_empty();
        for item in unread {
            self.cut_short |= parse::<Item>(item.get())?.is_cut_short();
            draft.push_unread(item)?;
        }

        let listed: Vec<_> = output.iter().filter(|item| item.is_call()).collect();
        for (position, item) in listed.iter().enumerate() {
            if position == self.slots.len() {
                self.open(None, item, draft)?;
            }
            self.settle(position, item, draft)?;
        }
        if self.cut_short || self.slots.iter().any(|slot| !slot.done) {
            return Err(Incomplete::new(Reason::Truncated, "a call was not completed"));
        }
        if (1..self.slots.len()).contains(&listed.len()) {
            return Err(Incomplete::malformed("the response lists fewer calls than it streamed"));
        }

        let (text_streamed, refusal_streamed) = (!draft.text().is_empty(), draft.is_refused());
        let messages =
            output.iter().filter(|item| item.r#type == "message").filter_map(|item| item.content);
        for part in messages
            .flat_map(|parts| serde_json::from_str::<Vec<Part>>(parts.get()).unwrap_or_default())
        {
            match (part.refusal, part.text) {
                (Some(words), _) if !refusal_streamed && !words.is_empty() => {
                    draft.push_refusal(&words)?
                }
                (_, Some(text)) if !text_streamed => draft.push_text(&text)?,
                _ => {}
            }
        }
        Ok(Progress::Whole)
    }
}

impl Response<'_> {
    /// Both the event's name and the response's own status must say `completed`.
    fn check(&self, event: &str) -> Result<(), Incomplete> {
        if let Some(error) = self.error {
            return Err(Incomplete::provider(error.get()));
        }
        let status = self.status.as_deref().filter(|_| event == "completed").unwrap_or(event);
        let why = self.incomplete_details.as_ref().and_then(|details| details.reason.as_deref());
        let reason = match (status, why) {
            ("completed", _) => return Ok(()),
            ("incomplete", Some("content_filter")) => Reason::Refused,
            ("incomplete", _) => Reason::Truncated,
            ("failed", _) => Reason::ProviderError,
            _ => Reason::UnknownEnding,
        };
        Err(Incomplete::new(reason, why.unwrap_or(status)))
    }
}
