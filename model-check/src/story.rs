//! What the user wants, what the tool declares, and how far the walk goes.

use std::sync::Arc;
use std::time::Duration;

use crate::base::{Arguments, Json, Role, Token};
use crate::machine::Begin;
use crate::model::{Key, Origin, Policy, Record, Stored};
use crate::protocol::Seat;

pub const LEASE: Duration = Duration::from_secs(10);
pub const WAIT: Duration = Duration::from_secs(60);
pub const SETTLE: Duration = Duration::from_mins(5);
pub const WINDOW: Duration = Duration::from_mins(15);
pub const CONVERSATION: &str = "chat";
pub const WORDINGS: [u8; 2] = [0, 1];

/// What the user asked for in one message. Each effect is made for one.
pub type Order = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Undeclared,
    Verifies,
    /// It declares `provider_dedupes`.
    Keyed,
    /// It declares `provider_dedupes`, and never reads its provider key.
    ClaimsToBeKeyed,
    /// It has a business key, and `verify`.
    ByOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SecondTurn {
    /// "Try again": the first turn's order, within the retry window.
    TriesAgain,
    /// Another order in the same words, once the first is acknowledged or a week has passed.
    OrdersAgain,
    /// There is none, and the first turn wants two effects.
    NoneButTwoEffects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Story {
    pub tool: Tool,
    pub second_turn: SecondTurn,
}

#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub attempts: usize,
    pub faults: u8,
}

impl Story {
    pub fn all() -> impl Iterator<Item = Self> {
        use {SecondTurn::*, Tool::*};
        let turns = [TriesAgain, OrdersAgain, NoneButTwoEffects];
        let with = move |tool| turns.map(|second_turn| Self { tool, second_turn });
        let step_keyed = [Undeclared, Verifies, Keyed, ClaimsToBeKeyed].into_iter().flat_map(with);
        step_keyed.chain(with(ByOrder).into_iter().take(2))
    }

    /// How many effects each order wants.
    pub fn wanted(self) -> usize {
        if self.second_turn == SecondTurn::NoneButTwoEffects { 2 } else { 1 }
    }

    pub fn order_of(self, turn: u8) -> Order {
        if self.second_turn == SecondTurn::OrdersAgain { turn } else { 1 }
    }

    /// The order is stored beside the wording, so that the model can tell whose call a hold shows.
    pub fn key(self, order: Order, wording: u8) -> Key {
        let roles = match self.tool {
            Tool::ByOrder => [Role::Key, Role::Ignore],
            _ => [Role::Ignore, Role::Plain],
        };
        let mut arguments = Arguments::new();
        arguments.add("order", roles[0], &order).add("wording", roles[1], &wording);
        Key::from_args("pay", arguments).unwrap()
    }

    pub fn begin(self, key: Key, seat: Option<&Seat>, token: Token) -> Begin {
        let is_keyed = matches!(self.tool, Tool::Keyed | Tool::ClaimsToBeKeyed);
        Begin {
            token,
            recipe: seat.map(|seat| seat.recipe.clone()).or(key.standalone()).unwrap(),
            tool: key.tool,
            again: None,
            arguments: Stored::plain(
                Json::from_text(key.payload.shown).unwrap(),
                key.payload.fingerprint,
            ),
            parent: None,
            policy: Policy {
                verify: matches!(self.tool, Tool::Verifies | Tool::ByOrder),
                provider_dedupes: is_keyed.then_some(Duration::from_hours(24)),
                ..Policy::default()
            },
            lease: LEASE,
            settle: SETTLE,
            retention: Duration::from_hours(30 * 24),
            window: WINDOW,
            sight: None,
            answer: None,
            verifies_rivals: true, compensates: None, awaited: None,
        }
    }
}

/// The order and the wording of a record's first run.
pub fn read(record: &Record) -> (Order, u8) {
    let arguments: serde_json::Value = record.arguments().decode().unwrap();
    let [order, wording] = ["order", "wording"].map(|name| arguments[name].as_u64().unwrap() as u8);
    (order, wording)
}

pub fn origin(turn: u8) -> Arc<Origin> {
    let (conversation, turn) = (Some(CONVERSATION.to_owned()), Some(turn.to_string()));
    Arc::new(Origin { conversation, turn, ..Origin::default() })
}

pub fn token(worker: usize, call: u8) -> Token {
    let name = uuid::Uuid::from_u64_pair(worker as u64, call.into());
    serde_json::from_value(serde_json::json!(name)).unwrap()
}
