//! What the history says of each call, and what a storm of replays adds to it.

use std::time::Duration;

use idem::store::StoreErrorKind;
use idem::{Entry, Event, HistoryQuery, Resolution, Run, Step, Turn, Verdict, Warning, idempotent};

use crate::support::*;

on_every_store!(
    a_run_a_replay_a_conflict_and_a_repeat_each_name_their_call,
    a_hold_names_the_call_that_was_held,
    doubt_names_the_calls_that_attached_verified_and_sent_again,
    a_lost_lease_names_who_noticed_and_a_duplicate_who_made_it,
    a_regained_lease_names_its_owner,
    a_resolution_names_its_operator_and_worker,
    a_duplicate_that_is_recorded_late_is_still_a_warning,
    a_storm_of_replays_is_counted_exactly_in_few_entries,
    replays_do_not_wait_for_their_history,
    replays_that_could_not_be_written_are_written_later,
);

/// One call, in a fresh attempt on a worker of its own. Both are known by `name`.
struct Caller {
    name: &'static str,
    worker: Worker,
    turn: Turn,
    step: Step,
}

impl Caller {
    fn new(world: &World, name: &'static str, turn: usize) -> Self {
        Self::on(world.worker_with(options().worker(name)), name, turn)
    }

    fn on(worker: Worker, name: &'static str, turn: usize) -> Self {
        let turn = worker.attempt_at(turn);
        Self { name, step: turn.step(), turn, worker }
    }

    fn call<F: Future>(&self, call: F) -> idem::Scoped<F> {
        self.step.call(format!("call-{}", self.name), call)
    }

    /// Checks the whole history of this call's record, or of the one that held it.
    async fn assert_history(&self, expected: &[(Event, &Self)]) -> Result<Vec<Entry>> {
        for (_, caller) in expected {
            caller.worker.flush().await;
        }
        let history = self.worker.history(self.step.receipts()[0].key).await?;
        let events: Vec<_> = history.iter().map(|entry| entry.event).collect();
        assert_eq!(events, expected.iter().map(|(event, _)| *event).collect::<Vec<_>>());
        for (Entry { origin, event, .. }, (_, caller)) in history.iter().zip(expected) {
            assert_eq!(origin.conversation.as_deref(), Some("conversation-1"), "{event}");
            assert_eq!(origin.turn.as_deref(), Some(caller.turn.id()), "{event}");
            assert_eq!(origin.call_id, Some(format!("call-{}", caller.name)), "{event}");
            assert_eq!(origin.worker.as_deref(), Some(caller.name), "{event}");
            assert!(origin.attempt.is_some(), "{event}");
            for other in &history {
                let same_caller = other.origin.worker == origin.worker;
                assert_eq!(other.origin.attempt == origin.attempt, same_caller, "{event}");
            }
        }
        Ok(history)
    }
}

fn detail(entry: &Entry) -> &str {
    entry.detail.as_deref().unwrap_or_default()
}

async fn a_run_a_replay_a_conflict_and_a_repeat_each_name_their_call(world: World) -> Result<()> {
    let [first, retry, other, host] = [("first", 1), ("retry", 1), ("other", 2), ("host", 3)]
        .map(|(name, turn)| Caller::new(&world, name, turn));
    first.call(refund(&world.api, "O7", 400)).await?;
    retry.call(refund(&world.api, "O7", 400)).await?;
    retry.worker.flush().await;
    assert!(other.call(refund(&world.api, "O7", 500)).await.is_err());
    host.call(idem::again("ticket-9", refund(&world.api, "O7", 400))).await?;

    let history = first
        .assert_history(&[
            (Event::Claimed, &first),
            (Event::Settled, &first),
            (Event::Replayed, &retry),
            (Event::Conflict, &other),
            (Event::RunAgain, &host),
        ])
        .await?;
    assert_mentions(detail(&history[3]), &["cents"]);
    assert_mentions(detail(&history[4]), &["ticket-9"]);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn a_hold_names_the_call_that_was_held(world: World) -> Result<()> {
    let [first, reworded] = ["first", "reworded"].map(|name| Caller::new(&world, name, 1));
    first.call(pay_rent(&world.api, "March rent")).await?;
    assert_held_by(reworded.call(pay_rent(&world.api, "Rent for March")).await, &["March rent"]);

    let expected = [(Event::Claimed, &first), (Event::Settled, &first), (Event::Held, &reworded)];
    assert_mentions(detail(&first.assert_history(&expected).await?[2]), &["Rent for March"]);
    Ok(())
}

#[idempotent(verify = find_wire, settle = "1s")]
async fn send_wire(#[idem(skip)] api: &Service, cents: u64) -> ToolResult {
    api.perform_with_key(format!("wire {cents}"), idem::current()?.provider_key()).await
}

async fn find_wire(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

async fn doubt_names_the_calls_that_attached_verified_and_sent_again(world: World) -> Result<()> {
    let (first, later) = (Caller::new(&world, "first", 1), Caller::new(&world, "later", 2));
    world.api.refuse_next(ToolError::TimedOut);
    assert!(first.call(send_wire(&world.api, 40)).await.is_err());
    world.clock.advance(SETTLE);
    assert_eq!(later.call(send_wire(&world.api, 40)).await?, 1);

    let history = first
        .assert_history(&[
            (Event::Claimed, &first),
            (Event::Settled, &first),
            (Event::Attached, &later),
            (Event::Verified, &later),
            (Event::Resent, &later),
            (Event::Settled, &later),
        ])
        .await?;
    let details = [1, 3, 4].map(|entry| detail(&history[entry]));
    assert_eq!(details, ["the request timed out", "did not happen", "verify"]);
    Ok(())
}

#[idempotent(safe_to_repeat)]
async fn set_quota(#[idem(skip)] api: Service, #[idem(key)] team: &str) -> ToolResult {
    api.perform(format!("quota for {team}")).await
}

/// `sleeper` is given up on and `other` runs. `before_waking` comes before `sleeper` succeeds too.
async fn succeed_twice(
    world: &World,
    before_waking: impl FnOnce(&Worker),
) -> Result<(Caller, Caller)> {
    let [sleeper, other] = ["sleeper", "other"].map(|name| Caller::new(world, name, 1));
    let mut stall = world.api.pause_next(Moment::BeforeEffect);
    let late = tokio::spawn(sleeper.call(set_quota(world.api.clone(), "ops")));
    stall.reached().await;
    world.clock.advance(2 * LEASE);
    other.call(set_quota(world.api.clone(), "ops")).await?;
    before_waking(&sleeper.worker);
    stall.open();
    assert_eq!(late.await??, 2);
    Ok((sleeper, other))
}

async fn a_lost_lease_names_who_noticed_and_a_duplicate_who_made_it(world: World) -> Result<()> {
    let (sleeper, other) = succeed_twice(&world, |_| ()).await?;
    let expected = [
        (Event::Claimed, &sleeper),
        (Event::LeaseLost, &other),
        (Event::Resent, &other),
        (Event::Settled, &other),
        (Event::Duplicate, &sleeper),
    ];
    assert_eq!(detail(&other.assert_history(&expected).await?[2]), "safe_to_repeat");
    Ok(())
}

async fn a_duplicate_that_is_recorded_late_is_still_a_warning(world: World) -> Result<()> {
    let cut_off = |sleeper: &Worker| sleeper.link.fail(StoreErrorKind::Unavailable);
    let (Caller { worker, .. }, _) = succeed_twice(&world, cut_off).await?;
    worker.link.restore();
    until(async || matches!(worker.warnings().last(), Some(Warning::Duplicate { .. }))).await;
    Ok(())
}

async fn a_regained_lease_names_its_owner(world: World) -> Result<()> {
    let renewing = options().worker("owner").lease(Duration::from_millis(40));
    let owner = Caller::on(world.worker_with(renewing), "owner", 1);
    let other = Caller::new(&world, "other", 1);
    let (api, mut bank) = (world.api.clone(), world.api.pause_next(Moment::BeforeEffect));
    let running = tokio::spawn(owner.call(async move { refund(&api, "O7", 400).await }));
    bank.reached().await;
    let key = other.worker.only_record().await.key();

    let mut renewal = owner.worker.link.stall_command();
    renewal.reached().await;
    world.clock.advance(HOUR);
    assert!(other.call(refund(&world.api, "O7", 400)).await.is_err());
    other.worker.flush().await;
    renewal.open();
    other.worker.sees_renewal_of(key).await;
    bank.open();
    running.await??;

    let expected = [
        (Event::Claimed, &owner),
        (Event::LeaseLost, &other),
        (Event::InDoubt, &other),
        (Event::LeaseRegained, &owner),
        (Event::Settled, &owner),
    ];
    owner.assert_history(&expected).await.map(drop)
}

async fn a_resolution_names_its_operator_and_worker(world: World) -> Result<()> {
    world.api.lose_next_reply();
    assert!(world.worker().step().scope(refund(&world.api, "O7", 400)).await.is_err());
    let desk = world.worker_with(options().worker("desk"));
    desk.resolve_doubt("refund", Resolution::done(1)?).await?;

    let mut of_conversation = HistoryQuery::default();
    of_conversation.conversation = Some("conversation-1".to_owned());
    let entry = desk.entries(of_conversation).await?.items.pop().unwrap();
    assert_eq!((entry.event, detail(&entry)), (Event::Resolved, "asked the provider"));
    assert_eq!(entry.by.as_deref(), Some("on-call"));
    assert_eq!(entry.origin.worker.as_deref(), Some("desk"));
    Ok(())
}

async fn refunds(worker: &Worker, world: &World, calls: u64) -> Result<()> {
    for _ in 0..calls {
        assert_eq!(worker.scope(refund(&world.api, "O7", 400)).await?, 1);
    }
    Ok(())
}

async fn a_storm_of_replays_is_counted_exactly_in_few_entries(world: World) -> Result<()> {
    let workers = [world.worker(), world.worker()];
    refunds(&workers[0], &world, 1).await?;
    // Small writes, so that the bound owes nothing to what a worker merges in memory.
    for worker in workers.iter().cycle().take(100) {
        refunds(worker, &world, 20).await?;
        worker.flush().await;
    }

    let record = workers[0].only_record().await;
    assert_eq!((record.replays(), world.api.count()), (2000, 1));
    let mut replays = workers[0].history(record.key()).await?;
    replays.retain(|entry| entry.event == Event::Replayed);
    assert!(replays.len() < 60, "{} entries", replays.len());
    assert!(replays[..32].iter().all(|entry| entry.count == 1));
    let listed: u64 = replays.iter().map(|entry| entry.count).sum();
    assert!((1600..=2000).contains(&listed), "{listed} are listed");
    Ok(())
}

/// A worker that has made one replay, whose history is stalled until the returned guard is dropped.
async fn with_stalled_history(world: &World) -> Result<(Worker, impl Sized + use<>)> {
    refunds(&world.worker(), world, 1).await?;
    let worker = world.worker();
    let mut replay = worker.link.stall_reply();
    let replaying = worker.start(async |api| refund(&api, "O7", 400).await);
    replay.reached().await;
    let mut history = worker.link.stall_command();
    replay.open();
    replaying.await??;
    history.reached().await;
    Ok((worker, history))
}

async fn replays_do_not_wait_for_their_history(world: World) -> Result<()> {
    let (worker, stall) = with_stalled_history(&world).await?;
    refunds(&worker, &world, 499).await?;
    assert_eq!(world.worker().only_record().await.replays(), 0);

    drop(stall);
    assert_eq!(worker.only_record().await.replays(), 500);
    assert_eq!(worker.link.commands(), 500 + 2, "the history took two writes");
    Ok(())
}

async fn replays_that_could_not_be_written_are_written_later(world: World) -> Result<()> {
    let (worker, stall) = with_stalled_history(&world).await?;
    refunds(&worker, &world, 99).await?;
    worker.link.fail(StoreErrorKind::Unavailable);
    drop(stall);
    worker.flush().await;
    assert_matches!(worker.warnings()[..], [Warning::Background { .. }, ..]);

    worker.link.restore();
    assert_eq!(worker.only_record().await.replays(), 100);
    Ok(())
}
