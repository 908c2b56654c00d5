//! The library and the command, as clients of a real `idem serve`.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use idem::store::{RemoteBuilder, RemoteStore, StoreErrorKind};
use idem::{Error, Ledger, Options};

use crate::served::{Served, token};
use crate::support::{Desk, HOUR, column, lose_refund, refund, refund_key, run};

fn open(store: RemoteBuilder) -> Ledger {
    Ledger::new(store.open().unwrap(), Options::new().lease(HOUR)).unwrap()
}

fn try_refund(ledger: &Ledger, order: &str, tool: impl FnOnce() -> u64) -> Result<u64, Error> {
    ledger.call(refund_key(order)).run_blocking(|| Ok(tool())).map(|returned| returned.value)
}

#[test]
fn an_operator_works_in_the_tokens_namespace() {
    let desk = Desk::new();
    let [agent, operator] = ["agent", "operator"].map(|role| token(desk.folder.path(), role));
    let server = Served::start(desk.folder.path(), &[]);
    let ledger = open(RemoteStore::builder(server.url()).token(&agent));
    let (done, lost) = (refund(&ledger, "O1"), lose_refund(&ledger, "O2"));
    let with = |token: &str, args: &[&str]| {
        run(desk.command(args).env("IDEM_LEDGER", server.url()).env("IDEM_TOKEN", token), b"")
    };
    let idem = |args: &[&str]| with(&operator, args);

    let in_doubt = idem(&["list", "--state", "unknown", "--json"]).exits(0).json();
    assert_eq!(column(&in_doubt["records"], "business_key"), ["O2"]);
    idem(&["show", &done]).exits(0).prints("re_1");
    idem(&["stats"]).exits(0).prints("refund");
    idem(&["audit"]).exits(0).prints(&lost);
    idem(&["resolve", &lost, "--not-applied", "--reason", "asked the bank"]).exits(0);
    assert_eq!(try_refund(&ledger, "O2", || 2).unwrap(), 2);

    idem(&["list", "--namespace", "other"]).exits(5).remarks("\"acme\" only");
    idem(&["purge"]).exits(2).remarks("the server's own ledger");
    idem(&["backup", "copy.db"]).exits(2).remarks("the server's own ledger");
    with(&agent, &["list"]).exits(5).remarks("--role operator");
}

#[test]
fn a_server_killed_under_load_doubles_no_effect_and_loses_no_result() {
    let folder = tempfile::tempdir().unwrap();
    let token = token(folder.path(), "agent");
    let mut server = Served::start(folder.path(), &[]);
    let url = server.url();
    let connect = || open(RemoteStore::builder(&url).token(&token));
    let (workers, effects) = ([connect(), connect()], Mutex::new(Vec::new()));
    let (next, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let (returned, returns) = mpsc::channel();
    // Each order is asked for twice, and its receipt is its place among the effects.
    let work = |ledger: &Ledger, returned: mpsc::Sender<_>| {
        while !is_over.load(SeqCst) {
            let order = format!("O{}", next.fetch_add(1, SeqCst) / 2);
            let pay = || {
                let mut effects = effects.lock().unwrap();
                effects.push(order.clone());
                effects.len() as u64
            };
            let receipt = loop {
                match try_refund(ledger, &order, pay) {
                    Err(error) if error.is_retryable() => {}
                    ended => break ended,
                }
            };
            returned.send((order, receipt)).unwrap();
        }
    };
    let mut all = Vec::new();
    std::thread::scope(|scope| {
        for ledger in workers.iter().cycle().take(16) {
            let returned = returned.clone();
            scope.spawn(move || work(ledger, returned));
        }
        drop(returned);
        for outage in [0, 400, 0] {
            all.extend(returns.iter().take(100));
            server.kill_and_restart(|| std::thread::sleep(Duration::from_millis(outage)));
        }
        all.extend(returns.iter().take(100));
        is_over.store(true, SeqCst);
    });
    all.extend(returns);

    let (effects, newcomer) = (effects.into_inner().unwrap(), connect());
    assert_eq!(effects.len() as u64, next.into_inner().div_ceil(2));
    for (order, receipt) in all {
        let receipt = receipt.unwrap();
        assert_eq!(effects[receipt as usize - 1], order);
        assert_eq!(try_refund(&newcomer, &order, || panic!("{order} ran again")).unwrap(), receipt);
    }
}

#[test]
fn no_tool_runs_while_the_server_is_down() {
    let folder = tempfile::tempdir().unwrap();
    let token = token(folder.path(), "agent");
    let mut server = Served::start(folder.path(), &[]);
    // With this timeout, a call that waited it out would hang the test.
    let ledger = open(RemoteStore::builder(server.url()).token(&token).timeout(HOUR));
    server.kill_and_restart(|| {
        let error = try_refund(&ledger, "O1", || panic!("it ran")).unwrap_err();
        assert!(matches!(&error, Error::Store(e) if e.kind() == StoreErrorKind::Unavailable));
        assert!(!format!("{error} {error:?} {ledger:?}").contains(&token));
    });
    assert_eq!(try_refund(&ledger, "O1", || 1).unwrap(), 1);
}

#[test]
fn tls_needs_a_certificate_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    for request in [
        "-subj /CN=ca -keyout ca.key -out ca.crt",
        "-subj /CN=ledger -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let new = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let words = new.split(' ').chain(request.split(' '));
        let made = Command::new("openssl").args(words).current_dir(&folder).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let token = token(folder.path(), "agent");
    let server = Served::start(folder.path(), &["--tls-cert", "tls.crt", "--tls-key", "tls.key"]);
    let store = || RemoteStore::builder(format!("https://{}", server.address)).token(&token);

    let error = try_refund(&open(store()), "O1", || panic!("it ran")).unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
    let authority = std::fs::read(folder.path().join("ca.crt")).unwrap();
    assert_eq!(try_refund(&open(store().root_certificates(authority)), "O1", || 1).unwrap(), 1);
}
