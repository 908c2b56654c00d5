//! What the user wants, what the tool declares, and how far the walk goes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::base::{Arguments, Json, KeyId, Recipe, Role, Token};
use crate::machine::{Begin, Parent};
use crate::model::{Key, Origin, Policy, Record, Stored};
use crate::saga::LABELS;

pub const LEASE: Duration = Duration::from_secs(10);
pub const WAIT: Duration = Duration::from_secs(60);
pub const SETTLE: Duration = Duration::from_mins(5);
pub const WINDOW: Duration = Duration::from_mins(15);
pub const CONVERSATION: &str = "chat";
const PAY: &str = "pay";
const CANCEL: &str = "cancel";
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
    /// Its second wording is the same call after a deploy that gave it a business key.
    Redeployed,
    /// Each call needs approval.
    Approved(Keying),
    /// It sends two rows, of which only the first may land, and has `verify`. Its second wording is the
    /// remainder.
    Bulk(Keying),
    /// Orders 1 and 3 book a seat, and order 2 is the tool that undoes that.
    Books,
    /// See [`saga`](crate::saga).
    Compensates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keying {
    Step,
    Business,
}

/// What else goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Twist {
    None,
    /// The provider refuses one request, and that counts as no fault.
    Rejection,
    /// The provider tells the truth about each request, at any time and twice.
    Webhooks,
    /// A process of its own verifies what is in doubt, and may stall before it reports.
    Reconciler,
    /// The host keeps only stamps. A turn that tries again has dropped the first, and may be reworded.
    Stamps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SecondTurn {
    /// "Try again": the first turn's order, within the retry window.
    TriesAgain,
    /// Another order in the same words, once the first is acknowledged or a week has passed.
    OrdersAgain,
    /// There is none, and the first turn wants two effects.
    NoneButTwoEffects,
    /// There is none.
    None,
    /// Three turns bring one order each.
    OrdersInTurn,
    /// There is none, and the first turn brings three orders.
    NoneButThreeOrders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Story {
    pub tool: Tool,
    pub second_turn: SecondTurn,
    pub twist: Twist,
}

#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub attempts: usize,
    pub faults: u8,
}

impl Story {
    pub const fn plain(tool: Tool, second_turn: SecondTurn) -> Self {
        Self { tool, second_turn, twist: Twist::None }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        use {SecondTurn::*, Tool::*};
        let turns = [TriesAgain, OrdersAgain, NoneButTwoEffects];
        let with = move |tool| turns.map(|second_turn| Self::plain(tool, second_turn));
        let step_keyed = [Undeclared, Verifies, Keyed, ClaimsToBeKeyed].into_iter().flat_map(with);
        let twisted = [
            (Undeclared, Twist::Rejection),
            (ByOrder, Twist::Rejection),
            (Undeclared, Twist::Webhooks),
            (ByOrder, Twist::Webhooks),
            (Verifies, Twist::Reconciler),
            (ByOrder, Twist::Reconciler),
        ];
        let twisted = twisted.map(|(tool, twist)| Self { tool, second_turn: TriesAgain, twist });
        let keyed =
            |keying| [Approved(keying), Bulk(keying)].map(|tool| Self::plain(tool, TriesAgain));
        let stamped = [
            (Undeclared, TriesAgain),
            (Verifies, TriesAgain),
            (Undeclared, OrdersAgain),
            (Undeclared, NoneButTwoEffects),
            (Books, NoneButThreeOrders),
        ];
        let others = [
            (Redeployed, None),
            (Books, OrdersInTurn),
            (Books, NoneButThreeOrders),
            (Compensates, None),
        ];
        (step_keyed.chain(with(ByOrder).into_iter().take(2)).chain(twisted))
            .chain([Keying::Step, Keying::Business].into_iter().flat_map(keyed))
            .chain(stamped.map(|(tool, second_turn)| Self {
                tool,
                second_turn,
                twist: Twist::Stamps,
            }))
            .chain(others.map(|(tool, second_turn)| Self::plain(tool, second_turn)))
    }

    /// The rows of a request, as bits. Most requests have one.
    pub fn rows(self, wording: u8) -> u8 {
        match (self.tool, wording) {
            (Tool::Bulk(_), 0) => 0b11,
            (Tool::Bulk(_) | Tool::Compensates, _) => 1 << wording,
            _ => 1,
        }
    }

    /// How many effects each order wants.
    pub fn wanted(self) -> usize {
        if self.second_turn == SecondTurn::NoneButTwoEffects { 2 } else { 1 }
    }

    pub fn order_of(self, turn: u8) -> Order {
        if matches!(self.second_turn, SecondTurn::OrdersAgain | SecondTurn::OrdersInTurn) {
            turn
        } else {
            1
        }
    }

    /// The order is stored beside the wording, so that the model can tell whose call a hold shows.
    pub fn key(self, order: Order, wording: u8) -> Key {
        let roles = match self.tool {
            Tool::ByOrder | Tool::Compensates => [Role::Key, Role::Ignore],
            Tool::Redeployed if wording == 1 => [Role::Key, Role::Ignore],
            Tool::Approved(Keying::Business) | Tool::Bulk(Keying::Business) => {
                [Role::Key, Role::Plain]
            }
            Tool::Books => [Role::Ignore; 2],
            _ => [Role::Ignore, Role::Plain],
        };
        let mut arguments = Arguments::new();
        arguments.add("order", roles[0], &order).add("wording", roles[1], &wording);
        if self.tool == Tool::Books {
            arguments.add("seat", Role::Key, "4A");
        }
        Key::from_args(if self.tool == Tool::Books && order == 2 { CANCEL } else { PAY }, arguments)
            .unwrap()
    }

    /// The call that a tool's body makes as its part `number`.
    pub fn part(self, parent: &Record, number: u8, compensates: Option<KeyId>) -> Begin {
        let (label, token) = (LABELS[usize::from(number)], parent.runs.latest.unwrap().token);
        let key =
            Key::part(label).unwrap().with_args(json!({"order": 1, "wording": number})).unwrap();
        let recipe = Recipe::Part { parent: parent.key, label: label.to_owned() };
        let own = (0..=number).fold(token, |token, _| token.next().next().next());
        let parent = Some(Parent { key: parent.key, token });
        Begin { parent, compensates, policy: Policy::default(), ..self.begin(key, recipe, own) }
    }

    pub fn begin(self, key: Key, recipe: Recipe, token: Token) -> Begin {
        let is_keyed = matches!(self.tool, Tool::Keyed | Tool::ClaimsToBeKeyed);
        let undoes = (key.tool == CANCEL).then(|| PAY.to_owned());
        Begin {
            token,
            recipe,
            tool: key.tool,
            again: None,
            arguments: Stored::plain(
                Json::from_text(key.payload.shown).unwrap(),
                key.payload.fingerprint,
            ),
            parent: None,
            policy: Policy {
                verify: matches!(self.tool, Tool::Verifies | Tool::ByOrder | Tool::Bulk(_)),
                resumable: self.tool == Tool::Compensates,
                needs_approval: matches!(self.tool, Tool::Approved(_)),
                undoes,
                provider_dedupes: is_keyed.then_some(Duration::from_hours(24)),
                ..Policy::default()
            },
            lease: LEASE,
            settle: SETTLE,
            retention: Duration::from_hours(30 * 24),
            window: WINDOW,
            sight: None,
            answer: None,
            verifies_rivals: true,
            keyed_with: None,
            is_provisional: false,
            respellings: Vec::new(),
            compensates: None,
            is_compensable: false,
            awaited: None,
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
    serde_json::from_value(json!(name)).unwrap()
}
