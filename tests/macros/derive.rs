//! `derive(Args)` gives fields the key that they would have as parameters.

use std::marker::PhantomData;

use idem::{Args, Error, Key, idempotent};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Bank, Paid, assert_guarded, attempt, ledger, refusal};

#[derive(Args, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    order_id: String,
    #[serde(rename = "kind")]
    r#type: String,
    #[idem(rename = "cents")]
    amount: u64,
    #[idem(ignore, secret)]
    token: String,
}

fn request() -> Request {
    serde_json::from_value(json!({"orderId": "O7", "kind": "card", "amount": 400, "token": "t1"}))
        .unwrap()
}

#[tokio::test]
async fn fields_count_under_their_rust_names_beside_parameters() {
    #[idempotent]
    async fn beside(#[idem(skip)] bank: &Bank, #[idem(flatten)] request: &Request, n: u8) -> Paid {
        bank.charge()
    }

    let key = Key::step("beside", json!({"order_id": "O7", "type": "card", "cents": 400, "n": 1}));
    assert_guarded(key, async |bank| beside(bank, &request(), 1).await).await;
}

#[tokio::test]
async fn a_destructured_wrapper_flattens_its_binding() {
    struct Parameters<T>(T);

    #[idempotent]
    async fn wrapped(
        #[idem(flatten)] Parameters(request): Parameters<Request>,
    ) -> anyhow::Result<Value> {
        Ok(idem::current()?.first_run().arguments().decode()?)
    }

    let stored = attempt(&ledger()).scope(wrapped(Parameters(request()))).await.unwrap();
    assert_eq!(
        stored,
        json!({"order_id": "O7", "type": "card", "cents": 400, "token": "[secret]"})
    );
}

#[test]
fn generic_structs_nest_and_bound_only_what_they_record() {
    #[derive(Args)]
    struct Outer<'a, 'b, T: ?Sized, Inner, Client, const N: usize> {
        from: &'a T,
        to: &'b T,
        #[idem(flatten)]
        inner: Inner,
        #[idem(skip)]
        client: PhantomData<[Client; N]>,
    }

    #[derive(Args)]
    struct Pair<T>(#[idem(rename = "cents")] Vec<T>, #[idem(flatten)] Box<Unit>);

    #[derive(Args)]
    struct Unit;

    let inner = Pair(vec![400], Box::new(Unit));
    let outer = Outer { from: "a", to: "b", inner, client: PhantomData::<[Bank; 1]> };
    let spelled = Key::step("nested", json!({"from": "a", "to": "b", "cents": [400]}));
    assert_eq!(Key::from_args("nested", outer).unwrap(), spelled.unwrap());
}

#[test]
fn a_key_field_makes_a_business_key() {
    #[derive(Args)]
    struct Refund {
        #[idem(key)]
        order: u32,
        cents: u64,
    }

    let derived = Key::from_args("derived", Refund { order: 7, cents: 400 });
    assert_eq!(derived.unwrap(), Key::business("derived", 7).unwrap());
}

#[test]
fn a_field_and_a_parameter_with_one_name_are_refused() {
    #[idempotent]
    fn collides(#[idem(skip)] bank: &Bank, #[idem(flatten)] request: &Request, cents: u64) -> Paid {
        bank.charge()
    }

    let bank = Bank::default();
    let result = attempt(&ledger()).scope_blocking(|| collides(&bank, &request(), 1));
    assert!(matches!(refusal(result), Error::Invalid(_)));
    assert_eq!(bank.charges(), 0);
}

#[tokio::test]
async fn a_struct_that_is_marked_plain_is_one_argument_without_its_roles() {
    #[derive(Args, serde::Serialize)]
    struct Line {
        #[idem(key)]
        sku: u8,
    }

    #[idempotent]
    async fn whole(#[idem(skip)] bank: &Bank, #[idem(plain)] line: Line, extra: Value) -> Paid {
        bank.charge()
    }

    let key = Key::step("whole", json!({"line": {"sku": 7}, "extra": {}}));
    assert_guarded(key, async |bank| whole(bank, Line { sku: 7 }, json!({})).await).await;
}
