//! A real `idem serve` on loopback, against the same SQLite ledger in the caller's process.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use idem::store::RemoteStore;
use idem::{Ledger, Options};

use crate::measure::{ROUND, ROUNDS, Sample};
use crate::scale::{build_command, peak_mib};
use crate::work::first_calls;

const CALLERS: usize = 64;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub async fn run() -> Result<()> {
    let (program, folder) = (build_command()?, tempfile::tempdir()?);
    let idem = |words: &[&str]| {
        let mut command = Command::new(&program);
        command.args(words).arg("--ledger").arg(folder.path().join("hosted.db"));
        command
    };
    let created = idem(&["token", "create", "--namespace", "bench", "--role", "agent"]).output()?;
    ensure!(created.status.success(), "{}", String::from_utf8_lossy(&created.stderr));
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let mut server = Server(idem(&["serve", "--listen", &address]).stdout(Stdio::null()).spawn()?);
    while TcpStream::connect(&address).is_err() {
        ensure!(server.0.try_wait()?.is_none(), "`idem serve` did not start");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let token = String::from_utf8(created.stdout)?;
    let store = RemoteStore::builder(format!("http://{address}")).token(token).open()?;
    let hosted = Ledger::new(store, Options::new())?;
    let embedded = idem::open(folder.path().join("embedded.db"))?;

    let title = format!("First calls a second, {CALLERS} callers");
    println!("\n{title:<36}{:>10}{:>11}{:>9}{:>12}", "embedded", "hosted", "ratio", "hosted p99");
    let pairs = first_calls(&embedded, CALLERS).into_iter().zip(first_calls(&hosted, CALLERS));
    for (near, far) in pairs {
        let (mut embedded, mut hosted) = (Sample::default(), Sample::default());
        for round in 0..=ROUNDS {
            let measured = (near.1(ROUND).await?, far.1(ROUND).await?);
            // The first round only warms up.
            if round > 0 {
                embedded.add(measured.0);
                hosted.add(measured.1);
            }
        }
        println!(
            "  {:<34}{:>10.0}{:>11.0}{:>8.0}%{:>12.2?}",
            near.0,
            embedded.rate(),
            hosted.rate(),
            100.0 * hosted.rate() / embedded.rate(),
            hosted.percentile(99)
        );
    }
    let peak = peak_mib(server.0.id()).context("no /proc on this system")?;
    println!("  the server's peak resident memory: {peak:.1} MiB");
    Ok(())
}
