//! A row in the program's own database.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use idem::transaction::Error;
use rusqlite::Connection;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::child;
use crate::page::row::{at_start_up, credit};

const STUCK: &str = "stuck in COMMIT";

fn open(folder: &Path) -> Result<Connection> {
    let db = Connection::open(folder.join("shop.db"))?;
    db.execute_batch("CREATE TABLE IF NOT EXISTS credits (order_id, cents CHECK (cents > 0))")?;
    at_start_up(&db)?;
    Ok(db)
}

fn rows(db: &Connection) -> Result<i64> {
    Ok(db.query_row("SELECT count(*) FROM credits", [], |row| row.get(0))?)
}

fn refusal(result: Result<i64>) -> Error {
    result.unwrap_err().downcast().unwrap()
}

#[test]
fn a_retry_after_a_commit_replays() -> Result<()> {
    let folder = TempDir::new()?;
    for _delivery in 0..2 {
        assert_eq!(credit(&mut open(folder.path())?, "O7", 400)?, 1);
    }
    let mut db = open(folder.path())?;
    assert!(matches!(refusal(credit(&mut db, "O7", 900)), Error::Conflict { .. }));
    assert_eq!((credit(&mut db, "O8", 400)?, rows(&db)?), (2, 2));
    Ok(())
}

#[test]
fn a_refused_row_can_be_corrected() -> Result<()> {
    let folder = TempDir::new()?;
    let mut db = open(folder.path())?;
    assert!(credit(&mut db, "O7", -400).unwrap_err().is::<rusqlite::Error>());
    assert_eq!((credit(&mut db, "O7", 400)?, rows(&db)?), (1, 1));
    Ok(())
}

/// SQLite calls this while a reader holds up the commit. It waits for the end of the input.
fn wait_for_the_story(_tries: i32) -> bool {
    println!("{STUCK}");
    std::io::stdin().read_line(&mut String::new()).is_ok()
}

#[tokio::test]
async fn a_commit_that_is_late_or_killed_leaves_one_row() -> Result<()> {
    if let Some(folder) = child::orders::<PathBuf>() {
        let mut db = open(&folder)?;
        db.busy_handler(Some(wait_for_the_story))?;
        return credit(&mut db, "O7", 400).map(drop);
    }
    for is_killed in [false, true] {
        let folder = TempDir::new()?;
        let (mut db, mut reader) = (open(folder.path())?, open(folder.path())?);
        let reading = reader.transaction()?;
        rows(&reading)?;
        let test = "row::a_commit_that_is_late_or_killed_leaves_one_row";
        let mut worker = child::spawn(test, folder.path());
        let mut said = BufReader::new(worker.stdout.take().unwrap()).lines();
        while !said.next_line().await?.expect("the worker never got stuck").ends_with(STUCK) {}

        db.busy_timeout(Duration::ZERO)?;
        assert!(refusal(credit(&mut db, "O7", 400)).is_retryable());
        drop(reading);
        if is_killed {
            worker.kill().await?;
        } else {
            drop(worker.stdin.take());
            assert!(worker.wait().await?.success());
        }
        assert_eq!(rows(&db)?, i64::from(!is_killed));
        assert_eq!((credit(&mut db, "O7", 400)?, rows(&db)?), (1, 1));
    }
    Ok(())
}
