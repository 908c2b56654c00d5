//! `idem serve` and `idem token`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::support::*;

struct Serving {
    child: Child,
    address: String,
}

impl Serving {
    fn start(command: &mut Command) -> Self {
        let child = command.args(["serve", "--listen", "127.0.0.1:0"]).spawn().unwrap();
        let (mut serving, mut line) = (Self { child, address: String::new() }, String::new());
        BufReader::new(serving.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        serving.address = line.trim().strip_prefix("Listening on http://").unwrap().to_owned();
        serving
    }

    fn send(&self, request: &str, token: &str, headers: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let head = format!("host: x\r\nconnection: close\r\nauthorization: Bearer {token}\r\n");
        write!(stream, "{request} HTTP/1.1\r\n{head}{headers}\r\n").unwrap();
        stream
    }

    fn status(&self, token: &str) -> String {
        rest(self.send("GET /v1/records", token, ""))[9..12].to_owned()
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn rest(stream: TcpStream) -> String {
    std::io::read_to_string(stream).unwrap()
}

fn create(desk: &Desk) -> String {
    let args =
        ["token", "create", "--namespace", "acme", "--role", "operator", "--label", "on call"];
    desk.idem(&args).exits(0).out.strip_suffix('\n').unwrap().to_owned()
}

#[test]
fn a_token_works_from_its_creation_until_its_revocation() {
    let desk = Desk::new();
    let serving = Serving::start(&mut desk.command(&[]));
    let token = create(&desk);
    assert_eq!(token.strip_prefix("idem_61636d65_").unwrap().len(), 64);
    assert_eq!(serving.status(&token), "200");

    let id = column(&desk.json(&["token", "list"])["grants"], "id").remove(0);
    desk.idem(&["token", "list"]).exits(0).prints("active").prints("on call");
    for _ in 0..2 {
        desk.idem(&["token", "revoke", &id]).exits(0).prints("Revoked");
    }
    desk.idem(&["token", "list"]).exits(0).prints("revoked");
    desk.idem(&["token", "list", "--namespace", "globex"]).exits(0).remarks("no tokens");
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(serving.status(&token), "401");
    assert!(!desk.idem(&["token", "revoke", &token]).exits(3).err.contains(&token));
}

#[test]
fn a_token_is_in_no_file_and_its_record_in_no_listing() {
    let desk = Desk::new();
    let token = create(&desk);
    assert_eq!(Serving::start(&mut desk.command(&[])).status(&token), "200");
    let files = std::fs::read_dir(desk.folder.path()).unwrap();
    let stored: Vec<_> =
        files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("on call") && !stored.contains(token.rsplit('_').next().unwrap()));
    for subcommand in ["list", "stats", "audit"] {
        let listed = desk.idem(&[subcommand, "--all-namespaces", "--json"]).exits(0).out;
        assert!(!listed.contains("token"), "{listed}");
    }
}

#[test]
fn with_no_ledger_named_both_commands_use_one_file() {
    let desk = Desk::new();
    let serving = Serving::start(desk.command(&[]).env_remove("IDEM_LEDGER"));
    let mut create = desk.command(&["token", "create", "--role", "operator"]);
    assert_eq!(
        serving.status(run(create.env_remove("IDEM_LEDGER"), b"").exits(0).out.trim()),
        "200"
    );
    assert!(desk.path("idem.db").exists());
}

#[test]
fn a_signal_closes_the_port_and_lets_a_request_finish() {
    for signal in ["-TERM", "-INT"] {
        let desk = Desk::new();
        let (key, token) =
            (lose_refund(&desk.ledger.namespace("acme").unwrap(), "1"), create(&desk));
        let mut serving = Serving::start(&mut desk.command(&[]));
        let body = r#"{"state":"done","runs":1,"reason":"in the statement"}"#;
        let headers = format!("expect: 100-continue\r\ncontent-length: {}\r\n", body.len());
        let mut stream = serving.send(&format!("POST /v1/records/{key}/resolve"), &token, &headers);
        stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

        let kill = format!("kill {signal} {}", serving.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let signalled = Instant::now();
        while TcpStream::connect(&serving.address).is_ok() {
            assert!(signalled.elapsed() < Duration::from_secs(60), "the port is still open");
            std::thread::sleep(Duration::from_millis(10));
        }
        stream.write_all(body.as_bytes()).unwrap();
        assert!(rest(stream).starts_with("HTTP/1.1 200"));
        assert!(serving.child.wait().unwrap().success());
    }
}

#[test]
fn bad_settings_stop_the_server_before_it_listens() {
    let desk = Desk::new();
    let serve = |args: &[&str]| desk.idem(&[&["serve", "--listen", "127.0.0.1:0"], args].concat());
    serve(&["--lease", "2d", "--retention", "1d"]).exits(2).remarks("`lease` is 2days");
    serve(&["--tls-cert", "none.pem", "--tls-key", "none.pem"]).exits(2).remarks("none.pem");
}
