//! A transaction that rolls back, or whose process is killed around its commit.

use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::clients::{Client, Rusqlite, SqlxPostgres, SqlxSqlite, TokioPostgres, Tx};
use crate::shop::{NONE, Shop, refund};

const ORDERS: u32 = 30;

struct Victim(Child, Lines<BufReader<ChildStdout>>);

impl Victim {
    fn start<C: Client>(shop: &Shop<C>, moment: &str) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["--exact", "crashes::victim", "--ignored", "--nocapture"])
            .envs([("CLIENT", C::NAME), ("PLACE", &shop.place), ("MOMENT", moment)])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self(child, lines))
    }

    async fn until(&mut self, said: &str) -> Result<()> {
        while !self.1.next_line().await?.context("the victim ended early")?.ends_with(said) {}
        Ok(())
    }

    async fn kill(mut self) -> Result<()> {
        self.0.kill().await?;
        #[cfg(unix)]
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&self.0.wait().await?), Some(9));
        Ok(())
    }
}

#[tokio::test]
#[ignore = "the child process of the tests that kill one"]
async fn victim() -> Result<()> {
    let Ok(client) = std::env::var("CLIENT") else { return Ok(()) };
    match client.as_str() {
        Rusqlite::NAME => await_the_kill::<Rusqlite>().await,
        SqlxSqlite::NAME => await_the_kill::<SqlxSqlite>().await,
        SqlxPostgres::NAME => await_the_kill::<SqlxPostgres>().await,
        _ => await_the_kill::<TokioPostgres>().await,
    }
}

fn stop() -> bool {
    println!("stopped");
    loop {
        std::thread::park();
    }
}

async fn await_the_kill<C: Client>() -> Result<()> {
    let moment = std::env::var("MOMENT")?;
    let mut client = Shop::<C>::at(std::env::var("PLACE")?).connect().await?;
    if moment == "during" && !C::IS_POSTGRES {
        client.during_commit(stop).await?;
    }
    for order in 0..if moment == "stream" { ORDERS } else { 1 } {
        let mut tx = client.begin().await?;
        refund::<C>(&mut tx, &format!("O{order}")).await?;
        if moment == "before" {
            stop();
        }
        println!("committing {order}");
        tx.end().await?;
    }
    stop();
    Ok(())
}

async fn assert_retry<C: Client>(shop: &Shop<C>, replays: bool) -> Result<()> {
    let retry = shop.refund("O0").await?;
    assert_eq!((retry.value.as_str(), retry.replayed), ("receipt for O0", replays));
    assert!(shop.refund("O0").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O0"]);
    Ok(())
}

async fn killed_when_stopped<C: Client>(moment: &str) -> Result<Shop<C>> {
    let shop = Shop::new().await?;
    let mut victim = Victim::start(&shop, moment)?;
    victim.until("stopped").await?;
    victim.kill().await?;
    Ok(shop)
}

pub async fn a_rollback_leaves_nothing_to_replay<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let mut tx = client.begin().await?;
    assert!(!refund::<C>(&mut tx, "O0").await?.replayed);
    assert!(refund::<C>(&mut tx, "O0").await?.replayed);
    tx.abort().await?;
    assert_eq!(shop.refunds().await?, NONE);
    assert_retry(&shop, false).await
}

pub async fn a_kill_before_the_commit_leaves_the_retry_to_run<C: Client>() -> Result<()> {
    assert_retry(&killed_when_stopped::<C>("before").await?, false).await
}

pub async fn a_kill_after_the_commit_leaves_the_retry_to_replay<C: Client>() -> Result<()> {
    assert_retry(&killed_when_stopped::<C>("after").await?, true).await
}

pub async fn a_kill_during_the_commit_leaves_one_row<C: Client>() -> Result<()> {
    if !C::IS_POSTGRES {
        return assert_retry(&killed_when_stopped::<C>("during").await?, false).await;
    }
    // A deferred trigger holds the COMMIT on the server, where it outlives its client.
    let shop = Shop::<C>::new().await?;
    let mut gate = shop.connect().await?;
    gate.outside(
        "CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_advisory_xact_lock(TG_RELID::bigint); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON refunds INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION pass_gate();
         SELECT pg_advisory_lock('refunds'::regclass::oid::bigint)",
    )
    .await?;
    let victim = Victim::start(&shop, "during")?;
    shop.until_someone_waits_for("advisory").await?;
    victim.kill().await?;

    let retry = shop.spawn(async |shop| assert_retry(&shop, true).await);
    shop.until_someone_waits_for("transactionid").await?;
    assert_eq!(shop.refunds().await?, NONE);
    gate.outside("SELECT pg_advisory_unlock_all()").await?;
    retry.await
}

/// Each kill lands wherever the victim has got to, usually inside a commit's writes.
pub async fn kills_in_a_stream_of_commits_leave_one_row_each<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut random = fastrand::Rng::with_seed(58);
    for first in (0..ORDERS).step_by(3) {
        let mut victim = Victim::start(&shop, "stream")?;
        victim.until(&format!("committing {}", first + random.u32(0..3))).await?;
        victim.kill().await?;
    }
    let mut orders: Vec<_> = (0..ORDERS).map(|order| format!("O{order}")).collect();
    for order in &orders {
        assert_eq!(shop.refund(order).await?.value, format!("receipt for {order}"));
    }
    orders.sort();
    assert_eq!(shop.refunds().await?, orders);
    Ok(())
}
