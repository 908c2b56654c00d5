//! A business key that is done, undone and done again.

use idem::{Arguments, Error, Event, Key, Obstacle, Resolution, Role, idempotent};
use serde_json::{Value, json};

use crate::support::*;

on_every_store!(
    a_seat_is_booked_cancelled_and_booked_in_three_turns,
    a_seat_is_booked_cancelled_and_booked_in_one_turn,
    one_step_books_and_cancels_twice,
    a_turn_that_was_only_answered_runs_nothing_after_the_undoing,
    a_turn_whose_call_another_finished_runs_nothing_after_the_undoing,
    a_turn_cancels_nothing_and_then_its_own_booking,
    without_a_turn_an_undone_key_is_refused_until_again_opens_it,
    an_undo_waits_for_the_round_that_it_ends,
    a_key_whose_undo_is_in_doubt_is_not_replayed_as_done,
    a_refused_undo_leaves_the_booking,
    two_tools_undo_each_other,
    an_expired_booking_can_be_cancelled_and_made_again,
    an_operator_reopens_a_key,
    a_misdeclared_undo_does_not_run,
    an_undo_whose_key_has_text_for_a_number_does_not_run,
    nor_does_one_where_either_spelling_is_a_default,
    an_undo_in_doubt_from_before_a_booking_does_not_answer_its_cancellation,
    a_booking_is_undone_once_whichever_tools_undo_it,
    an_approval_to_undo_one_booking_is_not_for_the_next,
);

#[idempotent(classify = sort_error)]
async fn take(#[idem(skip)] api: &Service, #[idem(key)] seat: &str) -> ToolResult {
    api.perform(format!("take {seat}")).await
}

#[idempotent(undoes = "take", classify = sort_error)]
async fn cancel(#[idem(skip)] api: &Service, #[idem(key)] seat: &str) -> ToolResult {
    api.perform(format!("cancel {seat}")).await
}

const REBOOKED: [&str; 3] = ["take 4A", "cancel 4A", "take 4A"];

async fn a_seat_is_booked_cancelled_and_booked_in_three_turns(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        assert_eq!(shown(&worker.attempt_at(1), take(api, "4A")).await?, 1);
        assert_eq!(shown(&worker.attempt_at(2), cancel(api, "4A")).await?, 2);
        assert_eq!(shown(&worker.attempt_at(1), take(api, "4A")).await?, 1);
        assert_eq!(shown(&worker.attempt_at(3), take(api, "4A")).await?, 3);
    }
    assert_eq!(api.effects(), REBOOKED);
    let first = worker.key_id(&Key::business("take", "4A")?)?;
    assert!(events(&worker, first).await?.contains(&Event::Undone));
    assert_mentions(worker.record(first).await?.unwrap(), &["has since been undone"]);
    assert_eq!(shown(&worker.attempt_at(4), cancel(api, "4A")).await?, 4);
    Ok(())
}

async fn a_seat_is_booked_cancelled_and_booked_in_one_turn(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let turn = worker.attempt();
        assert_eq!(shown(&turn, take(api, "4A")).await?, 1);
        assert_eq!(shown(&turn, take(api, "4A")).await?, 1);
        assert_eq!(shown(&turn, cancel(api, "4A")).await?, 2);
        assert_eq!(shown(&turn, cancel(api, "4A")).await?, 2);
        assert_eq!(shown(&turn, take(api, "4A")).await?, 3);
    }
    assert_eq!(api.effects(), REBOOKED);
    Ok(())
}

async fn one_step_books_and_cancels_twice(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let serials = worker.step().scope(async {
            ToolResult::Ok([
                take(api, "4A").await?,
                cancel(api, "4A").await?,
                take(api, "4A").await?,
                cancel(api, "4A").await?,
            ])
        });
        assert_eq!(serials.await?, [1, 2, 3, 4]);
    }
    Ok(())
}

async fn a_turn_that_was_only_answered_runs_nothing_after_the_undoing(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    worker.scope(take(api, "4A")).await?;
    for _delivery in 0..2 {
        assert_eq!(shown(&worker.attempt_at(2), take(api, "4A")).await?, 1);
        assert_eq!(shown(&worker.attempt_at(3), cancel(api, "4A")).await?, 2);
        assert_eq!(shown(&worker.attempt_at(4), cancel(api, "4A")).await?, 2);
        assert_eq!(shown(&worker.attempt_at(5), take(api, "4A")).await?, 3);
    }
    assert_eq!(api.effects(), REBOOKED);
    Ok(())
}

async fn a_turn_whose_call_another_finished_runs_nothing_after_the_undoing(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::RateLimited);
    assert!(shown(&worker.attempt(), take(api, "4A")).await.is_err());
    shown(&worker.attempt_at(2), take(api, "4A")).await?;
    shown(&worker.attempt_at(3), cancel(api, "4A")).await?;
    assert_eq!(shown(&worker.attempt(), take(api, "4A")).await?, 1);
    assert_eq!(api.count(), 2);
    Ok(())
}

async fn a_turn_cancels_nothing_and_then_its_own_booking(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let turn = worker.attempt();
        assert_eq!(shown(&turn, cancel(api, "4A")).await?, 1);
        assert_eq!(shown(&turn, take(api, "4A")).await?, 2);
        assert_eq!(shown(&turn, cancel(api, "4A")).await?, 3);
    }
    Ok(())
}

async fn without_a_turn_an_undone_key_is_refused_until_again_opens_it(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    worker.scope(take(api, "4A")).await?;
    assert_eq!(
        [worker.scope(cancel(api, "4A")).await?, worker.scope(cancel(api, "4A")).await?],
        [2, 2]
    );
    let error = refusal(worker.scope(take(api, "4A")).await);
    assert_matches!(error, Error::Undone(_));
    assert_mentions(error, &["idem::again", "reopen"]);

    let again = || worker.scope(idem::again("request-2", take(api, "4A")));
    assert_eq!([again().await?, again().await?, worker.scope(take(api, "4A")).await?], [3, 3, 3]);
    assert_eq!(worker.scope(cancel(api, "4A")).await?, 4);
    assert_eq!(again().await?, 3);
    assert_eq!(api.count(), 4);
    Ok(())
}

async fn an_undo_waits_for_the_round_that_it_ends(world: World) -> Result<()> {
    let (worker, api) = (world.impatient_worker(), &world.api);
    let mut airline = api.pause_then_refuse_next(ToolError::TimedOut);
    let booking = world.worker().start(async |api| take(&api, "4A").await);
    airline.reached().await;
    assert_matches!(refusal(worker.scope(cancel(api, "4A")).await), Error::InFlight(it) if it.tool() == "take");
    airline.open();
    assert!(booking.await?.is_err());
    assert_matches!(refusal(worker.scope(cancel(api, "4A")).await), Error::Unknown(it) if it.record.tool() == "take");
    assert_eq!(api.count(), 0);

    worker.resolve_doubt("take", Resolution::done(0)?).await?;
    assert_eq!(worker.scope(cancel(api, "4A")).await?, 1);
    Ok(())
}

async fn a_key_whose_undo_is_in_doubt_is_not_replayed_as_done(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    shown(&worker.attempt(), take(api, "4A")).await?;
    api.lose_next_reply();
    assert!(shown(&worker.attempt_at(2), cancel(api, "4A")).await.is_err());
    let turn = worker.attempt_at(3);
    assert_matches!(refusal(shown(&turn, take(api, "4A")).await), Error::Unknown(it) if it.record.tool() == "cancel");

    worker.resolve_doubt("cancel", Resolution::done(2)?).await?;
    shown(&turn, take(api, "4A")).await?;
    assert_eq!(api.effects(), REBOOKED);
    Ok(())
}

async fn a_refused_undo_leaves_the_booking(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    shown(&worker.attempt(), take(api, "4A")).await?;
    api.refuse_next(ToolError::Refused);
    assert!(shown(&worker.attempt_at(2), cancel(api, "4A")).await.is_err());
    assert_eq!(shown(&worker.attempt_at(3), take(api, "4A")).await?, 1);
    assert_matches!(
        refusal(shown(&worker.attempt_at(2), cancel(api, "4A")).await),
        Error::Rejected(_)
    );
    assert_eq!(shown(&worker.attempt_at(4), cancel(api, "4A")).await?, 2);
    Ok(())
}

async fn two_tools_undo_each_other(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        for turn in 1..=5 {
            let [tool, other] = if turn % 2 == 1 { ["lock", "unlock"] } else { ["unlock", "lock"] };
            let call = idem::call(Key::business(tool, "door")?).undoes(other);
            let serial =
                shown(&worker.attempt_at(turn), call.run(async || api.perform(tool).await)).await?;
            assert_eq!(serial.value, turn);
        }
    }
    Ok(())
}

async fn an_expired_booking_can_be_cancelled_and_made_again(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let expire = async || {
        world.clock.advance(31 * DAY);
        worker.purge(|_| ()).await
    };
    shown(&worker.attempt(), take(api, "4A")).await?;
    expire().await?;
    shown(&worker.attempt_at(2), cancel(api, "4A")).await?;
    expire().await?;
    shown(&worker.attempt_at(3), take(api, "4A")).await?;
    expire().await?;
    assert_matches!(
        refusal(shown(&worker.attempt_at(4), take(api, "4A")).await),
        Error::ResultUnavailable(_)
    );
    assert_eq!(api.effects(), REBOOKED);
    Ok(())
}

async fn an_operator_reopens_a_key(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let latest = async || anyhow::Ok(worker.latest(&Key::business("take", "4A")?).await?.unwrap());
    let obstacle =
        async |record: &idem::Record| match worker.reopen(record, "on-call", "asked").await {
            Err(Error::Unresolvable(it)) => it.reason,
            other => panic!("expected a refusal, got {other:?}"),
        };
    api.lose_next_reply();
    assert!(shown(&worker.attempt(), take(api, "4A")).await.is_err());
    assert_eq!(obstacle(&*latest().await?).await, Obstacle::Unresolved);
    worker.resolve_doubt("take", Resolution::done(1)?).await?;

    let first = worker.reopen(&*latest().await?, "on-call", "cancelled by phone").await?;
    assert_eq!(obstacle(&first).await, Obstacle::NotClosed);
    assert_eq!(shown(&worker.attempt(), take(api, "4A")).await?, 1);
    assert_eq!(
        [worker.scope(take(api, "4A")).await?, worker.scope(take(api, "4A")).await?],
        [2, 2]
    );
    assert_eq!(obstacle(&first).await, Obstacle::Superseded);

    let history = worker.history(first.key()).await?;
    let entry = history.iter().find(|entry| entry.event == Event::Reopened).unwrap();
    assert_eq!(
        (entry.by.as_deref(), entry.detail.as_deref()),
        (Some("on-call"), Some("cancelled by phone"))
    );
    Ok(())
}

async fn a_misdeclared_undo_does_not_run(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let keys = [
        (Key::step("cancel", "4A")?, "take", "no business key"),
        (Key::business("cancel", "4A")?, "cancel", "itself"),
    ];
    for (key, undone, cause) in keys {
        let call = idem::call(key).undoes(undone).run(async || api.perform("cancel").await);
        assert_mentions(refusal(worker.step().scope(call).await), &[cause]);
    }
    assert_eq!((api.count(), worker.all_records().await.len()), (0, 0));
    Ok(())
}

async fn an_undo_whose_key_has_text_for_a_number_does_not_run(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = async |tool: &str, value: &Value, is_secret: bool| {
        let add = if is_secret { Arguments::add_secret } else { Arguments::add };
        let key = Key::from_args(tool, add(&mut Arguments::new(), "id", Role::Key, value).clone())?;
        let call = worker.call(key);
        let call = if tool == "cancel" { call.undoes("take") } else { call };
        ToolResult::Ok(call.run(async || api.perform(tool).await).await?.value)
    };
    let spellings = [
        (json!(12), json!("12"), false),
        (json!("-13"), json!(-13), false),
        (json!(u64::MAX), json!(u64::MAX.to_string()), false),
        (json!({ "7": ["F1", 1, "2"], "row": 3 }), json!({ "7": ["F1", "1", 2], "row": 3 }), false),
        (json!(4_711_471_147_u64), json!("4711471147"), true),
    ];
    for (booked, respelt, is_secret) in spellings {
        let booking = call("take", &booked, is_secret).await?;
        assert_mentions(refusal(call("cancel", &respelt, is_secret).await), &["the same type"]);
        assert_eq!(call("cancel", &booked, is_secret).await?, booking + 1);
    }

    // Where each spelling has a booking, each has a cancellation. A leading zero makes another id.
    for tool in ["take", "cancel", "cancel"] {
        for id in [json!(14), json!("14")] {
            call(tool, &id, false).await?;
        }
    }
    call("take", &json!(15), false).await?;
    assert_eq!(call("cancel", &json!("015"), false).await?, 16);

    // An earlier cancellation does not answer for a booking that is spelt otherwise.
    for (tool, id) in [("take", json!("17")), ("cancel", json!("17")), ("take", json!(17))] {
        call(tool, &id, false).await?;
    }
    assert_mentions(refusal(call("cancel", &json!("17"), false).await), &["the same type"]);
    Ok(())
}

async fn nor_does_one_where_either_spelling_is_a_default(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for (seat, booked, respelt) in [("4A", json!(1), json!("1")), ("4B", json!("1"), json!(1))] {
        let key = |tool, deck: &Value| {
            let mut arguments = Arguments::new();
            arguments.add("seat", Role::Key, seat).add("deck", Role::Key, deck);
            Key::from_args(tool, arguments.default_to("deck", &1).clone())
        };
        worker.call(key("take", &booked)?).run(async || api.perform("take").await).await?;
        let cancel = worker.call(key("cancel", &respelt)?).undoes("take");
        let cancelled = cancel.run(async || api.perform("cancel").await).await;
        assert_mentions(refusal(cancelled), &["the same type"]);
    }
    assert_eq!(api.count(), 2);
    Ok(())
}

async fn an_undo_in_doubt_from_before_a_booking_does_not_answer_its_cancellation(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let cancel = async |turn| {
        let call = idem::call(Key::business("cancel", "4A")?).undoes("take");
        let call = call.verify(async |run: &idem::Run| Ok(api.look_up(&run.provider_key())));
        let send =
            async || api.perform_with_key("cancel 4A", idem::current()?.provider_key()).await;
        ToolResult::Ok(shown(&worker.attempt_at(turn), call.run(send)).await?.value)
    };
    api.lose_next_reply();
    assert!(cancel(1).await.is_err());
    shown(&worker.attempt_at(2), take(api, "4A")).await?;
    assert_eq!([cancel(3).await?, cancel(3).await?, cancel(1).await?], [3, 3, 1]);
    Ok(())
}

async fn a_booking_is_undone_once_whichever_tools_undo_it(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let void = async |turn| {
        let call = idem::call(Key::business("void", "4A")?).undoes("take");
        shown(&worker.attempt_at(turn), call.run(async || api.perform("cancel 4A").await)).await
    };
    shown(&worker.attempt(), take(api, "4A")).await?;
    api.refuse_next(ToolError::RateLimited);
    assert!(shown(&worker.attempt_at(2), cancel(api, "4A")).await.is_err());
    void(3).await?;
    assert_matches!(refusal(worker.scope(cancel(api, "4A")).await), Error::Undone(_));
    shown(&worker.attempt_at(4), take(api, "4A")).await?;
    assert_matches!(
        refusal(shown(&worker.attempt_at(2), cancel(api, "4A")).await),
        Error::Undone(_)
    );
    assert_eq!(api.effects(), REBOOKED);
    assert_eq!(shown(&worker.attempt_at(5), cancel(api, "4A")).await?, 4);
    Ok(())
}

async fn an_approval_to_undo_one_booking_is_not_for_the_next(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let void = async || {
        let call = worker.call(Key::business("void", "4A")?).undoes("take").approval(true);
        call.run(async || api.perform("void").await).await
    };
    shown(&worker.attempt(), take(api, "4A")).await?;
    let asked = refusal(void().await);
    worker.approve(asked.record().unwrap(), "manager", "fine").await?;
    shown(&worker.attempt_at(2), cancel(api, "4A")).await?;
    shown(&worker.attempt_at(3), take(api, "4A")).await?;
    assert_matches!(refusal(void().await), Error::AwaitingApproval(_));
    assert_eq!(api.effects(), REBOOKED);
    Ok(())
}
