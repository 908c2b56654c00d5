//! Input at a limit works, and input past it is refused before anything runs.

use idem::{Error, Key, idempotent};
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::*;

on_every_store!(
    arguments_may_take_16_mib,
    arguments_and_results_may_nest_100_deep,
    names_may_take_1_kib_and_not_be_blank,
    a_number_that_is_not_finite_is_refused,
);

#[idempotent]
async fn upload(#[idem(skip)] api: &Service, body: impl Serialize) -> ToolResult {
    drop(body);
    api.perform("upload").await
}

#[track_caller]
fn assert_invalid(error: Error, phrases: &[&str]) {
    assert_matches!(error, Error::Invalid(_));
    assert_mentions(error, phrases);
}

async fn arguments_may_take_16_mib(world: World) -> Result<()> {
    let step = world.worker().step();
    let largest = "x".repeat((16 << 20) - r#"{"body":""}"#.len());
    let too_large = step.scope(upload(&world.api, format!("{largest}x"))).await;
    assert_invalid(refusal(too_large), &["16 MiB"]);
    assert_eq!(world.api.count(), 0);

    for _ in 0..2 {
        assert_eq!(step.scope(upload(&world.api, &largest)).await?, 1);
    }
    Ok(())
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

async fn arguments_and_results_may_nest_100_deep(world: World) -> Result<()> {
    let call = async |argument_depth, result_depth| {
        let key = Key::derive("c1", 1, "mirror", nested(argument_depth))?;
        let tool = async || world.api.perform("mirror").await.map(|_| nested(result_depth));
        world.worker().scope(idem::run(key, tool)).await
    };
    assert_invalid(refusal(call(101, 1).await), &["deeper than the limit of 100"]);
    assert_eq!(world.api.count(), 0);

    for _ in 0..2 {
        assert_eq!(call(100, 100).await?, nested(100));
    }
    assert_eq!(call(1, 101).await?, nested(101));
    assert_matches!(refusal(call(1, 101).await), Error::ResultUnavailable(_));
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn names_may_take_1_kib_and_not_be_blank(world: World) -> Result<()> {
    const NAMES: [&str; 6] =
        ["namespace", "conversation id", "turn id", "tool name", "label of `again`", "call id"];
    let worker = world.worker();
    let call = async |[namespace, conversation, turn, tool, label, call_id]: [&str; 6]| {
        let step = worker.namespace(namespace)?.turn(conversation, turn)?.step();
        let run = idem::run(Key::business(tool, 1)?, async || world.api.perform("run").await);
        step.call(call_id, idem::again(label, run)).await
    };
    let longest = format!("{:x<1024}", world.namespace);
    let too_long = format!("{longest}x");
    for (index, what) in NAMES.into_iter().enumerate() {
        let mut names = [longest.as_str(); 6];
        names[index] = &too_long;
        assert_invalid(refusal(call(names).await), &[what, "the limit is 1024"]);
        // A blank call id only means that the provider gave none.
        if what != "call id" {
            names[index] = " ";
            assert_invalid(refusal(call(names).await), &[what, "blank"]);
        }
    }
    assert_eq!(world.api.count(), 0);

    for _ in 0..2 {
        assert_eq!(call([longest.as_str(); 6]).await?, 1);
    }
    Ok(())
}

async fn a_number_that_is_not_finite_is_refused(world: World) -> Result<()> {
    let step = world.worker().step();
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let error = refusal(step.scope(upload(&world.api, number)).await);
        assert_invalid(error, &["`body`", "finite"]);
    }
    assert_eq!(world.api.count(), 0);
    Ok(())
}
