//! Sub-agents and branches of one conversation.

use idem::{Error, Step};

use crate::support::*;

on_every_store!(
    two_sub_agents_each_order_one_part_however_often_the_turn_comes,
    each_branch_of_a_fork_sends_its_mail_once,
    a_lane_is_held_by_its_own_calls_alone,
    a_checkpoint_has_its_lanes,
    a_business_key_reaches_across_lanes,
    nested_lanes_do_not_run_together,
);

async fn two_sub_agents_each_order_one_part_however_often_the_turn_comes(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for step in [
        Transcript::default().step(&worker, 1),
        Transcript::default().step(&worker, 1),
        worker.step(),
    ] {
        let (left, right) = (step.lane("left")?, step.lane("right")?);
        let (left, right) = tokio::join!(left.scope(charge(api, 40)), right.scope(charge(api, 40)));
        assert_eq!((left? + right?, api.count()), (3, 2));
    }
    Ok(())
}

async fn each_branch_of_a_fork_sends_its_mail_once(world: World) -> Result<()> {
    let (worker, api, mut trunk) = (world.worker(), &world.api, Transcript::default());
    trunk.save(&worker, 1, charge(api, 40)).await?;
    for _delivery in 0..2 {
        for (serial, name) in [(2, "first"), (3, "second")] {
            let (step, mut branch) = (trunk.step(&worker, 1).lane(name)?, trunk.clone());
            assert_eq!(branch.save_in(&step, pay_rent(api, "mail")).await?, serial);
        }
    }
    assert_eq!(api.effects(), ["charge 40", "mail", "mail"]);
    Ok(())
}

async fn a_lane_is_held_by_its_own_calls_alone(world: World) -> Result<()> {
    let (worker, api, mut transcript) = (world.worker(), &world.api, Transcript::default());
    let lane =
        |transcript: &Transcript, turn, name| transcript.step(&worker, turn).lane(name).unwrap();
    api.lose_next_reply();
    assert!(lane(&transcript, 1, "left").scope(pay_rent(api, "March")).await.is_err());
    assert_eq!(transcript.lose(&worker, 1, pay_rent(api, "March")).await?, 2);
    assert_held_by(
        lane(&transcript, 2, "left").scope(pay_rent(api, "For March")).await,
        &["March"],
    );

    for serial in [3, 4] {
        let step = lane(&transcript, 1, "right");
        assert_eq!(transcript.save_in(&step, pay_rent(api, "March")).await?, serial);
    }
    // The lane's stamp says nothing of the calls outside it.
    assert_eq!(transcript.lose(&worker, 1, pay_rent(api, "March")).await?, 2);
    Ok(())
}

async fn a_checkpoint_has_its_lanes(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let mut turn = worker.attempt();
    for serial in 1..=3 {
        let lane = turn.step().lane("left")?;
        assert_eq!(lane.scope(charge(api, 40)).await?, serial);
        lane.acknowledge();
        turn = worker.resume(serde_json::from_str(&serde_json::to_string(&turn.checkpoint())?)?)?;
    }
    Ok(())
}

async fn a_business_key_reaches_across_lanes(world: World) -> Result<()> {
    let (step, api) = (world.worker().step(), &world.api);
    for name in ["left", "right"] {
        assert_eq!(step.lane(name)?.scope(refund(api, "O7", 40)).await?, 1);
    }
    Ok(())
}

async fn nested_lanes_do_not_run_together(world: World) -> Result<()> {
    let (step, api) = (world.worker().step(), &world.api);
    let paths: [&[&str]; 4] = [&["a", "b"], &["a/b"], &["a\\", "b"], &["b"]];
    for (serial, path) in (1..).zip(paths) {
        let lane = path.iter().try_fold(step.clone(), |outer: Step, name| outer.lane(name))?;
        assert_eq!(lane.scope(charge(api, 40)).await?, serial);
    }
    assert_matches!(step.lane(" "), Err(Error::Invalid(_)));
    Ok(())
}
