//! The table, and rows that are old, new or damaged.

use std::error::Error as _;
use std::time::Duration;

use anyhow::Result;
use idem::transaction::{Error, POSTGRES_TABLE, SQLITE_TABLE, expire};
use idem::{Arguments, Key, Role};
use serde_json::json;

use crate::clients::{Client, Tx};
use crate::shop::{NONE, Shop, guard, insert, key, refusal};

pub async fn a_missing_table_names_its_fix<C: Client>() -> Result<()> {
    let shop = Shop::<C>::without_idem().await?;
    let error = refusal(shop.refund("O1").await);
    assert!(matches!(error, Error::NoTable(_)) && error.source().is_some(), "{error:?}");
    assert!(error.to_string().contains("create_table"), "{error}");

    shop.sql("CREATE TABLE idem_calls (key text PRIMARY KEY)").await?;
    let error = refusal(shop.refund("O1").await);
    assert!(matches!(error, Error::Database(_)), "{error:?}");
    assert!(error.to_string().contains("format"), "{error}");
    assert_eq!(shop.refunds().await?, NONE);

    shop.sql("DROP TABLE idem_calls").await?;
    shop.sql(if C::IS_POSTGRES { POSTGRES_TABLE } else { SQLITE_TABLE }).await?;
    assert!(!shop.refund("O1").await?.replayed);
    Ok(())
}

/// The hashes were worked out from `docs/formats.md`, apart from the library. Never change these rows.
pub async fn a_row_of_format_1_is_written_and_read_as_released<C: Client>() -> Result<()> {
    const ROWS: [&str; 2] = [
        r#"'55c9ea9b533a36040845f0b870705d8a9cb48c436d9d0e40b38a9969cc0967e5',
           1, 'default', 'refund', 'done', '86b02af2a4d106a7d47d2c1497b6b17162840f51b03a0ffdeffd83a725ed44dd',
           '{"key":"O1","values":{"cents":400}}', '"receipt for it"'"#,
        r#"'d2be8233249c56d2b176d42fbae7a9bf8de09b33fc4a7e107d46af5f2807e08b',
           1, 'default', 'refund', 'done', '5e6da13af08530d3f126e97dbb9db953316f76b64d6cc5a8b11c84d3932f10c8',
           '{"values":{"card":"[secret]","order":"O2"},"unbound":["order"],"secret":["card"]}', '"receipt for it"'"#,
    ];
    let mut roles = Arguments::new();
    roles.add("order", Role::Key, "O2").add_secret("card", Role::Plain, "tok_visa");
    let keys = [key("O1").with_args(json!({"cents": 400}))?, Key::from_args("refund", roles)?];
    let columns = "key, format, namespace, tool, state, fingerprint, arguments, result";
    let salted = async || {
        let shop = Shop::<C>::new().await?;
        let salt = "'\"000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\"'";
        shop.sql(&format!("INSERT INTO idem_calls ({columns}) VALUES ('salt', 1, '', '', 'salt', {salt}, NULL, NULL)")).await?;
        anyhow::Ok(shop)
    };
    for (key, row) in keys.into_iter().zip(ROWS) {
        let shop = salted().await?;
        shop.attempt(&guard(), key.clone(), "it").await?;
        let same = format!("SELECT key FROM idem_calls WHERE ({columns}) = ({row})");
        assert_eq!(shop.texts(&same).await?.len(), 1, "{row}");

        let shop = salted().await?;
        shop.sql(&format!("INSERT INTO idem_calls ({columns}) VALUES ({row})")).await?;
        assert_eq!(shop.attempt(&guard(), key, "twice").await?.value, "receipt for it");
        assert_eq!(shop.refunds().await?, NONE);
    }
    Ok(())
}

pub async fn a_result_that_no_longer_decodes_does_not_run_again<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    shop.refund("O1").await?;
    let mut client = shop.connect().await?;
    let mut tx = client.begin().await?;
    let write = async |tx: &mut C::Tx<'_>| insert(tx, "twice").await.map(|_| 7);
    let error = refusal(guard().run(&mut tx, key("O1"), write).await);
    tx.end().await?;
    assert!(matches!(error, Error::ResultUnavailable(_)) && error.source().is_some(), "{error:?}");
    assert!(error.to_string().contains("no longer decodes"), "{error}");
    assert_eq!(shop.refunds().await?, ["O1"]);
    Ok(())
}

pub async fn a_later_or_damaged_row_does_not_run_again<C: Client>() -> Result<()> {
    for (edit, says) in [
        ("format = 2", "upgrade idem"),
        ("state = 'paused'", "is damaged"),
        ("result = NULL", "is damaged"),
        ("result = '{'", "no longer decodes"),
        ("fingerprint = '', arguments = '['", "a different payload"),
    ] {
        let shop = Shop::<C>::new().await?;
        shop.refund("O1").await?;
        shop.sql(&format!("UPDATE idem_calls SET {edit}")).await?;
        let error = refusal(shop.refund("O1").await);
        assert!(error.to_string().contains(says), "{edit}: {error}");
        assert_eq!(shop.refunds().await?, ["O1"]);
    }
    Ok(())
}

pub async fn expiry_drops_old_results_and_keeps_their_keys<C: Client>() -> Result<()> {
    let shop = Shop::<C>::new().await?;
    for order in ["O1", "O2", "O3", "later format"] {
        shop.refund(order).await?;
    }
    shop.sql("UPDATE idem_calls SET format = 2 WHERE result LIKE '%later%'").await?;
    shop.backdate(2).await?;
    shop.refund("young").await?;
    shop.backdate(29).await?;

    let (mut client, month) = (shop.connect().await?, Duration::from_hours(30 * 24));
    for (age, expired) in [(Duration::MAX, 0), (month, 2), (month, 1), (month, 0)] {
        let mut tx = client.begin().await?;
        assert_eq!(expire(&mut tx, age, 2).await?, expired);
        tx.end().await?;
    }
    let kept =
        "SELECT result FROM idem_calls WHERE coalesce(arguments, result) IS NOT NULL ORDER BY 1";
    assert_eq!(shop.texts(kept).await?, ["\"receipt for later format\"", "\"receipt for young\""]);

    assert!(shop.refund("young").await?.replayed);
    let error = refusal(shop.refund("O1").await);
    assert!(matches!(&error, Error::ResultUnavailable(it) if it.age > month), "{error:?}");
    assert!(error.to_string().contains("has expired"), "{error}");
    let error = refusal(shop.attempt(&guard(), key("O1").with_args(1)?, "twice").await);
    assert!(matches!(error, Error::Conflict(_)), "{error:?}");
    assert_eq!(shop.refunds().await?, ["O1", "O2", "O3", "later format", "young"]);
    Ok(())
}
