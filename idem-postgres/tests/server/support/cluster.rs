//! A server that one test owns, and may reconfigure or kill.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use super::{Sql, until};

pub struct Cluster {
    pub port: u16,
    folder: TempDir,
    postmaster: Option<Child>,
    is_root: bool,
}

/// Below the range that the kernel hands out, so that it stays free while its server is down.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 90) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl Cluster {
    pub fn started(settings: &str) -> Self {
        let mut cluster = Self::create();
        cluster.configure(settings);
        cluster.start();
        cluster
    }

    pub fn create() -> Self {
        let folder = TempDir::with_prefix("idem-cluster.").unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            succeed(Command::new("chown").arg("postgres:").arg(folder.path()));
        }
        let cluster = Self { port: free_port(), folder, postmaster: None, is_root };
        let options =
            "--pgdata data --username postgres --auth trust --encoding UTF8 --locale C --no-sync";
        succeed(cluster.command("initdb").args(options.split(' ')));
        cluster.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = '{}'",
            cluster.port,
            cluster.folder.path().display()
        ));
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// Runs in the cluster's folder, and never as root, which Postgres and PgBouncer refuse.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(if self.is_root { "setpriv" } else { program });
        if self.is_root {
            command.args(["--reuid", "postgres", "--regid", "postgres", "--clear-groups", program]);
        }
        command.current_dir(self.folder.path());
        command
    }

    pub fn openssl(&self, arguments: &str) {
        succeed(self.command("openssl").args(arguments.split_whitespace()));
    }

    pub fn write(&self, file: &str, text: &str) {
        let (path, folder) = (self.path(file), self.folder.path().metadata().unwrap());
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(folder.uid()), None).unwrap();
    }

    pub fn configure(&self, settings: &str) {
        let earlier = fs::read_to_string(self.path("data/postgresql.conf")).unwrap();
        self.write("data/postgresql.conf", &format!("{earlier}\n{settings}\n"));
    }

    pub fn start(&mut self) {
        let log = fs::File::create(self.path("log")).unwrap();
        let mut command = self.command("postgres");
        command.args(["-D", "data"]).stdout(Stdio::null()).stderr(log);
        let (url, log) = (self.url(), self.path("log"));
        let postmaster = self.postmaster.insert(command.spawn().unwrap());
        until(|| {
            assert!(
                postmaster.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(&log).unwrap()
            );
            Sql::try_connect(&url).is_ok()
        });
    }

    /// Sends SIGKILL to each of the server's processes, and waits until they are dead.
    pub fn kill(&mut self) {
        let mut postmaster = self.postmaster.take().unwrap();
        let pid = postmaster.id();
        // Stopped, it can neither start another child nor reap one, whose id could then be reused.
        signal("STOP", &[pid]);
        until(|| status(pid).is_some_and(|(state, _)| state == 'T'));
        let all = fs::read_dir("/proc").unwrap().flatten();
        let all = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let children: Vec<u32> =
            all.filter(|id| status(*id).is_some_and(|(_, parent)| parent == pid)).collect();
        signal("KILL", &children);
        until(|| children.iter().all(|child| status(*child).is_none_or(|(state, _)| state == 'Z')));
        postmaster.kill().unwrap();
        postmaster.wait().unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some(mut postmaster) = self.postmaster.take()
            && postmaster.try_wait().unwrap().is_none()
        {
            signal("QUIT", &[postmaster.id()]);
            postmaster.wait().unwrap();
        }
    }
}

/// A process's state and its parent.
fn status(pid: u32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

fn signal(name: &str, pids: &[u32]) {
    let pids = pids.iter().map(u32::to_string);
    succeed(Command::new("sh").args(["-c", r#"kill -s "$0" "$@""#, name]).args(pids));
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("run under scripts/with-postgres");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
