//! What each role does to the key, the record and a retry.

use idem::{Error, Key, idempotent};
use serde_json::{Value, json};

use crate::support::{Bank, Paid, assert_guarded, attempt, ledger, refusal};

#[idempotent]
fn refund(
    #[idem(skip)] bank: &Bank,
    #[idem(key)] order: &str,
    cents: u64,
    #[idem(ignore)] reason: &str,
) -> Paid {
    bank.charge()
}

#[test]
fn a_lone_key_agrees_with_a_business_key_and_its_arguments() {
    let (ledger, bank) = (ledger(), Bank::default());
    let by_hand = |cents| {
        let key = Key::business("refund", "O7")?.with_args(json!({"cents": cents}))?;
        idem::blocking::run(key, || bank.charge())
    };
    ledger.scope_blocking(|| {
        assert_eq!(refund(&bank, "O7", 400, "broken").unwrap(), 1);
        assert_eq!(by_hand(400).unwrap(), 1);
        assert!(matches!(refusal(by_hand(500)), Error::Conflict(_)));
    });
    assert_eq!(bank.charges(), 1);
}

#[test]
fn beside_a_key_plain_arguments_must_match_and_ignored_ones_need_not() {
    let bank = Bank::default();
    ledger().scope_blocking(|| {
        assert_eq!(refund(&bank, "O7", 400, "broken").unwrap(), 1);
        assert_eq!(refund(&bank, "O7", 400, "it arrived broken").unwrap(), 1);
        assert!(
            refusal(refund(&bank, "O7", 500, "broken")).to_string().contains("different `cents`")
        );
        assert!(matches!(refusal(refund(&bank, " ", 400, "broken")), Error::Invalid(_)));
        assert_eq!(refund(&bank, "O8", 400, "broken").unwrap(), 2);
    });
    assert_eq!(bank.charges(), 2);
}

#[test]
fn every_key_argument_counts() {
    #[idempotent]
    fn invoice(#[idem(skip)] bank: &Bank, #[idem(key)] (who, month): (&str, u8)) -> Paid {
        bank.charge()
    }

    let bank = Bank::default();
    let calls = [("c1", 6), ("c1", 7), ("c2", 6), ("c1", 6)];
    let numbers = ledger().scope_blocking(|| calls.map(|key| invoice(&bank, key).unwrap()));
    assert_eq!(numbers, [1, 2, 3, 1]);
}

#[test]
fn a_secret_keeps_its_role_and_is_not_stored() {
    #[idempotent]
    fn secrets(
        #[idem(skip)] bank: &Bank,
        #[idem(key, secret)] card: &str,
        #[idem(secret)] pin: u16,
        #[idem(secret)]
        #[idem(ignore)]
        token: &str,
        #[idem(ignore)] memo: &str,
    ) -> Paid {
        bank.charge()
    }

    let (step, bank) = (attempt(&ledger()), Bank::default());
    step.scope_blocking(|| {
        assert_eq!(secrets(&bank, "4242", 1234, "t1", "March").unwrap(), 1);
        assert_eq!(secrets(&bank, "4242", 1234, "t2", "March").unwrap(), 1);
        assert!(matches!(refusal(secrets(&bank, "4242", 9, "t1", "March")), Error::Conflict(_)));
        assert_eq!(secrets(&bank, "5555", 1234, "t1", "March").unwrap(), 2);
    });
    let stored: Value = step.receipts()[0].record.as_ref().unwrap().arguments().decode().unwrap();
    let hidden = "[secret]";
    assert_eq!(stored, json!({"card": hidden, "pin": hidden, "token": hidden, "memo": "March"}));
}

#[tokio::test]
async fn rename_pins_a_name() {
    #[idempotent]
    async fn renamed(
        #[idem(skip)] bank: &Bank,
        #[idem(rename = "cents")] amount: u64,
        #[idem(rename = "who")] (customer,): (&str,),
        _unused: bool,
    ) -> Paid {
        bank.charge()
    }

    let key = Key::step("renamed", json!({"cents": 400, "who": "c1", "_unused": true}));
    assert_guarded(key, async |bank| renamed(bank, 400, ("c1",), true).await).await;
}

#[tokio::test]
async fn a_plain_mut_argument_counts_as_it_was_passed() {
    #[idempotent]
    async fn drains(#[idem(skip)] bank: &Bank, #[idem(plain)] basket: &mut Vec<u8>) -> Paid {
        basket.clear();
        bank.charge()
    }

    let key = Key::step("drains", json!({"basket": [1]}));
    assert_guarded(key, async |bank| drains(bank, &mut vec![1]).await).await;
}
