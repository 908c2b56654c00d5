//! The ways in which a model's calls reach idem.

mod attribute;
mod builder;
mod http;
mod mcp;
mod rig;
mod stamps;
mod toolbox;
mod turn;

use std::sync::Arc;

use futures_util::future::{LocalBoxFuture, ready};
use idem::{KeyId, Ledger, Turn};
use idem_core::detached::Recalled;

use crate::answer::Answer;
use crate::errand::Errand;
use crate::http_client::Client;
use crate::model::Request;
use crate::tool::{Keying, Tool};
use crate::world::World;

pub const CONVERSATION: &str = "conversation";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Builder,
    Macro,
    Toolbox,
    Http,
    Mcp,
    McpWithoutTurn,
    Rig,
    Stamps,
    Lanes,
    HttpWithStamps,
}

/// What a host stores beside the transcript.
#[derive(Clone)]
pub enum Memory {
    Checkpoint(String),
    Seen(Recalled),
    Nothing,
}

impl Memory {
    pub fn of(turn: &Turn) -> Self {
        Self::Checkpoint(serde_json::to_string(&turn.checkpoint()).unwrap())
    }

    /// An attempt at `turn` that goes on from here.
    pub fn resume(&self, ledger: &Ledger, turn: &str) -> Turn {
        let attempt = match self {
            Self::Checkpoint(stored) => ledger.resume(serde_json::from_str(stored).unwrap()),
            _ => ledger.turn(CONVERSATION, turn),
        };
        attempt.unwrap()
    }
}

/// The answers to the calls of one response, in their order.
pub type Answers<'a> = LocalBoxFuture<'a, Vec<Answer>>;

/// One attempt's dealings with a host.
pub trait Session {
    /// The next calls follow a transcript with these stamps.
    fn recall(&mut self, _stamps: &[String]) {}

    /// Makes the calls of one response. The caller may drop the future.
    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a>;

    /// The model will never read the answers to the last calls.
    fn give_up(&mut self) {}

    /// The model has read them.
    fn acknowledge(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Whether idem hears of that only with the model's next response. The session then tells the
    /// oracle, which must not excuse a duplicate any sooner.
    fn defers_acknowledgement(&self) -> bool {
        false
    }

    /// The model responds to the user, with no more calls.
    fn end_turn(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    fn release(&mut self, key: KeyId);

    fn memory(&self) -> Memory;
}

impl Host {
    pub const ALL: [Self; 10] = [
        Self::Builder,
        Self::Macro,
        Self::Toolbox,
        Self::Http,
        Self::Mcp,
        Self::McpWithoutTurn,
        Self::Rig,
        Self::Stamps,
        Self::Lanes,
        Self::HttpWithStamps,
    ];

    /// The host of a storm.
    pub fn of(seed: u64) -> Self {
        Self::ALL[(seed % Self::ALL.len() as u64) as usize]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Builder => "the builder",
            Self::Macro => "the macro",
            Self::Toolbox => "the toolbox",
            Self::Http => "the HTTP host",
            Self::Mcp => "the MCP guard, with a turn id",
            Self::McpWithoutTurn => "the MCP guard, without one",
            Self::Rig => "rig",
            Self::Stamps => "the toolbox, with stamps",
            Self::Lanes => "the builder, with stamps in lanes",
            Self::HttpWithStamps => "the HTTP host, with stamps",
        }
    }

    pub(crate) fn has_turn_ids(self) -> bool {
        self != Self::McpWithoutTurn
    }

    pub(crate) fn has_stamps(self) -> bool {
        matches!(self, Self::Stamps | Self::Lanes | Self::HttpWithStamps)
    }

    /// Whether it can wrap one call of a response in `again`.
    pub(crate) fn has_again(self) -> bool {
        matches!(self, Self::Builder | Self::Macro | Self::Http | Self::HttpWithStamps)
    }

    /// Whether it tries a call of `tool` again by itself.
    pub(crate) fn retries(self, tool: Tool) -> bool {
        matches!(self, Self::Toolbox | Self::Stamps) || tool.has_retry
    }

    pub(crate) fn polls_in_waking_order(self) -> bool {
        self == Self::Rig
    }

    /// Any tool that this host can declare.
    pub(crate) fn draw_tool(self, world: &World) -> Tool {
        match self {
            Self::Builder | Self::Toolbox | Self::Stamps => Tool::draw(world),
            // Any other key reaches across lanes.
            Self::Lanes => Tool { keying: Keying::Step, ..Tool::draw(world) },
            Self::Macro => attribute::draw(world),
            Self::Http | Self::HttpWithStamps => Tool { has_parts: false, ..Tool::draw(world) },
            Self::Mcp | Self::McpWithoutTurn => mcp::fit(Tool::draw(world), self.has_turn_ids()),
            Self::Rig => rig::draw(world),
        }
    }

    pub(crate) fn open(
        self,
        world: &Arc<World>,
        ledger: Ledger,
        tool: Tool,
        (turn, lane): (&str, Option<&'static str>),
        memory: Memory,
    ) -> Box<dyn Session> {
        let in_process = |dispatch| turn::InProcess::new(&ledger, turn, &memory, dispatch);
        let stamped = |dispatch| stamps::Stateless::new(&ledger, turn, lane, dispatch);
        match self {
            Self::Stamps => Box::new(stamped(toolbox::dispatch)),
            Self::Lanes => Box::new(stamped(builder::dispatch)),
            Self::Builder => Box::new(in_process(builder::dispatch)),
            Self::Macro => Box::new(in_process(attribute::dispatch)),
            Self::Toolbox => Box::new(in_process(toolbox::dispatch)),
            Self::Http | Self::HttpWithStamps => {
                let mut client = Client::new(world, ledger, turn, memory);
                client.stamps = self.has_stamps().then(Vec::new);
                Box::new(http::OverHttp::new(client))
            }
            Self::Mcp => Box::new(mcp::Client::new(world, ledger, tool, Some(turn))),
            Self::McpWithoutTurn => Box::new(mcp::Client::new(world, ledger, tool, None)),
            Self::Rig => Box::new(rig::Worker::new(world, ledger, tool, turn, memory)),
        }
    }
}
