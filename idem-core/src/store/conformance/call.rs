//! The commands that a call would send, built by hand so that a check controls each step.

use std::sync::Arc;
use std::time::Duration;

use crate::base::{Digest, Json, KeyId, Recipe, Token};
use crate::machine::{Begin, Command, End, Ending, Note, Noted, Op, Parent, Ruling, Sight};
use crate::model::{Failure, Origin, Policy, State, Stored};

pub(super) const HOME: &str = "conformance-a";
pub(super) const ABROAD: &str = "conformance-b";

pub(super) const TICK: Duration = Duration::from_millis(1);
pub(super) const LEASE: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_mins(15);
pub(super) const RETENTION: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub(super) struct Call {
    pub(super) namespace: &'static str,
    pub(super) origin: Origin,
    pub(super) begin: Begin,
}

impl Call {
    /// A business-keyed `refund`, from no conversation.
    pub(super) fn business(value: impl ToString) -> Self {
        let value = serde_json::Value::from(value.to_string()).to_string();
        let mut call = Self::new("refund", Recipe::Business { value: Digest::of(&value) }, "{}");
        call.begin.arguments.business_value = Some(json(&value));
        call
    }

    /// A step-keyed `charge`, by an attempt that has seen nothing.
    pub(super) fn step(conversation: &str, turn: &str, cents: u64) -> Self {
        let arguments = format!(r#"{{"cents":{cents}}}"#);
        let recipe = Recipe::Step {
            lane: None,
            conversation: conversation.to_owned(),
            turn: turn.to_owned(),
            occurrence: 0,
            arguments: Digest::of(&arguments),
        };
        Self::new("charge", recipe, &arguments).during(conversation, turn).having_seen([])
    }

    pub(super) fn part(&self, label: impl ToString) -> Self {
        let recipe = Recipe::Part { parent: self.key(), label: label.to_string() };
        let mut part = Self::new("part", recipe, "{}");
        part.begin.parent = Some(Parent { key: self.key(), token: self.begin.token });
        part
    }

    fn new(tool: &str, recipe: Recipe, arguments: &str) -> Self {
        let begin = Begin {
            token: Token::random(),
            tool: tool.to_owned(),
            recipe,
            again: None,
            arguments: Stored::plain(json(arguments), Digest::of(arguments)),
            parent: None,
            policy: Policy::default(),
            lease: LEASE,
            settle: Duration::ZERO,
            retention: RETENTION,
            sight: None,
            window: WINDOW,
            verifies_rivals: true,
            keyed_with: None,
            is_provisional: false,
            respellings: Vec::new(),
            compensates: None,
            is_compensable: false,
            awaited: None,
            answer: None,
        };
        Self { namespace: HOME, origin: Origin::default(), begin }
    }

    /// The same intent, from another caller.
    pub(super) fn retry(&self) -> Self {
        self.clone().with(|begin| begin.token = Token::random())
    }

    pub(super) fn with(mut self, edit: impl FnOnce(&mut Begin)) -> Self {
        edit(&mut self.begin);
        self
    }

    pub(super) fn abroad(self) -> Self {
        Self { namespace: ABROAD, ..self }
    }

    pub(super) fn during(mut self, conversation: &str, turn: &str) -> Self {
        self.origin.conversation = Some(conversation.to_owned());
        self.origin.turn = Some(turn.to_owned());
        self
    }

    pub(super) fn having_seen(self, positions: impl IntoIterator<Item = u64>) -> Self {
        let mut sight = Sight::default();
        positions.into_iter().for_each(|position| sight.seen.insert(position));
        self.with(|begin| begin.sight = Some(sight))
    }

    pub(super) fn key(&self) -> KeyId {
        self.begin.key(self.namespace)
    }

    pub(super) fn command(&self, op: Op) -> Command {
        Command::new(self.namespace.into(), Arc::new(self.origin.clone()), op)
    }

    pub(super) fn begin(&self) -> Command {
        self.command(Op::Begin(Arc::new(self.begin.clone())))
    }

    pub(super) fn renew(&self) -> Command {
        self.command(Op::Renew {
            key: self.key(),
            token: self.begin.token,
            lease: LEASE,
            is_unstarted: false,
        })
    }

    pub(super) fn end(&self, ending: Ending) -> Command {
        let end = End::of(ending);
        self.command(Op::End { key: self.key(), token: self.begin.token, end })
    }

    /// The receipt for its success.
    pub(super) fn deliver(&self) -> Command {
        let receipts = vec![(self.key(), State::Done)];
        self.command(Op::Note { token: Token::random(), notes: Vec::new(), receipts })
    }

    pub(super) fn retract(&self) -> Command {
        self.command(Op::Retract { key: self.key() })
    }

    pub(super) fn note_replay(&self) -> Command {
        let origin = Arc::new(self.origin.clone());
        let note = Note::new(Noted::Replayed, origin, None);
        let notes = vec![(self.key(), vec![note])];
        self.command(Op::Note { token: Token::random(), notes, receipts: Vec::new() })
    }

    /// An operator's word on the first run.
    pub(super) fn resolve(&self, ending: Ending) -> Command {
        let (by, reason) = ("on-call".to_owned(), "asked the bank".to_owned());
        let (key, token) = (self.key(), Token::random());
        self.command(Op::Rule {
            key,
            token,
            ruling: Ruling::Resolve { ending, runs: 1 },
            by,
            reason,
        })
    }
}

/// A command in the home namespace, from nobody in particular.
pub(super) fn command(op: Op) -> Command {
    Command::new(HOME.into(), Arc::default(), op)
}

/// The first batch of a conversation's erasure.
pub(super) fn erase(conversation: &str) -> Command {
    command(Op::Erase { conversation: conversation.to_owned(), after: None })
}

pub(super) fn keys<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Vec<KeyId> {
    calls.into_iter().map(Call::key).collect()
}

pub(super) fn json(text: &str) -> Json {
    Json::from_text(text.to_owned()).expect("the suite's own JSON is valid")
}

pub(super) fn done() -> Ending {
    Ending::Done(json(r#"{"id":"ch_1"}"#))
}

pub(super) fn failure() -> Failure {
    Failure { code: Some("card_declined".to_owned()), ..Failure::new("declined") }
}
