//! A real `idem serve` on loopback, with a SQLite ledger.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use idem::store::RemoteStore;
use idem::{Ledger, Options};
use tempfile::TempDir;

use crate::scale::{build_command, peak_mib};

pub struct Served {
    pub address: String,
    pub folder: TempDir,
    program: PathBuf,
    process: Child,
}

fn idem(program: &Path, folder: &TempDir, words: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(words).arg("--ledger").arg(folder.path().join("hosted.db"));
    command
}

impl Served {
    pub async fn start() -> Result<Self> {
        let (program, folder) = (build_command()?, tempfile::tempdir()?);
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let process = idem(&program, &folder, &["serve", "--listen", &address])
            .stdout(Stdio::null())
            .spawn()?;
        let mut served = Self { address, folder, program, process };
        while TcpStream::connect(&served.address).is_err() {
            ensure!(served.process.try_wait()?.is_none(), "`idem serve` did not start");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(served)
    }

    pub fn token(&self, namespace: &str) -> Result<String> {
        let words = ["token", "create", "--namespace", namespace, "--role", "agent"];
        let created = idem(&self.program, &self.folder, &words).output()?;
        ensure!(created.status.success(), "{}", String::from_utf8_lossy(&created.stderr));
        Ok(String::from_utf8(created.stdout)?.trim().to_owned())
    }

    pub fn ledger(&self, namespace: &str, options: Options) -> Result<Ledger> {
        let store =
            RemoteStore::builder(format!("http://{}", self.address)).token(self.token(namespace)?);
        Ok(Ledger::new(store.open()?, options)?)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        peak_mib(self.process.id()).context("no /proc on this system")
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
