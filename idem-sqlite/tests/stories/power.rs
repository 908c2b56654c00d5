//! Power cuts. A process makes calls while `recorder.c` tapes its writes and syncs, and what it did for
//! its customers. The files are then rebuilt as a cut at some moment would have left them, and reopened.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufRead;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use idem_core::{Error, Key, Ledger, Options};
use idem_sqlite::SqliteStore;

use crate::support::*;

const ORDERS: usize = 180;
const CALLERS: usize = 3;
/// Written at an order's number, as its effect starts and once its value has been returned.
const EFFECTS: &str = "effects";
const RETURNS: &str = "returns";

/// Half have a step key, whose receipt is a commit with no sync. A third are large, so that the log is
/// folded into the file and begun again.
fn charge(ledger: &Ledger, order: usize, effect: impl FnOnce()) -> Result<String, Error> {
    let step = ledger.turn(format!("chat-{order}"), "1")?.step();
    let key = if order.is_multiple_of(2) { key(order) } else { Key::step("charge", order)? };
    let value = step.scope_blocking(|| {
        idem_core::call(key).wait(Duration::ZERO).run_blocking(|| {
            effect();
            Ok::<_, Error>(value_of(order))
        })
    })?;
    step.acknowledge();
    Ok(value.value)
}

fn value_of(order: usize) -> String {
    receipt(order, if order.is_multiple_of(3) { 250_000 } else { 10 })
}

#[test]
#[ignore = "the child process of other tests"]
fn worker() {
    let Some(folder) = std::env::var_os("IDEM_TEST_FOLDER").map(PathBuf::from) else { return };
    let store = SqliteStore::open(folder.join("ledger.db")).unwrap();
    let ledger = Ledger::new(store, Options::new()).unwrap();
    let [effects, returns] =
        [EFFECTS, RETURNS].map(|name| File::create(folder.join(name)).unwrap());
    let work = |caller| {
        for order in (caller..ORDERS).step_by(CALLERS) {
            let mark = |file: &File| file.write_all_at(b"x", order as u64).unwrap();
            charge(&ledger, order, || mark(&effects)).unwrap();
            mark(&returns);
            ledger.flush_blocking();
        }
    };
    std::thread::scope(|scope| (0..CALLERS).for_each(|it| drop(scope.spawn(move || work(it)))));
}

struct Event {
    /// `w` for a write, `t` for a truncation and `s` for a sync.
    kind: char,
    file: String,
    offset: usize,
    bytes: Vec<u8>,
}

fn record_a_run() -> Vec<Event> {
    let scratch = tempfile::tempdir().unwrap();
    let [recorder, tape, folder] = ["recorder.so", "tape", "disk"]
        .map(|name| scratch.path().canonicalize().unwrap().join(name));
    fs::create_dir(&folder).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stories/recorder.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&recorder).status();
    assert!(built.unwrap().success());
    let mut worker = Command::new(std::env::current_exe().unwrap());
    worker.args(["--exact", "power::worker", "--ignored"]);
    worker.envs([
        ("LD_PRELOAD", &recorder),
        ("IDEM_TEST_TAPE", &tape),
        ("IDEM_TEST_FOLDER", &folder),
    ]);
    let output = worker.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let (tape, mut events) = (fs::read(tape).unwrap(), Vec::new());
    let (mut rest, mut heading) = (&tape[..], String::new());
    while rest.read_line(&mut heading).unwrap() > 0 {
        let [kind, file, offset, length] = Vec::from_iter(heading.split_whitespace())[..] else {
            panic!("{heading}")
        };
        let bytes = rest.split_off(..length.parse().unwrap()).unwrap().to_vec();
        let (kind, offset) = (kind.parse().unwrap(), offset.parse().unwrap());
        events.push(Event { kind, file: file.to_owned(), offset, bytes });
        heading.clear();
    }
    events
}

/// The files after `events`, with every write that was synced, and of the others those that `survives` picks.
fn disk(events: &[Event], mut survives: impl FnMut() -> bool) -> BTreeMap<&str, Vec<u8>> {
    let syncs = events.iter().enumerate().filter(|(_, event)| event.kind == 's');
    let last_sync = BTreeMap::from_iter(syncs.map(|(at, event)| (&event.file, at)));
    let mut files = BTreeMap::<_, Vec<u8>>::new();
    for (at, Event { kind, file, offset, bytes }) in events.iter().enumerate() {
        let (content, end) = (files.entry(file.as_str()).or_default(), offset + bytes.len());
        if *kind != 's' && (last_sync.get(file) > Some(&at) || survives()) {
            content.resize(if *kind == 't' { end } else { end.max(content.len()) }, 0);
            content[*offset..end].copy_from_slice(bytes);
        }
    }
    files
}

/// Reopens the ledger after a cut that follows `events`, and retries each call that had had its effect.
fn retry_after_a_cut(events: &[Event], survives: impl FnMut() -> bool) -> Result<(), String> {
    let (site, files) = (Site::new(), disk(events, survives));
    for name in ["ledger.db", "ledger.db-wal"] {
        fs::write(site.path.with_file_name(name), &files[name]).unwrap();
    }
    let ledger = site.ledger(SqliteStore::builder(&site.path));
    let has = |file, order| events.iter().any(|it| it.file == file && it.offset == order);
    for order in (0..ORDERS).filter(|order| has(EFFECTS, *order)) {
        let mut ran_again = false;
        match charge(&ledger, order, || ran_again = true) {
            _ if ran_again => return Err(format!("order {order} was charged twice")),
            Ok(value) if value == value_of(order) => {}
            Err(Error::InFlight(_) | Error::Unknown(_)) if !has(RETURNS, order) => {}
            other => return Err(format!("order {order} lost its value: {:?}", other.map(drop))),
        }
    }
    let damage = site.ask::<String>("PRAGMA integrity_check");
    if damage == "ok" { Ok(()) } else { Err(damage) }
}

/// The moments at which most is at stake: just before each sync, once the first effect has begun.
fn moments(events: &[Event]) -> Vec<usize> {
    let first = events.iter().position(|event| event.file == EFFECTS).unwrap();
    (first..events.len()).filter(|at| events[*at].kind == 's').collect()
}

#[test]
fn a_power_cut_loses_no_claim_and_no_returned_value() {
    let events = record_a_run();
    let wanted = std::env::var("IDEM_CUTS").map_or(8, |cuts| cuts.parse().unwrap());
    let (mut moments, mut dice) = (moments(&events), fastrand::Rng::with_seed(1));
    let folds =
        Vec::from_iter(moments.iter().copied().filter(|at| events[*at].file == "ledger.db"));
    assert!(folds.len() > 1, "the log was never folded into the file while calls went on");
    dice.shuffle(&mut moments);
    // The syncs that follow a fold begin the log again, over its old frames.
    let after_fold = (folds[0] + 1..events.len()).filter(|at| events[*at].kind == 's').take(2);
    let cuts = Vec::from_iter(
        [folds[0]].into_iter().chain(after_fold).chain(moments.into_iter().take(wanted)),
    );
    for &cut in &cuts {
        retry_after_a_cut(&events[..cut], || false).unwrap();
        retry_after_a_cut(&events[..cut], || dice.bool()).unwrap();
    }
    println!("{} cuts, each with none of the unsynced writes and with half", cuts.len());
}

#[test]
fn a_disk_that_only_pretends_to_sync_is_caught() {
    let mut events = record_a_run();
    let honest_until = moments(&events)[0];
    let later = events.split_off(honest_until);
    events.extend(later.into_iter().filter(|event| event.kind != 's'));
    assert!(retry_after_a_cut(&events, || false).is_err());
}
