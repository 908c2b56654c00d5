//! What the page says happened, and how often.

use std::cell::Cell;

use idem_core::{Options, Resolution};

use super::*;

/// The text of a page, without its markup.
async fn read(visitor: &Visitor, path: &str) -> String {
    let html = visitor.get(path).await.html;
    let pieces = html.split('<').map(|it| it.split_once('>').map_or("", |(_, text)| text));
    Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ").replace("&#34;", "\"")
}

#[track_caller]
fn assert_in_order(text: &str, phrases: &[&str]) {
    let mut rest = text;
    for phrase in phrases {
        rest = rest
            .split_once(phrase)
            .unwrap_or_else(|| panic!("no {phrase:?} in its place in: {text}"))
            .1;
    }
}

/// A step-keyed charge in a new attempt at `turn`.
async fn charge(
    ledger: &Ledger,
    turn: &str,
    cents: u64,
    body: impl FnOnce() -> Result<String, String>,
) {
    let key = Key::step("charge", json!({ "customer": "c1", "cents": cents })).unwrap();
    let step = ledger.turn("chat", turn).unwrap().step();
    let _ = step.call("call", idem_core::run(key, async || body())).await;
    ledger.flush().await;
}

async fn done(
    ledger: &Ledger,
    tool: &str,
    key: &str,
    arguments: serde_json::Value,
    result: &str,
) -> KeyId {
    let call = ledger.call(Key::business(tool, key).unwrap().with_args(arguments).unwrap());
    let call = if tool == "cancel" { call.undoes("book") } else { call };
    call.run(async || Ok::<_, Error>(result.to_owned()))
        .await
        .unwrap()
        .receipt
        .record
        .unwrap()
        .key()
}

#[tokio::test]
async fn a_doubt_that_a_later_turn_repeats_is_one_charge_with_both_turns() {
    let ((_hosted, ledger, visitor), charges) = (on_call().await, Cell::new(0));
    for turn in ["first", "second"] {
        charge(&ledger, turn, 40, || {
            charges.set(charges.get() + 1);
            Err("timed out".to_owned())
        })
        .await;
    }
    assert_in_order(&read(&visitor, "ui/effects?of=c1").await, &["Not known yet", "is in doubt"]);
    let record = ledger.search(Default::default()).await.unwrap().items.pop().unwrap();
    ledger
        .resolve(&record, Resolution::done("ch_1").unwrap(), "ada", "in the statement")
        .await
        .unwrap();

    assert_eq!(charges.get(), 1);
    for subject in ["c1", "C1%20", "chat", "ch_1", &record.provider_key()] {
        let text = read(&visitor, &format!("ui/effects?of={subject}")).await;
        let story = [
            "No duplicates",
            "charge 1 time.",
            "turn first",
            "turn second",
            "resolved as done",
            "ada",
        ];
        assert_in_order(&text, &story);
        assert_eq!(text.matches("\"cents\":40").count(), 1, "{text}");
    }
    assert_eq!(visitor.get("ui/search?text=c1").await.html.matches("ui/records/").count(), 1);
    assert!(!read(&visitor, "ui/conversation?id=chat").await.contains("never reported"));
}

#[tokio::test]
async fn the_page_and_the_metrics_count_each_call_once() {
    let (hosted, ledger, visitor) = on_call().await;
    for _ in 0..=1000 {
        done(&ledger, "refund", "O7", json!({}), "re_1").await;
    }
    let step = ledger.turn("chat", "1").unwrap().step();
    for cents in 0..5 {
        let key = Key::step("charge", cents).unwrap();
        step.scope(idem_core::run(key, async || Ok::<_, Error>(()))).await.unwrap();
    }
    for _ in 0..5 {
        charge(&ledger, "1", 99, || panic!("it is held")).await;
    }
    for _ in 0..=300 {
        let text = ledger.call(Key::business("text", "O7").unwrap());
        text.run(async || Err::<(), _>("timed out".to_owned())).await.unwrap_err();
    }
    ledger.flush().await;

    let rows =
        ["refund 1001 1 0 1000 0 0 0 0", "text 301 1 0 0 0 0 300 0", "charge 10 5 0 0 5 0 0 0"];
    for period in ["1h", "24h", "7d", "30d"] {
        assert_in_order(&read(&visitor, &format!("?period={period}")).await, &rows);
    }
    assert_in_order(&read(&visitor, "ui/effects?of=O7").await, &["1 run, 1000 replays"]);
    assert_in_order(
        &read(&visitor, "ui/effects?of=O7").await,
        &["1 run, 300 calls while in doubt"],
    );
    let scrape = client()
        .get(format!("{}/metrics", hosted.url))
        .bearer_auth(hosted.token("acme", Role::Agent).await);
    let metrics = Seen::of(scrape).await.html;
    for series in [
        r#""refund",event="replayed"} 1000"#,
        r#""charge",event="held"} 5"#,
        r#""text",event="in_doubt"} 300"#,
    ] {
        assert!(metrics.lines().any(|line| line.ends_with(series)), "{series}\n{metrics}");
    }
}

#[tokio::test]
async fn a_call_that_succeeded_twice_shows_both_results() {
    let clock = TestClock::new();
    let hosted = Hosted::on(MemoryStore::with_clock(clock.clone()), Config::default()).await;
    let visitor =
        Visitor::signed_in(&hosted.url, &hosted.token("default", Role::Operator).await).await;
    let ledger = Ledger::new(
        std::sync::Arc::clone(&hosted.store),
        Options::new().lease(Duration::from_mins(10)),
    )
    .unwrap();
    let call = || ledger.call(Key::business("charge", "O7").unwrap()).safe_to_repeat();
    let stalled = call().run(async || {
        clock.advance(Duration::from_mins(11));
        let other_worker = hosted.ledger("default");
        let retry = other_worker.call(Key::business("charge", "O7")?).safe_to_repeat();
        other_worker.scope(retry.run(async || Ok::<_, Error>("ch_second".to_owned()))).await?;
        Ok::<_, Error>("ch_first".to_owned())
    });
    let key = stalled.await.unwrap().receipt.key;

    let record = read(&visitor, &format!("ui/records/{key}")).await;
    assert_in_order(
        &record,
        &["Two runs", "ch_second", "ch_first", "started", "re-sent", "SUCCEEDED TWICE"],
    );
    for subject in ["O7", "ch_first"] {
        let text = read(&visitor, &format!("ui/effects?of={subject}")).await;
        assert_in_order(
            &text,
            &[
                "Duplicated:",
                "charge 2 times.",
                "\"ch_second\"",
                "another run returned \"ch_first\"",
            ],
        );
    }
}

#[tokio::test]
async fn an_undoing_stands_beneath_its_effect_and_a_repeat_is_pointed_out() {
    let (_hosted, ledger, visitor) = on_call().await;
    for (turn, tool) in ["book", "cancel", "book"].into_iter().enumerate() {
        let step = ledger.turn("trip", turn.to_string()).unwrap().step();
        step.scope(done(&ledger, tool, "4A", json!({}), "ok")).await;
    }
    let story = [
        "No duplicates",
        "book 2 times (1 undone)",
        "book done undone",
        "undoing: cancel",
        "book done round 1",
    ];
    assert_in_order(&read(&visitor, "ui/effects?of=4A").await, &story);

    for order in ["O1", "O2"] {
        done(&ledger, "pay", order, json!({ "customer": "c1" }), "ok").await;
    }
    assert_in_order(&read(&visitor, "ui/effects?of=c1").await, &["No duplicates", "pay 2 times"]);
    ledger
        .scope(idem_core::again(
            "asked",
            done(&ledger, "pay", "O2", json!({ "customer": "c1" }), "ok"),
        ))
        .await;
    assert_in_order(
        &read(&visitor, "ui/effects?of=c1").await,
        &["Possibly duplicated", "2 times with the same", "pay 3 times"],
    );
}

#[tokio::test]
async fn a_conflict_shows_the_refused_arguments_beside_the_first() {
    let (_hosted, ledger, visitor) = on_call().await;
    for (order, padding) in [("small", 0), ("large", 20_000)] {
        let arguments = |cents| json!({ "a": "x".repeat(padding), "cents": cents });
        let key = done(&ledger, "pay", order, arguments(400), "ok").await;
        let retry = Key::business("pay", order).unwrap().with_args(arguments(999)).unwrap();
        let step = ledger.turn(order, "1").unwrap().step();
        step.scope(idem_core::run(retry, async || Ok::<_, Error>(String::new())))
            .await
            .unwrap_err();

        let record = read(&visitor, &format!("ui/records/{key}")).await;
        assert_in_order(
            &record,
            &["conflict", "Refused", "\"cents\":999}", "On record", "\"cents\":400}"],
        );
        for path in [format!("ui/effects?of={order}"), format!("ui/conversation?id={order}")] {
            assert_in_order(
                &read(&visitor, &path).await,
                &["conflict", "efused", "\"cents\":999}"],
            );
        }
    }
}

#[tokio::test]
async fn a_search_finds_exact_matches_first_wherever_they_stand() {
    let (_hosted, ledger, visitor) = on_call().await;
    let late = json!({ "a": "x ".repeat(20_000), "customer": "c1" });
    let key = done(&ledger, "exact", "O1", late, "Receipt R-1002 is sent").await;
    done(&ledger, "mention", "O2", json!({ "memo": "as c1 asked" }), "ok").await;
    for customer in ["c10", "c11"] {
        done(&ledger, "longer", customer, json!({}), "ok").await;
    }
    let found = [
        "Exact matches",
        "exact",
        "In a longer value",
        "mention",
        "Part of a word",
        "longer",
        "longer",
    ];
    for text in ["c1", "C1+", "%C2%A0c1"] {
        assert_in_order(&read(&visitor, &format!("ui/search?text={text}")).await, &found);
    }
    let effects = read(&visitor, "ui/effects?of=c1").await;
    assert_in_order(&effects, &["exact 1 time.", "Mentioned", "mention"]);
    assert!(!effects.contains("c10"));
    for path in ["ui/search?text=r-1002", "ui/effects?of=R-1002", "ui/search?tool=exact+"] {
        assert!(visitor.get(path).await.html.contains(&key.to_string()), "{path}");
    }
    assert!(!read(&visitor, &format!("ui/records/{key}")).await.contains("\"c1\""));
    assert!(read(&visitor, &format!("ui/records/{key}?whole=true")).await.contains("\"c1\""));
}

#[tokio::test]
async fn an_error_and_a_reason_keep_their_lines() {
    let (_hosted, ledger, visitor) = on_call().await;
    charge(&ledger, "1", 40, || Err("502\r\n\tupstream".to_owned())).await;
    let record = ledger.records(Default::default()).await.unwrap().items.pop().unwrap();
    let path = format!("ui/records/{}", record.key());
    assert_eq!(visitor.get(&path).await.html.matches("502\n    upstream").count(), 2);
    ledger.resolve(&record, Resolution::NotApplied, "ada", "asked\ntwice").await.unwrap();
    for path in [&path, "ui/effects?of=c1", "ui/conversation?id=chat"] {
        assert!(visitor.get(path).await.html.contains("asked\ntwice"), "{path}");
    }
}

#[tokio::test]
async fn a_late_run_that_contradicts_an_operator_is_not_passed_over() {
    let clock = TestClock::new();
    let hosted = Hosted::on(MemoryStore::with_clock(clock.clone()), Config::default()).await;
    let visitor =
        Visitor::signed_in(&hosted.url, &hosted.token("default", Role::Operator).await).await;
    let options = Options::new().lease(Duration::from_mins(10));
    let (slow, other) = (
        Ledger::new(std::sync::Arc::clone(&hosted.store), options).unwrap(),
        hosted.ledger("default"),
    );
    let key = |order| Key::business("charge", order).unwrap();
    let resolve = async |order, resolution| {
        clock.advance(Duration::from_mins(11));
        let record = other.latest(&key(order)).await.unwrap().unwrap();
        other.resolve(&record, resolution, "ada", "guessed").await.unwrap();
    };

    let declined = slow.call(key("O7")).classify(|_| idem_core::Class::Rejected).run(async || {
        resolve("O7", Resolution::Done(None)).await;
        Err::<(), _>("declined".to_owned())
    });
    declined.await.unwrap_err();
    assert_in_order(
        &read(&visitor, "ui/effects?of=O7").await,
        &["Not known yet", "NOTHING HAPPENED (declined)"],
    );

    let charged = slow.call(key("O8")).run(async || {
        resolve("O8", Resolution::Rejected).await;
        let step = other.turn("chat", "2")?.step();
        step.scope(other.call(key("O8")).run(async || Ok::<_, Error>(()))).await.map(drop)
    });
    charged.await.unwrap();
    assert_in_order(
        &read(&visitor, "ui/effects?of=O8").await,
        &["Duplicated:", "after another call", "charge 2 times."],
    );
}
