//! What only one library's own types can show: that a call can be spawned, or can block.

use std::time::Duration;

use anyhow::Result;
use idem::transaction::{create_table, create_table_blocking, expire_blocking};

use crate::clients::{Rusqlite, SqlxPostgres, SqlxSqlite, TokioPostgres};
use crate::shop::{Shop, guard, key};

const INSERT: &str = "INSERT INTO refunds VALUES ($1)";

#[tokio::test]
#[ignore = "needs scripts/with-postgres"]
async fn a_spawned_call_on_tokio_postgres_is_replayed_by_sqlx() -> Result<()> {
    let shop = Shop::<TokioPostgres>::new().await?;
    let mut client = shop.connect().await?.0;
    let first = tokio::spawn(async move {
        let (order, mut tx) = (String::from("O1"), client.transaction().await?);
        let guard = guard();
        let call = guard
            .run(&mut tx, key(&order), async |tx| anyhow::Ok(tx.execute(INSERT, &[&order]).await?));
        let returned = call.await?;
        tx.commit().await?;
        anyhow::Ok(returned)
    });
    assert!(!first.await??.replayed);

    let mut client = Shop::<SqlxPostgres>::at(shop.place.clone()).connect().await?.0;
    let retry = tokio::spawn(async move {
        let (order, mut tx) = (String::from("O1"), sqlx::Connection::begin(&mut client).await?);
        let guard = guard();
        let call = guard.run(&mut tx, key(&order), async |tx| {
            anyhow::Ok(sqlx::query(INSERT).bind(&order).execute(&mut **tx).await?.rows_affected())
        });
        let returned = call.await?;
        tx.commit().await?;
        anyhow::Ok(returned)
    });
    assert!(retry.await??.replayed);
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

#[tokio::test]
async fn a_spawned_call_on_an_sqlx_pool_is_replayed_by_a_blocking_one() -> Result<()> {
    let shop = Shop::<SqlxSqlite>::without_idem().await?;
    let pool = sqlx::SqlitePool::connect(&shop.place).await?;
    let first = tokio::spawn(async move {
        let (order, mut tx) = (String::from("O1"), pool.begin().await?);
        create_table(&mut tx).await?;
        let guard = guard();
        let call = guard.run(&mut tx, key(&order), async |tx| {
            let inner = guard.run(tx, key("inner"), async |tx| {
                anyhow::Ok(
                    sqlx::query(INSERT).bind(&order).execute(&mut **tx).await?.rows_affected(),
                )
            });
            anyhow::Ok(inner.await?.value)
        });
        let returned = call.await?;
        tx.commit().await?;
        anyhow::Ok(returned)
    });
    assert!(!first.await??.replayed);

    let mut connection = Shop::<Rusqlite>::at(shop.place.clone()).connect().await?.0;
    let mut tx = connection.transaction()?;
    create_table_blocking(&mut tx)?;
    for (order, replayed) in [("O1", true), ("O2", false)] {
        let returned = guard()
            .run_blocking(&mut tx, key(order), |tx| anyhow::Ok(tx.execute(INSERT, [order])?))?;
        assert_eq!((returned.value, returned.replayed), (1, replayed));
    }
    tx.execute("UPDATE idem_calls SET done_at = 0", [])?;
    assert_eq!(expire_blocking(&mut tx, Duration::from_hours(1), 10)?, 3);
    tx.commit()?;
    assert_eq!(shop.refunds().await?, ["O1", "O2"]);
    Ok(())
}
