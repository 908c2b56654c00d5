//! Which calls are the same call.

use std::time::Duration;

use anyhow::Result;
use idem::transaction::{Error, Guard};
use idem::{Arguments, Key, Once, Role};
use serde_json::json;

use crate::clients::{Client, Tx};
use crate::shop::{NONE, Shop, guard, insert, key, refund, refusal};

fn with_roles(cents: u32, memo: &str, card: &str) -> Result<Key> {
    let mut arguments = Arguments::new();
    arguments.add("order", Role::Key, "O1").add("cents", Role::Plain, &cents);
    arguments.add("memo", Role::Ignore, memo).add_secret("card", Role::Plain, card);
    Ok(Key::from_args("refund", arguments)?)
}

async fn conflict<C: Client>(shop: &Shop<C>, key: Key) -> (Vec<String>, String) {
    match refusal(shop.attempt(&guard(), key, "twice").await) {
        Error::Conflict(conflict) => (conflict.fields.clone(), conflict.to_string()),
        other => panic!("{other:?}"),
    }
}

pub async fn a_retry_replays_and_says_how_old_the_result_is<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let first = shop.refund("O1").await?;
    assert_eq!((first.replayed, first.age), (false, None));
    shop.backdate(3).await?;
    let retry = shop.attempt(&guard(), key("O1"), "twice").await?;
    assert_eq!((retry.value, retry.replayed, retry.key), (first.value, true, first.key));
    let age = retry.age.unwrap();
    assert!((Duration::from_hours(71)..Duration::from_hours(73)).contains(&age), "{age:?}");
    assert!(!shop.refund("O2").await?.replayed);
    assert_eq!(shop.refunds().await?, ["O1", "O2"]);
    Ok(())
}

pub async fn other_arguments_conflict_by_name<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let bound = |arguments| key("O1").with_args(arguments);
    shop.attempt(&guard(), bound(json!({"cents": 400, "currency": "EUR"}))?, "O1").await?;
    let respelt = bound(json!({"currency": "EUR", "cents": 400.0}))?;
    assert!(shop.attempt(&guard(), respelt, "twice").await?.replayed);

    let (fields, message) =
        conflict(&shop, bound(json!({"cents": 500, "currency": "EUR", "fee": 1}))?).await;
    assert_eq!(fields, ["cents", "fee"]);
    assert!(message.contains("a different `cents`, `fee`,"), "{message}");
    assert_eq!(conflict(&shop, key("O1")).await.0, ["cents", "currency"]);
    assert_eq!(conflict(&shop, bound(json!(400))?).await.0, NONE);
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

pub async fn secrets_are_compared_and_not_stored<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    shop.attempt(&guard(), with_roles(400, "broken tok_visa", "tok_visa")?, "tok_visa").await?;
    let retry = shop.attempt(&guard(), with_roles(400, "late", "tok_visa")?, "twice").await?;
    assert_eq!((retry.replayed, &*retry.value), (true, "receipt for tok_visa"));
    assert_eq!(conflict(&shop, with_roles(400, "late", "tok_amex")?).await.0, ["card"]);
    assert_eq!(conflict(&shop, with_roles(500, "late", "tok_visa")?).await.0, ["cents"]);
    let stored = shop.texts(
        "SELECT namespace || tool || arguments || result FROM idem_calls WHERE state = 'done'",
    );
    let stored = stored.await?.concat();
    assert!(stored.contains("broken") && !stored.contains("tok_"), "{stored}");
    assert_eq!(shop.refunds().await?, ["tok_visa"]);
    Ok(())
}

pub async fn only_business_keys_are_taken<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    for key in [
        Key::step("refund", "O1")?,
        Key::step("refund", "O1")?.once(Once::Conversation)?,
        Key::derive("conversation", 1, "refund", "O1")?,
        Key::from_args("refund", json!({"order": "O1"}))?,
        Key::part("refund")?,
    ] {
        let error = refusal(shop.attempt(&guard(), key, "O1").await);
        assert!(error.to_string().contains("use `Key::business`"), "{error}");
    }
    assert_eq!(shop.refunds().await?, NONE);
    Ok(())
}

pub async fn tenants_share_no_keys<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    for tenant in ["acme", "globex"] {
        assert!(!shop.attempt(&Guard::new(tenant)?, key("O1"), tenant).await?.replayed);
    }
    let ledger = idem::open("memory:")?;
    let acme = ledger.namespace("acme")?;
    let in_scope = async { shop.attempt(&Guard::of_scope()?, key("O1"), "twice").await };
    assert_eq!(acme.scope(in_scope).await?.value, "receipt for acme");
    // The default namespace is no tenant's, so a guard may name one inside it.
    let globex = Guard::new("globex")?;
    assert!(ledger.scope(shop.attempt(&globex, key("O1"), "twice")).await?.replayed);

    for other in [guard(), globex] {
        let error = refusal(acme.scope(shop.attempt(&other, key("O1"), "shared")).await);
        assert!(error.to_string().contains("use `Guard::of_scope()`"), "{error}");
    }
    for refused in [Guard::of_scope(), Guard::new(" "), Guard::new("n".repeat(1025))] {
        assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
    }
    assert_eq!(shop.refunds().await?, ["acme", "globex"]);
    Ok(())
}

pub async fn a_key_has_the_id_that_a_ledger_gives_it<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let (ledger, guard) = (idem::open("memory:")?.namespace("acme")?, Guard::new("acme")?);
    let both = async |key: Key| {
        let kept = ledger.call(key.clone()).run(async || anyhow::Ok(())).await?;
        assert_eq!(shop.attempt(&guard, key, "any").await?.key, kept.receipt.key);
        anyhow::Ok(())
    };
    both(key("O2").with_args(400)?).await?;
    both(with_roles(400, "broken", "tok_visa")?).await?;
    idem::again("message-9", both(key("O2"))).await
}

pub async fn again_repeats_a_call_but_not_those_inside_it<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    let mut tx = client.begin().await?;
    let mut call = async || {
        let write = async |tx: &mut C::Tx<'_>| {
            refund::<C>(tx, "inner").await?;
            insert(tx, "outer").await
        };
        anyhow::Ok(guard().run(&mut tx, key("outer"), write).await?.replayed)
    };
    assert!(!call().await?);
    assert!(!idem::again("message-9", call()).await?);
    assert!(idem::again("message-9", call()).await?);
    tx.end().await?;
    assert_eq!(shop.refunds().await?, ["inner", "outer", "outer"]);
    Ok(())
}

pub async fn any_text_is_only_data<C: Client>() -> Result<()> {
    let text = "'); DROP TABLE refunds; -- $1 ? \\ \0 \u{1b} é";
    let shop = Shop::<C>::new().await?;
    let mut client = shop.connect().await?;
    for replayed in [false, true] {
        let mut tx = client.begin().await?;
        let key = Key::business(text, text)?.with_args(json!({text: text}))?;
        let write =
            async |tx: &mut C::Tx<'_>| insert(tx, "O1").await.map(|_| (text.to_owned(), u128::MAX));
        let returned = Guard::new(text)?.run(&mut tx, key, write).await?;
        assert_eq!((returned.value, returned.replayed), ((text.to_owned(), u128::MAX), replayed));
        tx.end().await?;
    }
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}
