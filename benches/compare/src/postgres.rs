//! idem and the floor, each in a schema of its own on one Postgres server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_postgres::{Client, NoTls};

use crate::measure::{Contender, Pending, Sample, compare};
use crate::work::{Order, first_calls, result};

pub async fn run() -> Result<()> {
    let url =
        std::env::var("IDEM_TEST_POSTGRES").context("run this under scripts/with-postgres")?;
    let schema = format!("bench_{}", fastrand::u32(..));
    let ledger = idem::open(format!("{url}?schema={schema}"))?;
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    client
        .batch_execute(&format!(
            "SET search_path = {schema}; SET enable_seqscan = off;
             CREATE TABLE calls (key bytea PRIMARY KEY, arguments text, result text)"
        ))
        .await?;
    let client = Arc::new(client);

    for (count, title) in
        [(1, "Postgres, first call, 1 caller"), (64, "Postgres, first call, 64 callers")]
    {
        let client = Arc::clone(&client);
        let floor = move |span| -> Pending<Sample> {
            Box::pin(floor_calls(Arc::clone(&client), count, span))
        };
        let [business, step, fresh] = first_calls(&ledger, count);
        compare(title, &[business, step, fresh, Contender("floor", Box::new(floor))]).await?;
    }
    drop(ledger);
    Ok(client.batch_execute(&format!("DROP SCHEMA {schema} CASCADE")).await?)
}

/// One prepared insert and one prepared update, each a transaction, for `batch` calls at a time.
async fn floor_calls(client: Arc<Client>, batch: usize, span: Duration) -> Result<Sample> {
    let insert = client
        .prepare("INSERT INTO calls (key, arguments) SELECT * FROM unnest($1::bytea[], $2::text[])")
        .await?;
    let update = "UPDATE calls SET result = new.result FROM unnest($1::bytea[], $2::text[]) AS new (key, result)
                  WHERE calls.key = new.key";
    let update = client.prepare(update).await?;
    let (arguments, results) = (vec![Order::random().json(); batch], vec![result(); batch]);
    let (started, mut latencies) = (Instant::now(), Vec::new());
    while started.elapsed() < span {
        let before = Instant::now();
        let keys: Vec<Vec<u8>> =
            (0..batch).map(|_| (0..32).map(|_| fastrand::u8(..)).collect()).collect();
        client.execute(&insert, &[&keys, &arguments]).await?;
        client.execute(&update, &[&keys, &results]).await?;
        latencies.extend(std::iter::repeat_n(before.elapsed(), batch));
    }
    Ok(Sample { latencies, elapsed: started.elapsed() })
}
