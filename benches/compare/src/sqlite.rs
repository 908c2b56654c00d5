//! idem, the peer and the floor, each on a SQLite file of its own in one folder.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agent_effects::{EffectFailure, EffectKind, EffectOutcome, Runtime};
use agent_effects_sqlite::SqliteStore;
use anyhow::{Result, ensure};
use rusqlite::{Connection, params};

use crate::measure::{Contender, Pending, Sample, callers, compare};
use crate::work::{Order, business_call, first_calls, result, with_notes};

/// How many settled calls the replays are drawn from.
const SETTLED: u64 = 1000;

type Peer = Arc<Runtime<SqliteStore>>;

pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let ledger = idem::open(folder.path().join("idem.db"))?;
    let peer = Arc::new(Runtime::new(SqliteStore::open(folder.path().join("peer.db")).await?));
    let floor = Arc::new(Mutex::new(open_floor(&folder.path().join("floor.db"))?));

    for (count, title) in
        [(1, "SQLite, first call, 1 caller"), (64, "SQLite, first call, 64 callers")]
    {
        let floor = Arc::clone(&floor);
        let floor = move |span| -> Pending<Sample> {
            let sample = floor_calls(&mut floor.lock().expect("no holder panics"), count, span);
            Box::pin(async { sample })
        };
        let [business, step, fresh] = first_calls(&ledger, count);
        compare(
            title,
            &[
                business,
                step,
                fresh,
                peer_calls(&peer, count, Order::random),
                Contender("floor", Box::new(floor)),
            ],
        )
        .await?;
    }

    for order in (0..SETTLED).map(Order::numbered) {
        business_call(ledger.clone(), order.clone(), false).await?;
        peer_call(Arc::clone(&peer), order).await?;
    }
    let settled = || Order::numbered(fastrand::u64(..SETTLED));
    let replays = move |span| -> Pending<Sample> {
        let ledger = ledger.clone();
        Box::pin(async move {
            let caller = || {
                let ledger = ledger.clone();
                Ok(move || -> Pending<()> {
                    Box::pin(business_call(ledger.clone(), settled(), true))
                })
            };
            Ok(with_notes(&ledger, callers(1, span, caller).await?).await)
        })
    };
    compare(
        "SQLite, replay, 1 caller",
        &[Contender("idem", Box::new(replays)), peer_calls(&peer, 1, settled)],
    )
    .await?;
    measure_disk(folder.path()).await
}

/// The size of a file that has only one kind of call, with its history and its indexes.
async fn measure_disk(folder: &Path) -> Result<()> {
    println!("\n{:<36}{:>10}", "SQLite, disk for a call", "bytes");
    for kind in 0..3 {
        let path = folder.join(format!("disk-{kind}.db"));
        let (name, calls) = {
            let Contender(name, work) = &first_calls(&idem::open(&path)?, 64)[kind];
            (*name, work(Duration::from_secs(2)).await?.latencies.len())
        };
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let bytes: f64 = Connection::open(&path)?.query_row(size, [], |row| row.get(0))?;
        println!("  {name:<34}{:>10.0}", bytes / calls as f64);
    }
    Ok(())
}

async fn peer_call(peer: Peer, order: Order) -> Result<()> {
    let effect =
        peer.effect("charge", &order.order).kind(EffectKind::IrreversibleWrite).input(&order);
    let outcome = effect.run(|_| async { Ok::<_, EffectFailure>(result()) }).await?;
    ensure!(matches!(outcome, EffectOutcome::Committed(_)), "the peer did not commit");
    Ok(())
}

fn peer_calls(peer: &Peer, count: usize, order: fn() -> Order) -> Contender {
    let peer = Arc::clone(peer);
    let work = move |span| -> Pending<Sample> {
        let peer = Arc::clone(&peer);
        Box::pin(callers(count, span, move || {
            let peer = Arc::clone(&peer);
            Ok(move || -> Pending<()> { Box::pin(peer_call(Arc::clone(&peer), order())) })
        }))
    };
    Contender("peer", Box::new(work))
}

pub fn open_floor(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(
        "PRAGMA journal_mode = wal; PRAGMA synchronous = full; PRAGMA fullfsync = on;
         CREATE TABLE calls (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, arguments TEXT, result TEXT)",
    )?;
    Ok(connection)
}

/// One synced insert and one synced update for each call, `batch` calls at a time, on this thread.
pub fn floor_calls(connection: &mut Connection, batch: usize, span: Duration) -> Result<Sample> {
    let (started, mut latencies) = (Instant::now(), Vec::new());
    let (arguments, result) = (Order::random().json(), result());
    while started.elapsed() < span {
        let before = Instant::now();
        let claims = connection.transaction()?;
        let mut insert = claims
            .prepare_cached("INSERT INTO calls (key, arguments) VALUES (randomblob(32), ?1)")?;
        let ids = (0..batch).map(|_| insert.insert([&arguments])).collect::<Result<Vec<_>, _>>()?;
        drop(insert);
        claims.commit()?;
        let outcomes = connection.transaction()?;
        for id in ids {
            outcomes
                .prepare_cached("UPDATE calls SET result = ?2 WHERE id = ?1")?
                .execute(params![id, result])?;
        }
        outcomes.commit()?;
        latencies.extend(std::iter::repeat_n(before.elapsed(), batch));
    }
    Ok(Sample { latencies, elapsed: started.elapsed() })
}
