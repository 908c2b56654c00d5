//! Calls that do not reach their end, on a transaction that is committed all the same.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;

use anyhow::{Result, anyhow, bail};
use futures_util::FutureExt;
use idem::transaction::{Error, Returned};

use crate::clients::{Client, Tx};
use crate::shop::{NONE, Shop, guard, insert, key, refund, refusal};

/// Commits a write of the caller's on each side of `call`, which must leave no trace of `O1`.
async fn leaves_no_trace<C: Client>(call: impl AsyncFnOnce(&mut C::Tx<'_>)) -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let mut tx = client.begin().await?;
    insert(&mut tx, "before").await?;
    call(&mut tx).await;
    insert(&mut tx, "later").await?;
    tx.end().await?;
    assert_eq!(shop.refunds().await?, ["before", "later"]);
    assert!(!shop.refund("O1").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O1", "before", "later"]);
    Ok(())
}

async fn declined<C: Client>(tx: &mut C::Tx<'_>, order: &str) -> Result<Returned<()>> {
    let guard = guard();
    let call = guard.run(tx, key(order), async |tx| {
        insert(tx, "half").await?;
        bail!("declined")
    });
    call.await
}

/// Drops `future` at its `waits`th wait, unless it ends first.
async fn cancelled<T>(waits: u32, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut waited) = (pin!(future), 0);
    let poll = std::future::poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => {
            waited += 1;
            if waited == waits { Poll::Ready(None) } else { Poll::Pending }
        }
    });
    poll.await
}

pub async fn a_failed_closure_is_undone_though_its_caller_commits<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        assert_eq!(declined::<C>(tx, "O1").await.unwrap_err().to_string(), "declined");
    })
    .await
}

pub async fn a_failed_statement_leaves_the_transaction_usable<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        let write = async |tx: &mut C::Tx<'_>| {
            insert(tx, "half").await?;
            tx.sql("INSERT INTO refunds VALUES (NULL)").await
        };
        let error = guard().run(tx, key("O1"), write).await.unwrap_err();
        assert!(format!("{error:#}").to_lowercase().contains("null"), "{error:#}");
    })
    .await
}

pub async fn a_swallowed_error_is_no_success<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        let write = async |tx: &mut C::Tx<'_>| {
            insert(tx, "half").await?;
            Ok(tx.sql("INSERT INTO refunds VALUES (NULL)").await.is_ok())
        };
        let error = refusal(guard().run(tx, key("O1"), write).await);
        assert!(matches!(error, Error::Aborted(_)), "{error:?}");
    })
    .await
}

pub async fn a_panic_is_undone_though_its_caller_commits<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        let write = async |tx: &mut C::Tx<'_>| -> Result<()> {
            insert(tx, "half").await?;
            std::panic::resume_unwind(Box::new("a bug"))
        };
        assert!(AssertUnwindSafe(guard().run(tx, key("O1"), write)).catch_unwind().await.is_err());
    })
    .await
}

pub async fn a_result_that_cannot_be_stored_undoes_the_writes<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        let write = async |tx: &mut C::Tx<'_>| insert(tx, "half").await.map(|_| f64::NAN);
        let error = refusal(guard().run(tx, key("O1"), write).await);
        assert!(matches!(error, Error::Unstorable(..)), "{error:?}");
        assert!(error.to_string().contains("NaN"), "{error}");
    })
    .await
}

pub async fn a_key_inside_its_own_closure_is_refused<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        let write = async |tx: &mut C::Tx<'_>| Ok(refund::<C>(tx, "O1").await?.value);
        let error = refusal(guard().run(tx, key("O1"), write).await);
        assert!(matches!(error, Error::Unfinished(_)), "{error:?}");
    })
    .await
}

pub async fn an_outer_failure_undoes_everything_around_its_inner_calls<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| {
        let write = async |tx: &mut C::Tx<'_>| -> Result<()> {
            refund::<C>(tx, "O1").await?;
            assert!(declined::<C>(tx, "O2").await.is_err());
            cancelled(1, refund::<C>(tx, "O3")).await;
            insert(tx, "half").await?;
            bail!("out of stock")
        };
        let error = guard().run(tx, key("basket"), write).await.unwrap_err();
        assert_eq!(error.to_string(), "out of stock");
    })
    .await
}

/// Cancels a call once its closure has made its first write.
async fn cancel_half_way<C: Client>(tx: &mut C::Tx<'_>, order: &str) {
    let (guard, reached) = (guard(), tokio::sync::Notify::new());
    let call = guard.run(tx, key(order), async |tx| -> Result<()> {
        insert(tx, "half").await?;
        reached.notify_one();
        std::future::pending().await
    });
    tokio::select! {
        ended = call => panic!("the call ended with {ended:?}"),
        () = reached.notified() => {}
    }
}

pub async fn a_cancelled_closure_is_undone_though_its_caller_commits<C: Client>() -> Result<()> {
    leaves_no_trace::<C>(async |tx| cancel_half_way::<C>(tx, "O1").await).await
}

pub async fn a_call_that_is_cancelled_at_any_point_is_whole_or_absent<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    for waits in 1.. {
        shop.sql("DELETE FROM refunds; DELETE FROM idem_calls").await?;
        let mut client = shop.connect().await?;
        let mut tx = client.begin().await?;
        // This can leave a savepoint behind, which a wrong rollback would go back to.
        cancel_half_way::<C>(&mut tx, "O2").await;
        insert(&mut tx, "before").await?;

        let guard = guard();
        let call = guard.run(&mut tx, key("O1"), async |tx| {
            insert(tx, "O1").await?;
            tokio::task::yield_now().await;
            insert(tx, "O1 fee").await
        });
        let returned = cancelled(waits, call).await.transpose()?;
        insert(&mut tx, "later").await?;
        tx.end().await?;

        let left = shop.refunds().await?;
        let whole = shop.refund("O1").await?.replayed;
        let expected = &["O1", "O1 fee", "before", "later"][if whole { 0.. } else { 2.. }];
        assert_eq!(left, expected, "cancelled at wait {waits}");
        assert!(whole || returned.is_none());
        // How often a call waits depends on the threads, so go on past one that ends early.
        if returned.is_some() && waits > 20 {
            break;
        }
    }
    Ok(())
}

pub async fn a_commit_in_the_middle_of_a_call_is_loud<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let write = async |tx: &mut C::Tx<'_>| {
        insert(tx, "half").await?;
        tx.sql("COMMIT").await?;
        Err::<(), _>(anyhow!("declined"))
    };
    assert!(guard().run(&mut client.begin().await?, key("O1"), write).await.is_err());

    let error = refusal(shop.refund("O1").await);
    assert!(matches!(error, Error::Unfinished(_)) && !error.is_retryable(), "{error:?}");
    assert_eq!(shop.refunds().await?, ["half"]);

    let message = error.to_string();
    shop.sql("DELETE FROM refunds").await?;
    shop.sql(&message[message.find("DELETE").unwrap()..]).await?;
    assert!(!shop.refund("O1").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

pub async fn a_rollback_in_the_middle_of_a_call_is_no_success<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let write = async |tx: &mut C::Tx<'_>| {
        insert(tx, "half").await?;
        tx.sql("ROLLBACK").await
    };
    let error = refusal(guard().run(&mut client.begin().await?, key("O1"), write).await);
    assert!(matches!(error, Error::Ended(_)), "{error:?}");
    assert!(!shop.refund("O1").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

pub async fn a_transaction_that_has_ended_is_refused<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let mut tx = client.begin().await?;
    tx.sql("ROLLBACK").await?;
    for _ in 0..2 {
        let error = refusal(refund::<C>(&mut tx, "O1").await);
        assert!(matches!(error, Error::Ended(_)), "{error:?}");
    }
    assert_eq!(shop.refunds().await?, NONE);
    Ok(())
}
