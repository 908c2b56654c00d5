//! The keys that the macros derive, as `tests/keys/reference.py` computes them. Stored records are
//! found by these, so no release may change one.

use idem::{Args, Error, Key, KeyId, idempotent};
use serde_json::json;

use crate::support::{attempt, ledger};

type Keyed = Result<KeyId, Error>;

fn own_key() -> Keyed {
    Ok(idem::current()?.key())
}

#[track_caller]
fn assert_key(expected: &str, call: impl FnOnce() -> Keyed) {
    assert_eq!(attempt(&ledger()).scope_blocking(call).unwrap().to_string(), expected);
}

/// A call with a secret makes a keyed name, and still finds a record under the name of its `plain` twin.
#[track_caller]
fn assert_finds(expected: &str, plain: Key, call: impl Fn() -> Keyed) {
    assert_ne!(attempt(&ledger()).scope_blocking(&call).unwrap().to_string(), expected);
    let released = ledger();
    let _ = attempt(&released).scope_blocking(|| idem::blocking::run(plain, own_key)).unwrap();
    assert_eq!(attempt(&released).scope_blocking(call).unwrap().to_string(), expected);
}

#[test]
fn a_step_key_has_the_bare_name_and_the_plain_arguments() {
    #[idempotent]
    fn pinned_step(
        r#type: &str,
        #[idem(rename = "cents")] amount: u64,
        (from, to): (f32, Option<u8>),
        #[idem(secret)] pin: u16,
        #[idem(ignore)] memo: &str,
        #[idem(skip)] _client: (),
    ) -> Keyed {
        own_key()
    }

    let key = "d4fa66f1d552c1b93a9b0b27f7d0bc4ec49497ae2942d457497acc5bcbc14867";
    let plain = Key::step(
        "pinned_step",
        json!({"type": "card", "cents": 4000, "from": 0.1, "to": null, "pin": 1234}),
    );
    assert_finds(key, plain.unwrap(), || pinned_step("card", 4000, (0.1, None), 1234, "March", ()));
}

#[test]
fn a_lone_key_counts_by_value_and_several_by_name() {
    #[idempotent(name = "pinned/lone")]
    fn lone(#[idem(key)] order: &str, cents: u64) -> Keyed {
        own_key()
    }

    #[idempotent]
    fn pinned_pair(#[idem(key)] month: u8, #[idem(key, secret)] card: &str) -> Keyed {
        own_key()
    }

    let key = "280a810354621b10e489201ca48cfbcce57a7f1db8a73b9d4a906b223d176a1b";
    assert_key(key, || lone("O7", 400));
    let key = "a33a45902a0661052945a2b0a89dd27b7f4644122b1a44942fbb5e08f516fbfa";
    let plain = Key::business("pinned_pair", json!({"month": 6, "card": "tok_1"}));
    assert_finds(key, plain.unwrap(), || pinned_pair(6, "tok_1"));
}

#[test]
fn a_once_key_has_its_scope() {
    #[idempotent(once = "turn")]
    fn pinned_turn(to: &str) -> Keyed {
        own_key()
    }

    #[idempotent(once = "conversation")]
    fn pinned_conversation() -> Keyed {
        own_key()
    }

    let key = "8427d9fb187719f42a200bdb749494956283d822b7aacee8a51ca0af54204995";
    assert_key(key, || pinned_turn("ada"));
    let key = "9412c8bd9e169ec1e0f6c4787526c8acd9d81cff582da41bd519b800bd9c7487";
    assert_key(key, pinned_conversation);
}

#[test]
fn a_methods_key_has_its_flattened_fields_and_nothing_of_self() {
    #[derive(Args)]
    struct Request {
        order_id: u8,
        #[idem(ignore)]
        reason: &'static str,
    }

    struct Shop {
        is_open: bool,
    }

    impl Shop {
        #[idempotent]
        fn pinned_method(&self, #[idem(flatten)] request: &Request) -> Keyed {
            assert!(self.is_open);
            own_key()
        }
    }

    let key = "820d79d81e84a3116562349d8846930ab2921cefc4f4e7d6093f7035e82a035d";
    let shop = Shop { is_open: true };
    assert_key(key, || shop.pinned_method(&Request { order_id: 7, reason: "broken" }));
}
