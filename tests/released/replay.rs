//! Makes every call of a fixture again. A receipt starts with `then` if it is from the fixture.

use std::sync::Arc;

use idem::blocking::block_on;
use idem::{Error, Event, Key, Ledger, State};

use crate::bank::{Bank, Fault, Sent};
use crate::fixture::{self, Fixture, LEASE, RETENTION};
use crate::inventory::{self, Visits};
use crate::tools::{CARD, Tools, Via};

/// All that may reach the bank, in order, with the provider keys.
const REQUESTS: &[(&str, &str)] = &[
    ("refund O1 400", "fc5938d3-1929-45d0-8f2c-9c23d39bc834"),
    ("refund unsent 150", "fc39ac8b-cefa-4c1a-928a-ec483fb1c1dc"),
    ("payout doubted", "1fe37998-64d3-468c-99f0-72cf5d377d78"),
    ("payout pending", "3178f540-0a4c-4b45-97e7-fd50d0bc839d"),
    ("ship C1", "59dcc77b-17c0-49ab-b303-781428fb41e8"),
    ("charge 4000", "79505cda-d200-4779-a14f-514e6620ab82"),
    ("notify ops", "64438874-5e69-4b65-8474-77cbf2c0628f"),
    ("restock", "b97336b8-da84-4ed3-af12-d48c361a56bd"),
    ("charge 600", "8721ed9d-3e9b-4bb7-96ea-b8866efbda03"),
    ("charge 702", "8cda4f83-d940-4ce3-82a7-216232fe2d38"),
    ("charge 900", "df1b1423-5363-4cbc-b0d8-1cdc4f51b43c"),
    ("notify chat", "eb20b25f-2063-44c2-bca4-f61cfd5d0cd8"),
    ("deploy v2", "e1be6f04-7e5c-47ae-8740-697f40f11309"),
    ("email user-7", "53dfd89a-0d4c-43a3-8f6a-899ae72b8d78"),
];

pub fn everything(fixture: &Fixture, via: Via) {
    let (bank, visits) = (Bank::new("now"), Arc::new(Visits::default()));
    let options = fixture::options().observer(Arc::clone(&visits));
    let ledger = Ledger::new(Arc::clone(&fixture.store), options).unwrap();
    let records = inventory::take(fixture, &ledger);

    let reader = Reader { fixture, ledger: &ledger, tools: Tools { bank: &bank, via } };
    ledger.scope_blocking(|| {
        reader.tombstones();
        reader.business_keys();
        reader.failures();
        reader.recovery();
        reader.parts();
        reader.steps();
        reader.orphans();
        reader.links();
        reader.checkpoint();
        reader.expiry();
    });
    let requests = bank.requests();
    let requests: Vec<_> = requests.iter().map(|(request, key)| (&**request, &**key)).collect();
    assert_eq!(requests, REQUESTS);
    visits.assert_cover(&records);
}

#[track_caller]
fn gets(sent: Sent, receipt: &str) {
    assert_eq!(sent.unwrap(), receipt);
}

/// `expected` is the refusal's name, with what it says of the record.
#[track_caller]
fn refused(sent: Sent, expected: &str) {
    let Err(Fault::Idem(error)) = sent else { panic!("it was not refused: {sent:?}") };
    let found = match &error {
        Error::Unknown(_) => "unknown".to_owned(),
        Error::InFlight(_) => "in flight".to_owned(),
        Error::ResultUnavailable(_) => "no result".to_owned(),
        Error::Conflict(conflict) => format!("conflict {:?}", conflict.fields),
        Error::Failed(record) => match record.failure() {
            Some(failure) => format!("failed {:?}: {}", failure.code, failure.message),
            None => "failed".to_owned(),
        },
        Error::Held(hold) => {
            let states: Vec<_> =
                hold.records.iter().map(|record| record.state().as_str()).collect();
            format!("held by {}", states.join(", "))
        }
        other => panic!("{other}"),
    };
    assert_eq!(found, expected);
}

struct Reader<'a> {
    fixture: &'a Fixture,
    ledger: &'a Ledger,
    tools: Tools<'a>,
}

impl Reader<'_> {
    /// Makes `call` as the first of a new attempt.
    fn once_in(&self, conversation: &str, turn: &str, call: impl FnOnce() -> Sent) -> Sent {
        self.ledger.turn(conversation, turn).unwrap().step().scope_blocking(call)
    }

    fn tombstones(&self) {
        refused(self.tools.invoice("2023-09", &[1.5]), "no result");
        refused(self.tools.invoice("2023-09", &[2.5]), "conflict []");
        refused(self.tools.refund("expired", 100, CARD), "failed");
    }

    fn business_keys(&self) {
        let tools = self.tools;
        let visited = inventory::entries(self.ledger, Some("visitor"));
        assert_eq!(Vec::from_iter(visited.iter().map(|entry| entry.event)), [Event::Replayed]);

        gets(tools.refund("O1", 400, CARD), "then: refund O1 400 #1");
        refused(tools.refund("O1", 401, CARD), r#"conflict ["cents"]"#);
        refused(tools.refund("O1", 400, "another card"), r#"conflict ["_card"]"#);
        let again = |label| idem::blocking::again(label, || tools.refund("O1", 400, CARD));
        gets(again("ticket-7"), "then: refund O1 400 #2");
        gets(again("ticket-8"), "now: refund O1 400 #1");
        let acme = self.ledger.namespace("acme").unwrap();
        gets(acme.scope_blocking(|| tools.refund("O1", 900, CARD)), "then: refund O1 900 #1");
        gets(tools.transfer(i128::MIN), &format!("then: transfer {} #1", i128::MIN));
        refused(tools.transfer(i128::MIN + 1), r#"conflict ["cents"]"#);
        gets(tools.invoice("2023-11", &[0.1, 2.0]), "then: invoice 2023-11 [0.1, 2.0] #1");

        // Its result is `null`, which is not the same as none.
        let close = self.ledger.call(Key::business("close", false).unwrap());
        assert!(close.run_blocking(|| Ok::<_, Error>(())).unwrap().replayed);
    }

    fn failures(&self) {
        let refund = |order, cents| self.tools.refund(order, cents, CARD);
        refused(refund("declined", 100), r#"failed Some("card_declined"): the card was declined"#);
        gets(refund("unsent", 150), "now: refund unsent 150 #1");
        refused(refund("lost", 100), "unknown");
        refused(refund("resolved", 100), "no result");
    }

    fn recovery(&self) {
        let payout = |account| self.tools.payout(account);
        gets(payout("verified"), "then: payout verified found");
        gets(payout("stalled"), "then: payout stalled #1");
        gets(payout("revived"), "then: payout revived #1");
        gets(payout("doubted"), "now: payout doubted #1");
        refused(payout("pending"), "in flight");
        self.fixture.clock.advance(LEASE);
        gets(payout("pending"), "now: payout pending #1");
    }

    fn parts(&self) {
        gets(
            self.once_in("cart", "2", || self.tools.checkout("C1")),
            "then: hold C1 #1, then: charge 50 #1, then: charge 50 #2, now: ship C1 #1",
        );
    }

    fn steps(&self) {
        let (tools, turn) = (self.tools, self.ledger.turn("steps", "1").unwrap());
        refused(self.once_in("steps", "1", || tools.charge(4100)), "held by done, done");
        for receipt in ["then: charge 4000 #1", "then: charge 4000 #2", "now: charge 4000 #1"] {
            let step = turn.step();
            gets(step.scope_blocking(|| tools.charge(4000)), receipt);
            step.acknowledge();
        }
        gets(self.once_in("once", "1", || tools.notify("ops")), "then: notify ops #1");
        gets(self.once_in("once", "2", || tools.notify("ops")), "now: notify ops #1");
        gets(self.once_in("once", "2", || tools.welcome("user-7")), "then: welcome user-7 #1");
        gets(tools.restock(7), "then: restock #1");
        gets(tools.restock(8), "now: restock #1");
    }

    fn orphans(&self) {
        let charge = |conversation, turn, cents| {
            self.once_in(conversation, turn, || self.tools.charge(cents))
        };
        refused(charge("orphan", "1", 500), "unknown");
        refused(charge("orphan", "3", 501), "held by unknown");
        refused(charge("orphan", "3", 500), "unknown");

        gets(charge("attached", "2", 600), "then: charge 600 found");
        gets(charge("attached", "1", 600), "then: charge 600 found");
        gets(charge("attached", "3", 600), "now: charge 600 #1");

        refused(charge("passed", "1", 700), "unknown");
        gets(charge("passed", "2", 701), "then: charge 701 #1");
        refused(charge("passed", "2", 702), "held by unknown, done");
        gets(charge("passed", "3", 702), "now: charge 702 #1");
        refused(charge("passed", "4", 700), "unknown");
    }

    fn links(&self) {
        let welcome = |conversation, turn, user| {
            self.once_in(conversation, turn, || self.tools.welcome(user))
        };
        refused(welcome("revisited", "2", "user-8"), "unknown");
        // Had that call missed its turn's link and made another, this would name the record twice.
        refused(welcome("revisited", "2", "user-9"), "held by unknown");
        refused(welcome("moved", "1", "user-9"), "held by done");
        gets(welcome("moved", "3", "user-8"), "then: welcome user-8 #3");
    }

    /// The same four calls, without the checkpoint and with it.
    fn checkpoint(&self) {
        let tools = self.tools;
        let afresh = |call: &dyn Fn() -> Sent| self.once_in("resumed", "2", call);
        refused(self.once_in("resumed", "1", || tools.notify("pager")), "unknown");
        gets(afresh(&|| tools.charge(800)), "then: charge 800 #1");
        gets(afresh(&|| tools.deploy("v1")), "then: deploy v1 #1");

        gets(afresh(&|| tools.charge(900)), "then: charge 900 #1");
        refused(afresh(&|| tools.notify("chat")), "held by unknown");
        refused(afresh(&|| tools.deploy("v2")), "held by done");
        refused(afresh(&|| tools.email("user-7")), "unknown");

        let turn = self.ledger.resume(fixture::checkpoint()).unwrap();
        assert_eq!(turn.checkpoint(), fixture::checkpoint());
        turn.step().scope_blocking(|| {
            gets(tools.charge(900), "now: charge 900 #1");
            gets(tools.notify("chat"), "now: notify chat #1");
            gets(tools.deploy("v2"), "now: deploy v2 #1");
            gets(tools.email("user-7"), "now: email user-7 #1");
        });
    }

    fn expiry(&self) {
        self.fixture.clock.advance(RETENTION);
        block_on(self.ledger.purge(|_| ())).unwrap();
        let left = inventory::records(self.ledger);
        let in_doubt = left.iter().filter(|record| record.state() == State::Unknown);
        assert_eq!(in_doubt.count(), 5);
        for record in left.iter().filter(|record| !record.is_tombstone()) {
            assert!(matches!(record.state(), State::Unknown | State::Attached), "{record} is left");
        }
        refused(self.tools.refund("O1", 400, CARD), "no result");
    }
}
