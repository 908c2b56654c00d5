//! Recoveries and repeats that would go wrong if they were taken at their word.

use std::time::Duration;

use idem::agent::Notice;
use idem::{Error, Event, Key, Outcome, Resolution, Run, State, Verdict, idempotent};
use tokio::sync::oneshot;

use crate::support::*;

on_every_store!(
    a_caller_cancelled_while_its_claim_is_written_does_not_delay_its_retry,
    a_decline_after_a_believed_did_not_is_a_decline,
    a_hold_on_a_doubt_first_asks_verify,
    a_verify_that_asks_about_its_own_arguments_clears_no_other_call,
    a_part_that_an_ended_run_left_behind_does_not_start,
    a_part_that_is_on_its_way_when_its_run_ends_does_not_start,
    a_tool_that_never_read_its_provider_key_is_not_sent_again,
    again_over_a_doubt_stays_in_doubt,
    again_over_a_repeat_in_doubt_stays_in_doubt,
    again_over_a_doubt_recovers_it_once,
    an_old_update_does_not_overwrite_a_newer_one,
    an_old_update_does_not_overwrite_one_that_followed_a_refusal,
    a_redelivery_does_not_repeat_the_call_that_took_its_place,
    a_redelivery_does_not_repeat_it_after_being_ruled_out,
    a_run_that_finishes_another_turns_call_says_so,
    a_request_that_waits_in_a_gateway_is_not_sent_again,
    a_doubt_that_is_verified_again_and_again_keeps_a_short_history,
);
across_processes!(a_task_that_is_spawned_without_its_tenants_scope_is_refused with two_tenants);

async fn a_caller_cancelled_while_its_claim_is_written_does_not_delay_its_retry(
    world: World,
) -> Result<()> {
    let worker = world.impatient_worker();
    let mut reply = worker.link.stall_reply();
    let task = worker.start(async |api| charge(&api, 40).await);
    reply.reached().await;
    task.abort();
    assert!(task.await.is_err());

    // The first reply has still not come, and the clock stands.
    assert_eq!(worker.step().scope(charge(&world.api, 40)).await?, 1);
    reply.open();
    assert_eq!((worker.only_record().await.state(), world.api.count()), (State::Done, 1));
    Ok(())
}

#[idempotent(verify = find_seat, classify = sort_error)]
async fn hold_seat(#[idem(skip)] api: &Service, seat: &str) -> ToolResult {
    api.perform_with_key(seat, idem::current()?.provider_key()).await
}

#[idempotent(verify = find_seat, classify = sort_error)]
async fn book(#[idem(skip)] api: &Service, #[idem(key)] seat: &str) -> ToolResult {
    api.perform_with_key(seat, idem::current()?.provider_key()).await
}

async fn find_seat(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

async fn a_decline_after_a_believed_did_not_is_a_decline(world: World) -> Result<()> {
    let worker = world.worker();
    let call = || worker.step().scope(hold_seat(&world.api, "12A"));
    world.api.refuse_next(ToolError::TimedOut);
    world.api.refuse_next(ToolError::Declined);
    assert!(call().await.is_err());
    world.clock.advance(SETTLE);
    assert_matches!(call().await, Err(ToolError::Declined));
    assert_matches!(refusal(call().await), Error::Failed(_));
    assert_matches!(world.api.keys_received()[..], [first, second] if first == second);
    Ok(())
}

async fn a_hold_on_a_doubt_first_asks_verify(world: World) -> Result<()> {
    let call = |chat, seat| {
        world.worker().turn(chat, "1").unwrap().step().scope(hold_seat(&world.api, seat))
    };
    world.api.lose_next_reply();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(call("landed", "12A").await.is_err() && call("vanished", "14C").await.is_err());

    assert_mentions(assert_held_by(call("landed", "12 A").await, &["12A"]), &["returned 1"]);
    let early = assert_held_by(call("vanished", "14 C").await, &["14C"]);
    assert_mentions(early, &["may or may not", "could do it twice"]);
    world.clock.advance(SETTLE);
    assert_eq!(call("vanished", "14 C").await?, 2);
    assert_held_by(call("vanished", "14C").await, &["14 C"]);
    assert_eq!(world.api.effects(), ["12A", "14 C"]);
    Ok(())
}

async fn a_verify_that_asks_about_its_own_arguments_clears_no_other_call(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let pay = async |memo: &'static str| {
        let call =
            worker.call(Key::step("pay", memo)?).verify_blocking(move |_| Ok(api.look_up(memo)));
        worker
            .step()
            .scope(call.run(async || api.perform_with_key(memo, memo.to_owned()).await))
            .await
    };
    api.lose_next_reply();
    assert!(pay("March rent").await.is_err());
    world.clock.advance(SETTLE);
    assert_held_by(pay("Rent for March").await, &["March rent"]);
    assert_eq!((pay("March rent").await?.value, api.count()), (1, 1));
    Ok(())
}

/// Pays from a task of its own, once `go` says so, and gives up if `stop` speaks first.
async fn pay_out(
    api: &Service,
    cents: u64,
    go: oneshot::Receiver<()>,
    stop: oneshot::Receiver<()>,
    part: oneshot::Sender<ToolResult>,
) -> ToolResult<()> {
    let call = idem::call(Key::business("pay_out", "O7")?.with_args(cents)?).classify(sort_error);
    let body = async || {
        let api = api.clone();
        let task = tokio::spawn(idem::current()?.scope(async move {
            let _ = go.await;
            let _ = part
                .send(idem::part("pay", async || api.perform(format!("pay {cents}")).await).await);
        }));
        tokio::select! {
            Ok(()) = stop => Err(ToolError::RateLimited),
            _ = task => Ok(()),
        }
    };
    call.run(body).await.map(drop)
}

async fn assert_only_the_correction_is_paid(
    world: &World,
    left: impl Future<Output = ToolResult>,
) -> Result<()> {
    let ((go, goes), (_stop, stops), (part, _)) =
        (oneshot::channel(), oneshot::channel(), oneshot::channel());
    assert_mentions(refusal(left.await), &["the run of the tool that started it has ended"]);
    go.send(()).unwrap();
    world.worker().scope(pay_out(&world.api, 50, goes, stops, part)).await?;
    assert_eq!(world.api.effects(), ["pay 50"]);
    Ok(())
}

async fn a_part_that_an_ended_run_left_behind_does_not_start(world: World) -> Result<()> {
    let ((go, goes), (stop, stops), (part, left)) =
        (oneshot::channel(), oneshot::channel(), oneshot::channel());
    stop.send(()).unwrap();
    let first = world.worker().scope(pay_out(&world.api, 500, goes, stops, part)).await;
    assert_matches!(first, Err(ToolError::RateLimited));
    go.send(()).unwrap();
    assert_only_the_correction_is_paid(&world, async { left.await.unwrap() }).await
}

async fn a_part_that_is_on_its_way_when_its_run_ends_does_not_start(world: World) -> Result<()> {
    let ((go, goes), (stop, stops), (part, left)) =
        (oneshot::channel(), oneshot::channel(), oneshot::channel());
    let (worker, api) = (world.worker(), world.api.clone());
    let first =
        tokio::spawn(worker.scope(async move { pay_out(&api, 500, goes, stops, part).await }));
    until(async || world.worker().all_records().await.len() == 1).await;
    let mut claim = worker.link.stall_command();
    go.send(()).unwrap();
    claim.reached().await;
    stop.send(()).unwrap();
    assert_matches!(first.await?, Err(ToolError::RateLimited));
    claim.open();
    assert_only_the_correction_is_paid(&world, async { left.await.unwrap() }).await
}

#[idempotent(provider_dedupes = "24h")]
async fn charge_without_key(#[idem(skip)] api: &Service, #[idem(key)] order: &str) -> ToolResult {
    api.perform(order).await
}

async fn a_tool_that_never_read_its_provider_key_is_not_sent_again(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.lose_next_reply();
    assert!(worker.scope(charge_without_key(&world.api, "times out")).await.is_err());
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = worker.start(async |api| charge_without_key(&api, "is cancelled").await);
    bank.reached().await;
    task.abort();
    assert!(task.await.is_err());

    for order in ["times out", "is cancelled"] {
        let error = refusal(worker.scope(charge_without_key(&world.api, order)).await);
        assert_matches!(error, Error::Unknown(doubt) if doubt.provider_key_unread);
        assert_mentions(error, &["provider_dedupes", "provider_key()"]);
    }
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn again_over_a_doubt_stays_in_doubt(world: World) -> Result<()> {
    let worker = world.worker();
    let again = |cents| worker.scope(idem::again("ticket-7", refund(&world.api, "O7", cents)));
    world.api.lose_next_reply();
    assert!(worker.scope(refund(&world.api, "O7", 400)).await.is_err());
    for cents in [400, 500] {
        assert_matches!(refusal(again(cents).await), Error::Unknown(_));
    }
    assert_eq!(world.api.count(), 1);

    worker.resolve_doubt("refund", Resolution::done(1)?).await?;
    assert_eq!([again(400).await?, again(400).await?], [2, 2]);
    Ok(())
}

async fn again_over_a_repeat_in_doubt_stays_in_doubt(world: World) -> Result<()> {
    let worker = world.worker();
    let again = |label| worker.scope(idem::again(label, refund(&world.api, "O7", 400)));
    worker.scope(refund(&world.api, "O7", 400)).await?;
    world.api.lose_next_reply();
    assert!(again("ticket-7").await.is_err());
    assert_matches!(refusal(again("ticket-8").await), Error::Unknown(_));
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn again_over_a_doubt_recovers_it_once(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(book(&world.api, "12A")).await.is_err());
    world.clock.advance(SETTLE);
    for _delivery in 0..2 {
        assert_eq!(worker.scope(idem::again("ticket-7", book(&world.api, "12A"))).await?, 1);
        assert_eq!(worker.scope(book(&world.api, "12A")).await?, 1);
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

#[idempotent(safe_to_repeat, classify = sort_error)]
async fn set_limit(#[idem(skip)] api: &Service, limit: &str) -> ToolResult {
    api.perform(limit).await
}

/// Turn 1 times out setting 100, and turn 2 goes past that.
async fn assert_the_old_update_is_held(world: &World, is_first_refused: bool) -> Result<()> {
    world.api.lose_next_reply();
    assert!(shown(&world.worker().attempt(), set_limit(&world.api, "100")).await.is_err());
    let turn = world.worker().attempt_at(2);
    assert_held_by(shown(&turn, set_limit(&world.api, "250")).await, &["100"]);
    if is_first_refused {
        world.api.refuse_next(ToolError::RateLimited);
        assert!(shown(&turn, set_limit(&world.api, "200")).await.is_err());
    }
    shown(&turn, set_limit(&world.api, "250")).await?;

    let redelivery = world.worker().attempt();
    assert_held_by(shown(&redelivery, set_limit(&world.api, "100")).await, &["250"]);
    assert_eq!(world.api.effects(), ["100", "250"]);
    assert_eq!(shown(&redelivery, set_limit(&world.api, "100")).await?, 3);
    Ok(())
}

async fn an_old_update_does_not_overwrite_a_newer_one(world: World) -> Result<()> {
    assert_the_old_update_is_held(&world, false).await
}

async fn an_old_update_does_not_overwrite_one_that_followed_a_refusal(world: World) -> Result<()> {
    assert_the_old_update_is_held(&world, true).await
}

#[idempotent(provider_dedupes = "24h")]
async fn wire_rent(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform_with_key(memo, idem::current()?.provider_key()).await
}

/// Turn 1's request never arrives, and turn 2 pays in other words.
async fn assert_the_replaced_call_is_held(world: &World, is_ruled_out: bool) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&worker.attempt(), wire_rent(api, "March rent")).await.is_err());
    let turn = worker.attempt_at(2);
    let hold = assert_held_by(shown(&turn, wire_rent(api, "Rent")).await, &["March rent"]);
    shown(&turn, wire_rent(api, "Rent")).await?;
    if is_ruled_out {
        worker.ledger.resolve(&hold.records[0], Resolution::NotApplied, "ana", "absent").await?;
    }

    let redelivery = worker.attempt();
    assert_held_by(shown(&redelivery, wire_rent(api, "March rent")).await, &["Rent"]);
    assert_eq!(api.effects(), ["Rent"]);
    assert_eq!(shown(&redelivery, wire_rent(api, "March rent")).await?, 2);
    Ok(())
}

async fn a_redelivery_does_not_repeat_the_call_that_took_its_place(world: World) -> Result<()> {
    assert_the_replaced_call_is_held(&world, false).await
}

async fn a_redelivery_does_not_repeat_it_after_being_ruled_out(world: World) -> Result<()> {
    assert_the_replaced_call_is_held(&world, true).await
}

async fn a_run_that_finishes_another_turns_call_says_so(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.honour_keys_for(DAY);
    let pause = Duration::from_mins(2);
    for (turns, memo, recovered) in [([1, 1], "March", None), ([2, 3], "April", Some(pause))] {
        let [first, retry] = turns.map(|turn| worker.attempt_at(turn));
        api.lose_next_reply();
        assert!(first.step().scope(wire_rent(api, memo)).await.is_err());
        world.clock.advance(pause);
        let (paid, receipt) = idem::with_receipt(shown(&retry, wire_rent(api, memo))).await;
        let receipt = paid.map(|_| receipt.unwrap())?;
        assert_eq!((receipt.outcome, receipt.recovered), (Outcome::Ran, recovered));
        let notice = Notice::of(&receipt).map(|it| it.as_str().contains("was made 2m ago"));
        assert_eq!(notice, recovered.map(|_| true));
        if recovered.is_some() {
            shown(&retry, wire_rent(api, memo)).await?;
        }
    }
    assert_eq!(api.effects(), ["March", "April", "April"]);
    Ok(())
}

async fn a_request_that_waits_in_a_gateway_is_not_sent_again(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.land_next_late();
    assert!(worker.scope(book(&world.api, "12A")).await.is_err());
    world.clock.advance(Duration::from_mins(2));
    let error = refusal(worker.scope(book(&world.api, "12A")).await);
    assert_matches!(error, Error::Unknown(doubt) if doubt.ask_again_in == Some(Duration::from_mins(3)));
    assert_mentions(&error, &["call again in 3m"]);
    assert_mentions(idem::agent::Notice::for_error(&error).unwrap(), &["in 3m"]);

    assert_eq!((worker.scope(book(&world.api, "12A")).await?, world.api.count()), (1, 1));
    Ok(())
}

async fn a_doubt_that_is_verified_again_and_again_keeps_a_short_history(
    world: World,
) -> Result<()> {
    let (worker, key) = (world.worker(), Key::business("wire", "O7")?);
    let wire = || {
        let call = worker.call(key.clone()).verify_blocking(|_| Ok(Verdict::CannotTell));
        call.run(async || world.api.perform("wire").await)
    };
    world.api.lose_next_reply();
    for _ in 0..=200 {
        assert!(wire().await.is_err());
    }
    let history = worker.history(worker.key_id(&key)?).await?;
    let (told, others): (Vec<_>, Vec<_>) =
        history.iter().partition(|entry| entry.event == Event::InDoubt);
    let verified = others.iter().filter(|entry| entry.event == Event::Verified);
    assert!(told.len().max(others.len()) < 45, "{} entries", history.len());
    assert!((160..=200).contains(&verified.map(|entry| entry.count).sum::<u64>()));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn two_tenants(process: Process) -> Result<()> {
    let ledger = process.open(options())?;
    idem::init(ledger.clone())?;
    let spawn_refund = || {
        let api = process.api.clone();
        tokio::spawn(async move { refund(&api, "O1", 400).await })
    };
    // While the process has one namespace, there is no other that the call could belong to.
    assert_eq!(ledger.scope(async { spawn_refund().await }).await??, 1);
    let mut refusals = Vec::new();
    for tenant in ["acme", "globex"] {
        let tenant = idem_core::adapter::in_namespace(&ledger, tenant)?;
        let refused = refusal(tenant.scope(async { spawn_refund().await }).await?);
        assert_matches!(refused, Error::NoScope);
        refusals.push(refused.to_string());
    }
    process.say(refusals);
    Ok(())
}

async fn a_task_that_is_spawned_without_its_tenants_scope_is_refused(world: World) -> Result<()> {
    let refusals: [String; 2] = world.spawn(()).report().await;
    refusals.iter().for_each(|it| assert_mentions(it, &["ledger.scope(..)", "spawned task"]));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

#[test]
fn two_tenants_cannot_narrow_their_ledgers_to_one_namespace() -> Result<()> {
    let tenant = idem::open("memory:")?.namespace("acme")?;
    assert_mentions(tenant.namespace("prod").unwrap_err(), &["\"acme\"", "do not nest"]);
    tenant.namespace("acme")?;
    Ok(())
}
