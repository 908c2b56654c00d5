//! The queue and the transcript store, which deliver one task again and again.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, join, select};

use crate::agent::{Agent, Stop};
use crate::fault::Fault;
use crate::host::Memory;
use crate::link::Link;
use crate::model::Transcript;
use crate::world::{World, ledger_on};

const DELIVERIES: usize = 20;
/// How many deliveries a storm lasts at most.
const STORMY_DELIVERIES: u64 = 5;

pub struct Queue<'a> {
    world: &'a Arc<World>,
    agent: &'a Agent,
    /// The turn's number, and the transcript with which it began.
    turn: RefCell<(u32, Transcript)>,
    saved: RefCell<Option<(Transcript, Memory)>>,
}

impl<'a> Queue<'a> {
    pub fn new(world: &'a Arc<World>, agent: &'a Agent) -> Self {
        Self { world, agent, turn: RefCell::default(), saved: RefCell::default() }
    }

    /// Delivers the task through a storm, and then in calm. Returns what the user was told.
    pub async fn weather_a_storm(&self) -> Transcript {
        let (world, forgets) = (self.world, self.agent.forgets);
        let mut is_transcript_whole = true;
        for _ in 0..=world.pick(0..STORMY_DELIVERIES) {
            match self.deliver().await {
                (Stop::GaveUp(_), 1) if is_transcript_whole => self.start_next_turn(),
                (Stop::GaveUp(_), _) if forgets => self.start_next_turn(),
                (Stop::Finished(_), _) if !world.strikes(Fault::LostAcknowledgement) => break,
                (Stop::Interrupted, _) if forgets && world.strikes(Fault::NewTurnAfterCrash) => {
                    self.start_next_turn()
                }
                _ => {
                    world.count("redelivery");
                    is_transcript_whole = false;
                }
            }
        }
        world.calm();
        self.persist().await
    }

    /// Delivers the task until the queue hears that it is finished, or the user leaves it. Returns
    /// what the user was told.
    pub async fn persist(&self) -> Transcript {
        let strikes = |fault| self.world.strikes(fault);
        for _ in 0..DELIVERIES {
            match self.deliver().await.0 {
                Stop::Finished(told) if !strikes(Fault::LostAcknowledgement) => return told,
                Stop::GaveUp(told) if strikes(Fault::Abandonment) => return told,
                Stop::GaveUp(_) => self.start_next_turn(),
                Stop::Interrupted if strikes(Fault::NewTurnAfterCrash) => self.start_next_turn(),
                _ => {}
            }
        }
        self.world.require(false, || "the task never finished".into());
        self.saved.take().map_or_else(|| self.turn.take().1, |(transcript, _)| transcript)
    }

    fn start_next_turn(&self) {
        self.world.count("later turn");
        let (number, began_with) = &mut *self.turn.borrow_mut();
        *number += 1;
        if let Some((transcript, _)) = self.saved.take() {
            *began_with = transcript;
        }
        began_with.calls = 0;
        self.world.oracle.lock().begin_turn(began_with);
    }

    /// One delivery: how it ended, and how many workers took it.
    async fn deliver(&self) -> (Stop, usize) {
        // Without a turn id, nothing says that two clients are at the same task.
        let is_shared =
            self.agent.host.has_turn_ids() && self.world.strikes(Fault::ConcurrentAttempt);
        let ending = match is_shared {
            true => (join(self.work(), self.work()).await.0, 2),
            false => (self.work().await, 1),
        };
        self.world.pause(0..15_000).await;
        ending
    }

    /// One attempt, in a process of its own.
    async fn work(&self) -> Stop {
        let (world, agent, link) = (self.world, self.agent, Link::new(self.world, self.agent.host));
        let (number, began_with) = self.turn.borrow().clone();
        // A client that has no turn id cannot be run again, only resumed.
        let resumes = world.pick(0..2) == 0 || !agent.host.has_turn_ids();
        let saved = self.saved.borrow().clone().filter(|_| resumes);
        let (transcript, memory) =
            saved.inspect(|_| world.count("resume")).unwrap_or((began_with, Memory::Nothing));
        let (ledger, turn) = (ledger_on(link.clone(), &world.tally), format!("turn-{number}"));
        let mut session = agent.host.open(world, ledger, agent.tool, (&turn, agent.lane), memory);
        let save = |transcript: &Transcript, memory| {
            self.saved.replace(Some((transcript.clone(), memory)));
        };
        let attempt = agent.attempt((world, &link), &mut *session, transcript, save);
        match select(pin!(link.death()), pin!(attempt)).await {
            Either::Left(_) => Stop::Interrupted,
            Either::Right((stop, _)) => stop,
        }
    }
}
