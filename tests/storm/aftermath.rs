//! The checks once every worker is dead, on the reopened ledger.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use idem::{Error, Ledger, Record, Resolution, State};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::figures::Figures;
use crate::line::{Delivery, Line};
use crate::outside::Outside;
use crate::support::{World, options};
use crate::task::{Action, Fate, Own, Script};
use crate::worker::{Agent, SETTLE, Unrecorded, is_setback};
use crate::{DEADLINE, integrity};

pub async fn audit(world: &World, outside: &Outside, script: Script) -> Result<Figures> {
    let unrecorded = Arc::new(Unrecorded::default());
    let options = options().settle(SETTLE).observer(unrecorded.clone());
    let reopen = async || Ok(idem::open_with(world.location(), options.clone())?);
    let ledger = patiently(reopen).await?.namespace(&world.namespace)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let agent = Agent::new(ledger.clone(), unrecorded, script, listener.local_addr()?).await?;
    tokio::spawn(serve(Line::new(listener.accept().await?.0)?, outside.clone()));

    let mut figures = Figures::of_the_storm(&outside.facts());
    integrity::check_structure(world.location())?;
    let records = integrity::records(&ledger).await?;
    no_effect_happened_twice(outside)?;
    every_effect_has_a_record(outside, &records)?;
    every_value_is_the_providers(outside, script)?;
    no_value_is_lost(outside, &agent, &records).await?;

    let tasks = outside.facts().queue.tasks();
    for task in 0..tasks {
        let finish = async || finish(task, &agent, &ledger, outside).await;
        patiently(finish).await.with_context(|| format!("finishing task {task}"))?;
    }
    no_effect_happened_twice(outside)?;
    every_intent_happened(outside, script)?;
    nothing_ran_unapproved(outside, script)?;
    every_value_is_the_providers(outside, script)?;

    let (records, history) = integrity::read_everything(world.location(), &ledger).await?;
    let is_over = |it: &Record| matches!(it.state(), State::Done | State::Rejected | State::Partly);
    if let Some(record) = records.iter().find(|record| !is_over(record)) {
        bail!("every task is finished, and yet {record}");
    }
    figures.add_the_aftermath(&outside.facts(), &records, &history);
    Ok(figures)
}

async fn serve(mut line: Line, outside: Outside) {
    while let Some(request) = line.receive().await {
        line.send(outside.answer(request)).await.unwrap();
    }
}

/// Tries again after each setback.
pub async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut latest = None;
    let attempts = async {
        loop {
            match attempt().await {
                Err(error) if is_setback(&error) => latest = Some(error),
                ending => return ending,
            }
            sleep(Duration::from_millis(2)).await;
        }
    };
    let ending = timeout(DEADLINE, attempts).await;
    ending.with_context(|| format!("it never got through; the latest setback was {latest:?}"))?
}

/// Delivers `task` from its top. If idem leaves a call to an operator, one asks the provider and
/// resolves it, for the next delivery.
async fn finish(task: usize, agent: &Agent, ledger: &Ledger, outside: &Outside) -> Result<()> {
    let Err(error) = agent.carry_out(Delivery::from_the_top(task)).await else { return Ok(()) };
    if let Some(Error::Unknown(doubt)) = error.downcast_ref()
        && !doubt.can_verify
    {
        let record = &doubt.record;
        // Its next retry goes on with its compensation.
        if record.is_compensating() {
            return Err(error);
        }
        ensure!(record.tool().ends_with("None"), "it could have recovered by itself: {record}");
        let receipt = outside.facts().provider.look_up(&record.provider_key(), record.runs());
        let resolution = receipt.map_or(Ok(Resolution::NotApplied), Resolution::done)?;
        match ledger.resolve(record, resolution, "on-call", "asked the provider").await {
            // The reconciler was first.
            Ok(_) | Err(Error::Unresolvable(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(error)
}

fn no_effect_happened_twice(outside: &Outside) -> Result<()> {
    let (facts, mut seen) = (outside.facts(), BTreeSet::new());
    for effect in &facts.provider.effects {
        let name = &effect.order.intent.name;
        ensure!(seen.insert(name), "{name} happened twice, under the key {}", effect.order.key);
    }
    Ok(())
}

fn every_effect_has_a_record(outside: &Outside, records: &[Arc<Record>]) -> Result<()> {
    let by_key: HashMap<_, _> = records.iter().map(|record| (record.key(), record)).collect();
    for order in outside.facts().provider.effects.iter().map(|effect| &effect.order) {
        let name = &order.intent.name;
        let record = by_key.get(&order.key).with_context(|| format!("{name} has no record"))?;
        let settled = match order.intent.fate {
            Fate::Succeeds | Fate::AnswersLater => State::Done,
            Fate::IsDeclined => State::Rejected,
            Fate::StopsHalfway => State::Partly,
        };
        let admits_it = record.state().is_unresolved() || record.state() == settled;
        let knows_the_run =
            record.runs() >= order.run && record.provider_key() == order.provider_key;
        ensure!(admits_it && knows_the_run, "{name} happened, but its record is {record:?}");
    }
    Ok(())
}

/// Each intent's receipt, by its name.
fn receipts(outside: &Outside) -> HashMap<String, String> {
    let effects = &outside.facts().provider.effects;
    effects
        .iter()
        .map(|effect| (effect.order.intent.name.clone(), effect.receipt.clone()))
        .collect()
}

/// A real repeat that was swallowed would have been given the receipt of the call before it.
fn every_value_is_the_providers(outside: &Outside, script: Script) -> Result<()> {
    let (receipts, facts) = (receipts(outside), outside.facts());
    let receipt = |name: &String| receipts.get(name).map_or("nothing", String::as_str);
    for (task, step, value) in facts.returned.keys() {
        let action = &script.steps(*task)[*step];
        let with_receipts = action.intents().iter().filter(|_| !action.falls_short());
        let truth: Vec<_> = with_receipts.map(|it| receipt(&it.name)).collect();
        ensure!(*value == truth.join(", "), "task {task} step {step} got {value}, not {truth:?}");
    }
    for (name, value) in &facts.parts_returned {
        ensure!(value == receipt(name), "{name} got {value}, not {}", receipt(name));
    }
    Ok(())
}

async fn no_value_is_lost(outside: &Outside, agent: &Agent, records: &[Arc<Record>]) -> Result<()> {
    // First as stored: a replay could hide a loss behind `verify`, and parts do not replay alone.
    let results = records.iter().filter_map(|record| record.result());
    let stored: BTreeSet<String> = results.map(idem::Json::decode).collect::<Result<_, _>>()?;
    let (returned, parts) = {
        let facts = outside.facts();
        (facts.returned.clone(), facts.parts_returned.clone())
    };
    for value in returned.keys().map(|key| &key.2).chain(parts.iter().map(|part| &part.1)) {
        ensure!(value.is_empty() || stored.contains(value), "{value} was returned, and is lost");
    }
    for ((.., value), place) in &returned {
        let again = patiently(async || agent.replay(place).await).await;
        let again = again.with_context(|| format!("replaying {value}"))?;
        ensure!(again == *value, "{value} replays as {again}");
    }
    Ok(())
}

fn every_intent_happened(outside: &Outside, script: Script) -> Result<()> {
    let happened: BTreeSet<_> = receipts(outside).into_keys().collect();
    let steps = (0..outside.facts().queue.tasks()).flat_map(|task| script.steps(task));
    let intended: BTreeSet<_> =
        steps.flat_map(|action| action.intents().to_vec()).map(|intent| intent.name).collect();
    let odd: Vec<_> = intended.symmetric_difference(&happened).collect();
    ensure!(odd.is_empty(), "these were swallowed, or never meant: {odd:?}");
    Ok(())
}

fn nothing_ran_unapproved(outside: &Outside, script: Script) -> Result<()> {
    let facts = outside.facts();
    for action in (0..facts.queue.tasks()).flat_map(|task| script.steps(task)) {
        if let Action::Own { tool: Own::Wire, intent, .. } = action {
            ensure!(
                facts.approved_in_time.contains(&intent.name),
                "{} ran unapproved",
                intent.name
            );
        }
    }
    Ok(())
}
