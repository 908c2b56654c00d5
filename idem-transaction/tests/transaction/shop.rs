//! A user's database with a table of refunds, and the tool that writes to it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use idem::Key;
use idem::transaction::{Error, Guard, Returned, create_table};
use tempfile::TempDir;

use crate::clients::{Client, Tx};

pub struct Shop<C> {
    /// A SQLite file, or a Postgres schema.
    pub place: String,
    _folder: Option<Arc<TempDir>>,
    client: PhantomData<fn() -> C>,
}

impl<C: Client> Shop<C> {
    pub async fn new() -> Result<Self> {
        let shop = Self::without_idem().await?;
        let mut client = shop.connect().await?;
        let mut tx = client.begin().await?;
        create_table(&mut tx).await?;
        tx.end().await?;
        Ok(shop)
    }

    pub async fn without_idem() -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let shop = if C::IS_POSTGRES {
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            let shop = Self::at(format!("shop_{}_{number}", std::process::id()));
            shop.sql(&format!("CREATE SCHEMA {}", shop.place)).await?;
            shop
        } else {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("shop.db");
            rusqlite::Connection::open(&file)?.execute_batch("PRAGMA journal_mode = WAL")?;
            Self { _folder: Some(Arc::new(folder)), ..Self::at(file.display().to_string()) }
        };
        // No unique constraint, so that only idem stands between a retry and a second row.
        shop.sql("CREATE TABLE refunds (name text NOT NULL)").await?;
        Ok(shop)
    }

    pub fn at(place: String) -> Self {
        Self { place, _folder: None, client: PhantomData }
    }

    pub async fn connect(&self) -> Result<C> {
        let place = &self.place;
        let (address, settings) = if C::IS_POSTGRES {
            let url = std::env::var("IDEM_TEST_POSTGRES").context("use scripts/with-postgres")?;
            (url, format!("SET search_path = {place}; SET application_name = {place}"))
        } else {
            (place.clone(), "PRAGMA busy_timeout = 600000".to_owned())
        };
        let mut client = C::connect(&address).await?;
        client.outside(&settings).await?;
        Ok(client)
    }

    pub async fn sql(&self, sql: &str) -> Result<()> {
        self.connect().await?.outside(sql).await
    }

    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        self.connect().await?.begin().await?.texts(sql).await
    }

    pub async fn refunds(&self) -> Result<Vec<String>> {
        let mut names = self.texts("SELECT name FROM refunds").await?;
        names.sort();
        Ok(names)
    }

    /// One attempt on a connection of its own. It commits even after an error.
    pub async fn attempt(&self, guard: &Guard, key: Key, name: &str) -> Result<Returned<String>> {
        let mut client = self.connect().await?;
        let mut tx = client.begin().await?;
        let returned = guard.run(&mut tx, key, async |tx| insert(tx, name).await).await;
        tx.end().await?;
        returned
    }

    pub async fn refund(&self, order: &str) -> Result<Returned<String>> {
        self.attempt(&guard(), key(order), order).await
    }

    pub async fn backdate(&self, days: u32) -> Result<()> {
        let span = if C::IS_POSTGRES { "interval '24 hours'" } else { "86400000" };
        self.sql(&format!("UPDATE idem_calls SET done_at = done_at - {days} * {span}")).await
    }

    /// Returns once one of this shop's Postgres sessions is waiting for the given kind of lock.
    pub async fn until_someone_waits_for(&self, lock: &str) -> Result<()> {
        let waiting = format!(
            "SELECT state FROM pg_stat_activity WHERE application_name = '{}' AND wait_event = '{lock}'",
            self.place
        );
        for _ in 0..6000 {
            if !self.texts(&waiting).await?.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        anyhow::bail!("no session ever waited for a lock on {lock}")
    }

    /// Runs `work` on a thread of its own, since rusqlite blocks.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Self) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let shop = Self::at(self.place.clone());
        let thread = tokio::task::spawn_blocking(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work(shop))
        });
        async { thread.await? }
    }
}

pub fn guard() -> Guard {
    Guard::new("default").unwrap()
}

pub fn key(order: &str) -> Key {
    Key::business("refund", order).unwrap()
}

pub async fn insert(tx: &mut impl Tx, name: &str) -> Result<String> {
    tx.sql(&format!("INSERT INTO refunds VALUES ('{name}')")).await?;
    Ok(format!("receipt for {name}"))
}

pub async fn refund<C: Client>(tx: &mut C::Tx<'_>, order: &str) -> Result<Returned<String>> {
    guard().run(tx, key(order), async |tx| insert(tx, order).await).await
}

/// idem's own error, which `result` must be.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T>) -> Error {
    result.unwrap_err().downcast().unwrap()
}

pub const NONE: [&str; 0] = [];
