//! One conversation, or one customer, is erased on request.

use idem::{Error, HistoryQuery, Key, Query};

use crate::support::*;

on_every_store!(
    a_long_conversation_is_erased_and_its_neighbours_are_not,
    erasing_removes_a_conversations_visits_to_anothers_business_key,
    one_customer_is_erased_by_business_key_and_no_call_of_theirs_runs_again,
    an_erased_refusal_does_not_give_its_provider_key_to_the_next_run,
);

mod no_old_copy_of_an_erased_key_stays_in_the_files {
    on_store!(sqlite, no_old_copy_of_an_erased_key_stays_in_the_files);
}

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

#[idem::idempotent(classify = sort_error)]
async fn subscribe(#[idem(skip)] api: &Service, #[idem(key)] customer: &str) -> ToolResult<String> {
    let key = Key::part("mail")?.with_args(customer)?;
    idem::call(key).classify(sort_error).run(async || api.perform("mail").await).await?;
    Ok(format!("welcome, {customer}"))
}

#[idem::idempotent(undoes = "subscribe")]
async fn unsubscribe(
    #[idem(skip)] api: &Service,
    #[idem(key)] customer: &str,
) -> ToolResult<String> {
    api.perform("leave").await.map(|_| format!("goodbye, {customer}"))
}

async fn one_customer_is_erased_by_business_key_and_no_call_of_theirs_runs_again(
    world: World,
) -> Result<()> {
    let (worker, api, ada) = (world.worker(), &world.api, "ada@example.com");
    shown(&worker.attempt_at(1), subscribe(api, ada)).await?;
    shown(&worker.attempt_at(2), subscribe(api, ada)).await?;
    shown(&worker.attempt_at(3), unsubscribe(api, ada)).await?;
    shown(&worker.attempt_at(4), subscribe(api, ada)).await?;
    for label in ["ticket-1", "ticket-2"] {
        worker.scope(idem::again(label, subscribe(api, ada))).await?;
    }
    worker.scope(subscribe(api, "bob@example.com")).await?;
    api.lose_next_reply();
    assert!(worker.scope(refund(api, ada, 400)).await.is_err());

    assert_eq!(worker.erase_key(&Key::business("subscribe", ada)?).await?.kept, 0);
    assert_eq!(worker.all_records().await.iter().filter(|it| it.is_tombstone()).count(), 4);
    assert_mentions(world.as_stored().await, &["goodbye, ada"]);
    assert_eq!(worker.erase_business_value(ada).await?.kept, 1);
    worker.resolve_doubt("refund", idem::Resolution::Done(None)).await?;
    assert_eq!(worker.erase_business_value(ada).await?.kept, 0);
    let stored = world.as_stored().await;
    assert!(
        !stored.contains("ada@")
            && !world.has_on_disk("welcome, ada")
            && stored.contains("welcome, bob"),
        "{stored}"
    );

    let effects = api.count();
    for turn in [1, 2, 4, 5] {
        assert!(worker.attempt_at(turn).step().scope(subscribe(api, ada)).await.is_err());
    }
    assert!(worker.attempt_at(3).step().scope(unsubscribe(api, ada)).await.is_err());
    assert!(worker.scope(idem::again("ticket-1", subscribe(api, ada))).await.is_err());
    assert_eq!(api.count(), effects);
    assert_mentions(worker.erase_key(&Key::step("note", 1)?).await.unwrap_err(), &["conversation"]);
    Ok(())
}

async fn no_old_copy_of_an_erased_key_stays_in_the_files(world: World) -> Result<()> {
    let (worker, mut dice) = (world.worker(), fastrand::Rng::with_seed(76));
    let mut calls = Vec::new();
    for order in 0..800 {
        let (customer, length) = (order % 20, dice.usize(1..30).pow(dice.u32(1..3)));
        let text = format!("<customer {customer}> ").repeat(length);
        let call =
            worker.call(Key::business(format!("tool-{}", order / 20), customer)?.with_args(&text)?);
        calls.push(call.run(async move || anyhow::Ok(text)));
    }
    // Side by side, so that rows grow in the middle of full pages.
    futures_util::future::try_join_all(calls).await?;
    for customer in 0..6 {
        assert!(world.has_on_disk(&format!("<customer {customer}>")));
        assert_eq!(worker.erase_business_value(customer).await?.tombstoned, 40);
        // After a slow rewrite, the next is put off.
        until(async || !world.has_on_disk(&format!("<customer {customer}>"))).await;
    }
    Ok(())
}

async fn an_erased_refusal_does_not_give_its_provider_key_to_the_next_run(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    for (order, error) in [("O1", ToolError::Refused), ("O2", ToolError::RateLimited)] {
        let key = Key::business("pay", order)?;
        let send =
            async || world.api.perform_with_key(order, idem::current()?.provider_key()).await;
        let pay = |turn| {
            worker
                .attempt_at(turn)
                .step()
                .scope(idem::call(key.clone()).classify(sort_error).run(send))
        };
        let retry_turn = if matches!(error, ToolError::Refused) { 2 } else { 1 };
        world.api.refuse_next(error);
        assert!(pay(1).await.is_err());
        worker.erase_key(&key).await?;
        pay(retry_turn).await?;
    }
    assert_eq!(std::collections::BTreeSet::from_iter(world.api.keys_received()).len(), 4);
    Ok(())
}
