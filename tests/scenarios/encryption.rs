//! Payloads are encrypted at rest, keys change, and some workers lack them.

use idem::store::{Refusal, StoreErrorKind};
use idem::{Error, Key, Partial, Query, Resolution, State, idempotent};
use serde_json::json;

use crate::support::*;

on_every_store!(
    the_store_has_no_payload_and_every_reader_with_the_key_has_them_all,
    a_missing_or_wrong_key_is_refused_and_runs_nothing,
    a_ledger_is_encrypted_and_then_changes_its_key_while_in_use,
    a_remainder_is_recognised_although_it_is_encrypted,
    a_search_reads_what_the_store_cannot,
    text_that_looks_encrypted_stays_text,
);

mod no_old_copy_stays_in_the_files {
    on_store!(sqlite, no_old_copy_stays_in_the_files);
}

const OLD: &str = "5f0c1e2d3b4a59687766554433221100aabbccddeeff00112233445566778899";
const NEW: &str = "c2VjcmV0LWtleS10aGF0LWlzLWxvbmctZW5vdWdoLTAxMjM0NTY3OA==";

fn with_key(world: &World, keys: &str) -> Worker {
    world.worker_with(options().encryption_key(keys))
}

fn is_final(_: &anyhow::Error) -> idem::Class {
    idem::Class::Failed
}

#[idempotent(classify = is_final)]
async fn write_letter(
    #[idem(skip)] api: &Service,
    #[idem(key)] to: &str,
    text: &str,
    #[idem(secret)] pin: u32,
) -> Result<String> {
    api.perform("letter").await.map_err(|error| anyhow::anyhow!("private: {error}"))?;
    Ok(format!("{to} got {text} with {pin}"))
}

#[track_caller]
fn assert_locked<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err().downcast::<Error>().unwrap();
    assert_matches!(error, Error::Store(it) if it.refusal() == Some(Refusal::EncryptionKey) && it.kind() == StoreErrorKind::Misconfigured);
    assert_mentions(error, &[cause, "IDEM_ENCRYPTION_KEY"]);
}

/// Puts `private` in each kind of payload.
async fn fill(worker: &Worker, api: &Service) -> Result<()> {
    for (to, bytes) in [("private-1", 1), ("private-2", 1500), ("private-3", 100_000)] {
        worker.step().scope(write_letter(api, to, &"private".repeat(bytes / 7 + 1), 4711)).await?;
    }
    api.refuse_next(ToolError::Declined);
    assert!(worker.scope(write_letter(api, "private-4", "private", 4711)).await.is_err());
    api.lose_next_reply();
    assert!(worker.step().scope(pay_rent(api, "rent")).await.is_err());
    assert_held_by(worker.step().scope(pay_rent(api, "private rent")).await, &["rent"]);
    worker.resolve_doubt("pay_rent", Resolution::done(77)?).await?;
    let asking = worker
        .call(Key::business("wire", "private-5")?)
        .approval(true)
        .run(async || api.perform("wire").await);
    let Error::AwaitingApproval(asked) = refusal(asking.await) else { panic!() };
    worker.deny(&asked, "on-call", "a private reason").await?;
    Ok(())
}

async fn assert_whole(worker: &Worker, api: &Service) -> Result<()> {
    for (to, bytes) in [("private-1", 1), ("private-2", 1500), ("private-3", 100_000)] {
        let text = "private".repeat(bytes / 7 + 1);
        assert_eq!(
            worker.scope(write_letter(api, to, &text, 4711)).await?,
            format!("{to} got {text} with 4711")
        );
    }
    assert_eq!(worker.step().scope(pay_rent(api, "rent")).await?, 77);
    let mut outlines = Query::default();
    outlines.outlines = true;
    let mut read = String::new();
    for record in worker.records(outlines).await?.items {
        read += &format!("{record} {:?}", worker.history(record.key()).await?);
    }
    let phrases = [
        "private: the card",
        "private rent",
        "denied the approval: a private reason",
        "private-5",
        "asked the provider",
    ];
    assert_mentions(&read, &phrases);
    assert_eq!(read.matches("privateprivate").count() > 10, !read.contains("idem:sealed"));
    assert_eq!(api.count(), 4);
    Ok(())
}

async fn the_store_has_no_payload_and_every_reader_with_the_key_has_them_all(
    world: World,
) -> Result<()> {
    fill(&with_key(&world, OLD), &world.api).await?;
    let stored = world.as_stored().await;
    assert!(!stored.contains("private") && !world.has_on_disk("private"), "{stored:.3000}");
    assert_whole(&with_key(&world, &format!(" {OLD}\r\n")), &world.api).await
}

async fn a_missing_or_wrong_key_is_refused_and_runs_nothing(world: World) -> Result<()> {
    let (keyless, keyed) = (world.worker(), with_key(&world, OLD));
    keyless.scope(write_letter(&world.api, "early", "private", 1)).await?;
    keyed.scope(write_letter(&world.api, "ada", "private", 1)).await?;
    let before = world.as_stored().await;
    for (worker, cause) in [
        (keyless, "no key was given"),
        (world.worker(), "no key was given"),
        (with_key(&world, NEW), "another key"),
    ] {
        for to in ["ada", "early", "bob"] {
            assert_locked(worker.scope(write_letter(&world.api, to, "private", 1)).await, cause);
        }
        assert_locked(
            worker
                .scope(refund(&world.api, "O7", 400))
                .await
                .map_err(|it| refusal::<()>(Err(it)).into()),
            cause,
        );
    }
    assert_locked(
        with_key(&world, NEW).records(Query::default()).await.map_err(Into::into),
        "another key",
    );
    assert_mentions(&world.worker().all_records().await[0], &[r#"with "[encrypted]" succeeded"#]);
    assert_eq!((world.as_stored().await, world.api.count()), (before, 2));

    for short in ["", "hunter2", &format!("{OLD},")] {
        let refused = idem::open_with("memory:", options().encryption_key(short)).unwrap_err();
        assert_mentions(refused, &["at least 32", "openssl rand"]);
    }
    Ok(())
}

async fn a_ledger_is_encrypted_and_then_changes_its_key_while_in_use(world: World) -> Result<()> {
    fill(&world.worker(), &world.api).await?;
    assert_mentions(world.worker().rekey(|_| ()).await.unwrap_err(), &["IDEM_ENCRYPTION_KEY"]);
    let (old, both) = (with_key(&world, OLD), with_key(&world, &format!("{NEW}, {OLD}")));
    assert_whole(&old, &world.api).await?;
    assert_eq!(old.rekey(|_| ()).await?, 6);
    let under_old = world.as_stored().await;
    assert!(!under_old.contains("private"));
    assert_whole(&both, &world.api).await?;

    let mut pause = world.api.pause_next(Moment::AfterEffect);
    let running = both.start(async |api| refund(&api, "O7", 400).await);
    pause.reached().await;
    with_key(&world, &format!("{NEW},{OLD}")).rekey(|_| ()).await?;
    let old_key = &under_old[under_old.rfind("idem:sealed:").unwrap()..][..20];
    assert!(!world.as_stored().await.contains(old_key));
    drop(pause);
    assert_eq!(running.await??, 5);
    assert_locked(
        old.scope(write_letter(&world.api, "private-1", "private", 4711)).await,
        "another key",
    );
    for worker in [both, with_key(&world, NEW)] {
        assert_eq!(worker.scope(refund(&world.api, "O7", 400)).await?, 5);
        assert_eq!(
            worker.scope(write_letter(&world.api, "private-1", "private", 4711)).await?,
            "private-1 got private with 4711"
        );
    }
    Ok(())
}

async fn a_remainder_is_recognised_although_it_is_encrypted(world: World) -> Result<()> {
    let worker = with_key(&world, OLD);
    let import = async |rows: &[u8]| {
        let key = Key::business("import", "batch-1")?
            .with_args(json!({"table": "users", "rows": rows}))?;
        worker.call(key).run(async || world.api.perform(format!("{rows:?}")).await).await
    };
    world.api.lose_next_reply();
    assert!(import(&[1, 2, 3]).await.is_err());
    worker
        .resolve_doubt("import", Resolution::Partly(Partial::new([1], json!({"rows": [2, 3]}))?))
        .await?;
    with_key(&world, OLD).rekey(|_| ()).await?;
    assert_matches!(refusal(import(&[3]).await), Error::Partly(it) if it.partial().is_some());
    assert_eq!(import(&[2, 3]).await?.value, 2);
    Ok(())
}

async fn a_search_reads_what_the_store_cannot(world: World) -> Result<()> {
    let worker = with_key(&world, OLD);
    for order in 0..12 {
        worker.scope(refund(&world.api, &format!("order-{}-{order}", order % 3), 400)).await?;
    }
    let mut query = Query::default();
    (query.text, query.limit, query.states) = (Some("ORDER-1".into()), Some(3), vec![State::Done]);
    assert_locked(
        world.worker().records(query.clone()).await.map_err(Into::into),
        "no key was given",
    );
    let first = worker.records(query.clone()).await?;
    query.cursor = first.cursor;
    let second = worker.records(query).await?;
    assert_eq!(
        (first.items.len(), first.more, second.items.len(), second.more),
        (3, true, 1, false)
    );
    assert_mentions(&second.items[0], &["order-1-1"]);
    Ok(())
}

async fn text_that_looks_encrypted_stays_text(world: World) -> Result<()> {
    let forged = json!({"idem:sealed": "idem:sealed:00000001:AAAA"});
    for (worker, order) in [(world.worker(), 1), (with_key(&world, OLD), 2)] {
        let key = Key::business("echo", order)?.with_args(&forged)?;
        for _retry in 0..2 {
            assert_eq!(
                worker.call(key.clone()).run(async || anyhow::Ok(forged.clone())).await?.value,
                forged
            );
        }
        let fail =
            || worker.call(Key::business("fail", order).unwrap()).classify(|_| idem::Class::Failed);
        assert!(fail().run(async || Err::<(), _>(anyhow::anyhow!("{forged} oh"))).await.is_err());
        assert_mentions(fail().run(async || anyhow::Ok(())).await.unwrap_err(), &["AAAA"]);
    }
    Ok(())
}

async fn no_old_copy_stays_in_the_files(world: World) -> Result<()> {
    let (worker, mut dice) = (world.worker(), fastrand::Rng::with_seed(75));
    for order in 0..600 {
        let text = "private ".repeat(dice.usize(1..40).pow(dice.u32(1..3)));
        let call = worker.call(Key::business("note", order)?.with_args(&text)?);
        call.run(async || anyhow::Ok(text.clone())).await?;
    }
    assert!(world.has_on_disk("private"));
    let keyed = with_key(&world, OLD);
    assert_eq!(keyed.rekey(|_| ()).await?, 600);
    assert!(!world.has_on_disk("private"));
    Ok(())
}
