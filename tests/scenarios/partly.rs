//! A bulk call dies halfway.

use idem::{Error, Partial, Resolution, Run, Verdict, idempotent};
use serde_json::json;

use crate::support::*;

on_every_store!(
    an_import_that_died_halfway_is_finished_by_one_call,
    a_step_keyed_import_takes_one_remainder_from_all_turns,
    rows_that_are_found_early_keep_the_whole_from_being_sent_again,
    a_refused_remainder_does_not_open_the_whole,
    an_operator_reopens_a_key_whose_remainder_is_refused,
    a_remainder_that_no_call_could_have_is_refused,
    a_step_keys_refused_remainder_does_not_open_the_whole_at_any_age,
);

const ROWS: [u8; 10] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
const REST: &[u8] = ROWS.split_at(6).1;

/// The provider takes six rows of a request, and then goes silent.
async fn send(api: &Service, rows: &[u8]) -> ToolResult {
    for row in rows.iter().take(6) {
        api.perform(row.to_string()).await?;
    }
    if rows.len() > 6 { Err(ToolError::LostReply) } else { Ok(rows.len()) }
}

async fn find_rows(api: &Service, run: &Run) -> ToolResult<Verdict<usize>> {
    let rows: Vec<u8> = run.arg("rows")?;
    let (done, left): (Vec<u8>, Vec<u8>) =
        rows.iter().partition(|row| api.effects().contains(&row.to_string()));
    Ok(Verdict::Partly(Partial::new(done, json!({"rows": left}))?))
}

#[idempotent(verify = find_rows, classify = sort_error, provider_dedupes = "1h")]
async fn import(#[idem(skip)] api: &Service, #[idem(key)] file: &str, rows: &[u8]) -> ToolResult {
    idem::current()?.provider_key();
    send(api, rows).await
}

#[idempotent(verify = find_rows, classify = sort_error)]
async fn insert(#[idem(skip)] api: &Service, table: &str, rows: &[u8]) -> ToolResult {
    send(api, rows).await
}

#[track_caller]
fn assert_rest_is_left(result: ToolResult) {
    let error = refusal(result);
    assert_mentions(&error, &["[7,8,9,10]"]);
    let Error::Partly(record) = error else { panic!("expected a partly done call, got {error:?}") };
    assert_eq!(record.partial().unwrap().done.as_str(), "[1,2,3,4,5,6]");
}

fn each_row_once() -> [String; 10] {
    ROWS.map(|row| row.to_string())
}

async fn an_import_that_died_halfway_is_finished_by_one_call(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = async |rows| worker.scope(import(api, "users.csv", rows)).await;
    assert!(call(&ROWS).await.is_err());
    world.clock.advance(SETTLE);
    for _retry in 0..2 {
        assert_rest_is_left(call(&ROWS).await);
        assert!(call(&ROWS[5..]).await.is_err());
        assert_eq!(call(REST).await?, 4);
    }
    assert_eq!(api.effects(), each_row_once());
    Ok(())
}

async fn a_step_keyed_import_takes_one_remainder_from_all_turns(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    assert!(shown(&worker.attempt(), insert(api, "users", &ROWS)).await.is_err());
    world.clock.advance(SETTLE);
    for turn in [2, 1, 2, 3] {
        let turn = worker.attempt_at(turn);
        assert_rest_is_left(shown(&turn, insert(api, "users", &ROWS)).await);
        assert_rest_is_left(shown(&turn, insert(api, "users", &ROWS)).await);
        assert_eq!(shown(&turn, insert(api, "users", REST)).await?, 4);
    }
    assert_eq!(api.effects(), each_row_once());
    Ok(())
}

async fn rows_that_are_found_early_keep_the_whole_from_being_sent_again(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    assert!(worker.scope(import(api, "users.csv", &ROWS)).await.is_err());
    let early = refusal(worker.scope(import(api, "users.csv", &ROWS)).await);
    assert_matches!(early, Error::Unknown(doubt) if doubt.ask_again_in == Some(SETTLE));
    assert_eq!(api.count(), 6);
    Ok(())
}

async fn a_refused_remainder_does_not_open_the_whole(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = async |rows| worker.scope(import(api, "users.csv", rows)).await;
    assert!(call(&ROWS).await.is_err());
    let partial = Partial::new(&ROWS[..6], json!({"rows": REST}))?;
    worker.resolve_doubt("import", Resolution::Partly(partial)).await?;
    for error in [ToolError::Refused, ToolError::RateLimited, ToolError::RateLimited] {
        api.refuse_next(error);
        assert!(call(REST).await.is_err());
        assert_rest_is_left(call(&ROWS).await);
    }
    call(REST).await?;
    assert_eq!(api.effects(), each_row_once());
    Ok(())
}

async fn an_operator_reopens_a_key_whose_remainder_is_refused(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = async |rows| worker.scope(import(api, "users.csv", rows)).await;
    assert!(call(&ROWS).await.is_err());
    world.clock.advance(SETTLE);
    assert_rest_is_left(call(&ROWS).await);
    api.refuse_next(ToolError::Refused);
    assert!(call(REST).await.is_err());
    assert_rest_is_left(call(&REST[1..]).await);

    let latest = worker.latest(&idem::Key::business("import", "users.csv")?).await?.unwrap();
    worker.reopen(&latest, "on-call", "row 7 is malformed").await?;
    assert_eq!((call(&REST[1..]).await?, api.count()), (3, 9));
    Ok(())
}

async fn a_remainder_that_no_call_could_have_is_refused(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    assert!(worker.scope(import(api, "users.csv", &ROWS)).await.is_err());
    let before = worker.only_record().await;
    let remainders = [
        (json!({"row": [7]}), "`row`"),
        (json!({"file": "rest.csv"}), "`file`"),
        (json!([7]), "an object"),
        (json!({"rows": ROWS}), "the whole call"),
        (json!({}), "the whole call"),
    ];
    for (remainder, cause) in remainders {
        let partly = Resolution::Partly(Partial::new(6, remainder)?);
        assert_mentions(refusal(worker.resolve_doubt("import", partly).await), &[cause]);
    }
    assert_eq!(worker.only_record().await, before);
    Ok(())
}

async fn a_step_keys_refused_remainder_does_not_open_the_whole_at_any_age(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    assert!(shown(&worker.attempt(), insert(api, "users", &ROWS)).await.is_err());
    for (turn, error) in
        [(2, Some(ToolError::RateLimited)), (3, Some(ToolError::Refused)), (4, None)]
    {
        world.clock.advance(HOUR);
        let turn = worker.attempt_at(turn);
        assert_rest_is_left(shown(&turn, insert(api, "users", &ROWS)).await);
        let is_refused = error.map(|error| api.refuse_next(error)).is_some();
        assert_eq!(shown(&turn, insert(api, "users", REST)).await.is_err(), is_refused);
    }
    assert_eq!(api.effects(), each_row_once());
    Ok(())
}
