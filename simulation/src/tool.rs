//! The tool, in each of the ways in which it can be declared, with the checks on a single call.

use std::cell::Cell;
use std::time::Duration;

use idem_core::{Arguments, Call, Class, Key, KeyId, Once, Returned, Role, Run, Verdict};

use crate::fault::Fault;
use crate::model::Wording;
use crate::provider::{Effect, Leg, ToolError, send};
use crate::task::Task;
use crate::world::World;

/// The name of the tool that has parts, which an operator leaves to resume.
pub const RESUMABLE: &str = "checkout";

/// The ways to guard a tool whose error rates are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protection {
    None,
    RequestHash,
    CallCounter,
    NothingDeclared,
    MemoIgnored,
    BusinessKey,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Keying {
    Unguarded,
    RequestHash,
    CallCounter,
    #[default]
    Step,
    Once(Once),
    Business,
}

#[derive(Debug, Default)]
pub struct Tool {
    keying: Keying,
    ignores_memo: bool,
    classifies: bool,
    verifies: bool,
    provider_dedupes: bool,
    /// It reserves in a part, and then charges in a nested call.
    has_parts: bool,
    meets_declines: bool,
}

pub struct Value {
    pub receipt: usize,
    pub record: Option<KeyId>,
}

pub type Answer = Result<Value, ToolError>;

impl From<Protection> for Tool {
    fn from(protection: Protection) -> Self {
        let (keying, ignores_memo) = match protection {
            Protection::None => (Keying::Unguarded, false),
            Protection::RequestHash => (Keying::RequestHash, false),
            Protection::CallCounter => (Keying::CallCounter, false),
            Protection::NothingDeclared => (Keying::Step, false),
            Protection::MemoIgnored => (Keying::Step, true),
            Protection::BusinessKey => (Keying::Business, true),
        };
        Self { keying, ignores_memo, ..Self::default() }
    }
}

impl Tool {
    /// Any of idem's own declarations.
    pub fn draw(world: &World) -> Self {
        let (keying, name) = match world.pick(0..10) {
            0 => (Keying::Once(Once::Turn), "once in a turn"),
            1 => (Keying::Once(Once::Conversation), "once in a conversation"),
            2 | 3 => (Keying::Business, "business key"),
            _ => (Keying::Step, "step key"),
        };
        world.count(name);
        let [ignores_memo, verifies, provider_dedupes, has_parts, is_unsorted] =
            [3, 2, 3, 5, 6].map(|odds| world.pick(0..odds) == 0);
        if has_parts {
            world.count("parts");
        }
        let classifies = !is_unsorted;
        Self {
            keying,
            ignores_memo,
            classifies,
            verifies,
            provider_dedupes,
            has_parts,
            meets_declines: false,
        }
    }

    /// Lets the provider say no for good, where the model can go on with another call. Not among
    /// identical calls: see "What is left out" in `docs/simulation.md`.
    pub fn expose_to_declines(&mut self, task: &Task) {
        let can_reword = self.keying == Keying::Step && !self.ignores_memo;
        self.meets_declines = can_reword && !self.has_parts && !task.has_real_repeat();
    }

    /// Whether it runs once for a set of arguments, so that each charge must name its order.
    pub fn takes_orders(&self) -> bool {
        matches!(self.keying, Keying::Once(_) | Keying::Business)
    }

    /// Whether it tells the model of replays and holds, which only idem's own keys do.
    pub fn gives_notices(&self) -> bool {
        self.keying == Keying::Step || self.takes_orders()
    }

    pub fn legs(&self) -> &'static [Leg] {
        if self.has_parts { &[Leg::Reserve, Leg::Charge] } else { &[Leg::Charge] }
    }

    /// The key of the `number`th call of `turn`.
    pub fn key(&self, wording: Wording, turn: &str, number: u64) -> Option<Key> {
        let name = if self.has_parts { RESUMABLE } else { "charge" };
        let order = if self.keying == Keying::Business { Role::Key } else { Role::Plain };
        let memo = if self.ignores_memo { Role::Ignore } else { Role::Plain };
        let mut arguments = Arguments::new();
        arguments.add("cents", Role::Plain, &wording.charge.cents);
        arguments.add("order", order, &wording.charge.order).add("memo", memo, &wording.memo);
        let key = match self.keying {
            Keying::Unguarded => return None,
            Keying::RequestHash => Key::derive("conversation", 0, name, wording),
            Keying::CallCounter => Key::derive(turn, number, name, wording),
            Keying::Step | Keying::Business => Key::from_args(name, arguments),
            Keying::Once(scope) => Key::from_args(name, arguments).and_then(|key| key.once(scope)),
        };
        Some(key.unwrap())
    }

    pub async fn call(&self, world: &World, key: Option<Key>, wording: Wording) -> Answer {
        let effect = |leg| Effect { charge: wording.charge, leg };
        let Some(key) = key else {
            let receipt = send(world, effect(Leg::Charge), String::new(), false).await?;
            return Ok(Value { receipt, record: None });
        };
        let answer = if self.has_parts {
            let body = async || {
                self.perform(world, Key::part("reserve")?, effect(Leg::Reserve)).await?;
                let nested = Key::step("charge", wording.charge)?;
                Ok(self.perform(world, nested, effect(Leg::Charge)).await?.value)
            };
            // A notice about a part is not one about the model's own call.
            let body = async || body().await.map_err(ToolError::without_notice);
            self.sorted(key).resumable().run(body).await
        } else {
            self.perform(world, key, effect(Leg::Charge)).await
        };
        let told = answer.as_ref().map(|it| (it.value, it.replayed)).map_err(ToString::to_string);
        world.trace(format_args!("{wording:?} gets {told:?}"));
        answer.map(|Returned { value, receipt, .. }| Value {
            receipt: value,
            record: Some(receipt.record.map_or(receipt.key, |record| record.key())),
        })
    }

    fn sorted(&self, key: Key) -> Call<'_, usize, ToolError> {
        idem_core::call(key).classify(|error| match error {
            ToolError::Refused if self.classifies => Class::NotApplied,
            ToolError::Declined if self.classifies => Class::Failed,
            _ => Class::Unknown,
        })
    }

    /// One guarded request.
    async fn perform(
        &self,
        world: &World,
        key: Key,
        effect: Effect,
    ) -> Result<Returned<usize>, ToolError> {
        let mut call = self.sorted(key);
        if self.provider_dedupes {
            call = call.provider_dedupes(Duration::from_hours(24));
        }
        let verify = async |first: &Run| {
            let found = world.provider.lock().look_up(&first.provider_key());
            world.pause(1..300).await;
            if world.strikes(Fault::FailedVerify) {
                return Err(ToolError::NoReply);
            }
            Ok(found.map_or(Verdict::DidNot, Verdict::Happened))
        };
        let succeeded = Cell::new(None);
        let tool = async || {
            let current = idem_core::current()?;
            let record = world.operator.record(current.key()).await?;
            world.require(record.is_some_and(|record| record.runs() > 0), || {
                "intent first: a run has no record".into()
            });
            if self.meets_declines && world.strikes(Fault::Decline) {
                return Err(ToolError::Declined);
            }
            let receipt =
                send(world, effect, current.provider_key(), self.provider_dedupes).await?;
            succeeded.set(Some(receipt));
            Ok(receipt)
        };
        let answer =
            if self.verifies { call.verify(verify).run(tool).await } else { call.run(tool).await };

        let delivered = answer.as_ref().ok().map(|returned| (returned.value, returned.replayed));
        match succeeded.get() {
            Some(receipt) => world.require(delivered == Some((receipt, false)), || {
                "bookkeeping hid an effect".into()
            }),
            None => world.require(delivered.is_none_or(|(_, replayed)| replayed), || {
                "a replay had no label".into()
            }),
        }
        answer
    }
}
