//! Writes the fixtures of this release. `replay` has a function of the same name for each story.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use idem::blocking::block_on;
use idem::store::{Clock, SqliteStore, Store};
use idem::{Checkpoint, Error, Event, Key, Ledger, Record, Resolution};
use idem_core::testing::TestClock;

use crate::bank::{Bank, Fault, Sent};
use crate::fixture::*;
use crate::tools::{CARD, Tools, Via};

#[test]
#[ignore = "run once for a release, under scripts/with-postgres"]
fn write_the_fixtures() {
    let folder = folder(env!("CARGO_PKG_VERSION"));
    assert!(!folder.exists(), "{} exists, and released fixtures never change", folder.display());
    let start = || clock_at(FROZEN_AT - RETENTION - Duration::from_hours(1));

    let (scratch, clock) = (tempfile::tempdir().unwrap(), start());
    let path = scratch.path().join(SQLITE);
    let store = SqliteStore::builder(&path).clock(clock.clone()).open().unwrap();
    let (file, checkpoint) = tell_stories(Arc::new(store), &clock, || {
        let connection = rusqlite::Connection::open(&path).unwrap();
        let was_busy = connection.query_row("PRAGMA wal_checkpoint", [], |row| row.get(0));
        assert_eq!(was_busy, Ok(false));
        fs::read(&path).unwrap()
    });

    let (schema, clock) = (fresh_schema(), start());
    let store = postgres_store(&schema, &clock).open().unwrap();
    let (dump, same_checkpoint) = tell_stories(Arc::new(store), &clock, || pg_dump(&schema));
    assert_eq!(checkpoint, same_checkpoint);

    fs::create_dir(&folder).unwrap();
    fs::write(folder.join(SQLITE), file).unwrap();
    fs::write(folder.join(POSTGRES), dump).unwrap();
    let checkpoint = serde_json::to_string_pretty(&checkpoint).unwrap() + "\n";
    fs::write(folder.join(CHECKPOINT), checkpoint).unwrap();
}

fn pg_dump(schema: &str) -> String {
    let output = Command::new("pg_dump")
        .args(["--no-owner", "--inserts", "--schema", schema, &postgres_server()])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // Without psql's commands and the settings of late servers, it restores on any version.
    let noise = ["\\", "--", "SET transaction_timeout"];
    let dump = String::from_utf8(output.stdout).unwrap().replace(schema, SCHEMA);
    let is_sql = |line: &&str| *line != "\n" && !noise.iter().any(|start| line.starts_with(start));
    dump.split_inclusive('\n').filter(is_sql).collect()
}

/// Returns what `copy` makes of the ledger, while its last call is still running.
fn tell_stories<T>(
    store: Arc<dyn Store>,
    clock: &TestClock,
    copy: impl FnOnce() -> T,
) -> (T, Checkpoint) {
    let (bank, ledger) = (Bank::new("then"), Ledger::new(store.clone(), options()).unwrap());
    let tools = Tools { bank: &bank, via: Via::Macro };
    let author = Author { store, ledger: &ledger, clock, bank: &bank, tools };
    let checkpoint = ledger.scope_blocking(|| {
        author.tombstones();
        author.business_keys();
        author.failures();
        author.recovery();
        author.parts();
        author.steps();
        author.orphans();
        author.links();
        author.checkpoint()
    });

    let frozen_at = SystemTime::UNIX_EPOCH + FROZEN_AT;
    clock.advance(frozen_at.duration_since(clock.now().into()).unwrap());
    ledger.flush_blocking();
    let mut copied = None;
    let running = ledger.call(payout("pending")).run_blocking(|| {
        copied = Some(copy());
        Ok::<_, Error>(())
    });
    running.unwrap();
    (copied.unwrap(), checkpoint)
}

fn payout(account: &str) -> Key {
    Key::business("payout", account).unwrap()
}

struct Author<'a> {
    store: Arc<dyn Store>,
    ledger: &'a Ledger,
    clock: &'a TestClock,
    bank: &'a Bank,
    tools: Tools<'a>,
}

impl Author<'_> {
    fn once_in(&self, conversation: &str, turn: &str, call: impl FnOnce() -> Sent) -> Sent {
        self.ledger.turn(conversation, turn).unwrap().step().call_blocking("call_1", call)
    }

    fn lose_reply(&self, request: &'static str, call: impl FnOnce() -> Sent) {
        self.bank.fail(request, Fault::LostReply);
        assert!(matches!(call(), Err(Fault::LostReply)));
    }

    /// Settles the record that keeps `call` in doubt.
    fn resolve(&self, call: Sent, resolution: Resolution) {
        let record = record_of(call);
        block_on(self.ledger.resolve(&record, resolution, "on-call", "asked the bank")).unwrap();
    }

    fn tombstones(&self) {
        self.tools.invoice("2023-09", &[1.5]).unwrap();
        self.bank.fail("refund expired 100", Fault::Declined);
        self.tools.refund("expired", 100, CARD).unwrap_err();
        self.clock.advance(RETENTION);
        assert_eq!(block_on(self.ledger.purge(|_| ())).unwrap().tombstoned, 2);
    }

    fn business_keys(&self) {
        let tools = self.tools;
        tools.refund("O1", 400, CARD).unwrap();
        self.once_in("visitor", "1", || tools.refund("O1", 400, CARD)).unwrap();
        tools.refund("O1", 401, CARD).unwrap_err();
        idem::blocking::again("ticket-7", || tools.refund("O1", 400, CARD)).unwrap();
        let acme = self.ledger.namespace("acme").unwrap();
        acme.scope_blocking(|| tools.refund("O1", 900, CARD)).unwrap();
        tools.transfer(i128::MIN).unwrap();
        Tools { via: Via::Builder, ..tools }.invoice("2023-11", &[0.1, 2.0]).unwrap();
        idem::blocking::run(Key::business("close", false).unwrap(), || Ok::<_, Error>(())).unwrap();
    }

    fn failures(&self) {
        let refund = |order| self.tools.refund(order, 100, CARD);
        self.bank.fail("refund declined 100", Fault::Declined);
        refund("declined").unwrap_err();
        self.bank.fail("refund unsent 100", Fault::Unreachable);
        refund("unsent").unwrap_err();
        self.lose_reply("refund lost 100", || refund("lost"));
        self.lose_reply("refund resolved 100", || refund("resolved"));
        self.resolve(refund("resolved"), Resolution::Done(None));
    }

    fn recovery(&self) {
        let (ledger, tools) = (self.ledger, self.tools);
        self.lose_reply("payout verified", || tools.payout("verified"));
        tools.payout("verified").unwrap();
        self.lose_reply("payout doubted", || tools.payout("doubted"));

        let stalled = ledger.call(payout("stalled")).run_blocking(|| {
            self.clock.advance(LEASE);
            ledger.scope_blocking(|| tools.payout("stalled"))?;
            self.bank.send("payout stalled".to_owned())
        });
        stalled.unwrap();

        // Only a real renewal regains a lease, so this worker's is short.
        let lease = Duration::from_secs(2);
        let hurried = Ledger::new(self.store.clone(), options().lease(lease)).unwrap();
        let revived = hurried.call(payout("revived")).run_blocking(|| {
            let (key, started) = (idem::current()?.key(), Instant::now());
            let has =
                |event| block_on(ledger.history(key)).unwrap().iter().any(|e| e.event == event);
            while !has(Event::LeaseRegained) {
                assert!(started.elapsed() < DEADLINE, "the lease was never regained");
                if !has(Event::LeaseLost) {
                    self.clock.advance(lease);
                    let rival = || idem::blocking::run(payout("revived"), || Sent::Ok("".into()));
                    ledger.scope_blocking(rival).unwrap_err();
                }
                std::thread::sleep(lease / 20);
            }
            self.bank.send("payout revived".to_owned())
        });
        revived.unwrap();
    }

    fn parts(&self) {
        self.bank.fail("ship C1", Fault::Unreachable);
        self.once_in("cart", "1", || self.tools.checkout("C1")).unwrap_err();
    }

    fn steps(&self) {
        let (tools, turn) = (self.tools, self.ledger.turn("steps", "1").unwrap());
        for _ in 0..2 {
            let step = turn.step();
            step.scope_blocking(|| tools.charge(4000)).unwrap();
            step.acknowledge();
        }
        self.once_in("steps", "1", || tools.charge(4100)).unwrap_err();
        self.once_in("once", "1", || tools.notify("ops")).unwrap();
        self.once_in("once", "1", || tools.welcome("user-7")).unwrap();
        tools.restock(7).unwrap();
    }

    fn orphans(&self) {
        let charge = |conversation, turn, cents| {
            self.once_in(conversation, turn, || self.tools.charge(cents))
        };
        self.lose_reply("charge 500", || charge("orphan", "1", 500));

        self.lose_reply("charge 600", || charge("attached", "1", 600));
        let found = Resolution::done("then: charge 600 found").unwrap();
        self.resolve(charge("attached", "1", 600), found);
        charge("attached", "2", 600).unwrap();

        self.lose_reply("charge 700", || charge("passed", "1", 700));
        let turn = self.ledger.turn("passed", "2").unwrap();
        let step = turn.step();
        step.scope_blocking(|| self.tools.charge(701)).unwrap_err();
        step.acknowledge();
        turn.step().scope_blocking(|| self.tools.charge(701)).unwrap();
    }

    /// A `once` call that two turns of a conversation share.
    fn links(&self) {
        let welcome =
            |conversation, turn| self.once_in(conversation, turn, || self.tools.welcome("user-8"));
        self.lose_reply("welcome user-8", || welcome("revisited", "1"));
        welcome("revisited", "2").unwrap_err();
        self.bank.fail("welcome user-8", Fault::Unreachable);
        welcome("moved", "1").unwrap_err();
        welcome("moved", "2").unwrap();
    }

    fn checkpoint(&self) -> Checkpoint {
        let tools = self.tools;
        self.lose_reply("notify pager", || self.once_in("resumed", "1", || tools.notify("pager")));
        self.once_in("resumed", "2", || tools.charge(800)).unwrap();
        self.once_in("resumed", "2", || tools.deploy("v1")).unwrap();

        let turn = self.ledger.turn("resumed", "2").unwrap();
        let step = turn.step();
        step.scope_blocking(|| {
            tools.charge(900).unwrap_err();
            tools.notify("chat").unwrap_err();
            turn.release(record_of(tools.deploy("v2")).key());
            self.lose_reply("email user-7", || tools.email("user-7"));
        });
        step.acknowledge();
        let step = turn.step();
        step.scope_blocking(|| {
            tools.charge(900).unwrap();
            tools.email("user-7").unwrap_err();
        });
        step.acknowledge();
        turn.checkpoint()
    }
}

fn record_of(refused: Sent) -> Arc<Record> {
    let Err(Fault::Idem(error)) = refused else { panic!("it was not refused: {refused:?}") };
    Arc::clone(error.record().unwrap())
}
