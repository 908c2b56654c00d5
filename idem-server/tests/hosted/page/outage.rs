//! Resolving many records at once.

use idem_core::Resolution;

use super::*;

impl Seen {
    fn values(&self, name: &str) -> Vec<String> {
        let opening = format!(r#"name="{name}" value=""#);
        let values = self.html.split(&opening).skip(1).map(|rest| rest.split('"').next().unwrap());
        values.map(|value| value.replace("&#34;", "\"")).collect()
    }
}

/// Submits a preview, with an ending for each of its sections.
async fn resolve(visitor: &Visitor, preview: &Seen, endings: &[&str]) -> Seen {
    let sections = preview.html.split(r#"<select name="ending""#).skip(1);
    let sections = sections.map(|html| Seen {
        html: html.to_owned(),
        headers: Default::default(),
        ..*preview
    });
    let items = Vec::from_iter(sections.map(|section| section.values("item")));
    assert_eq!(items.len(), endings.len(), "{}", preview.html);
    let mut fields =
        vec![("proof", preview.field("proof")), ("reason", "the outage"), ("name", "ada")];
    for (items, ending) in items.iter().zip(endings) {
        fields.push(("ending", ending));
        fields.extend(items.iter().map(|item| ("item", item.as_str())));
    }
    Seen::of(visitor.post("ui/outage/resolution", &fields)).await
}

async fn upload(visitor: &Visitor, proof: &str, result_column: &str, export: &str) -> Seen {
    let part = |(name, value)| {
        format!("--x\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let body = [("proof", proof), ("result", result_column), ("export", export)].map(part).concat()
        + "--x--\r\n";
    let request = visitor.client.post(format!("{}/ui/outage/export", visitor.url)).body(body);
    Seen::of(
        request
            .header("cookie", &visitor.cookie)
            .header("content-type", "multipart/form-data; boundary=x"),
    )
    .await
}

#[tokio::test]
async fn a_stale_selection_changes_nothing_that_has_settled_or_run_since() {
    let ((_hosted, ledger, visitor), mut keys) = (on_call().await, Vec::new());
    for order in ["eu-settles-early", "eu-settles-late", "eu-runs-again", "eu-stays", "us-other"] {
        keys.push(lose_reply(&ledger, order).await.0);
    }
    let settle = async |key| {
        let provider_key = ledger.record(key).await.unwrap().unwrap().provider_key();
        ledger.confirm(provider_key, Resolution::Done(None)).await.unwrap();
    };
    let listing = visitor.get("ui/outage?text=eu-&since=2000-01-01T00:00").await;
    let ticked = listing.values("seen");
    settle(keys[0]).await;
    let fields =
        ticked.iter().map(|it| ("seen", it.as_str())).chain([("proof", listing.field("proof"))]);
    let preview = Seen::of(visitor.post("ui/outage/selection", &Vec::from_iter(fields))).await;
    assert!(
        preview.html.contains("settled or run again: 1.")
            && preview.html.contains("may still take effect")
    );
    settle(keys[1]).await;
    lose_reply(&ledger, "eu-runs-again").await;

    for _click in 0..2 {
        let report = resolve(&visitor, &preview, &["not_applied"]).await.html;
        assert!(
            report.contains("Resolved 1 record<") && report.matches("ui/records/").count() == 2,
            "{report}"
        );
    }
    let expected = [State::Done, State::Done, State::Unknown, State::NotApplied, State::Unknown];
    for (key, expected) in keys.iter().zip(expected) {
        assert_eq!(state(&ledger, *key).await, expected);
    }
    let last = ledger.history(keys[3]).await.unwrap().pop().unwrap();
    assert!(last.by.unwrap().starts_with("ada (token") && last.detail.unwrap() == "the outage");

    let all = [("proof", listing.field("proof")), ("all", "true"), ("text", "us-")];
    resolve(&visitor, &Seen::of(visitor.post("ui/outage/selection", &all)).await, &["failed"])
        .await;
    assert_eq!(
        (state(&ledger, keys[2]).await, state(&ledger, keys[4]).await),
        (State::Unknown, State::Failed)
    );
}

#[tokio::test]
async fn an_export_resolves_each_status_as_the_operator_says() {
    let ((_hosted, ledger, visitor), mut records) = (on_call().await, Vec::new());
    for order in ["paid", "declined", "pending", "twice", "absent"] {
        records.push(ledger.record(lose_reply(&ledger, order).await.0).await.unwrap().unwrap());
    }
    let rows =
        [(0, "Succeeded"), (1, "<b>failed"), (2, "pending"), (3, "succeeded"), (3, "succeeded")];
    let rows =
        rows.map(|(at, status)| format!("ch_{at},{},{status}\r\n", records[at].provider_key()));
    let (export, home) =
        (format!("id,Idempotency key,Status\r\n{}", rows.concat()), visitor.get("/").await);
    assert_eq!(upload(&visitor, "00", "id", &export).await.status, StatusCode::FORBIDDEN);
    assert!(
        upload(&visitor, home.field("proof"), "receipt", &export)
            .await
            .html
            .contains("No column has")
    );

    let preview = upload(&visitor, home.field("proof"), "id", &export).await;
    assert!(preview.html.contains("2 rows name it") && !preview.html.contains("<b>"));
    assert_eq!(
        resolve(&visitor, &preview, &["rejected", "", "done"]).await.status,
        StatusCode::BAD_REQUEST
    );
    assert_eq!(state(&ledger, records[1].key()).await, State::Unknown);
    resolve(&visitor, &preview, &["rejected", "leave", "done"]).await;
    let expected = [State::Done, State::Rejected, State::Unknown, State::Unknown, State::Unknown];
    for (record, expected) in records.iter().zip(expected) {
        assert_eq!(state(&ledger, record.key()).await, expected);
    }
    let retry = ledger
        .call(Key::business("charge", "paid").unwrap())
        .run(async || Ok::<_, Error>(String::new()));
    assert_eq!(retry.await.unwrap().value, "ch_0");
}

#[tokio::test]
async fn an_export_offers_a_call_that_was_sent_again_no_ending_that_lets_it_run() {
    let (_hosted, ledger, visitor) = on_call().await;
    let key = Key::business("charge", "O7").unwrap();
    let home = visitor.get("/").await;
    for is_first_run in [true, false] {
        let call = ledger.call(key.clone()).safe_to_repeat();
        call.run(async || Err::<(), _>("timed out".to_owned())).await.unwrap_err();
        let provider_key = ledger.latest(&key).await.unwrap().unwrap().provider_key();
        let export = format!("key,status\n{provider_key},error");
        let html = upload(&visitor, home.field("proof"), "", &export).await.html;
        let offered = ["done", "rejected", "not_applied"]
            .map(|it| html.contains(&format!("<option value=\"{it}\"")));
        assert_eq!(offered, [true, is_first_run, is_first_run]);
    }
}
