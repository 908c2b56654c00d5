//! One conversation is erased on request.

use idem::{Error, HistoryQuery, Key, Query};

use crate::support::*;

on_every_store!(
    a_long_conversation_is_erased_and_its_neighbours_are_not,
    erasing_removes_a_conversations_visits_to_anothers_business_key,
);

mod erased_text_is_gone_from_the_files {
    on_store!(sqlite, erased_text_is_gone_from_the_files);
}

mod erased_text_is_gone_although_a_call_in_doubt_stays {
    on_store!(sqlite, erased_text_is_gone_although_a_call_in_doubt_stays);
}

/// Makes calls that have `text` in their arguments and results, and no effect.
async fn talk(ledger: &idem::Ledger, conversation: &str, calls: usize, text: &str) -> Result<()> {
    for turn in 0..calls {
        let note = ledger.call(Key::step("note", text)?).run(async || anyhow::Ok(text.to_owned()));
        shown(&ledger.turn(conversation, format!("message-{turn}"))?, note).await?;
    }
    Ok(())
}

async fn a_long_conversation_is_erased_and_its_neighbours_are_not(world: World) -> Result<()> {
    let worker = world.worker();
    let tenant = worker.namespace(format!("{}-tenant", world.namespace))?;
    talk(&worker, "conversation-1", 230, "private").await?;
    worker.step().scope(refund(&world.api, "O7", 400)).await?;
    talk(&worker, "conversation-2", 1, "neighbour").await?;
    talk(&tenant, "conversation-1", 1, "tenant").await?;

    assert_eq!(worker.erase("conversation-1").await?.kept, 0);
    assert_matches!(worker.all_records().await[..], [kept, refund]
        if kept.arguments().as_str() == "\"neighbour\"" && refund.is_tombstone());
    assert_eq!(worker.entries(HistoryQuery::default()).await?.items.len(), 2);
    assert_eq!(tenant.records(Query::default()).await?.items.len(), 1);

    let retry = worker.step().scope(refund(&world.api, "O7", 400)).await;
    assert_matches!(refusal(retry), Error::ResultUnavailable(_));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn erasing_removes_a_conversations_visits_to_anothers_business_key(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    for conversation in ["owner", "visitor"] {
        worker.turn(conversation, "message-1")?.step().scope(refund(&world.api, "O7", 400)).await?;
    }
    let key = worker.only_record().await.key();
    assert_eq!(worker.history(key).await?.len(), 3);

    worker.erase("visitor").await?;
    assert_matches!(worker.history(key).await?[..], [_, last]
        if last.origin.conversation.as_deref() == Some("owner"));
    assert_eq!(worker.scope(refund(&world.api, "O7", 400)).await?, 1);
    Ok(())
}

async fn assert_erased_from_disk(world: &World, worker: &Worker, kept: u64) -> Result<()> {
    let is_on_disk = |text| String::from_utf8_lossy(&world.bytes_on_disk()).contains(text);
    talk(worker, "conversation-1", 120, "a private remark").await?;
    let tag = worker.call(Key::business("tag", "a private remark")?).run(async || anyhow::Ok(()));
    worker.step().scope(tag).await?;
    talk(worker, "conversation-2", 1, "a neighbour's remark").await?;
    assert!(is_on_disk("a private remark"));

    let removed = worker.erase("conversation-1").await?;
    assert_eq!((removed.deleted, removed.tombstoned, removed.kept), (120, 1, kept));
    assert!(!is_on_disk("a private remark"));
    assert_eq!(is_on_disk("conversation-1"), kept > 0);
    assert!(is_on_disk("a neighbour's remark"));
    Ok(())
}

async fn erased_text_is_gone_from_the_files(world: World) -> Result<()> {
    assert_erased_from_disk(&world, &world.worker(), 0).await
}

async fn erased_text_is_gone_although_a_call_in_doubt_stays(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.lose_next_reply();
    assert!(worker.step().scope(charge(&world.api, 40)).await.is_err());
    assert_erased_from_disk(&world, &worker, 1).await
}
