//! A real `idem serve` on loopback, with a ledger of its own.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub struct Served {
    pub address: SocketAddr,
    folder: PathBuf,
    options: &'static [&'static str],
    process: Child,
}

fn idem(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_idem"));
    command.current_dir(folder).env_clear().env("IDEM_LEDGER", "hosted.db");
    command
}

pub fn token(folder: &Path, role: &str) -> String {
    let create = ["token", "create", "--namespace", "acme", "--role", role];
    let created = idem(folder).args(create).output().unwrap();
    assert!(created.status.success(), "{created:?}");
    String::from_utf8(created.stdout).unwrap().trim().to_owned()
}

fn spawn(folder: &Path, address: SocketAddr, options: &[&str]) -> Child {
    let serve = ["serve", "--listen", &address.to_string()];
    let mut process = idem(folder).args(serve).args(options).stdout(Stdio::null()).spawn().unwrap();
    while TcpStream::connect(address).is_err() {
        assert_eq!(process.try_wait().unwrap(), None, "the server did not start");
        std::thread::sleep(Duration::from_millis(10));
    }
    process
}

impl Served {
    pub fn start(folder: &Path, options: &'static [&'static str]) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Self { address, folder: folder.into(), options, process: spawn(folder, address, options) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Sends SIGKILL, does `meanwhile`, and starts it again on the same port.
    pub fn kill_and_restart(&mut self, meanwhile: impl FnOnce()) {
        self.process.kill().unwrap();
        assert!(!self.process.wait().unwrap().success());
        meanwhile();
        self.process = spawn(&self.folder, self.address, self.options);
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
