//! The Python example, in a real interpreter. `stories.py` has the other half of each test.

use std::process::Command;

use idem_core::{Arguments, Key, Role};
use serde_json::{Value, json};

use super::Client;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/python");
const STORIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosted/calls/stories.py");

async fn python(client: &Client, arguments: [&str; 2]) -> String {
    let mut command = Command::new("python3");
    command.arg("-B").args(arguments).env("PYTHONPATH", EXAMPLE);
    command.env("IDEM_URL", &client.url).env("IDEM_TOKEN", &client.token);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn effects_of(client: &Client, story: &str) -> Value {
    serde_json::from_str(&python(client, [STORIES, story]).await).unwrap()
}

#[tokio::test]
async fn rust_and_python_make_the_same_call_and_it_runs_once() {
    let client = Client::start().await;
    let refund = |order: u128| {
        let mut arguments = Arguments::new();
        arguments.add("order", Role::Key, &order).add("cents", Role::Plain, &400);
        Key::from_args("refund", arguments).unwrap()
    };
    let charge = Key::step("charge", json!({"customer": "c1", "cents": 4000})).unwrap();
    client.in_rust(refund((1 << 64) + 1), 71).await;
    client.in_rust(charge.clone(), 72).await;

    // Python replays both, then refunds the next order and makes a real second charge.
    assert_eq!(effects_of(&client, "same_as_rust").await, json!(["refund", 4000]));

    assert_eq!(client.in_rust(refund((1 << 64) + 2), 73).await, 1);
    let turn = client.ledger.turn("chat", "1").unwrap();
    for expected in [72, 2] {
        let step = turn.step();
        let call = idem_core::run(charge.clone(), async || Ok::<_, idem_core::Error>(74));
        assert_eq!(step.scope(call).await.unwrap(), expected);
        step.acknowledge();
    }
}

macro_rules! stories {
    ($($test:ident: $story:literal => $effects:tt,)*) => {$(
        #[tokio::test]
        async fn $test() {
            assert_eq!(effects_of(&Client::start().await, $story).await, json!($effects));
        }
    )*};
}

stories! {
    a_reworded_retry_is_held_until_the_model_has_seen_the_hold: "holds_and_repeats" => [10, 11],
    stamps_tell_a_repeat_from_a_retry: "stamped" => [10, "shipped", 10, "shipped"],
    a_parallel_batch_runs_each_call_once: "parallel_calls" => [10, 10, 20],
    lost_replies_neither_repeat_nor_strand_a_call: "lost_replies" => ["O7"],
    a_value_is_returned_and_counted_if_settling_fails: "settling_fails" => ["shipped", "shipped"],
    a_value_is_returned_if_it_cannot_be_stored: "results_that_cannot_be_stored" => ["object", "deep"],
    errors_are_classified_and_stored_without_secrets:
        "errors_and_secrets" => ["not_applied", "not_applied", "failed", "unknown"],
    mistakes_that_would_merge_calls_or_show_the_token_are_refused: "mistakes" => ["O7"],
    verify_clears_doubt_both_ways: "verified" => ["O7"],
    a_slow_tool_renews_its_lease: "renewal" => ["O7"],
    a_resend_needs_the_key_to_have_been_read_and_has_the_first_wording:
        "resends" => [["keyed", "broken"], ["unkeyed", "broken"], ["keyed", "broken"]],
    a_verdict_on_another_call_counts_only_if_verify_read_that_run: "verifying_others" => [20, 20],
    a_rejection_is_repeated_to_its_turn_until_it_is_acknowledged: "rejections" => ["Mian St", "Mian St", "Main St"],
    a_seat_is_booked_cancelled_and_booked_in_one_step_or_in_three:
        "undoing" => ["book 4A", "cancel 4A", "book 4A", "book 4B", "cancel 4B", "book 4B"],
    half_an_import_is_finished_by_its_remainder: "partly" => [1, 2, 3],
}

#[tokio::test]
async fn an_approved_call_has_the_approved_wording_in_another_process() {
    let client = Client::start().await;
    assert_eq!(effects_of(&client, "asks_for_approval").await, json!([]));
    let waiting = client.ledger.records(Default::default()).await.unwrap().items.remove(0);
    client.ledger.approve(&waiting, "manager", "the parcel came back").await.unwrap();
    assert_eq!(effects_of(&client, "runs_as_approved").await, json!([[400, "broken"]]));
}

#[tokio::test]
async fn slow_receipts_land_before_the_next_turn_and_before_exit() {
    let client = Client::start().await;
    assert_eq!(effects_of(&client, "acknowledged_turns").await, json!(["tip", "tip"]));
    assert_eq!(effects_of(&client, "unacknowledged_turn").await, json!(["tip"]));
}

#[tokio::test]
async fn the_demo_charges_twice_in_four_calls() {
    let client = Client::start().await;
    let shown = python(&client, [&format!("{EXAMPLE}/demo.py"), &client.url]).await;
    assert!(shown.contains("was held") && shown.ends_with("4 calls, 2 charges\n"), "{shown}");
}
