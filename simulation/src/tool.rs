//! The ways in which the tool can be declared.

use std::time::Duration;

use idem::{Class, OnUnknown, Once, Replan};

use crate::provider::{Leg, ToolError};
use crate::world::World;

/// The name of the tool that has parts, which an operator leaves to resume.
pub const RESUMABLE: &str = "checkout";
pub const DEDUPE_WINDOW: Duration = Duration::from_hours(24);

/// The ways to guard a tool whose error rates are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protection {
    None,
    RequestHash,
    CallCounter,
    NothingDeclared,
    MemoIgnored,
    BusinessKey,
    Verify,
    ProviderKey,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keying {
    Unguarded,
    RequestHash,
    CallCounter,
    Step,
    Once(Once),
    Business,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tool {
    pub keying: Keying,
    pub ignores_memo: bool,
    pub classifies: bool,
    pub verifies: bool,
    pub provider_dedupes: bool,
    /// It reserves in a part, and then charges in a nested call. Those have the recoveries.
    pub has_parts: bool,
    pub on_unknown: OnUnknown,
    pub replan: Replan,
    /// On rig: it calls an `#[idempotent]` function, which has the options above.
    pub is_declared_idempotent: bool,
    /// On rig: its contract asks for the toolbox's retries.
    pub has_retry: bool,
}

impl From<Protection> for Tool {
    fn from(protection: Protection) -> Self {
        let (keying, ignores_memo) = match protection {
            Protection::None => (Keying::Unguarded, false),
            Protection::RequestHash => (Keying::RequestHash, false),
            Protection::CallCounter => (Keying::CallCounter, false),
            Protection::NothingDeclared | Protection::Verify | Protection::ProviderKey => {
                (Keying::Step, false)
            }
            Protection::MemoIgnored => (Keying::Step, true),
            Protection::BusinessKey => (Keying::Business, true),
        };
        let [verifies, provider_dedupes] =
            [Protection::Verify, Protection::ProviderKey].map(|it| it == protection);
        Self { keying, ignores_memo, verifies, provider_dedupes, ..Self::PLAIN }
    }
}

impl Tool {
    pub const PLAIN: Self = Self {
        keying: Keying::Step,
        ignores_memo: false,
        classifies: false,
        verifies: false,
        provider_dedupes: false,
        has_parts: false,
        on_unknown: OnUnknown::Refuse,
        replan: Replan::Hold,
        is_declared_idempotent: false,
        has_retry: false,
    };

    /// Any of idem's own declarations.
    pub fn draw(world: &World) -> Self {
        let keying = match world.pick(0..10) {
            0 => Keying::Once(Once::Turn),
            1 => Keying::Once(Once::Conversation),
            2 | 3 => Keying::Business,
            _ => Keying::Step,
        };
        let [ignores_memo, verifies, provider_dedupes, has_parts, is_unsorted, asks, blocks] =
            [3, 2, 3, 5, 6, 4, 5].map(|odds| world.pick(0..odds) == 0);
        Self {
            keying,
            ignores_memo,
            classifies: !is_unsorted,
            verifies,
            provider_dedupes,
            has_parts,
            on_unknown: if asks && !has_parts { OnUnknown::AskModel } else { OnUnknown::Refuse },
            replan: if blocks { Replan::Block } else { Replan::Hold },
            ..Self::PLAIN
        }
    }

    pub fn count_in(self, world: &World) {
        let traits = [
            (self.keying == Keying::Step, "step key"),
            (self.keying == Keying::Business, "business key"),
            (self.keying == Keying::Once(Once::Turn), "once in a turn"),
            (self.keying == Keying::Once(Once::Conversation), "once in a conversation"),
            (self.has_parts, "parts"),
            (self.is_declared_idempotent, "declared idempotent to rig"),
            (self.has_retry, "retries on rig"),
        ];
        traits.into_iter().filter(|(has, _)| *has).for_each(|(_, name)| world.count(name));
    }

    pub fn name(self) -> &'static str {
        if self.has_parts { RESUMABLE } else { "charge" }
    }

    /// The provider says no for good only where the model can go on with another call.
    pub fn meets_declines(self) -> bool {
        self.keying == Keying::Step && !self.has_parts
    }

    /// Whether it runs once for a set of arguments, so that each charge must name its order.
    pub fn takes_orders(self) -> bool {
        matches!(self.keying, Keying::Once(_) | Keying::Business)
    }

    /// Whether an identical call has the same key in every turn.
    pub fn outlives_turns(self) -> bool {
        matches!(self.keying, Keying::Once(Once::Conversation) | Keying::Business)
    }

    /// Whether it tells the model of replays and holds, which only idem's own keys do.
    pub fn gives_notices(self) -> bool {
        self.keying == Keying::Step || self.takes_orders()
    }

    pub fn legs(self) -> &'static [Leg] {
        if self.has_parts { &[Leg::Reserve, Leg::Charge] } else { &[Leg::Charge] }
    }

    pub fn classify(self, error: &ToolError) -> Class {
        if self.classifies { sort(error) } else { Class::Unknown }
    }
}

pub fn sort(error: &ToolError) -> Class {
    match error {
        ToolError::Refused => Class::NotApplied,
        ToolError::Declined => Class::Failed,
        _ => Class::Unknown,
    }
}
