//! Records the fixture of the wire format. Until the format is released, follow a change by emptying
//! its file and running `cargo test --workspace --test scenarios -- --ignored record_the_wire_format`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem::blocking::block_on;
use idem::store::wire::{FORMAT, Outcome};
use idem::store::{Clock, Command, MemoryStore, Reply, Store, StoreError, StoreFuture};
use idem::{
    Class, Entry, Error, HistoryQuery, Key, Ledger, Page, Query, Record, Resolution, Run, Verdict,
};
use idem_core::testing::TestClock;
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::{HOUR, Result, options};

/// The year 3000.
const NEVER: u64 = 32_503_680_000_000;

pub fn stopped_store() -> MemoryStore {
    let clock = TestClock::new();
    clock.rewind(clock.now().since(1_700_000_000_000.into()).unwrap());
    MemoryStore::with_clock(clock)
}

struct Recorder {
    store: MemoryStore,
    tape: Mutex<Vec<Value>>,
}

impl Recorder {
    fn record<T: Serialize + Clone + Send + 'static>(
        &self,
        (route, request): (&str, Value),
        ask: impl FnOnce(&MemoryStore) -> StoreFuture<T>,
    ) -> StoreFuture<T> {
        let mut tape = self.tape.lock().unwrap();
        let answer: Result<T, StoreError> = block_on(ask(&self.store));
        let outcome = json!(Outcome::from(answer.clone()));
        let reply = if route == "commands" { json!({ "outcomes": [outcome] }) } else { outcome };
        tape.push(json!({ "route": route, "request": request, "reply": reply }));
        Box::pin(std::future::ready(answer))
    }

    fn last_claim(&self) -> Value {
        let tape = self.tape.lock().unwrap();
        let mut ops = tape.iter().rev().map(|it| &it["request"]["commands"][0]["op"]);
        ops.find_map(|op| op.get("begin")).unwrap().clone()
    }

    /// Sends what a ledger does only in a race, or after a wait.
    fn send(&self, op: Value) {
        let command = json!({ "namespace": "acme", "origin": { "worker": "worker-1" }, "op": op });
        block_on(self.apply(serde_json::from_value(command).unwrap())).unwrap();
    }
}

impl Store for Recorder {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let request = json!({ "format": FORMAT, "expires_at": NEVER, "commands": [command] });
        self.record(("commands", request), |store| store.apply(command))
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        let request = json!({ "format": FORMAT, "query": query });
        self.record(("records", request), |store| store.records(query))
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        let request = json!({ "format": FORMAT, "query": query });
        self.record(("history", request), |store| store.history(query))
    }
}

/// A call that succeeds, or fails in the given way.
fn call(ledger: &Ledger, key: Key, failure: Option<Class>) {
    let class = failure.clone().unwrap_or(Class::Unknown);
    let call = ledger.call(key).wait(Duration::ZERO).classify(move |_| class.clone());
    let _ =
        call.run_blocking(|| if failure.is_none() { Ok(7) } else { Err(anyhow::anyhow!("no")) });
    ledger.flush_blocking();
}

fn business_keys(recorder: &Recorder, ledger: &Ledger) -> Result<()> {
    let refund = |order: &str, cents: u32| {
        Key::business("refund", order)?.with_args(json!({ "cents": cents }))
    };
    let (key, lease) = (ledger.key_id(&refund("O1", 4)?)?, HOUR);
    ledger.call(refund("O1", 4)?).run_blocking(|| {
        let token = &recorder.last_claim()["token"];
        recorder.send(json!({ "renew": { "key": key, "token": token, "lease": lease } }));
        call(ledger, refund("O1", 4)?, None);
        Ok::<_, Error>(7)
    })?;
    call(ledger, refund("O1", 4)?, None);
    call(ledger, refund("O1", 5)?, None);
    call(ledger, refund("declined", 4)?, Some(Class::Failed));

    call(ledger, refund("refused", 4)?, Some(Class::NotApplied));
    let mut claim = recorder.last_claim();
    recorder.send(json!({ "begin": claim }));
    claim["parent"] = json!({ "key": key, "token": claim["token"] });
    claim["token"] = json!("7d444840-9dc0-41d1-b245-5ffdce74fad2");
    recorder.send(json!({ "begin": claim }));

    let key = ledger.key_id(&refund("lost", 4)?)?;
    call(ledger, refund("lost", 4)?, Some(Class::Unknown));
    call(ledger, refund("lost", 4)?, None);
    for op in ["withdraw", "answer"] {
        let verify = |_: &_| {
            let mut terms = json!({ "key": key, "token": recorder.last_claim()["token"] });
            if op == "answer" {
                terms["finding"] = json!({ "cannot_tell": "it is down" });
            }
            recorder.send(json!({ op: terms }));
            Ok(Verdict::<u32>::CannotTell)
        };
        let call = ledger.call(refund("lost", 4)?).wait(Duration::ZERO).verify_blocking(verify);
        assert_matches!(call.run_blocking(|| panic!("it ran")), Err(Error::Unknown(_)));
    }
    let record = block_on(ledger.record(key))?.unwrap();
    block_on(ledger.resolve(&record, Resolution::done(8)?, "ada", "it is on the statement"))?;
    assert!(block_on(ledger.resolve(&record, Resolution::Failed, "bo", "too late")).is_err());
    block_on(ledger.history(key))?;
    Ok(())
}

fn step_keys(recorder: &Recorder, ledger: &Ledger) -> Result<()> {
    let charge = |cents: u32| Key::step("charge", json!({ "cents": cents })).unwrap();
    let lost = ledger.turn("c", "1")?.step();
    lost.call_blocking("call_1", || call(ledger, charge(4), Some(Class::NotApplied)));
    lost.call_blocking("call_2", || call(ledger, charge(4), None));
    let retry = ledger.turn("c", "1")?;
    for cents in [5, 4, 6] {
        let step = retry.step();
        step.scope_blocking(|| call(ledger, charge(cents), None));
        step.acknowledge();
        ledger.flush_blocking();
    }
    let newest = block_on(ledger.records(Query::default()))?.items[0].key();
    recorder.send(json!({ "retract": { "key": newest } }));
    recorder.send(json!({ "send": { "keys": [newest] } }));
    recorder.send(json!({ "retract": { "key": newest } }));
    let recipe = json!({ "step": { "conversation": "c", "turn": "1", "occurrence": 0, "arguments": newest } });
    recorder.send(json!({ "find": { "tool": "charge", "recipe": recipe, "arguments": newest, "is_same_key": false } }));
    let stamped = json!({ "own": { "results": [[1, 1]], "mentions": [] }, "others": {}, "cleared": [], "marks": [] });
    recorder.send(
        json!({ "recall": { "tool": "charge", "stamped": stamped, "calls": [[recipe, 0]] } }),
    );
    ledger.turn("c", "2")?.step().scope_blocking(|| call(ledger, charge(6), None));
    let refund = |cents: u32| Key::step("refund", cents).unwrap();
    ledger.turn("c", "2")?.step().scope_blocking(|| call(ledger, refund(4), Some(Class::Unknown)));
    let reworded = ledger
        .call(refund(5))
        .verify_blocking(|first: &Run| Ok(Verdict::Happened(first.provider_key())));
    let held =
        ledger.turn("c", "2")?.step().scope_blocking(|| reworded.run_blocking(|| panic!("it ran")));
    assert_matches!(held, Err(Error::Held(_)));
    block_on(ledger.outline(newest))?;
    block_on(ledger.recap("c", "1"))?;
    assert!(block_on(ledger.erase_damaged(newest)).is_err());
    block_on(ledger.erase("c"))?;
    block_on(ledger.purge(drop))?;
    Ok(())
}

fn stamps(ledger: &Ledger) -> Result<()> {
    let mut stamp = None;
    for turn in ["1", "1", "2"] {
        let step = ledger.step_after("stamped", turn, &stamp)?.lane("left")?;
        step.call_blocking("call_1", || call(ledger, Key::step("charge", 4).unwrap(), None));
        stamp = step.stamp("call_1");
    }
    Ok(())
}

fn later_outcomes(ledger: &Ledger) -> Result<()> {
    let payout = |id: &str| Key::business("payout", id);
    for id in ["confirmed", "reconciled"] {
        call(ledger, payout(id)?, Some(Class::Unknown));
    }
    let record = block_on(ledger.latest(&payout("confirmed")?))?.unwrap();
    let record = block_on(ledger.confirm(record.provider_key(), Resolution::done(8)?))?;
    block_on(ledger.reopen(&record, "ada", "it was returned"))?;
    ledger.verifier("payout", async |run| anyhow::Ok(Verdict::Happened(run.provider_key())))?;
    block_on(ledger.reconcile())?;

    let asked = ledger.call(payout("large")?).approval(true).run_blocking(|| Ok::<_, Error>(7));
    block_on(ledger.approve(asked.unwrap_err().record().unwrap(), "ada", "it is due"))?;

    call(ledger, Key::business("book", 12)?, None);
    let cancel = ledger.call(Key::business("cancel", "12")?).undoes("book");
    assert_matches!(cancel.run_blocking(|| Ok::<_, Error>(7)), Err(Error::Invalid(_)));

    let order =
        ledger.call(Key::business("order", "O1")?).resumable().classify(|_| Class::Rejected);
    let failed = order.run_blocking(|| {
        let refund = idem::call(Key::part("refund")?);
        let charge = idem::call(Key::part("charge")?).compensate(refund, async |()| anyhow::Ok(()));
        charge.run_blocking(|| anyhow::Ok(()))?;
        Err::<(), _>(anyhow::anyhow!("no"))
    });
    assert!(failed.is_err());
    Ok(())
}

fn secrets_and_keys(recorder: &Arc<Recorder>) -> Result<()> {
    let open = |options: idem::Options| {
        Ledger::new(Arc::clone(recorder), options.lease(HOUR).worker("worker-1"))?
            .namespace("vault")
    };
    let (clear, keyed) = (open(options())?, open(options().encryption_key("k".repeat(32)))?);
    let key = Key::from_args(
        "redeem",
        idem::Arguments::new().add_secret("code", idem::Role::Key, "4711").clone(),
    )?;
    clear.call(key.clone()).run_blocking(|| anyhow::Ok("4711".to_owned()))?;
    block_on(keyed.rekey(|_| ()))?;
    assert!(clear.call(key.clone()).run_blocking(|| anyhow::Ok(String::new())).is_err());
    block_on(keyed.erase_key(&key))?;
    block_on(keyed.mark_restored(None))?;
    Ok(block_on(keyed.lift_restored()).map(drop)?)
}

#[test]
#[ignore = "run once for a wire format"]
fn record_the_wire_format() -> Result<()> {
    let path = format!("{}/tests/scenarios/wire-format-{FORMAT}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let is_new = std::fs::read(&path).unwrap_or_default().is_empty();
    assert!(is_new, "{path} is recorded, and a released recording never changes");
    let recorder = Arc::new(Recorder { store: stopped_store(), tape: Mutex::default() });
    let options = options().lease(HOUR).worker("worker-1");
    let ledger = Ledger::new(Arc::clone(&recorder), options)?.namespace("acme")?;
    business_keys(&recorder, &ledger)?;
    step_keys(&recorder, &ledger)?;
    later_outcomes(&ledger)?;
    stamps(&ledger)?;
    secrets_and_keys(&recorder)?;
    let lines: Vec<_> = recorder.tape.lock().unwrap().iter().map(|it| format!("{it}\n")).collect();
    Ok(std::fs::write(path, lines.concat())?)
}
