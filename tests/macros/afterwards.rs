//! `default`, `replay_errors`, `before`, `approval` and `undoes`, on each shape of function.

use idem::{Class, Error, Key, blocking::block_on, idempotent};
use serde::{Deserialize, Serialize};

use crate::support::{Bank, Paid, PayError, attempt, ledger, refusal};

#[test]
fn an_argument_with_its_default_is_left_out_of_the_key() {
    #[derive(idem::Args)]
    struct Extras {
        #[idem(default)]
        tags: Vec<String>,
    }

    #[idempotent]
    fn grown(
        #[idem(skip)] bank: &Bank,
        cents: u64,
        #[idem(default)] note: Option<&str>,
        #[idem(default = "EUR")] currency: &str,
        #[idem(flatten)] extras: &Extras,
    ) -> Paid {
        bank.charge()
    }

    let (ledger, bank, none) = (ledger(), Bank::default(), Extras { tags: Vec::new() });
    let old = Key::step("grown", serde_json::json!({"cents": 40})).unwrap();
    assert_eq!(
        attempt(&ledger).scope_blocking(|| idem::blocking::run(old, || bank.charge())).unwrap(),
        1
    );
    let call = |note, currency, extras| {
        attempt(&ledger).scope_blocking(|| grown(&bank, 40, note, currency, extras))
    };
    assert_eq!(call(None, "EUR", &none).unwrap(), 1);
    let tagged = Extras { tags: vec!["gift".to_owned()] };
    for other in
        [call(Some(""), "EUR", &none), call(None, "USD", &none), call(None, "EUR", &tagged)]
    {
        assert!(matches!(refusal(other), Error::Held(_)));
    }
}

#[test]
fn a_key_that_is_all_defaults_is_refused() {
    #[idempotent]
    fn keyless(#[idem(skip)] bank: &Bank, #[idem(key, default)] order: u64) -> Paid {
        bank.charge()
    }

    let (ledger, bank) = (ledger(), Bank::default());
    assert!(
        refusal(attempt(&ledger).scope_blocking(|| keyless(&bank, 0)))
            .to_string()
            .contains("its default")
    );
    assert_eq!(ledger.scope_blocking(|| keyless(&bank, 7)).unwrap(), 1);
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
enum CardError {
    #[error("declined")]
    Declined { reason: String },
    #[error(transparent)]
    #[serde(skip)]
    Idem(#[from] Error),
}

fn rejected(_: &CardError) -> Class {
    Class::Rejected
}

#[test]
fn a_typed_error_replays_as_itself_unless_it_holds_a_secret() {
    #[idempotent(classify = rejected, replay_errors)]
    async fn declined(
        #[idem(skip)] bank: &Bank,
        #[idem(secret)] card: &str,
        #[idem(ignore)] why: &str,
    ) -> Result<(), CardError> {
        assert!(bank.charge().is_ok());
        Err(CardError::Declined { reason: why.replace("CARD", card) })
    }

    let (ledger, bank) = (ledger(), Bank::default());
    let call =
        |card, why| block_on(attempt(&ledger).scope(declined(&bank, card, why))).unwrap_err();
    for _retry in 0..2 {
        assert!(
            matches!(call("4242", "no funds"), CardError::Declined { reason } if reason == "no funds")
        );
    }
    assert!(matches!(call("4343", "CARD has expired"), CardError::Declined { .. }));
    assert!(matches!(call("4343", "CARD has expired"), CardError::Idem(Error::Rejected(_))));
    assert_eq!(bank.charges(), 2);
}

#[test]
fn the_builder_replays_a_typed_error() {
    let ledger = ledger();
    for reason in ["no funds", "never sent"] {
        let call = ledger
            .call(Key::business("pay", "O7").unwrap())
            .classify(|_| Class::Failed)
            .replay_errors();
        let error =
            call.run_blocking(|| Err::<(), _>(CardError::Declined { reason: reason.to_owned() }));
        assert!(matches!(error, Err(CardError::Declined { reason }) if reason == "no funds"));
    }
}

struct Till {
    bank: Bank,
    balance: u64,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "the macro lends every parameter")]
impl Till {
    fn covers(&self, _order: &str, cents: &u64) -> Result<(), PayError> {
        if *cents <= self.balance { Ok(()) } else { Err(PayError::Declined) }
    }

    fn is_large(&self, _order: &str, cents: &u64) -> bool {
        *cents * 2 > self.balance
    }

    #[idempotent(before = Self::covers, approval = Self::is_large)]
    fn pay_out(&self, #[idem(key)] order: &str, cents: u64) -> Paid {
        self.bank.charge()
    }

    #[idempotent(undoes = "pay_out")]
    fn take_back(&self, #[idem(key)] order: &str) -> impl Future<Output = Paid> {
        async move { self.bank.charge() }
    }
}

#[test]
fn a_method_lends_itself_and_its_arguments_to_before_and_approval() {
    let (ledger, till) = (ledger(), Till { bank: Bank::default(), balance: 100 });
    let pay_out = |order, cents| ledger.scope_blocking(|| till.pay_out(order, cents));
    assert_eq!(pay_out("O7", 50).unwrap(), 1);
    let Error::AwaitingApproval(request) = refusal(pay_out("O8", 101)) else {
        panic!("it needs approval")
    };
    assert!(block_on(ledger.approve(&request, "manager", "fine")).is_ok());
    assert!(matches!(pay_out("O8", 101), Err(PayError::Declined)));

    assert_eq!(block_on(ledger.scope(till.take_back("O7"))).unwrap(), 2);
    assert!(matches!(refusal(pay_out("O7", 50)), Error::Undone(_)));
}
