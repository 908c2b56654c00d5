//! The queue and the transcript store, which deliver one task again and again.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, join, select};
use idem_core::Checkpoint;

use crate::agent::{Agent, Progress, Stop};
use crate::fault::Fault;
use crate::link::Link;
use crate::world::{World, ledger_on};

const DELIVERIES: usize = 20;
/// How many deliveries a storm lasts at most.
const STORMY_DELIVERIES: u64 = 5;

pub struct Host<'a> {
    world: &'a Arc<World>,
    agent: &'a Agent,
    /// The turn's number, and the progress with which it began.
    turn: RefCell<(u32, Progress)>,
    saved: RefCell<Option<(Progress, Checkpoint)>>,
}

impl<'a> Host<'a> {
    pub fn new(world: &'a Arc<World>, agent: &'a Agent) -> Self {
        Self { world, agent, turn: RefCell::default(), saved: RefCell::default() }
    }

    /// Delivers the task through a storm, and then in calm. Says whether it was finished.
    pub async fn weather_a_storm(&self) -> bool {
        // Under a new turn id, idem does not promise to recognise a result that was lost. So the
        // user only says "try again" while none has been.
        let mut is_transcript_whole = true;
        for _ in 0..=self.world.pick(0..STORMY_DELIVERIES) {
            match self.deliver().await {
                (Stop::GaveUp, 1) if is_transcript_whole => self.start_next_turn(),
                (Stop::Finished, _) if !self.world.strikes(Fault::LostAcknowledgement) => break,
                _ => {
                    self.world.count("redelivery");
                    is_transcript_whole = false;
                }
            }
        }
        self.world.calm();
        self.persist().await
    }

    /// Delivers the task until the queue hears that it is finished. Says whether it was.
    pub async fn persist(&self) -> bool {
        for _ in 0..DELIVERIES {
            match self.deliver().await.0 {
                Stop::Finished if !self.world.strikes(Fault::LostAcknowledgement) => return true,
                Stop::GaveUp => self.start_next_turn(),
                Stop::Interrupted if self.world.strikes(Fault::NewTurnAfterCrash) => {
                    self.start_next_turn()
                }
                _ => {}
            }
        }
        false
    }

    fn start_next_turn(&self) {
        self.world.count("later turn");
        let (number, began_with) = &mut *self.turn.borrow_mut();
        *number += 1;
        if let Some((progress, _)) = self.saved.take() {
            began_with.transcript = progress.transcript;
        }
    }

    /// One delivery: how it ended, and how many workers took it.
    async fn deliver(&self) -> (Stop, usize) {
        let ending = if self.world.strikes(Fault::ConcurrentAttempt) {
            (join(self.work(), self.work()).await.0, 2)
        } else {
            (self.work().await, 1)
        };
        self.world.pause(0..15_000).await;
        ending
    }

    /// One attempt, in a process of its own.
    async fn work(&self) -> Stop {
        let (world, link) = (self.world, Link::new(self.world));
        let ledger = ledger_on(link.clone(), &world.tally);
        let saved = self.saved.borrow().clone().filter(|_| world.pick(0..2) == 0);
        let (turn, progress) = match saved {
            Some((progress, checkpoint)) => {
                world.count("resume");
                let stored = serde_json::to_string(&checkpoint).unwrap();
                (ledger.resume(serde_json::from_str(&stored).unwrap()), progress)
            }
            None => {
                let (number, progress) = self.turn.borrow().clone();
                (ledger.turn("conversation", format!("turn-{number}")), progress)
            }
        };
        let save = |progress, checkpoint| drop(self.saved.replace(Some((progress, checkpoint))));
        let attempt = self.agent.attempt(world, &link, turn.unwrap(), progress, save);
        match select(pin!(link.death()), pin!(attempt)).await {
            Either::Left(_) => Stop::Interrupted,
            Either::Right((stop, _)) => stop,
        }
    }
}
