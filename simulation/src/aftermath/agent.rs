//! The agent's loop: one attempt at a turn.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use idem::{Error, Ledger, State};

use super::errand::{Asker, Errand};
use super::host::{Reply, Session};
use super::model::{Told, Transcript, Wording};
use super::oracle::check_value;
use super::plot::{Release, Topic};
use super::stage::Stage;
use crate::fault::Fault;
use crate::host::Memory;
use crate::link::Link;
use crate::provider::ToolError;

const STEPS: usize = 60;
/// Each re-send starts `settle` anew, so a caller that never rests keeps a verdict from counting.
const REST: Duration = Duration::from_mins(5);

pub struct Turn {
    pub number: usize,
    pub began_with: Transcript,
    /// The first wish that is not this turn's.
    pub until: Cell<usize>,
    pub saved: RefCell<Option<Saved>>,
    pub deliveries: Cell<usize>,
}

#[derive(Clone)]
pub struct Saved {
    transcript: Transcript,
    memory: Memory,
}

/// Why an attempt stopped.
pub enum Stop {
    Finished(Transcript),
    /// The model told the user of a refusal.
    Refused(Transcript),
    /// It told the user of an error, or that the call awaits approval.
    GaveUp {
        transcript: Transcript,
        awaits_approval: bool,
    },
    Interrupted,
}

/// One attempt, in a process of its own.
pub async fn attempt(stage: &Arc<Stage>, turn: &Turn, release: Release) -> Stop {
    let work = async |ledger, link: &Link| work(stage, turn, release, ledger, link).await;
    stage.in_process(work).await.unwrap_or(Stop::Interrupted)
}

async fn work(
    stage: &Arc<Stage>,
    turn: &Turn,
    release: Release,
    ledger: Ledger,
    link: &Link,
) -> Stop {
    let (world, plot) = (&stage.world, &stage.plot);
    let saved = turn.saved.borrow().clone();
    let saved = saved.filter(|_| world.pick(0..2) == 0);
    let (mut transcript, memory) = match saved.inspect(|_| world.count("resume")) {
        Some(saved) => (saved.transcript, saved.memory),
        None => (turn.began_with.clone(), Memory::Nothing),
    };
    let save = |transcript, memory| turn.saved.replace(Some(Saved { transcript, memory }));
    let mut session = Session::open(stage, ledger, turn.number, memory, release);
    let mut has_lost_results = false;
    for _ in 0..STEPS {
        transcript.catch_up(stage).await;
        if transcript.wish >= turn.until.get() {
            return Stop::Finished(transcript);
        }
        if transcript.refusals_lately >= plot.patience {
            return Stop::Refused(transcript);
        }
        let Some(wording) = transcript.next_call(stage) else {
            world.pause(100..20_000).await;
            continue;
        };
        let told = step(stage, &mut session, turn, &transcript, wording).await;
        link.hazard().await;
        let Some(told) = told.filter(|_| !world.strikes(Fault::DroppedStream)) else {
            has_lost_results = true;
            continue;
        };

        world.oracle.lock().holds += usize::from(matches!(told, Told::Held(_)));
        transcript.read(stage, &told);
        // Only the checkpoint tells a turn's second booking from a retry of its first.
        if plot.topic != Topic::Seats && world.strikes(Fault::CrashBeforeAcknowledging) {
            save(transcript, session.memory());
            link.kill();
            return Stop::Interrupted;
        }
        session.acknowledge().await;
        link.hazard().await;
        save(transcript.clone(), session.memory());

        let awaits_approval = matches!(told, Told::AwaitingApproval);
        let is_stuck = awaits_approval || matches!(told, Told::Error);
        // To any other key, a new turn that repeats a call whose result was read asks for another.
        let is_all_told = turn.deliveries.get() == 1 && !has_lost_results;
        let may_end = plot.is_once_for_all_turns() || (is_all_told && !plot.changes_keys());
        if is_stuck && may_end && world.strikes(Fault::GivingUp) {
            return Stop::GaveUp { transcript, awaits_approval };
        }
        world.pause(100..if is_stuck { 20_000 } else { 2000 }).await;
    }
    tokio::time::sleep(REST).await;
    Stop::Interrupted
}

/// What the model is to read, unless the step is lost.
async fn step(
    stage: &Arc<Stage>,
    session: &mut Session,
    turn: &Turn,
    transcript: &Transcript,
    wording: Wording,
) -> Option<Told> {
    let (world, wish) = (&stage.world, stage.plot.wishes[transcript.wish]);
    let refusals_read = transcript.refusals_read.clone();
    let errand =
        Errand::new(stage, Asker { turn: turn.number, wish: transcript.wish, refusals_read });
    let is_cancelled = world.strikes(Fault::Cancellation);
    let patience = Duration::from_millis(if is_cancelled { world.pick(0..400) } else { 3_600_000 });
    let call = format!("turn {}, wish {}: {:?}", turn.number, transcript.wish, wish.act);
    world.trace(format_args!("{call} calls {wording:?}"));
    let reply =
        tokio::time::timeout(patience, session.call(&errand, wish.act, wording)).await.ok()?;
    match &reply.result {
        Ok(receipt) => {
            world.trace(format_args!("{call} gets receipt {receipt}"));
            check_value(stage, wish, *receipt);
        }
        Err(error) => world.trace(format_args!("{call} gets {error}")),
    }
    errand.check(&reply.result);
    tell(&errand, reply)
}

fn tell(errand: &Errand, Reply { result, record }: Reply) -> Option<Told> {
    Some(match (result, errand.declined_key()) {
        (Ok(receipt), _) => Told::Value(receipt),
        (Err(ToolError::Idem(Error::Rejected(record))), _) => Told::Refusal(record.provider_key()),
        (Err(ToolError::Idem(Error::Held(hold))), _) => Told::Held(hold.records),
        (Err(ToolError::Idem(Error::Conflict(conflict))), _) => Told::Conflict(conflict.record),
        (Err(ToolError::Idem(Error::Partly(record))), _) => Told::Partly(record),
        (Err(ToolError::Idem(Error::AwaitingApproval(_))), _) => Told::AwaitingApproval,
        // A checkout is over once its record says so, and until then the loop makes the step again.
        (_, Some(_)) if errand.stage.plot.topic == Topic::Checkouts => match record? {
            record if record.state() == State::Rejected => Told::Refusal(record.provider_key()),
            _ => Told::Error,
        },
        (_, Some(provider_key)) => Told::Refusal(provider_key),
        (_, None) => Told::Error,
    })
}
