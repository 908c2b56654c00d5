//! Transactions that meet on one key.

use anyhow::Result;
use futures_util::future::try_join_all;
use idem::transaction::{Error, Returned, create_table};

use crate::clients::{Client, Tx};
use crate::shop::{Shop, refund, refusal};

/// What a rival gets, having asked while another transaction held the key and then ended.
async fn rival<C: Client>(
    shop: &Shop<C>,
    isolation: &'static str,
    first_commits: bool,
) -> Result<Result<Returned<String>>> {
    let mut client = shop.connect().await?;
    let mut first = client.begin().await?;
    refund::<C>(&mut first, "O1").await?;
    let (begun, has_begun) = tokio::sync::oneshot::channel();
    let rival = shop.spawn(async move |shop| {
        let mut client = shop.connect().await?;
        let mut tx = client.begin().await?;
        if C::IS_POSTGRES {
            tx.sql(&format!("SET TRANSACTION ISOLATION LEVEL {isolation}")).await?;
        }
        begun.send(()).unwrap();
        let returned = refund::<C>(&mut tx, "O1").await;
        tx.end().await?;
        Ok(returned)
    });
    has_begun.await?;
    if C::IS_POSTGRES {
        shop.until_someone_waits_for("transactionid").await?;
    }
    if first_commits {
        first.end().await?
    } else {
        first.abort().await?
    }
    rival.await
}

#[track_caller]
fn assert_contended(result: Result<Returned<String>>) {
    let error = refusal(result);
    assert!(matches!(error, Error::Contended(_)) && error.is_retryable(), "{error:?}");
    assert!(std::error::Error::source(&error).is_some());
}

pub async fn a_rival_waits_and_then_replays_or_runs<C: Client>() -> Result<()> {
    for first_commits in [true, false] {
        let shop = Shop::<C>::new().await?;
        assert_eq!(rival(&shop, "READ COMMITTED", first_commits).await??.replayed, first_commits);
        assert_eq!(shop.refunds().await?, ["O1"]);
    }
    Ok(())
}

pub async fn a_rival_with_a_snapshot_starts_again_or_runs<C: Client>() -> Result<()> {
    for isolation in ["REPEATABLE READ", "SERIALIZABLE"] {
        let shop = Shop::<C>::new().await?;
        assert_contended(rival(&shop, isolation, true).await?);
        let mut client = shop.connect().await?;
        let mut tx = client.begin().await?;
        tx.sql(&format!("SET TRANSACTION ISOLATION LEVEL {isolation}")).await?;
        assert!(refund::<C>(&mut tx, "O1").await?.replayed);
        tx.end().await?;
        assert_eq!(shop.refunds().await?, ["O1"]);

        let shop = Shop::<C>::new().await?;
        assert!(!rival(&shop, isolation, false).await??.replayed);
        assert_eq!(shop.refunds().await?, ["O1"]);
    }
    Ok(())
}

pub async fn a_deferred_transaction_that_has_read_starts_again<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let mut stale = client.begin().await?;
    stale.texts("SELECT name FROM refunds").await?;
    shop.refund("O1").await?;
    assert_contended(refund::<C>(&mut stale, "O1").await);
    stale.end().await?;
    assert!(refund::<C>(&mut client.begin().await?, "O1").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

pub async fn a_wait_that_runs_out_is_retryable<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let (mut client, mut impatient) = (shop.connect().await?, shop.connect().await?);
    let mut first = client.begin().await?;
    refund::<C>(&mut first, "O1").await?;
    let no_wait = if C::IS_POSTGRES { "SET lock_timeout = 1" } else { "PRAGMA busy_timeout = 0" };
    impatient.outside(no_wait).await?;
    let mut second = impatient.begin().await?;
    assert_contended(refund::<C>(&mut second, "O1").await);
    second.end().await?;
    first.end().await?;
    assert!(shop.refund("O1").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

pub async fn a_crowd_refunds_each_order_once<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let orders = || (10..30).map(|order| format!("O{order}")).collect::<Vec<_>>();
    let workers = (0..6).map(|seed| {
        shop.spawn(async move |shop| {
            let (mut client, mut random) = (shop.connect().await?, fastrand::Rng::with_seed(seed));
            let mut runs = 0;
            for order in orders() {
                while random.bool() {
                    let mut tx = client.begin().await?;
                    refund::<C>(&mut tx, &order).await?;
                    tx.abort().await?;
                }
                let mut tx = client.begin().await?;
                runs += usize::from(!refund::<C>(&mut tx, &order).await?.replayed);
                tx.end().await?;
            }
            Ok(runs)
        })
    });
    assert_eq!(try_join_all(workers).await?.iter().sum::<usize>(), orders().len());
    assert_eq!(shop.refunds().await?, orders());
    Ok(())
}

pub async fn processes_that_start_together_all_create_the_table<C: Client>() -> Result<()> {
    let shop = Shop::<C>::without_idem().await?;
    let mut client = shop.connect().await?;
    let mut first = client.begin().await?;
    create_table(&mut first).await?;
    let second = shop.spawn(async |shop| {
        let mut client = shop.connect().await?;
        let mut tx = client.begin().await?;
        create_table(&mut tx).await?;
        tx.end().await
    });
    if C::IS_POSTGRES {
        shop.until_someone_waits_for("advisory").await?;
    }
    first.end().await?;
    second.await?;
    assert!(!shop.refund("O1").await?.replayed);
    Ok(())
}

pub async fn creating_a_table_that_exists_waits_for_no_writer<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let (mut writer, mut starter) = (shop.connect().await?, shop.connect().await?);
    let mut open = writer.begin().await?;
    refund::<C>(&mut open, "O1").await?;
    starter.outside("SET lock_timeout = '10s'").await?;
    Ok(create_table(&mut starter.begin().await?).await?)
}
