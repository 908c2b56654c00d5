//! The operator's page, on a million records.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use idem::store::{PostgresStore, SqliteStore, Store};
use idem::{Key, Ledger, Options};
use idem_server::{Config, Server};
use serde_json::json;

use crate::measure::Sample;

const RECORDS: u64 = 1_000_000;
/// Each has fifty orders, spread over the whole ledger.
const CUSTOMERS: u64 = RECORDS / 50;
const CALLS_IN_A_CONVERSATION: u64 = 20;
const FILLERS: u64 = 250;
const LIMIT: Duration = Duration::from_millis(300);

pub async fn on_sqlite() -> Result<()> {
    let folder = tempfile::tempdir()?;
    run("SQLite", Arc::new(SqliteStore::open(folder.path().join("ledger.db"))?)).await
}

pub async fn on_postgres() -> Result<()> {
    let url =
        std::env::var("IDEM_TEST_POSTGRES").context("run this under scripts/with-postgres")?;
    let store = PostgresStore::builder(format!("{url}?schema=pages_{}", fastrand::u32(..)));
    run("Postgres", Arc::new(store.timeout(Duration::from_secs(60)).open()?)).await
}

async fn run(name: &str, store: Arc<dyn Store>) -> Result<()> {
    let ledger = Ledger::new(Arc::clone(&store), Options::new().lease(Duration::from_mins(5)))?;
    let mut fillers = tokio::task::JoinSet::new();
    for first in 0..FILLERS {
        let ledger = ledger.clone();
        fillers.spawn(async move {
            for number in (first..RECORDS).step_by(FILLERS as usize) {
                call(&ledger, number).await?;
            }
            anyhow::Ok(())
        });
    }
    fillers.join_all().await.into_iter().collect::<Result<()>>()?;
    let record =
        ledger.latest(&Key::business("charge", "order-7")?).await?.context("it was charged")?;

    let (server, root) = Server::for_owner(store, Config::default(), ("default", "benchmark"))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let serving = tokio::spawn(server.serve(listener, std::future::pending()));
    println!(
        "\n{:<46}{:>11}{:>11}",
        format!("The page, on {RECORDS} records in {name}"),
        "p50",
        "worst"
    );
    let mut slow = Vec::new();
    for (name, path, phrase) in [
        ("overview, 24 hours", "", "List all 1000"),
        ("overview, 1 hour", "?period=1h", "<rect"),
        ("overview, 30 days", "?period=30d", "<rect"),
        ("effects of a customer", "ui/effects?of=c7", "charge 50 times"),
        ("effects of an order", "ui/effects?of=order-7", "charge 1 time."),
        ("effects of a conversation", "ui/effects?of=conversation-0", "order-19"),
        ("effects of a value in every record", "ui/effects?of=eur", "too many records"),
        ("search for a customer", "ui/search?text=c7", "Exact matches"),
        ("search for a receipt", "ui/search?text=ch_7", "order-7&"),
        ("search for a word in every record", "ui/search?text=online", "In a longer value"),
        ("search for what no record has", "ui/search?text=nobody", "Older records may match"),
        ("search for a rare state", "ui/search?state=failed", "No records match"),
        ("search for a rare tool", "ui/search?tool=refund", "awaiting_approval"),
        (
            "search for a provider key",
            &format!("ui/search?key={}", record.provider_key()),
            "order-7&",
        ),
        ("a record", &format!("ui/records/{}", record.key()), "ch_7"),
        ("a conversation by turn", "ui/conversation?id=conversation-0", "order-19"),
        ("unknown records, filtered", "ui/outage?text=timed+out", "Preview all 1000"),
        ("approvals", "ui/approvals", "1000 awaiting"),
    ] {
        let mut sample = Sample::default();
        for _ in 0..10 {
            let (started, path) = (Instant::now(), format!("{root}{path}"));
            let page = tokio::task::spawn_blocking(move || get(address, &path)).await??;
            sample.latencies.push(started.elapsed());
            ensure!(page.contains(phrase), "{name} lacks {phrase:?}");
        }
        println!("  {name:<44}{:>11.1?}{:>11.1?}", sample.percentile(50), sample.percentile(100));
        slow.extend((sample.percentile(100) > LIMIT).then_some(name));
    }
    serving.abort();
    ensure!(slow.is_empty(), "over {LIMIT:?}: {slow:?}");
    Ok(())
}

/// Of each thousand, one is left in doubt, one awaits approval, and ten are replayed.
async fn call(ledger: &Ledger, number: u64) -> Result<()> {
    let step = ledger
        .turn(format!("conversation-{}", number / CALLS_IN_A_CONVERSATION), "message-1")?
        .step();
    let (customer, needs_approval) = (format!("c{}", number % CUSTOMERS), number % 1000 == 500);
    let arguments = json!({ "customer": customer, "cents": number % 9000, "currency": "EUR", "memo": "Online order, gift wrapped" });
    let key =
        Key::business(if needs_approval { "refund" } else { "charge" }, format!("order-{number}"))?;
    let key = key.with_args(arguments)?;
    for _ in 0..1 + u8::from(number % 100 == 1) {
        let call =
            ledger.call(key.clone()).approval(needs_approval).run(async || match number % 1000 {
                999 => bail!("timed out"),
                _ => Ok(json!({ "id": format!("ch_{number}"), "status": "succeeded" })),
            });
        let has_succeeded = step.scope(call).await.is_ok();
        ensure!(has_succeeded != matches!(number % 1000, 500 | 999), "call {number} went wrong");
    }
    Ok(())
}

fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut stream, mut page) = (TcpStream::connect(address)?, String::new());
    stream.write_all(
        format!("GET {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n").as_bytes(),
    )?;
    stream.read_to_string(&mut page)?;
    Ok(page)
}
