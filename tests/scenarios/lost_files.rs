//! A SQLite ledger's files are deleted, moved or replaced while a worker has them open.

#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use idem::store::{Clock, SqliteStore, StoreError, StoreErrorKind, SystemClock};
use idem::{Error, Ledger, Query, Timestamp};

use crate::support::*;

macro_rules! on_sqlite {
    ($($story:ident),+ $(,)?) => {$(
        mod $story {
            on_store!(sqlite, $story with newcomer);
        }
    )+};
}

on_sqlite!(
    a_new_key_runs_once_after_files_are_deleted_or_renamed,
    a_new_key_runs_once_after_the_folder_moves_or_a_link_is_repointed,
    a_worker_refuses_once_any_file_is_replaced,
    a_worker_refuses_although_its_files_come_back,
    a_claim_is_refused_if_the_log_goes_during_its_commit,
    a_tool_that_loses_the_ledger_still_returns_its_value,
    closing_a_lost_ledger_leaves_its_successor_alone,
    a_lost_ledger_opens_again_only_once_it_is_closed,
    neighbours_checkpoints_and_backups_are_no_loss,
);

const SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

/// Refunds an order, and keeps the ledger open until it is released.
async fn newcomer(process: Process) -> Result<()> {
    let (path, order): (String, String) = process.role();
    let ledger = idem::open_with(&path, options())?;
    refund_on(&ledger, &process.api, &order).await?;
    process.wait_for_parent();
    drop(ledger);
    process.say(());
    Ok(())
}

async fn start_newcomer(world: &World, path: &Path, order: &str) -> Child {
    let mut child = world.spawn((path, order));
    child.is_waiting().await;
    child
}

async fn refund_on(ledger: &Ledger, api: &Service, order: &str) -> ToolResult {
    ledger.turn("conversation-1", order)?.step().scope(refund(api, order, 500)).await
}

/// A path in a new folder.
fn place(world: &World, folder: &str) -> Result<PathBuf> {
    let folder = Path::new(world.location()).with_file_name(folder);
    fs::create_dir(&folder)?;
    Ok(folder.join("ledger.db"))
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    format!("{}{suffix}", path.display()).into()
}

fn open(path: &Path) -> Result<Ledger> {
    Ok(Ledger::new(SqliteStore::open(path)?, options())?)
}

/// Its file has the schema, its log has a refund of "old", and it has an idle reader.
async fn in_use(world: &World, path: &Path) -> Result<(Arc<SqliteStore>, Ledger)> {
    drop(SqliteStore::open(path)?);
    let store = Arc::new(SqliteStore::open(path)?);
    let ledger = Ledger::new(Arc::clone(&store), options())?;
    refund_on(&ledger, &world.api, "old").await?;
    Ok((store, ledger))
}

/// Returns once the store's connections are closed.
async fn close(store: Arc<SqliteStore>, ledger: Ledger) {
    drop(ledger);
    until(async || Arc::strong_count(&store) == 1).await;
}

#[track_caller]
fn assert_lost(error: Error) -> StoreError {
    assert!(!error.is_retryable());
    let Error::Store(error) = error else { panic!("expected a store's error, got {error:?}") };
    assert_eq!(error.kind(), StoreErrorKind::Corrupt, "{error}");
    assert_mentions(&error, &["ledger.db", "deleted, moved or replaced", "start them again"]);
    error
}

async fn assert_refuses_everything(world: &World, ledger: &Ledger) {
    let effects = world.api.count();
    // The replay is first, so that no write has noticed the loss for it.
    for order in ["old", "new"] {
        let error = assert_lost(refusal(refund_on(ledger, &world.api, order).await));
        assert!(!error.may_have_committed());
    }
    assert_lost(ledger.records(Query::default()).await.unwrap_err());
    assert_eq!(world.api.count(), effects);
}

async fn assert_only_a_newcomer_runs(world: &World, path: &Path, ledger: &Ledger) {
    let effects = world.api.count();
    let newcomer = start_newcomer(world, path, "new").await;
    assert_refuses_everything(world, ledger).await;
    newcomer.kill().await;
    // What the newcomer recorded has lasted.
    start_newcomer(world, path, "new").await.kill().await;
    assert_eq!(world.api.effects()[effects..], ["refund new 500"]);
}

async fn a_new_key_runs_once_after_files_are_deleted_or_renamed(world: World) -> Result<()> {
    let losses: [&[&str]; 5] = [&SUFFIXES, &["-wal"], &["-shm"], &[""], &["-wal", "-shm"]];
    for (case, suffixes) in losses.into_iter().enumerate() {
        for is_renamed in [false, true] {
            let path = place(&world, &format!("{case}-{is_renamed}"))?;
            let (_, ledger) = in_use(&world, &path).await?;
            for file in suffixes.iter().map(|suffix| beside(&path, suffix)) {
                if is_renamed {
                    fs::rename(&file, beside(&file, ".old"))?;
                } else {
                    fs::remove_file(file)?;
                }
            }
            assert_only_a_newcomer_runs(&world, &path, &ledger).await;
        }
    }
    Ok(())
}

async fn a_new_key_runs_once_after_the_folder_moves_or_a_link_is_repointed(
    world: World,
) -> Result<()> {
    let path = place(&world, "moving")?;
    let (_, ledger) = in_use(&world, &path).await?;
    let folder = path.parent().unwrap();
    fs::rename(folder, folder.with_file_name("moved"))?;
    fs::create_dir(folder)?;
    assert_only_a_newcomer_runs(&world, &path, &ledger).await;

    for links_folder in [false, true] {
        let [path, first, second] = ["link", "first", "second"]
            .map(|name| place(&world, &format!("{name}-{links_folder}")).unwrap());
        let linked =
            |path: &Path| if links_folder { path.parent().unwrap() } else { path }.to_owned();
        drop((SqliteStore::open(&first)?, SqliteStore::open(&second)?));
        if links_folder {
            fs::remove_dir(linked(&path))?;
        }
        symlink(linked(&first), linked(&path))?;
        let (_, ledger) = in_use(&world, &path).await?;
        fs::remove_file(linked(&path))?;
        symlink(linked(&second), linked(&path))?;
        assert_only_a_newcomer_runs(&world, &path, &ledger).await;
    }
    Ok(())
}

async fn a_worker_refuses_once_any_file_is_replaced(world: World) -> Result<()> {
    for suffix in SUFFIXES {
        let path = place(&world, &format!("replaced{suffix}"))?;
        let (store, ledger) = in_use(&world, &path).await?;
        let (file, copy) = (beside(&path, suffix), beside(&path, ".copy"));
        fs::copy(&file, &copy)?;
        fs::rename(&copy, &file)?;
        assert_lost(store.backup(&copy).unwrap_err().into());
        assert!(!copy.exists());
        assert_refuses_everything(&world, &ledger).await;
    }
    Ok(())
}

async fn a_worker_refuses_although_its_files_come_back(world: World) -> Result<()> {
    let path = place(&world, "here")?;
    let (store, ledger) = in_use(&world, &path).await?;
    let (here, away) = (path.parent().unwrap(), Path::new(world.location()).with_file_name("away"));
    fs::rename(here, &away)?;
    assert_refuses_everything(&world, &ledger).await;
    fs::rename(&away, here)?;
    assert_refuses_everything(&world, &ledger).await;

    close(store, ledger).await;
    refund_on(&open(&path)?, &world.api, "old").await?;
    assert_eq!(world.api.effects(), ["refund old 500"]);
    Ok(())
}

/// The writer reads the time inside its transaction, after its first look at the files.
struct DeletingClock(PathBuf, AtomicBool);

impl Clock for DeletingClock {
    fn now(&self) -> Timestamp {
        if std::thread::current().name() == Some("idem-sqlite") && !self.1.swap(true, SeqCst) {
            fs::remove_file(&self.0).unwrap();
        }
        SystemClock.now()
    }
}

async fn a_claim_is_refused_if_the_log_goes_during_its_commit(world: World) -> Result<()> {
    let path = place(&world, "racing")?;
    let clock = DeletingClock(beside(&path, "-wal"), AtomicBool::new(false));
    let ledger = Ledger::new(SqliteStore::builder(&path).clock(clock).open()?, options())?;
    let error = assert_lost(refusal(refund_on(&ledger, &world.api, "new").await));
    assert!(error.may_have_committed());
    assert_eq!(world.api.count(), 0);
    assert_only_a_newcomer_runs(&world, &path, &ledger).await;
    Ok(())
}

async fn a_tool_that_loses_the_ledger_still_returns_its_value(world: World) -> Result<()> {
    let path = place(&world, "running")?;
    let ledger = open(&path)?;
    let call = ledger.call(idem::Key::business("tidy", "up")?);
    let tidied = call.run(async || anyhow::Ok(fs::remove_file(beside(&path, "-wal")).is_ok()));
    assert!(tidied.await?.value);
    assert_refuses_everything(&world, &ledger).await;
    Ok(())
}

async fn closing_a_lost_ledger_leaves_its_successor_alone(world: World) -> Result<()> {
    let losses: [&[&str]; 3] = [&SUFFIXES, &["-wal"], &["-wal", "-shm"]];
    for (case, suffixes) in losses.into_iter().enumerate() {
        let path = place(&world, &case.to_string())?;
        let (store, ledger) = in_use(&world, &path).await?;
        suffixes.iter().try_for_each(|suffix| fs::remove_file(beside(&path, suffix)))?;
        // Killed, it leaves its refund in the log, and no lock to keep a checkpoint off.
        start_newcomer(&world, &path, "new").await.kill().await;
        let contents = || SUFFIXES.map(|suffix| fs::read(beside(&path, suffix)).ok());
        let (before, effects) = (contents(), world.api.count());
        close(store, ledger).await;
        assert!(contents() == before, "closing changed the files, after losing {suffixes:?}");
        refund_on(&open(&path)?, &world.api, "new").await?;
        assert_eq!(world.api.count(), effects);
    }
    Ok(())
}

async fn a_lost_ledger_opens_again_only_once_it_is_closed(world: World) -> Result<()> {
    let path = place(&world, "twice")?;
    let (store, ledger) = in_use(&world, &path).await?;
    fs::remove_file(beside(&path, "-wal"))?;
    let _newcomer = start_newcomer(&world, &path, "new").await;
    assert_lost(SqliteStore::open(&path).unwrap_err().into());
    close(store, ledger).await;
    refund_on(&open(&path)?, &world.api, "new").await?;
    assert_eq!(world.api.effects(), ["refund old 500", "refund new 500"]);
    Ok(())
}

async fn neighbours_checkpoints_and_backups_are_no_loss(world: World) -> Result<()> {
    let path = place(&world, "busy")?;
    let reader_of = |path: &Path| -> Result<Ledger> {
        Ok(Ledger::new(SqliteStore::builder(path).read_only().open()?, options())?)
    };
    let visit = async |path: &Path, order: &str| {
        let mut neighbour = start_newcomer(&world, path, order).await;
        neighbour.release().await;
        neighbour.report::<()>().await;
    };
    // A reader is alone with the files while writers come and go.
    visit(&path, "first").await;
    let reader = reader_of(&path)?;
    visit(&path, "second").await;
    assert_eq!(reader.records(Query::default()).await?.items.len(), 2);

    let (store, ledger) = in_use(&world, &path).await?;
    for mode in ["PASSIVE", "FULL", "RESTART", "TRUNCATE"] {
        visit(&path, mode).await;
        let checkpoint = format!("PRAGMA wal_checkpoint({mode})");
        rusqlite::Connection::open(&path)?.query_row(&checkpoint, [], |_| Ok(()))?;
        store.backup(beside(&path, mode))?;
        refund_on(&ledger, &world.api, mode).await?;
        refund_on(&ledger, &world.api, &format!("after {mode}")).await?;
    }
    assert_eq!(world.api.count(), 11);
    assert_eq!(reader.records(Query::default()).await?.items.len(), 11);

    // A backup has no log until a writer opens it.
    let backup = beside(&path, "PASSIVE");
    let reader = reader_of(&backup)?;
    Ledger::new(SqliteStore::open(&backup)?, options())?.lift_restored().await?.expect("a mark");
    visit(&backup, "restored").await;
    assert_eq!(reader.records(Query::default()).await?.items.len(), 5);
    Ok(())
}
