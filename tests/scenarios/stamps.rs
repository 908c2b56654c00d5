//! A host that keeps nothing but its transcript.

use idem::{Error, Key, OnUnknown, Replan, Resolution, Stamp, idempotent};

use crate::support::*;

on_every_store!(
    a_second_charge_runs_when_another_process_resumes_the_turn,
    a_turn_that_saved_nothing_replays_under_its_own_id,
    a_turn_that_saved_nothing_holds_its_retry_under_a_new_id,
    the_last_stamp_is_enough_for_a_repeat_of_any_earlier_call,
    a_saved_turn_holds_nothing_in_the_next,
    an_outcome_that_a_hold_has_shown_holds_nothing_in_the_next_turn,
    the_unsaved_end_of_a_turn_holds_the_next,
    a_dropped_turn_still_holds_after_a_turn_of_other_calls,
    a_rewound_transcript_rewinds_what_was_seen,
    a_dropped_turn_holds_nothing_once_the_window_has_closed,
    a_dropped_turns_call_that_still_runs_is_waited_for,
    identical_calls_of_one_step_each_run_once,
    a_result_that_is_left_out_of_its_step_is_not_seen,
    a_discarded_result_is_not_in_its_stamp,
    a_doubt_is_not_sent_again_however_often_it_is_saved,
    a_model_decides_on_a_doubt_that_its_transcript_has,
    a_tool_that_is_never_held_still_tells_a_repeat_from_a_retry,
    a_stamp_does_not_lift_a_block,
    stamps_carry_a_keys_rounds,
    a_stamp_from_elsewhere_counts_for_nothing,
    a_damaged_stamp_turns_a_replay_into_a_hold,
    a_turn_that_has_lost_track_of_its_results_holds_a_repeat_and_then_runs_it,
    an_undoing_that_may_be_new_is_held_after_a_damaged_stamp,
    a_lanes_booking_is_undone_by_a_parent_that_has_undone_its_own,
    stamps_and_a_turn_meet_each_others_calls,
    stamped_turns_leave_nothing_to_list_or_to_keep,
);

mod a_stamp_stays_short_through_ten_thousand_calls {
    on_store!(memory, a_stamp_stays_short_through_ten_thousand_calls);
}

const MEMO: &str = "March rent";
const REWORDED: &str = "Rent for March";

async fn a_second_charge_runs_when_another_process_resumes_the_turn(world: World) -> Result<()> {
    let (api, mut transcript) = (&world.api, Transcript::default());
    assert_eq!(transcript.save(&world.worker(), 1, charge(api, 40)).await?, 1);
    for _delivery in 0..2 {
        assert_eq!(transcript.lose(&world.worker(), 1, charge(api, 40)).await?, 2);
    }
    Ok(())
}

async fn a_discarded_result_is_not_in_its_stamp(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let step = worker.step_after("chat", "1", Vec::<Stamp>::new())?;
    step.call("call_1", charge(api, 40)).await?;
    step.discard("call_1");
    let step = worker.step_after("chat", "1", step.stamp("call_1"))?;
    assert_eq!((step.call("call_2", charge(api, 40)).await?, api.count()), (1, 1));
    Ok(())
}

async fn a_turn_that_saved_nothing_replays_under_its_own_id(world: World) -> Result<()> {
    let (api, mut transcript) = (&world.api, Transcript::default());
    transcript.lose(&world.worker(), 1, pay_rent(api, MEMO)).await?;
    assert_held_by(transcript.lose(&world.worker(), 1, pay_rent(api, REWORDED)).await, &[MEMO]);
    assert_eq!(transcript.save(&world.worker(), 1, pay_rent(api, MEMO)).await?, 1);
    assert_eq!(transcript.save(&world.worker(), 1, pay_rent(api, "April rent")).await?, 2);
    Ok(())
}

async fn a_turn_that_saved_nothing_holds_its_retry_under_a_new_id(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.lose(&worker, 1, pay_rent(api, MEMO)).await?;
    assert_held_by(transcript.lose(&worker, 2, pay_rent(api, MEMO)).await, &[MEMO]);
    let hold = assert_held_by(transcript.save(&worker, 3, pay_rent(api, REWORDED)).await, &[MEMO]);
    assert!(!hold.to_string().contains("acknowledge"), "{hold}");
    assert_eq!(api.count(), 1);

    assert_eq!(transcript.save(&worker, 3, pay_rent(api, "April rent")).await?, 2);
    assert_eq!(transcript.save(&worker, 4, pay_rent(api, "May rent")).await?, 3);
    Ok(())
}

async fn the_last_stamp_is_enough_for_a_repeat_of_any_earlier_call(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let mut transcript = Transcript::default();
        for (serial, cents) in (1..).zip([40, 50, 40, 40, 60, 40, 50, 40, 40, 40]) {
            assert_eq!(transcript.save(&worker, 1, charge(api, cents)).await?, serial);
        }
    }
    Ok(())
}

async fn a_saved_turn_holds_nothing_in_the_next(world: World) -> Result<()> {
    let (api, mut transcript) = (&world.api, Transcript::default());
    for (turn, memo) in (1..).zip([MEMO, MEMO, REWORDED, MEMO]) {
        assert_eq!(transcript.save(&world.worker(), turn, pay_rent(api, memo)).await?, turn);
    }
    Ok(())
}

async fn an_outcome_that_a_hold_has_shown_holds_nothing_in_the_next_turn(
    world: World,
) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    api.lose_next_reply();
    assert!(transcript.lose(&worker, 1, pay_rent(api, MEMO)).await.is_err());
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    assert_held_by(transcript.save(&worker, 1, pay_rent(api, REWORDED)).await, &[MEMO]);
    assert_eq!(transcript.save(&worker, 2, pay_rent(api, MEMO)).await?, 2);
    Ok(())
}

async fn the_unsaved_end_of_a_turn_holds_the_next(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.save(&worker, 1, pay_rent(api, "Deposit")).await?;
    transcript.lose(&worker, 1, pay_rent(api, MEMO)).await?;
    assert_held_by(transcript.save(&worker, 2, pay_rent(api, REWORDED)).await, &[MEMO]);
    assert_eq!(transcript.save(&worker, 3, pay_rent(api, "Deposit")).await?, 3);
    Ok(())
}

async fn a_dropped_turn_still_holds_after_a_turn_of_other_calls(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    let mut dropped = transcript.clone();
    dropped.save(&worker, 1, pay_rent(api, MEMO)).await?;
    dropped.save(&worker, 1, pay_rent(api, "Deposit")).await?;
    for turn in [2, 3] {
        transcript.save(&worker, turn, charge(api, 40)).await?;
    }
    let hold = refusal(transcript.save(&worker, 4, pay_rent(api, REWORDED)).await);
    assert_matches!(hold, Error::Held(it) if it.records.len() == 2);
    Ok(())
}

async fn a_rewound_transcript_rewinds_what_was_seen(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.save(&worker, 1, pay_rent(api, "Deposit")).await?;
    let earlier = transcript.clone();
    transcript.save(&worker, 1, pay_rent(api, MEMO)).await?;
    transcript.save(&worker, 2, charge(api, 40)).await?;

    assert_eq!(earlier.lose(&worker, 1, pay_rent(api, MEMO)).await?, 2);
    assert_held_by(earlier.lose(&worker, 3, pay_rent(api, MEMO)).await, &[MEMO]);
    assert_matches!(refusal(earlier.lose(&worker, 3, charge(api, 41)).await), Error::Held(_));
    Ok(())
}

async fn a_dropped_turn_holds_nothing_once_the_window_has_closed(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.lose(&worker, 1, pay_rent(api, MEMO)).await?;
    world.clock.advance(HOUR);
    assert_eq!(transcript.save(&worker, 2, pay_rent(api, REWORDED)).await?, 2);
    Ok(())
}

/// Makes `charge(40)` under each id at once, and gives the serials in order, and the stamps.
async fn charge_under(
    api: &Service,
    step: &idem::Step,
    ids: &[&str],
) -> Result<(Vec<usize>, Vec<Stamp>)> {
    let calls = ids.iter().map(|id| step.call(id, charge(api, 40)));
    let mut serials = futures_util::future::try_join_all(calls).await?;
    serials.sort_unstable();
    Ok((serials, ids.iter().filter_map(|id| step.stamp(id)).collect()))
}

async fn identical_calls_of_one_step_each_run_once(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let mut stamps = Vec::new();
        for expected in [vec![1, 2, 3], vec![4, 5], vec![6, 7, 8]] {
            let step = worker.step_after("conversation-1", "message-1", &stamps)?;
            let serials;
            (serials, stamps) =
                charge_under(api, &step, &["a", "b", "c"][..expected.len()]).await?;
            assert_eq!(serials, expected);
        }
    }
    Ok(())
}

async fn a_result_that_is_left_out_of_its_step_is_not_seen(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let step = Transcript::default().step(&worker, 1);
    for id in ["a", "b", "c", "d"] {
        step.call(id, charge(api, 40)).await?;
    }
    let mut transcript =
        Transcript(["a", "b", "d"].map(|id| step.stamp(id).unwrap().to_string()).into());
    assert_eq!(transcript.save(&worker, 1, charge(api, 40)).await?, 3);
    assert_eq!(transcript.save(&worker, 1, charge(api, 40)).await?, 5);
    Ok(())
}

async fn a_doubt_is_not_sent_again_however_often_it_is_saved(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    api.lose_next_reply();
    assert!(transcript.save(&worker, 1, pay_rent(api, MEMO)).await.is_err());
    assert_held_by(transcript.lose(&worker, 1, pay_rent(api, REWORDED)).await, &[MEMO]);
    for turn in [1, 1, 2, 2] {
        assert_matches!(
            refusal(transcript.save(&worker, turn, pay_rent(api, MEMO)).await),
            Error::Unknown(_)
        );
    }
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    assert_eq!(transcript.save(&worker, 2, pay_rent(api, MEMO)).await?, 1);
    assert_eq!(transcript.save(&worker, 2, pay_rent(api, MEMO)).await?, 2);
    assert_eq!(transcript.save(&worker, 3, pay_rent(api, MEMO)).await?, 3);
    Ok(())
}

async fn a_model_decides_on_a_doubt_that_its_transcript_has(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    let ping = || {
        idem::call(Key::step("ping", ()).unwrap())
            .on_unknown(OnUnknown::AskModel)
            .run(async || api.perform("ping").await)
    };
    api.lose_next_reply();
    assert!(transcript.save(&worker, 1, ping()).await.is_err());
    assert_matches!(refusal(transcript.lose(&worker, 1, ping()).await), Error::Unknown(_));
    assert_matches!(refusal(transcript.save(&worker, 1, ping()).await), Error::Unknown(_));
    assert_eq!(transcript.save(&worker, 1, ping()).await?.value, 2);
    Ok(())
}

async fn click(api: &Service, replan: Replan) -> ToolResult {
    Ok(idem::call(Key::step("click", ())?)
        .replan(replan)
        .run(async || api.perform("click").await)
        .await?
        .value)
}

async fn a_tool_that_is_never_held_still_tells_a_repeat_from_a_retry(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    for serial in 1..=3 {
        assert_eq!(transcript.lose(&worker, 1, click(api, Replan::Run)).await?, serial);
        assert_eq!(transcript.save(&worker, 1, click(api, Replan::Run)).await?, serial);
    }
    Ok(())
}

async fn a_stamp_does_not_lift_a_block(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.save(&worker, 1, click(api, Replan::Block)).await?;
    for _insisting in 0..2 {
        assert_matches!(refusal(transcript.save(&worker, 1, click(api, Replan::Block)).await), Error::Held(it) if it.blocked);
    }
    let step = transcript.step(&worker, 1);
    step.turn().release(worker.only_record().await.key());
    assert_eq!(step.scope(click(api, Replan::Block)).await?, 2);
    Ok(())
}

async fn stamps_carry_a_keys_rounds(world: World) -> Result<()> {
    #[idempotent(classify = sort_error)]
    async fn rent(#[idem(skip)] api: &Service, #[idem(key)] car: &str) -> ToolResult {
        api.perform(format!("rent {car}")).await
    }
    #[idempotent(undoes = "rent")]
    async fn give_back(#[idem(skip)] api: &Service, #[idem(key)] car: &str) -> ToolResult {
        api.perform(format!("return {car}")).await
    }

    let (worker, api) = (world.worker(), &world.api);
    for delivery in 0..2 {
        let mut transcript = Transcript::default();
        assert_eq!(transcript.save(&worker, 1, give_back(api, "van")).await?, 1);
        for serial in [2, 4] {
            assert_eq!(transcript.save(&worker, 1, rent(api, "van")).await?, serial);
            assert_eq!(transcript.save(&worker, 1, give_back(api, "van")).await?, serial + 1);
        }
        if delivery == 0 {
            api.refuse_next(ToolError::Refused);
        }
        assert!(transcript.save(&worker, 1, rent(api, "van")).await.is_err());
        assert_eq!(transcript.save(&worker, 1, rent(api, "van")).await?, 6);
    }
    Ok(())
}

async fn a_stamp_from_elsewhere_counts_for_nothing(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let other = worker.namespace(format!("{}-other", world.namespace))?;
    let mut stamps = vec![String::new()];
    for (ledger, conversation) in [(&other, "conversation-1"), (&*worker, "conversation-2")] {
        let step = ledger.step_after(conversation, "message-1", [""; 0])?;
        step.call("call_1", charge(api, 40)).await?;
        stamps.push(step.stamp("call_1").unwrap().to_string());
    }
    for _delivery in 0..2 {
        assert_eq!(Transcript(stamps.clone()).lose(&worker, 1, charge(api, 40)).await?, 3);
    }
    Ok(())
}

async fn a_damaged_stamp_turns_a_replay_into_a_hold(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.save(&worker, 1, pay_rent(api, MEMO)).await?;
    let stamp = transcript.0.remove(0);
    let flipped = (0..stamp.len()).map(|at| {
        let other = if &stamp[at..=at] == "A" { "B" } else { "A" };
        format!("{}{other}{}", &stamp[..at], &stamp[at + 1..])
    });
    for damaged in flipped.chain([stamp[..stamp.len() - 1].to_owned(), "null".to_owned()]) {
        transcript = Transcript(vec![damaged]);
        assert_held_by(transcript.save(&worker, 1, pay_rent(api, MEMO)).await, &[MEMO]);
    }
    assert_eq!(transcript.save(&worker, 1, pay_rent(api, MEMO)).await?, 2);
    Ok(())
}

async fn stamps_and_a_turn_meet_each_others_calls(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    worker.step().scope(pay_rent(api, MEMO)).await?;
    assert_held_by(transcript.lose(&worker, 1, pay_rent(api, REWORDED)).await, &[MEMO]);
    assert_eq!(transcript.save(&worker, 1, pay_rent(api, MEMO)).await?, 1);
    assert_eq!(transcript.save(&worker, 1, pay_rent(api, MEMO)).await?, 2);

    let turn = worker.attempt();
    assert_eq!(
        [shown(&turn, pay_rent(api, MEMO)).await?, shown(&turn, pay_rent(api, MEMO)).await?],
        [1, 2]
    );
    assert!(turn.step().stamp("call_1").is_none());
    Ok(())
}

async fn stamped_turns_leave_nothing_to_list_or_to_keep(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    assert!(transcript.step(&worker, 1).stamp("a_read").is_none());
    transcript.save(&worker, 1, charge(api, 40)).await?;
    assert_eq!(transcript.step(&worker, 2).stamp("a_read").unwrap().to_string(), transcript.0[0]);
    assert_eq!(
        worker.recap("conversation-1", "message-1").await?.ran,
        [worker.only_record().await]
    );

    worker.erase("conversation-1").await?;
    let mut everything = idem::Query::default();
    everything.pins = true;
    assert!(worker.records(everything).await?.items.is_empty());
    Ok(())
}

async fn a_dropped_turns_call_that_still_runs_is_waited_for(world: World) -> Result<()> {
    let (first, second, api, transcript) =
        (world.worker(), world.worker(), &world.api, Transcript::default());
    let mut bank = api.pause_next(Moment::BeforeEffect);
    let retry = async {
        bank.reached().await;
        let release = async {
            until(async || second.link.commands() >= 3).await;
            bank.open();
        };
        tokio::join!(transcript.lose(&second, 2, pay_rent(api, REWORDED)), release).0
    };
    let (dropped, retry) = tokio::join!(transcript.lose(&first, 1, pay_rent(api, MEMO)), retry);
    assert_held_by(retry, &[MEMO]);
    assert_eq!((dropped?, api.count()), (1, 1));
    Ok(())
}

/// Turns of ten calls of five tools, a minute apart. One step in fifty is lost and made again. One turn
/// in a hundred is dropped whole, and the quarter of an hour after that is measured apart.
async fn a_stamp_stays_short_through_ten_thousand_calls(world: World) -> Result<()> {
    let (worker, mut transcript, mut random) =
        (world.worker(), Transcript::default(), fastrand::Rng::with_seed(7));
    let [mut ordinary, mut after_a_drop] = [0; 2];
    for turn in 1..=1000 {
        let before = transcript.clone();
        for _call in 0..10 {
            let key = Key::step(format!("tool-{}", random.u8(..5)), random.u8(..3))?;
            let call = || idem::run(key.clone(), async || Ok::<_, Error>(()));
            if random.u8(..50) == 0 {
                let _ = transcript.lose(&worker, turn, call()).await;
            }
            let _ = transcript.save(&worker, turn, call()).await;
            let longest = if turn > 100 && (1..=15).contains(&(turn % 100)) {
                &mut after_a_drop
            } else {
                &mut ordinary
            };
            *longest = transcript.0[0].len().max(*longest);
        }
        if turn % 100 == 0 {
            transcript = before;
        }
        world.clock.advance(HOUR / 60);
    }
    assert!(
        ordinary < 200 && (ordinary..400).contains(&after_a_drop),
        "{ordinary}, {after_a_drop}"
    );
    Ok(())
}

async fn a_turn_that_has_lost_track_of_its_results_holds_a_repeat_and_then_runs_it(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for (turn, is_damaged) in [(1, true), (3, false)] {
        let (mut transcript, cents) = (Transcript::default(), turn as u64);
        world.clock.advance(DAY);
        let first = transcript.save(&worker, turn, charge(api, cents)).await?;
        if is_damaged {
            transcript.0[0].pop();
        }
        transcript.save(&worker, turn + usize::from(!is_damaged), pay_rent(api, MEMO)).await?;
        let held = transcript.save(&worker, turn, charge(api, cents)).await;
        assert!(matches!(held, Err(ToolError::Idem(Error::Held(_)))), "{held:?}");
        assert_eq!(transcript.save(&worker, turn, charge(api, cents)).await?, first + 2);
    }
    Ok(())
}

#[idempotent]
async fn hire(#[idem(skip)] api: &Service, #[idem(key)] van: &str) -> ToolResult {
    api.perform(format!("hire {van}")).await
}

#[idempotent(undoes = "hire")]
async fn unhire(#[idem(skip)] api: &Service, #[idem(key)] van: &str) -> ToolResult {
    api.perform(format!("unhire {van}")).await
}

async fn an_undoing_that_may_be_new_is_held_after_a_damaged_stamp(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    transcript.save(&worker, 1, hire(api, "V1")).await?;
    transcript.save(&worker, 1, unhire(api, "V1")).await?;
    transcript.save(&worker, 1, hire(api, "V1")).await?;
    transcript.0[0].pop();
    let held = transcript.save(&worker, 1, unhire(api, "V1")).await;
    assert!(matches!(held, Err(ToolError::Idem(Error::Held(_)))), "{held:?}");
    for _delivery in 0..2 {
        transcript.lose(&worker, 1, unhire(api, "V1")).await.ok();
        assert_eq!(api.count(), 4);
    }
    Ok(())
}

async fn a_lanes_booking_is_undone_by_a_parent_that_has_undone_its_own(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let mut parent = Transcript::default();
        parent.save(&worker, 1, hire(api, "V1")).await?;
        assert_eq!(parent.save(&worker, 1, unhire(api, "V1")).await?, 2);
        Transcript::default().step(&worker, 1).lane("helper")?.scope(hire(api, "V1")).await?;
        parent.save(&worker, 1, unhire(api, "V1")).await?;
        assert_eq!(api.count(), 4);
    }
    Ok(())
}
