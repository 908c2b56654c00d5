//! Retries across turns and time, on a clock that the test moves.

use std::time::Duration;

use idem::{Class, Once, Query, Resolution, Verdict};
use rig_agent::tool::ToolExecutionError;

use crate::doubt::time_out;
use crate::support::*;

const MINUTE: Duration = Duration::from_mins(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

#[track_caller]
fn assert_told(shop: &Shop, words: &str) {
    assert!(shop.told().concat().contains(words), "{:?}", shop.told());
}

/// Everything that the model has been sent.
fn transcript(shop: &Shop) -> String {
    serde_json::to_string(&shop.model.requests()).unwrap()
}

#[tokio::test]
async fn the_calls_that_a_hold_had_no_room_for_go_on_holding() {
    let nine = charges(&["c1", "c2", "c3", "c4", "c5", "c6", "c7", "c8", "c9"]);
    let shop = Shop::new([nine, outage(), charge("C8"), charge("C-8"), done()]);
    shop.run().await.unwrap_err();
    shop.run().await.unwrap();
    assert_told(&shop, "was held");
    assert_told(&shop, "c8");
    assert_eq!(shop.bank.customers().len(), 9);
}

#[tokio::test]
async fn a_top_up_a_week_after_one_that_timed_out_is_held_with_its_age_and_then_runs() {
    for resolved_after in [Some(Duration::ZERO), Some(WEEK - MINUTE), None] {
        let script = [charge("ada"), done(), charge("ada"), charge("ada"), done()];
        let shop = Shop::with_contract(script, |tool| {
            tool.verify(async |_| Ok(Verdict::Happened("found".into())))
        });
        time_out(&shop);
        shop.run().await.unwrap();
        if let Some(span) = resolved_after {
            shop.clock.advance(span);
            let record = &shop.ledger.records(Query::default()).await.unwrap().items[0];
            let done = Resolution::done("ch_1").unwrap();
            shop.ledger.resolve(record, done, "on-call", "the bank lists it").await.unwrap();
        }
        shop.clock.advance(WEEK - resolved_after.unwrap_or_default());
        shop.run_turn("next week").await.unwrap();
        assert!(transcript(&shop).contains("(7d ago)"), "{}", transcript(&shop));
        assert_eq!(shop.told(), ["ch_2"]);
    }
}

#[tokio::test]
async fn an_outcome_that_reached_the_model_late_does_not_answer_a_later_turn() {
    for retry in ["ada", "Ada L."] {
        let script = [charge("ada"), outage(), charge(retry), done(), charge("ada"), done()];
        let shop = Shop::new(script);
        shop.run().await.unwrap_err();
        shop.run().await.unwrap();
        shop.run_turn("later").await.unwrap();
        assert_eq!(shop.told(), ["ch_2"]);
    }
}

#[tokio::test]
async fn try_again_under_a_new_turn_id_is_held_if_the_model_never_read_the_result() {
    let shop = Shop::new([charge("ada"), outage(), charge("ada"), done()]);
    shop.run().await.unwrap_err();
    shop.run_turn("try again").await.unwrap();
    assert_told(&shop, "was held");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_run_that_ends_at_its_turn_limit_acknowledges_the_results_that_it_hands_back() {
    let shop = Shop::new([charge("ada"), charge("ada"), done()]);
    let error = shop.run().max_turns(1).await.unwrap_err();
    assert!(format!("{error:?}").contains("ch_1"), "{error:?}");
    shop.run_turn("later").await.unwrap();
    assert_eq!(shop.told(), ["ch_2"]);
}

#[tokio::test]
async fn a_hold_that_the_model_never_read_holds_again() {
    let shop = Shop::new([charge("ada"), outage(), charge("Ada"), outage(), charge("A."), done()]);
    shop.run().await.unwrap_err();
    shop.run().await.unwrap_err();
    shop.run().await.unwrap();
    assert_told(&shop, "was held");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_did_not_is_believed_after_five_minutes_and_a_decline_is_then_a_decline() {
    let script = [(); 4].map(|()| [charge("ada"), outage()]).concat();
    let shop = Shop::with_contract(script, |tool| {
        let sort = |status| if status == Some(402) { Class::Failed } else { Class::Unknown };
        tool.verify(async |_| Ok(Verdict::DidNot)).classify(move |error| sort(error.http_status()))
    });
    time_out(&shop);
    shop.run().await.unwrap_err();
    shop.clock.advance(2 * MINUTE);
    shop.run().await.unwrap_err();
    assert_told(&shop, "repeat it unchanged in 3m");
    assert_eq!(shop.bank.customers().len(), 1);

    shop.clock.advance(3 * MINUTE);
    let declined = ToolExecutionError::provider("card declined").with_http_status(402);
    *shop.bank.next_error.lock() = Some(declined);
    shop.run().await.unwrap_err();
    assert_eq!(shop.told(), ["card declined"]);
    shop.run().await.unwrap_err();
    assert_told(&shop, "already failed for good");
    assert_eq!(shop.bank.customers().len(), 2);
}

#[tokio::test]
async fn a_tool_that_never_read_its_provider_key_is_not_sent_again() {
    let shop = Shop::with_contract([charge("ada"), charge("ada"), done()], |tool| {
        tool.provider_dedupes(Duration::from_hours(24))
    });
    time_out(&shop);
    shop.run().await.unwrap();
    assert_told(&shop, "never read its provider key");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn again_over_a_doubt_does_not_run() {
    let script = [charge("ada"), done(), charge("ada"), done()];
    let shop = Shop::with_contract(script, |tool| tool.once(Once::Conversation));
    time_out(&shop);
    shop.run().await.unwrap();
    idem::again("message-9", shop.run_turn("message-9")).await.unwrap();
    assert_told(&shop, "may or may not");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_redelivered_update_does_not_overwrite_a_newer_one() {
    let [old, new] = ["100", "250"];
    let script = [charge(old), outage(), charge(new), charge(new), done(), charge(old), done()];
    let shop = Shop::with_contract(script, |tool| tool.safe_to_repeat());
    time_out(&shop);
    shop.run().await.unwrap_err();
    shop.run_turn("later").await.unwrap();
    shop.run().await.unwrap();
    assert_told(&shop, "was held");
    assert_eq!(shop.bank.customers(), [old, new]);
}

#[tokio::test]
async fn a_replay_says_how_old_it_is() {
    let shop = Shop::new([charge("ada"), outage(), charge("ada"), done()]);
    shop.run().await.unwrap_err();
    shop.clock.advance(200 * MINUTE);
    shop.run().await.unwrap();
    assert_told(&shop, "already made 3h 20m ago");
    assert_eq!(shop.bank.customers(), ["ada"]);
}

#[tokio::test]
async fn a_hold_has_no_hidden_characters() {
    let shop = Shop::new([charge("a\u{202e}\u{200d}\u{e0041}"), outage(), charge("ada"), done()]);
    shop.run().await.unwrap_err();
    shop.run().await.unwrap();
    assert_told(&shop, "\\u202e");
    assert!(shop.told().concat().is_ascii());
}
