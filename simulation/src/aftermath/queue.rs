//! The user and the queue. A turn begins when the last has ended, but any turn may be delivered again
//! at any time, and a second worker may outlive the turn that it took.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join3;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::agent::{Stop, Turn, attempt};
use super::model::Transcript;
use super::operator::reopen;
use super::plot::{Release, Topic};
use super::stage::Stage;
use crate::fault::Fault;

const DELIVERIES: usize = 60;

type Delivery = (Rc<Turn>, Release);

/// What the user was told in the end.
#[derive(Default)]
pub struct Ending {
    /// The wishes before this one were granted, or dropped.
    pub reached: usize,
    /// Those that the user dropped after a refusal.
    pub dropped: BTreeSet<usize>,
}

struct Queue<'a> {
    stage: &'a Arc<Stage>,
    other_workers: [UnboundedSender<Delivery>; 2],
    /// Turns that have ended, and may come again.
    past: Vec<Rc<Turn>>,
    /// Those that may once a later turn has finished their work.
    past_once_finished: Vec<Rc<Turn>>,
    /// Some turn has ended without the outcome of its call, which it may yet bring about.
    has_loose_ends: bool,
    deliveries: usize,
    stormy_deliveries: usize,
    deployed_at: usize,
    ending: Ending,
}

pub async fn converse(stage: &Arc<Stage>) -> Ending {
    let [(first, firsts), (second, seconds)] = [(); 2].map(|()| unbounded_channel());
    let queue = Queue {
        stage,
        other_workers: [first, second],
        past: Vec::new(),
        past_once_finished: Vec::new(),
        has_loose_ends: false,
        deliveries: 0,
        stormy_deliveries: stage.world.pick(1..12) as usize,
        deployed_at: stage.world.pick(2..5) as usize,
        ending: Ending::default(),
    };
    join3(queue.run(), work_aside(stage, firsts), work_aside(stage, seconds)).await.0
}

async fn work_aside(stage: &Arc<Stage>, mut deliveries: UnboundedReceiver<Delivery>) {
    while let Some((turn, release)) = deliveries.recv().await {
        let longest = [10, 2000, 30_000][stage.world.pick(0..3) as usize];
        stage.world.pause(0..longest).await;
        attempt(stage, &turn, release).await;
    }
}

impl Queue<'_> {
    async fn run(mut self) -> Ending {
        let (stage, plot) = (self.stage, &self.stage.plot);
        let (mut transcript, mut reopened_for) = (Transcript::default(), None);
        for number in 0.. {
            self.ending.reached = transcript.wish;
            let Some(&wish) = plot.wishes.get(transcript.wish) else { break };
            if wish.follows_reopening
                && reopened_for.replace(transcript.wish) != Some(transcript.wish)
            {
                reopen(stage, wish).await;
            }
            transcript.refusals_lately = 0;
            let turn = Rc::new(Turn {
                number,
                until: Cell::new(plot.end_of_turn(transcript.wish)),
                began_with: transcript,
                saved: RefCell::default(),
                deliveries: Cell::new(0),
            });
            let Some(next) = self.see_through(turn).await else {
                stage.world.require(false, || "the conversation never finished".into());
                break;
            };
            transcript = next;
        }
        stage.world.calm();
        stage.world.shuffle(&mut self.past);
        for turn in &self.past {
            turn.saved.take();
            attempt(stage, turn, plot.release).await;
        }
        self.ending
    }

    /// Delivers `turn` until it ends. Returns the transcript with which the next begins.
    async fn see_through(&mut self, turn: Rc<Turn>) -> Option<Transcript> {
        let (stage, world) = (self.stage, &self.stage.world);
        while self.deliveries < DELIVERIES {
            match self.deliver(&turn).await {
                Stop::Finished(_) if world.strikes(Fault::LostAcknowledgement) => {}
                Stop::Finished(transcript) => {
                    self.past.append(&mut self.past_once_finished);
                    self.past.push(turn);
                    return Some(transcript);
                }
                Stop::Refused(transcript) => return Some(self.after_refusal(turn, transcript)),
                Stop::GaveUp { transcript, awaits_approval } => {
                    self.after_giving_up(turn, transcript.wish, awaits_approval);
                    return Some(transcript);
                }
                Stop::Interrupted
                    if stage.plot.is_once_for_all_turns()
                        && world.strikes(Fault::NewTurnAfterCrash) =>
                {
                    self.has_loose_ends = true;
                    self.past.push(Rc::clone(&turn));
                    return Some(turn.began_with.clone());
                }
                Stop::Interrupted => {}
            }
        }
        None
    }

    async fn deliver(&mut self, turn: &Rc<Turn>) -> Stop {
        let world = &self.stage.world;
        self.deliveries += 1;
        if self.deliveries > self.stormy_deliveries {
            world.calm();
        }
        if world.strikes(Fault::ConcurrentAttempt) {
            self.hand_to_another(turn);
        }
        if !self.past.is_empty() && world.pick(0..2) == 0 {
            world.count("redelivery of an earlier turn");
            self.hand_to_another(&self.past[world.pick(0..self.past.len() as u64) as usize]);
        }
        turn.deliveries.update(|it| it + 1);
        let stop = attempt(self.stage, turn, self.release()).await;
        world.pause(0..15_000).await;
        stop
    }

    fn hand_to_another(&self, turn: &Rc<Turn>) {
        turn.deliveries.update(|it| it + 1);
        let worker = &self.other_workers[self.stage.world.pick(0..2) as usize];
        assert!(worker.send((Rc::clone(turn), self.release())).is_ok());
    }

    /// The deploy is a rolling one, so a worker of either release may take a delivery in the storm.
    fn release(&self) -> Release {
        let (plot, is_deployed) = (&self.stage.plot, self.deliveries >= self.deployed_at);
        if is_deployed != self.stage.one_in(4) { plot.release } else { plot.old_release }
    }

    /// The user says "try again", or lets the matter drop.
    fn after_refusal(&mut self, turn: Rc<Turn>, mut transcript: Transcript) -> Transcript {
        let (world, plot) = (&self.stage.world, &self.stage.plot);
        let is_final = !self.has_loose_ends && !plot.is_fickle && plot.topic != Topic::Seats;
        if is_final && world.pick(0..3) == 0 {
            world.count("wish dropped after a refusal");
            self.ending.dropped.insert(transcript.wish);
            transcript.next_wish();
        } else {
            world.count("new turn after a refusal");
        }
        self.past.push(turn);
        transcript
    }

    /// A turn that left `wish` open comes again only if its call is tied to the record that the next
    /// turn takes up. Otherwise the two turns are two intents, and idem runs both.
    fn after_giving_up(&mut self, turn: Rc<Turn>, wish: usize, awaits_approval: bool) {
        let (plot, provider) = (&self.stage.plot, self.stage.provider.lock());
        self.has_loose_ends = true;
        turn.until.set(wish + 1);
        let has_run = provider.entries_for(wish).any(|it| it.request.turn == turn.number);
        let is_pinned = plot.topic == Topic::Seats && has_run && !plot.has_refusals;
        if plot.is_once_for_all_turns() || is_pinned {
            self.past.push(turn);
        } else if awaits_approval && !plot.has_refusals && !plot.has_repeats {
            self.past_once_finished.push(turn);
        }
    }
}
