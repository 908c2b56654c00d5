//! Does what one call's protocol asks: its commands, its waits, its lease and what it leaves owing.
//! It needs no runtime of the host's, so blocking hosts only block on it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::leases::Tenure;
use super::{Engine, Stage};
use crate::base::KeyId;
use crate::machine::{Command, Ending, Op, Placed, Reply};
use crate::model::{Origin, Record, Refusal, StoreError, Warning};
use crate::protocol::{Action, Call, Conclusion, Event, Parting, Until};
use crate::store::{Store, StoreFuture};

const FIRST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(200);
/// How many of the first polls a hold waits for the step's other calls to derive their keys.
const COMPANY_POLLS: u32 = 100;

/// Taking turns only saves reads, and the calls ahead may be futures that nobody polls.
const LONGEST_QUEUE: Duration = Duration::from_secs(5);

/// Where a call needs its host.
pub(crate) enum Stop {
    Run(Arc<Record>),
    Verify(Arc<Record>),
    Compensate,
    Over(Conclusion),
}

/// Dropping it cancels the call.
pub(crate) struct Driver {
    engine: Arc<Engine>,
    namespace: Arc<str>,
    pub(crate) origin: Arc<Origin>,
    pub(crate) call: Call,
    pub(crate) stage: Option<Arc<Stage>>,
    /// How long a run keeps its claim.
    pub(crate) timeout: Duration,
    /// Asked before each wait for another caller.
    pub(crate) may_wait: Option<Box<dyn Fn() -> bool + Send + Sync>>,
    /// The store's latest failure.
    pub(crate) error: Option<StoreError>,
    started: Instant,
    tenure: Option<Tenure>,
    /// In a lock only to be `Sync`.
    in_flight: Mutex<Option<StoreFuture<Reply>>>,
    poll: Duration,
    has_returned: bool,
}

impl Driver {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        namespace: &Arc<str>,
        origin: Arc<Origin>,
        call: Call,
    ) -> Self {
        Self {
            engine: Arc::clone(engine),
            namespace: Arc::clone(namespace),
            origin,
            call,
            stage: None,
            timeout: engine.options.timeout,
            may_wait: None,
            error: None,
            started: engine.now(),
            tenure: None,
            in_flight: Mutex::default(),
            poll: FIRST_POLL,
            has_returned: false,
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.engine.now() - self.started
    }

    /// Makes the call.
    pub(crate) async fn start(&mut self) -> Stop {
        self.follow(Action::Wait(Until::CaughtUp)).await
    }

    /// Goes on from a [`Stop`].
    pub(crate) async fn resume(&mut self, event: Event) -> Stop {
        let action = self.feed(event);
        self.follow(action).await
    }

    /// Tells the call of `event`, for one that is about to be dropped.
    pub(crate) fn tell(&mut self, event: Event) {
        self.feed(event);
    }

    /// See [`Call::without_result`].
    pub(crate) fn without_result(&self, placed: &Placed, age: Duration) -> Conclusion {
        match &self.stage {
            Some(stage) => stage.with(|step| self.call.without_result(placed, age, Some(step))),
            None => self.call.without_result(placed, age, None),
        }
    }

    /// See [`Call::returned`].
    pub(crate) fn returned(&mut self, conclusion: &Conclusion) {
        self.has_returned = true;
        self.stage.iter().for_each(|it| it.with(|step| self.call.returned(conclusion, step)));
    }

    async fn follow(&mut self, mut action: Action) -> Stop {
        let mut turn = None;
        loop {
            let event = match action {
                Action::Send(op) => self.send(op).await,
                Action::Wait(until) => {
                    drop(turn.take());
                    turn = self.wait(until).await;
                    Event::Woke
                }
                Action::Run(record) => return Stop::Run(record),
                Action::Verify(record) => return Stop::Verify(record),
                Action::Compensate => return Stop::Compensate,
                Action::Leave(parting) => return Stop::Over(parting.conclusion),
            };
            action = self.feed(event);
        }
    }

    fn feed(&mut self, event: Event) -> Action {
        if let (Event::Found(_), Some(tenure)) = (&event, &self.tenure) {
            self.call.note_silence(tenure.longest_silence());
        }
        let elapsed = self.elapsed();
        let action = match &self.stage {
            Some(stage) => stage.with(|step| self.call.on(event, elapsed, Some(step))),
            None => self.call.on(event, elapsed, None),
        };
        if let Action::Leave(Parting { owed, .. }) = &action {
            // The lease is worth keeping only for an outcome that is known.
            let is_known = |op: &Op| matches!(op, Op::End { end, .. } if !matches!(end.ending, Ending::Unknown(_)));
            let tenure = self.tenure.take_if(|_| owed.iter().any(is_known));
            let (namespace, origin) = (Arc::clone(&self.namespace), Arc::clone(&self.origin));
            self.engine.owe(namespace, origin, owed.clone(), tenure);
        }
        let lease = self.call.lease();
        if self.tenure.as_ref().map(|tenure| tenure.token) != lease.map(|(_, token)| token) {
            self.tenure = lease.map(|(key, token)| {
                let renewal = self.command(Op::Renew {
                    key,
                    token,
                    lease: self.engine.options.lease,
                    is_unstarted: false,
                });
                self.engine.hold(token, renewal, self.timeout)
            });
        }
        action
    }

    fn command(&self, op: Op) -> Command {
        Command::new(Arc::clone(&self.namespace), Arc::clone(&self.origin), op)
    }

    async fn send(&mut self, mut op: Op) -> Event {
        let mut outcome_of: Option<KeyId> = None;
        match &mut op {
            Op::Begin(begin) => {
                self.engine.count_receipts(&self.namespace, &self.origin, begin);
                let uptime = self.engine.now() - self.engine.opened_at;
                if begin.policy.reports_delivery && uptime < begin.lease {
                    Arc::make_mut(begin).sight.iter_mut().for_each(|it| it.uptime = Some(uptime));
                }
            }
            Op::End { key, .. } => outcome_of = self.tenure.as_ref().map(|_| *key),
            _ => {}
        }
        let reply = self.engine.store.apply(self.command(op));
        // Kept where `drop` finds it.
        let in_flight = self.in_flight.get_mut().insert(reply);
        let reply = poll_fn(|cx| in_flight.as_mut().poll(cx)).await;
        *self.in_flight.get_mut() = None;
        if let Err(error) = &reply {
            outcome_of.inspect(|&key| {
                self.engine.warn(&Warning::NotRecorded { key, error: error.clone() })
            });
            if error.refusal() == Some(Refusal::Restored) {
                self.engine.forget_salt(&self.namespace);
            }
            self.error = Some(error.clone());
        }
        event_of(reply)
    }

    /// Returns the call's turn to ask, if it has to take turns.
    async fn wait(&mut self, until: Until) -> Option<OwnedSemaphorePermit> {
        let engine = &self.engine;
        let waits_for_others = matches!(until, Until::Ended(..) | Until::Elapsed(_));
        match until {
            _ if waits_for_others && self.may_wait.as_ref().is_some_and(|may| !may()) => {
                self.call.stop_waiting()
            }
            Until::CaughtUp => {}
            Until::Elapsed(span) => engine.sleep(span.max(FIRST_POLL)).await,
            Until::Ended(token, patience) => match token.and_then(|token| engine.end_of(token)) {
                Some(mut ended) => {
                    drop(engine.within(patience.min(LONGEST_POLL), ended.changed()).await)
                }
                None => {
                    engine.sleep(patience.min(self.poll)).await;
                    self.poll = LONGEST_POLL.min(self.poll * 2);
                }
            },
            Until::Gathered => {
                for _ in 0..COMPANY_POLLS {
                    engine.sleep(FIRST_POLL).await;
                    if !self.stage.as_ref().is_some_and(|stage| stage.expects_calls()) {
                        break;
                    }
                }
                return None;
            }
        }
        engine.catch_up().await;
        let turn = Arc::clone(&self.stage.as_ref()?.asking).acquire_owned();
        engine.within(LONGEST_QUEUE, turn).await.ok()?.ok()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.call.is_over() {
            self.feed(Event::Cancelled);
        }
        if !self.has_returned {
            self.returned(&Conclusion::Cancelled);
        }
        let Some(reply) = self.in_flight.get_mut().take().filter(|_| !self.call.is_over()) else {
            return;
        };
        let (mut call, place) = (self.call.clone(), self.engine.reserve());
        let (namespace, origin) = (Arc::clone(&self.namespace), Arc::clone(&self.origin));
        self.engine.runtime.spawn(async move {
            if let Action::Leave(parting) = call.on(event_of(reply.await), Duration::ZERO, None) {
                place.land(&namespace, &origin, parting.owed).await;
            }
        });
    }
}

fn event_of(reply: Result<Reply, StoreError>) -> Event {
    reply.map_or_else(
        |error| Event::Unanswered {
            kind: error.kind(),
            may_have_committed: error.may_have_committed(),
        },
        |reply| Event::Replied(reply.0),
    )
}
