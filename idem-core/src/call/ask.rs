//! Asks the store what a call gets, and waits for as long as the answer is "not yet".

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::caller::Caller;
use super::claim::{Claim, Grant};
use super::conflict::differing_fields;
use super::inquiry::Inquiry;
use crate::engine::{Tenure, unexpected_reply};
use crate::error::{Conflict, Doubt, Error, Hold, Unavailable};
use crate::key::{Digest, KeyId, Token};
use crate::machine::{Answer, Begin, Begun, Finding, Noted, Op, Placed, Rival, Sight};
use crate::policy::{OnUnknown, Replan};
use crate::receipt::{Outcome, Receipt, Warning};
use crate::record::{Lease, Record, State};
use crate::turn::Seat;

const FIRST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(200);
/// How many of the first polls a hold waits for the step's other calls to derive their keys.
const COMPANY_POLLS: u32 = 100;

/// What the caller of a guarded tool does next.
#[must_use]
pub enum Next<T> {
    /// Run the tool, inside the claim's scope, and settle the claim.
    Run(Claim),
    /// Call `verify`, and answer.
    Verify(Inquiry),
    /// Return this earlier result.
    Replay(T, Receipt),
    /// Return this error. There is a receipt if the call got as far as having a key.
    Refuse(Error, Option<Receipt>),
}

/// What a call has learnt while it waits. It outlasts an inquiry, or a rival that was excused would
/// send the call back to `verify` for ever.
pub(super) struct Waiting {
    answer: Option<(Token, Finding)>,
    exempt: BTreeSet<KeyId>,
    repeats: BTreeMap<KeyId, Digest>,
    /// The leases of other turns' running calls when they were first seen.
    watching: HashMap<KeyId, Lease>,
    poll: Duration,
}

impl Waiting {
    pub(super) fn new() -> Self {
        let (exempt, repeats, watching) = Default::default();
        Self { answer: None, exempt, repeats, watching, poll: FIRST_POLL }
    }

    pub(super) fn with_answer(self, asker: Token, finding: Finding) -> Self {
        Self { answer: Some((asker, finding)), ..self }
    }
}

/// What the store gives a call that it does not refuse.
pub(super) enum Offer {
    Run(Tenure, Placed),
    Verify(Tenure, Placed),
    Settled(Placed),
}

impl Caller {
    pub(super) async fn ask<T: DeserializeOwned>(
        mut self: Box<Self>,
        mut waiting: Waiting,
    ) -> Next<T> {
        let error = loop {
            match self.offer(&mut waiting).await {
                Ok(Offer::Run(tenure, placed)) => match Grant::confirm(&self, tenure, placed).await
                {
                    Ok(Some(grant)) => return Next::Run(Claim::new(self, grant)),
                    Ok(None) => {}
                    Err(error) => break error.into(),
                },
                Ok(Offer::Verify(tenure, placed)) => {
                    let grant = Grant::new(&self, tenure, placed);
                    return Next::Verify(Inquiry::new(self, grant, waiting));
                }
                Ok(Offer::Settled(placed)) => match self.replay(&placed) {
                    Ok(value) => {
                        return Next::Replay(
                            value,
                            self.end(Outcome::Replayed, Some(placed.record), None),
                        );
                    }
                    Err(error) => break error,
                },
                Err(error) => break error,
            }
        };
        Next::Refuse(error.clone(), Some(self.give_up(error).await))
    }

    pub(super) async fn offer(&self, waiting: &mut Waiting) -> Result<Offer, Error> {
        loop {
            let (tenure, begun) = self.begin(waiting).await?;
            match begun {
                Begun::Run { placed, .. } => return Ok(Offer::Run(tenure, placed)),
                Begun::Verify(placed) => return Ok(Offer::Verify(tenure, placed)),
                Begun::Settled(placed) => return Ok(Offer::Settled(placed)),
                Begun::Conflict(record) => return Err(self.conflict(record)),
                Begun::Wait(Placed { record, .. }) => {
                    let is_own = self.detached.as_ref().is_some_and(|d| record.was_run_by(d.token));
                    if is_own || !self.wait_for(&record, waiting).await {
                        return Err(Error::InFlight(record));
                    }
                }
                Begun::Unknown { placed, settles_in } => {
                    match settles_in.filter(|span| *span < self.patience()) {
                        Some(span) => self.engine().sleep(span.max(FIRST_POLL)).await,
                        None => return Err(self.doubt(placed.record)),
                    }
                }
                Begun::Rivals(rivals) => {
                    if self.is_held_by(&rivals, waiting).await {
                        return Err(self.hold(&rivals));
                    }
                }
            }
        }
    }

    pub(super) async fn give_up(&mut self, error: Error) -> Receipt {
        if matches!(error, Error::Held(_) | Error::Conflict(_)) {
            // Nothing else records these, and a script may exit on the error.
            self.engine().write_notes().await;
        }
        self.refuse(error)
    }

    async fn begin(&self, waiting: &mut Waiting) -> Result<(Tenure, Begun), Error> {
        // A result that was returned, and is not yet recorded, would pass for an orphan.
        self.engine().catch_up(|record| self.could_attach_to(record)).await?;
        let tenure = self.engine().tenure();
        let token = self.detached.as_ref().map_or(tenure.token, |detached| detached.token);
        let (key, policy) = (self.key, &self.begin.policy);
        let sight = self.seat.as_ref().map(|seat| {
            let sight = seat.sight();
            let repeats = waiting.repeats.clone();
            Sight { exempt: &sight.exempt | &waiting.exempt, repeats, ..sight }
        });
        let asks_model = self.seat.as_ref().filter(|_| policy.on_unknown == OnUnknown::AskModel);
        let informed = asks_model.map(|seat| seat.doubts_shown()).unwrap_or_default();
        let begin =
            Begin { token, sight, informed, answer: waiting.answer.take(), ..self.begin.clone() };

        // A detached claim is its client's, who may be given it by a repeat of this request.
        let withdraw = || match self.detached {
            Some(_) => Vec::new(),
            None => vec![self.command(Op::Withdraw { key, token })],
        };
        let (tenure, reply) =
            tenure.apply(key, self.command(Op::Begin(Arc::new(begin))), withdraw()).await;
        let error = match reply.map(|reply| reply.0) {
            Ok(Answer::Begun(begun)) => {
                if let Some((seat, placed)) = self.seat.as_ref().zip(begun.placed()) {
                    seat.found_at(placed.position);
                    if let Begun::Run { vacant, .. } = &begun {
                        seat.skip(vacant);
                    }
                }
                return Ok((tenure, begun));
            }
            Ok(_) => unexpected_reply(),
            Err(error) => error,
        };
        if error.may_have_committed() {
            tenure.lost_its_caller();
            tenure.finish_later(key, None, withdraw());
        }
        Err(error.into())
    }

    fn could_attach_to(&self, record: &Record) -> bool {
        record.can_be_orphan()
            && record.arguments.fingerprint == self.begin.arguments.fingerprint
            && (&record.tool, &record.origin.conversation)
                == (&self.begin.tool, &self.origin.conversation)
            && *record.namespace == *self.ledger.namespace
    }

    pub(super) fn replay<T: DeserializeOwned>(&self, placed: &Placed) -> Result<T, Error> {
        let record = Arc::clone(&placed.record);
        let decoded = match (record.state, record.result()) {
            (State::Failed, _) => Err(Error::Failed(record)),
            (_, result) => match result.map(|result| result.decode::<T>()).transpose() {
                Ok(Some(value)) => self.finish_part().map(|()| value),
                unusable => Err(Error::ResultUnavailable(Unavailable {
                    source: unusable.err().map(Arc::new),
                    record,
                })),
            },
        };
        self.note(&placed.record, Noted::Replayed, None);
        if let (Some(seat), Err(Error::ResultUnavailable(_))) = (&self.seat, &decoded) {
            seat.carries(&placed.record);
        }
        if let (Some(seat), Ok(_) | Err(Error::Failed(_))) = (&self.seat, &decoded) {
            if seat.needs_hint() {
                self.engine().warn(&Warning::Unacknowledged { key: self.key });
            }
            seat.returned(placed);
        }
        decoded
    }

    fn conflict(&self, record: Arc<Record>) -> Error {
        let fields = if record.tombstone {
            Vec::new()
        } else {
            differing_fields(&record.arguments, &self.begin.arguments)
        };
        let conflict = Conflict { record, fields };
        self.note(&conflict.record, Noted::Conflict, Some(conflict.field_list()));
        Error::Conflict(conflict)
    }

    pub(super) fn doubt(&self, record: Arc<Record>) -> Error {
        let policy = &self.begin.policy;
        let seat = self
            .seat
            .as_ref()
            .filter(|seat| policy.on_unknown == OnUnknown::AskModel && !seat.is_nested());
        if let Some(seat) = seat {
            seat.told_of_doubt(&record);
        }
        Error::Unknown(Doubt { record, can_verify: policy.verify, model_decides: seat.is_some() })
    }

    fn hold(&self, rivals: &[Rival]) -> Error {
        const NOTED_RIVALS: usize = 20;
        let asked_for = self.begin.arguments.shown.excerpt(1024);
        // Two links can lead to one record.
        let mut listed = BTreeSet::new();
        let mut records: Vec<_> = rivals.iter().map(|it| Arc::clone(&it.placed.record)).collect();
        records.retain(|record| listed.insert(record.key));
        for record in records.iter().take(NOTED_RIVALS) {
            self.note(record, Noted::Held, Some(asked_for.clone()));
        }
        self.seat.iter().for_each(|seat| seat.held(rivals));
        Error::Held(Hold {
            records,
            blocked: self.begin.policy.replan == Replan::Block || self.parent.is_some(),
        })
    }

    /// Whether `rivals` stand. If not, the store must be asked again.
    async fn is_held_by(&self, rivals: &[Rival], waiting: &mut Waiting) -> bool {
        if self.excuse(rivals, waiting) {
            return false;
        }
        let running = rivals
            .iter()
            .map(|rival| &rival.placed.record)
            .find(|record| record.state == State::Pending);
        if let Some(running) = running
            && self.wait_for_rival(running, waiting).await
        {
            return false;
        }
        // The rest of a parallel batch may be about to claim these records as its own.
        for _ in 0..COMPANY_POLLS {
            self.engine().sleep(FIRST_POLL).await;
            if !self.seat.as_ref().is_some_and(|seat| seat.expects_company()) {
                break;
            }
        }
        !self.excuse(rivals, waiting)
    }

    /// Notes what this process knows in the rivals' favour, and says whether any of it is new.
    fn excuse(&self, rivals: &[Rival], waiting: &mut Waiting) -> bool {
        let before = waiting.exempt.len() + waiting.repeats.len();
        let siblings = self.seat.as_ref().map(Seat::siblings).unwrap_or_default();
        let own_keys: BTreeSet<_> = siblings.iter().map(|call| call.key).collect();
        for rival in rivals {
            let Placed { record, position } = &rival.placed;
            // Another turn's running call is no orphan if its caller lives. One that died a moment
            // ago looks the same until its lease lapses, so it takes a renewal to tell.
            let is_alive = record
                .lease
                .filter(|_| position.is_none() && !record.orphan)
                .is_some_and(|lease| {
                    let first = *waiting.watching.entry(record.key).or_insert(lease);
                    self.engine().has_caller_for(lease.token) || first != lease
                });
            if is_alive || own_keys.contains(&rival.key) || own_keys.contains(&record.key) {
                waiting.exempt.insert(rival.key);
            } else if position.is_none() && record.orphan {
                // Only the store knows which of these calls have an orphan already.
                let arguments = record.arguments.fingerprint;
                let repeats = siblings.iter().filter(|call| call.attaches_to == Some(arguments));
                waiting.repeats.extend(repeats.map(|call| (call.key, arguments)));
            }
        }
        waiting.exempt.len() + waiting.repeats.len() > before
    }

    /// As [`Self::wait_for`]. To begin again could mean asking `verify` again, so a tool that has
    /// one first reads whether the rival has changed.
    async fn wait_for_rival(&self, rival: &Record, waiting: &mut Waiting) -> bool {
        while self.wait_for(rival, waiting).await {
            if !self.begin.policy.verify {
                return true;
            }
            match self.ledger.operate(Op::Read { key: rival.key }).await {
                Ok(Answer::Record(Some(now)))
                    if (now.version, now.state) == (rival.version, rival.state) => {}
                _ => return true,
            }
        }
        false
    }

    /// Waits until `record` may have changed. False if the call has waited long enough.
    async fn wait_for(&self, record: &Record, waiting: &mut Waiting) -> bool {
        let (engine, patience) = (self.engine(), self.patience());
        if patience.is_zero() {
            return false;
        }
        match record.lease.and_then(|lease| engine.end_of(lease.token)) {
            Some(mut ended) => {
                drop(engine.within(patience.min(LONGEST_POLL), ended.changed()).await)
            }
            None => {
                engine.sleep(patience.min(waiting.poll)).await;
                waiting.poll = LONGEST_POLL.min(waiting.poll * 2);
            }
        }
        true
    }
}

impl Begun {
    fn placed(&self) -> Option<&Placed> {
        match self {
            Self::Run { placed, .. }
            | Self::Verify(placed)
            | Self::Settled(placed)
            | Self::Wait(placed)
            | Self::Unknown { placed, .. } => Some(placed),
            Self::Conflict(_) | Self::Rivals(_) => None,
        }
    }
}
