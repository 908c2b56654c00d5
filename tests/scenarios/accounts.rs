//! What calls leave behind: receipts and history, and never a secret.

use idem::store::{Clock, StoreErrorKind};
use idem::{Error, Event, Outcome, Run, State, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    the_history_says_who_did_what_and_when,
    every_call_leaves_a_receipt_on_its_step_and_with_the_observer,
    a_secret_is_never_stored_or_given_to_verify,
    a_secret_still_counts_in_a_calls_identity,
);

async fn the_history_says_who_did_what_and_when(world: World) -> Result<()> {
    let [a, b] = ["a", "b"].map(|name| world.worker_with(options().worker(name)));
    let start = world.clock.now();
    a.step().call("call_1", refund(&world.api, "O7", 400)).await?;
    world.clock.advance(HOUR);
    b.step().call("call_2", refund(&world.api, "O7", 400)).await?;
    refusal(b.step().call("call_3", refund(&world.api, "O7", 4000)).await);

    let history = b.history(a.receipts()[0].key).await?;
    let lines = history.iter().map(|entry| {
        let (worker, call_id) = (entry.origin.worker.as_deref(), entry.origin.call_id.as_deref());
        let hour = entry.at.since(start).unwrap().as_secs() / HOUR.as_secs();
        (hour, entry.event, entry.state, worker.unwrap(), call_id.unwrap())
    });
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            (0, Event::Claimed, State::Pending, "a", "call_1"),
            (0, Event::Settled, State::Done, "a", "call_1"),
            (1, Event::Replayed, State::Done, "b", "call_2"),
            (1, Event::Conflict, State::Done, "b", "call_3"),
        ]
    );
    let record = b.only_record().await;
    assert_eq!((record.tool(), record.runs(), record.replays()), ("refund", 1, 1));
    Ok(())
}

async fn every_call_leaves_a_receipt_on_its_step_and_with_the_observer(world: World) -> Result<()> {
    use Outcome::*;

    let worker = world.worker();
    let step = worker.step();
    let call = async |order, cents| step.call("call_1", refund(&world.api, order, cents)).await;
    call("O7", 400).await?;
    call("O7", 400).await?;
    let conflict = refusal(call("O7", 4000).await);
    world.api.lose_next_reply();
    assert!(call("O8", 400).await.is_err() && call("O8", 400).await.is_err());
    worker.link.fail(StoreErrorKind::Unavailable);
    refusal(call("O9", 400).await);

    assert_eq!(outcomes(&step), [Ran, Replayed, Conflict, Errored, Unknown, Refused]);
    assert_eq!(worker.outcomes(), outcomes(&step));
    let receipt = &step.receipts()[2];
    assert_eq!((receipt.tool.as_str(), receipt.key), ("refund", conflict.record().unwrap().key()));
    assert_eq!(receipt.origin.conversation.as_deref(), Some("conversation-1"));
    assert_eq!(receipt.origin.turn.as_deref(), Some("message-1"));
    assert_eq!(receipt.origin.call_id.as_deref(), Some("call_1"));
    assert_matches!(receipt.error, Some(Error::Conflict(_)));
    Ok(())
}

const CARD: &str = "4000-0566-5566-5556";

#[idempotent(verify = find_card)]
async fn save_card(
    #[idem(skip)] api: &Service,
    #[idem(key)] customer: &str,
    #[idem(secret)] number: &str,
) -> Result<usize, String> {
    let saved = api.perform(format!("card for {customer}")).await;
    saved.map_err(|error| format!("saving {number}: {error}"))
}

async fn find_card(_: &Service, first: &Run) -> Result<Verdict<usize>, String> {
    Err(format!("cannot look for {}", first.arg::<String>("number")?))
}

async fn a_secret_is_never_stored_or_given_to_verify(world: World) -> Result<()> {
    let worker = world.worker();
    let call = || worker.scope(save_card(&world.api, "c1", CARD));
    world.api.lose_next_reply();
    assert_mentions(call().await.unwrap_err(), &[CARD]);
    let retry = call().await.unwrap_err();

    let record = worker.only_record().await;
    let history = serde_json::to_string(&worker.history(record.key()).await?)?;
    assert_eq!(record.arguments().as_str(), r#"{"customer":"c1","number":"[secret]"}"#);
    assert_mentions(&history, &["saving [secret]", "is secret and was not stored"]);
    let on_disk = String::from_utf8_lossy(&world.bytes_on_disk()).into_owned();
    for text in [retry, record.encode()?, history, format!("{:?}", worker.receipts()), on_disk] {
        assert!(!text.contains(CARD));
    }
    Ok(())
}

async fn a_secret_still_counts_in_a_calls_identity(world: World) -> Result<()> {
    let worker = world.worker();
    let call = |number| worker.scope(save_card(&world.api, "c1", number));
    assert_eq!((call(CARD).await, call(CARD).await), (Ok(1), Ok(1)));
    assert_mentions(call("4111-1111-1111-1111").await.unwrap_err(), &["a different `number`"]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}
