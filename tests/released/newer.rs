//! The other direction: this release meets what a later one wrote or sent.

use idem::store::StoreErrorKind::{Corrupt, Incompatible};
use idem::store::wire::{Batch, Question};
use idem::store::{Command, StoreError};
use idem::{Checkpoint, Entry, Error, Event, HistoryQuery, Ledger, Query, Record};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bank::{Bank, Fault};
use crate::fixture::{self, Fixture, SCHEMA};
use crate::tools::{CARD, Tools, Via};

fn with(mut json: Value, object: &str, member: &str, value: Value) -> String {
    json.pointer_mut(object).unwrap()[member] = value;
    json.to_string()
}

#[track_caller]
fn assert_asks_for_an_upgrade(error: &StoreError) {
    assert_eq!(error.kind(), Incompatible, "{error}");
    assert!(error.to_string().contains("upgrade idem"), "{error}");
}

#[test]
fn a_record_that_is_not_wholly_understood_is_refused() {
    let pending = Fixture::sqlite().records.pop().unwrap();
    let decode = |object, member, value| {
        Record::decode(&with(pending.parse().unwrap(), object, member, value))
    };
    for object in ["", "/origin", "/arguments", "/latest_run", "/lease"] {
        let error = decode(object, "novelty", json!({"a": 1})).unwrap_err();
        assert_asks_for_an_upgrade(&error);
        assert!(error.to_string().contains("novelty"), "{error}");
    }
    for member in ["state", "kind"] {
        assert_asks_for_an_upgrade(&decode("", member, json!("novelty")).unwrap_err());
    }
    assert!(decode("/arguments/shown", "novelty", json!(1)).is_ok(), "arguments are the tool's");
    assert_eq!(decode("", "runs", json!("one")).unwrap_err().kind(), Corrupt);
    assert_eq!(Record::decode(&format!("{pending}}}")).unwrap_err().kind(), Corrupt);
}

#[test]
fn a_record_of_format_2_with_something_new_is_refused() {
    let released = Fixture::sqlite().records.pop().unwrap();
    let pending = Record::decode(&released).unwrap().encode().unwrap();
    assert_eq!(Record::decode(&pending).unwrap(), Record::decode(&released).unwrap());
    let grown = ["state\":{\"pending", "lease", "origin", "arguments", "runs", "latest"]
        .map(|object| (format!(r#""{object}":{{"#), format!(r#""{object}":{{"novelty":1,"#)));
    let changed = [("\"format\":2", "\"format\":3"), ("{\"pending\":", "{\"novelty\":")];
    for (old, new) in grown.iter().map(|(old, new)| (&**old, &**new)).chain(changed) {
        assert_asks_for_an_upgrade(&Record::decode(&pending.replacen(old, new, 1)).unwrap_err());
    }
}

#[test]
fn an_entry_is_read_without_what_is_new_in_it() {
    let stored = Fixture::sqlite().entries.pop().unwrap();
    let decode = |member| Entry::decode(&with(stored.parse().unwrap(), "", member, json!("new")));
    assert_eq!(decode("novelty").unwrap(), Entry::decode(&stored).unwrap());
    assert_eq!(decode("event").unwrap().event, Event::Other);
}

#[test]
fn a_checkpoint_of_a_later_format_is_refused() {
    assert_eq!(json!(fixture::checkpoint())["version"], 2);
    let later = with(json!(fixture::checkpoint()), "", "version", json!(3));
    let error = serde_json::from_str::<Checkpoint>(&later).unwrap_err();
    assert!(error.to_string().contains("upgrade idem"), "{error}");
}

#[test]
fn a_server_refuses_a_request_with_a_member_that_it_does_not_know() {
    fn check<Request: DeserializeOwned>(request: &Value, object: &str) {
        assert!(serde_json::from_str::<Request>(&request.to_string()).is_ok());
        let later = with(request.clone(), object, "novelty", json!(true));
        let error = serde_json::from_str::<Request>(&later).err().expect("it was passed over");
        assert!(error.to_string().contains("upgrade it"), "{error}");
    }
    let question = json!({"format": 2, "query": {"tool": "refund"}});
    check::<Question<Query>>(&question, "/query");
    check::<Question<HistoryQuery>>(&question, "/query");
    let read = json!({"namespace": "acme", "origin": {}, "op": {"read": {"key": "0".repeat(64)}}});
    let batch = json!({"format": 2, "expires_at": 0, "commands": [read]});
    check::<Batch<Vec<Command>>>(&batch, "/commands/0/op/read");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_later_releases_record_in_postgres_stops_only_its_own_calls() {
    let fixture = Fixture::postgres_with(&format!(
        r#"UPDATE {SCHEMA}.records SET body = '{{"novelty":1,' || substr(body, 2)
           WHERE body LIKE '%"unsent"%';"#
    ));
    let (bank, ledger) =
        (Bank::new("now"), Ledger::new(fixture.store, fixture::options()).unwrap());
    let tools = Tools { bank: &bank, via: Via::Macro };
    let refund = |order| ledger.scope_blocking(|| tools.refund(order, 400, CARD));
    let Err(Fault::Idem(Error::Store(error))) = refund("unsent") else { panic!("it was used") };
    assert_asks_for_an_upgrade(&error);
    assert_eq!(refund("O1").unwrap(), "then: refund O1 400 #1");
    assert_eq!(bank.requests(), []);
}
