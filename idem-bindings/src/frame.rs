//! One tool call of a framework: its step, and what its model is told. Every adapter is this, and a
//! reader of its framework's transcript.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use idem::agent::Notice;
use idem::{Error, KeyId, Outcome, Receipt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::mark::Mark;
use crate::problem::{Problem, Result, parse};
use crate::shapes::json;
use crate::tool::Members;
use crate::{Ledger, Scope, Step, Tool};

/// How many responses keep their step while some of their calls have yet to start.
const OPEN_RESPONSES: usize = 1024;

#[derive(Deserialize)]
struct Request {
    conversation: Option<String>,
    turn: Option<String>,
    /// The ids that the framework has, for an agent that is neither given any nor inside another's call.
    found: [Option<String>; 2],
    lane: Option<String>,
    /// Those of the transcript, up to the response that makes this call, as JSON text.
    marks: Vec<String>,
    /// What tells that response from every other, if its calls are not all known yet.
    response: Option<u64>,
    calls: Vec<Asked>,
    call_id: String,
}

/// A call as the model wrote it.
#[derive(Hash, Deserialize)]
struct Asked {
    id: String,
    name: String,
    arguments: Members,
}

/// Frameworks start each call alone, and the calls of one response must share a step.
#[derive(Default)]
pub(crate) struct Responses {
    hasher: RandomState,
    open: VecDeque<(u64, idem::Step, BTreeSet<String>)>,
}

/// See the module.
#[derive(Clone)]
pub struct Frame(Arc<Inner>);

struct Inner {
    step: Step,
    lanes: Vec<String>,
    after: Mark,
    calls: Vec<Asked>,
    own: usize,
    outer: Option<Frame>,
    /// The guarded calls that it has started, with the receipts of those that have ended.
    guarded: Mutex<Vec<Option<Option<Receipt>>>>,
    of_sub_agents: Mutex<Mark>,
    /// The keys that have given a value in it or in its sub-agents, with the tool if one has twice.
    answered: Mutex<BTreeMap<KeyId, Option<String>>>,
}

/// A guarded call's place in its frame.
pub(crate) struct Place(Frame, usize);

impl Place {
    pub(crate) fn end(self, receipt: Option<Receipt>) {
        if let Some(Receipt { key, tool, .. }) = receipt.as_ref().filter(|it| has_succeeded(it)) {
            for frame in std::iter::successors(Some(&self.0), |it| it.0.outer.as_ref()) {
                let mut answered = frame.0.answered.lock();
                answered.entry(*key).and_modify(|it| *it = Some(tool.to_string())).or_default();
            }
        }
        self.0.0.guarded.lock()[self.1] = Some(receipt);
    }
}

impl Scope {
    /// Starts a framework's tool call here. Inside another, it is a sub-agent's, and has a lane.
    pub fn frame(
        &self,
        request: &str,
        given: Option<&Ledger>,
        default: Option<&Ledger>,
    ) -> Result<Frame> {
        let Request { conversation, turn, found, lane, marks, response, calls, call_id } =
            parse(request)?;
        let ledger = given.map_or_else(|| self.ledger_or(default), |it| Ok(it.clone()))?;
        let outer = self.frame.as_ref();
        let inherited =
            outer.map(|it| it.0.step.core.turn()).map(|it| [it.conversation(), it.id()]);
        let [found_conversation, found_turn] =
            inherited.map_or(found, |ids| ids.map(|id| Some(id.to_owned())));
        let conversation =
            conversation.or(found_conversation).ok_or_else(|| missing("conversation"))?;
        let turn = turn.or(found_turn).ok_or_else(|| missing("turn"))?;
        let own = calls.iter().position(|call| call.id == call_id);
        let own = own.filter(|_| !call_id.trim().is_empty()).ok_or_else(|| {
            Problem::invalid("the transcript has no tool call with this id, so it did not run; give each call an id")
        })?;

        let mut lanes = outer.map(|it| it.0.lanes.clone()).unwrap_or_default();
        lanes.extend(lane.or_else(|| outer.map(Frame::lane_of_sub_agent)));
        let mut after = Mark::latest(marks.iter().map(|json| Mark::read(json)));
        after = outer.iter().fold(after, |after, outer| after.and(outer.0.after.clone()));

        let mut responses = ledger.shared.responses.lock();
        let known_calls = response.is_none().then_some(&calls);
        let identity =
            (&ledger.namespace, &conversation, &turn, &lanes, &after, response, known_calls);
        let identity = responses.hasher.hash_one(identity);
        let open = responses.open.iter().position(|(it, ..)| *it == identity);
        let open = open.and_then(|index| responses.open.remove(index));
        // A call that comes twice is being retried, and what it returned the first time was not shown.
        let (core, mut started) = match open.filter(|(.., started)| !started.contains(&call_id)) {
            Some((_, step, started)) => (step, started),
            None => {
                let step =
                    ledger.core.step_after(&conversation, &turn, after.stamps_of(&path(&lanes)))?;
                (lanes.iter().try_fold(step, |step, name| step.lane(name))?, BTreeSet::new())
            }
        };
        started.insert(call_id);
        if started.len() < calls.len() || response.is_some() {
            responses.open.truncate(OPEN_RESPONSES - 1);
            responses.open.push_front((identity, core.clone(), started));
        }
        drop(responses);

        let (step, (guarded, of_sub_agents, answered)) =
            (Step { core, ledger }, Default::default());
        let outer = outer.cloned();
        Ok(Frame(Arc::new(Inner {
            step,
            lanes,
            after,
            calls,
            own,
            outer,
            guarded,
            of_sub_agents,
            answered,
        })))
    }

    /// Inside this one, as the code of `frame`'s tool.
    pub fn in_frame(&self, frame: &Frame) -> Self {
        let scope = self.in_step(&frame.0.step, &frame.asked().id);
        Self { frame: Some(frame.clone()), reports_to_frame: true, ..scope }
    }
}

impl Frame {
    fn asked(&self) -> &Asked {
        &self.0.calls[self.0.own]
    }

    fn namesakes(&self) -> impl Iterator<Item = &Asked> {
        self.0.calls.iter().filter(|call| call.name == self.asked().name)
    }

    /// The tool's name, and a rank among its calls that a retry in another order keeps.
    fn lane_of_sub_agent(&self) -> String {
        let mut calls = Vec::from_iter(self.namesakes());
        calls.sort_by_key(|call| &call.arguments);
        match calls.iter().position(|call| call.id == self.asked().id) {
            Some(rank @ 1..) => format!("{}#{}", self.asked().name, rank + 1),
            _ => self.asked().name.clone(),
        }
    }

    /// Numbers the response's calls in the model's order, even those that another process has run.
    pub(crate) fn announce(&self, tool: &Tool, arguments: &Members) {
        for call in self.namesakes() {
            let key = tool.key_of_sibling(arguments, [&self.asked().arguments, &call.arguments]);
            self.0.step.core.announce(key.as_ref().map(|key| (call.id.as_str(), key)));
        }
    }

    pub(crate) fn start_call(&self) -> Place {
        let mut guarded = self.0.guarded.lock();
        guarded.push(None);
        Place(self.clone(), guarded.len() - 1)
    }

    /// Says, as JSON, what goes with the tool's result: its `mark`, a `notice`, whether it made a
    /// `guarded` call, and whether idem has `refused` that, so that the notice is all there is to tell.
    pub fn end(&self, is_error: bool) -> String {
        let Inner { step, lanes, after, outer, guarded, of_sub_agents, answered, .. } = &*self.0;
        let guarded = guarded.lock().clone();
        let (is_finished, receipts) =
            (guarded.iter().all(Option::is_some), guarded.into_iter().flatten().flatten());
        let receipts = Vec::from_iter(receipts);
        // A model that reads an error will retry, and a stamp would make that a second effect.
        let is_shown = is_finished && !(is_error && receipts.last().is_some_and(has_succeeded));

        let mut mark = Mark {
            step: after.step.saturating_add(1),
            turn: step.core.turn().id().to_owned(),
            ..after.clone()
        };
        if !is_error {
            mark.stamps.extend(
                of_sub_agents
                    .lock()
                    .stamps
                    .clone()
                    .into_iter()
                    .filter(|(it, _)| *it != path(lanes)),
            );
        }
        let own = step.stamp(if is_shown { &self.asked().id } else { "" });
        mark.stamps.extend(
            own.filter(|_| is_shown || !after.is_damaged).map(|it| (path(lanes), [it].into())),
        );
        if let Some(outer) = outer {
            let mut gathered = outer.0.of_sub_agents.lock();
            *gathered = Mark::latest([std::mem::take(&mut *gathered), mark.clone()]);
        }

        let repeats =
            Vec::from_iter(answered.lock().values().flatten().map(|tool| taken_for_retry(tool)));
        let has_run = |key| receipts.iter().any(|it| it.key == key && it.outcome == Outcome::Ran);
        let notice = |receipt: &Receipt| match receipt.outcome {
            Outcome::Replayed if has_run(receipt.key) => None,
            _ if is_error && has_succeeded(receipt) => Some(despite_error(receipt, is_shown)),
            _ if receipts.len() == 1 => with_cause(receipt),
            _ => with_cause(receipt)
                .map(|it| format!("Of one `{}` inside this call: {it}", receipt.tool)),
        };
        let unfinished = (!is_finished).then(|| Notice::unfinished().to_string());
        let notices =
            Vec::from_iter(receipts.iter().filter_map(notice).chain(repeats).chain(unfinished));
        let refused = is_error
            && is_finished
            && receipts.last().is_some_and(|it| it.error.is_some() && with_cause(it).is_some());
        let (notice, guarded) =
            ((!notices.is_empty()).then(|| notices.join("\n")), !receipts.is_empty());
        json!({"mark": mark, "notice": notice, "refused": refused, "guarded": guarded}).to_string()
    }
}

fn path(lanes: &[String]) -> String {
    if lanes.is_empty() { String::new() } else { json(&lanes) }
}

fn missing(id: &str) -> Problem {
    Problem::invalid(format!(
        "the agent has no {id} id, so its tool did not run; give the adapter `{id}`, \
         with a value that is the same on every retry of the request"
    ))
}

fn has_succeeded(receipt: &Receipt) -> bool {
    matches!(receipt.outcome, Outcome::Ran | Outcome::Replayed)
}

/// A loop over equal items looks just like a retry by the tool's own code, or by a middleware.
fn taken_for_retry(tool: &str) -> String {
    format!(
        "Inside this call, `{tool}` was asked for again with the same arguments. That was taken for a retry, \
         and did not run. If a second effect was meant and has not happened, ask for it in a call of its own."
    )
}

fn despite_error(receipt: &Receipt, is_shown: bool) -> String {
    let next = if is_shown {
        "Do not make it again"
    } else {
        "Repeat the call unchanged for its result, which is safe"
    };
    format!("Despite the error, `{}` has taken effect. {next}.", receipt.tool)
}

/// The notice for a call, after the earlier run's error if it speaks of that.
fn with_cause(receipt: &Receipt) -> Option<String> {
    let notice = Notice::of(receipt)?;
    let cause = match &receipt.error {
        Some(Error::Failed(record) | Error::Rejected(record)) => record.failure(),
        _ => None,
    };
    Some(cause.map_or_else(|| notice.to_string(), |it| format!("{}\n{notice}", it.message)))
}
