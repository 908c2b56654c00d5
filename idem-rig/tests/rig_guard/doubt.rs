//! The bank takes the money, and its answer is an error.

use std::time::Duration;

use idem::{Class, OnUnknown, State, Verdict};
use rig_agent::tool::ToolExecutionError;
use serde_json::json;

use crate::support::*;

/// Sends its provider key in the customer's place.
const KEYED: Body = |bank, _, args| {
    Box::pin(async move {
        Ok(bank.charge(&idem::current().unwrap().provider_key(), &args.memo).await?.into())
    })
};

pub fn time_out(shop: &Shop) {
    let error = ToolExecutionError::timeout("no answer from db.internal");
    *shop.bank.next_error.lock() = Some(error.with_model_feedback("the bank timed out"));
}

#[tokio::test]
async fn a_call_in_doubt_is_explained_and_not_run_again() {
    let shop = Shop::new([charge("ada"), outage(), charge("ada"), charge("ada"), done()]);
    time_out(&shop);
    shop.run().await.unwrap_err();
    let told = shop.told();
    assert_eq!(told[0], "the bank timed out");
    assert!(told[1].contains("may or may not have taken effect"), "{told:?}");

    shop.run().await.unwrap();
    assert!(shop.told()[0].ends_with("a person has to check."), "{:?}", shop.told());
    assert_eq!(shop.bank.customers(), ["ada"]);
    assert_eq!(shop.records().await, [State::Unknown]);
    let sent = serde_json::to_string(&shop.model.requests()).unwrap();
    assert!(!sent.contains("db.internal"), "{sent}");
}

#[tokio::test]
async fn a_final_failure_is_replayed_with_its_message() {
    let shop = Shop::with_contract([charge("ada"), outage(), charge("ada"), done()], |tool| {
        tool.classify(|error| match error.http_status() {
            Some(402) => Class::Failed,
            _ => Class::Unknown,
        })
    });
    let declined = ToolExecutionError::provider("card declined").with_http_status(402);
    *shop.bank.next_error.lock() = Some(declined);
    shop.run().await.unwrap_err();
    assert_eq!(shop.told(), ["card declined"]);
    shop.run().await.unwrap();
    let told = shop.told();
    assert!(told[0] == "card declined" && told[1].contains("already failed for good"), "{told:?}");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn verify_finds_the_charge() {
    let shop = Shop::with_contract([charge("ada"), charge("ada"), done()], |tool| {
        tool.verify(async |first| {
            let customer: String = first.arg("customer").unwrap();
            Ok(Verdict::Happened(format!("found for {customer}").into()))
        })
    });
    time_out(&shop);
    shop.run().await.unwrap();
    assert_replay(&shop.told(), "found for ada");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_resend_has_the_first_wording() {
    let memo = |memo| asks("charge", json!({"customer": "ada", "memo": memo}));
    let shop = Shop::with_body([memo("rent"), memo("the rent"), done()], KEYED, |tools| {
        tools.write("charge", |tool| tool.ignore("memo").provider_dedupes(Duration::from_hours(24)))
    });
    time_out(&shop);
    shop.run().await.unwrap();
    assert_eq!(shop.bank.memos(), ["rent", "rent"]);
    assert_eq!(shop.bank.customers()[0], shop.bank.customers()[1]);
}

#[tokio::test]
async fn a_model_that_was_told_of_the_doubt_may_decide() {
    let shop = Shop::with_contract([charge("ada"), charge("ada"), done()], |tool| {
        tool.on_unknown(OnUnknown::AskModel)
    });
    time_out(&shop);
    shop.run().await.unwrap();
    assert_eq!(shop.told(), ["ch_2"]);
    assert_eq!(shop.bank.customers(), ["ada", "ada"]);
}
