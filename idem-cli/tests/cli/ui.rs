//! `idem ui`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Child;

use crate::support::*;

struct Ui {
    child: Child,
    address: String,
    /// Starts and ends with a slash.
    path: String,
}

impl Ui {
    fn start(desk: &Desk, options: &[&str]) -> Self {
        let child = desk.command(&[&["ui", "--by", "ada"], options].concat()).spawn().unwrap();
        let (mut ui, mut url) =
            (Self { child, address: String::new(), path: String::new() }, String::new());
        BufReader::new(ui.child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        let rest = url.trim().strip_prefix("http://").unwrap();
        let (address, path) = rest.split_at(rest.find('/').unwrap());
        (ui.address, ui.path) = (address.to_owned(), path.to_owned());
        ui
    }

    fn ask(&self, request: &str, headers: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let kind = "content-type: application/x-www-form-urlencoded";
        let head = format!(
            "host: {}\r\nconnection: close\r\n{kind}\r\ncontent-length: {}",
            self.address,
            body.len()
        );
        write!(stream, "{request} HTTP/1.1\r\n{head}\r\n{headers}\r\n{body}").unwrap();
        std::io::read_to_string(stream).unwrap()
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn only_its_address_reaches_the_page_and_only_its_forms_change_anything() {
    let desk = Desk::new();
    let key = lose_refund(&desk.ledger, "O7");
    let (ui, other) = (Ui::start(&desk, &[]), Ui::start(&desk, &[]));
    assert!(ui.address.starts_with("127.0.0.1:") && ui.path.len() > 32 && ui.path != other.path);
    for path in [
        "/",
        "/ui/search",
        "/v1/records",
        "/metrics",
        &other.path,
        &format!("{}v1/records", ui.path),
    ] {
        let answer = ui.ask(&format!("GET {path}"), "", "");
        assert!(answer.starts_with("HTTP/1.1 404") && !answer.contains(&ui.path[1..9]), "{answer}");
    }

    let record = format!("{}ui/records/{key}", ui.path);
    let page = ui.ask(&format!("GET {record}"), "", "");
    assert!(page.contains("O7") && !page.contains("set-cookie") && !page.contains("Sign out"));
    let field = |name| {
        page.split(&format!(r#"name="{name}" value=""#)).nth(1).unwrap().split('"').next().unwrap()
    };
    let form = format!("seen={}&state=done&reason=asked&proof={}", field("seen"), field("proof"));
    for (headers, form) in
        [("sec-fetch-site: same-site\r\n", &form[..]), ("", &form[..form.len() - 2])]
    {
        assert!(ui.ask(&format!("POST {record}"), headers, form).starts_with("HTTP/1.1 403"));
    }
    assert_eq!(desk.listed(&["--state", "unknown"]), ["O7"]);
    assert!(ui.ask(&format!("POST {record}"), "", &form).starts_with("HTTP/1.1 303"));
    assert_eq!(desk.json(&["show", &key])["history"][2]["by"], "user ada");
}

#[test]
fn looking_at_a_backup_leaves_it_as_it_is() {
    let desk = Desk::new();
    let key = lose_refund(&desk.ledger, "O7");
    desk.idem(&["backup", "copy.db"]).exits(0);
    let before = std::fs::read(desk.path("copy.db")).unwrap();
    let ui = Ui::start(&desk, &["--ledger", "copy.db"]);
    for path in
        ["", "ui/effects?of=O7", "ui/search?text=O7", "ui/outage", &format!("ui/records/{key}")]
    {
        assert!(ui.ask(&format!("GET {}{path}", ui.path), "", "").contains("refund"), "{path}");
    }
    assert!(std::fs::read(desk.path("copy.db")).unwrap() == before);
    desk.idem(&["ui", "--ledger", "mistyped.db"]).exits(5);
}
