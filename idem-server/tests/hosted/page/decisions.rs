//! Approving, denying, reopening and rejecting.

use std::cell::RefCell;

use super::*;

/// Notes each run.
#[derive(Default)]
struct Provider(RefCell<Vec<String>>);

impl Provider {
    fn run(&self, what: impl ToString) -> Result<(), Error> {
        self.0.borrow_mut().push(what.to_string());
        Ok(())
    }

    /// The page of the record that the refund waits on, if it does.
    async fn refund(&self, ledger: &Ledger, amount: &str) -> Option<String> {
        let key = Key::business("refund", "O7").unwrap().with_args(json!({"amount": amount}));
        match ledger.call(key.unwrap()).approval(true).run(async || self.run(amount)).await {
            Err(Error::AwaitingApproval(record)) => Some(format!("ui/records/{}", record.key())),
            other => other.map(|_| None).unwrap(),
        }
    }

    /// The page of the record that answers it.
    async fn seat(&self, ledger: &Ledger, tool: &str) -> String {
        let call = ledger.call(Key::business(tool, "4A").unwrap());
        let call = if tool == "cancel" { call.undoes("book") } else { call };
        let returned = call.run(async || self.run(tool)).await.unwrap();
        format!("ui/records/{}", returned.receipt.record.unwrap().key())
    }
}

async fn submit(visitor: &Visitor, path: &str, page: &Seen, choice: &str) -> Seen {
    assert!(page.html.contains(&format!(r#"name="state" value="{choice}""#)), "{}", page.html);
    let fields = [page.decision(choice), vec![("name", "ada")]].concat();
    Seen::of(visitor.post(path, &fields)).await
}

#[tokio::test]
async fn an_approval_counts_only_for_the_arguments_on_its_page() {
    let ((_hosted, ledger, visitor), bank) = (on_call().await, Provider::default());
    let queue = "ui/approvals";
    assert!(!visitor.get("/").await.html.contains("wait for a person"));
    let path = bank.refund(&ledger, "<b>four").await.unwrap();
    assert!(visitor.get("/").await.html.contains("wait for a person"));
    assert!(visitor.get(queue).await.html.contains(&path));
    let stale = visitor.get(&path).await;
    assert!(stale.html.contains("b&#62;four") && !stale.html.contains("<b>"));

    bank.refund(&ledger, "forty").await.unwrap();
    let fresh = submit(&visitor, &path, &stale, "approve").await;
    assert_eq!(fresh.status, StatusCode::CONFLICT);
    assert!(fresh.html.contains("forty") && !fresh.html.contains(" checked>"));
    bank.refund(&ledger, "forty").await.expect("it still waits");

    assert_eq!(submit(&visitor, &path, &fresh, "approve").await.status, StatusCode::SEE_OTHER);
    let approved = visitor.get(&path).await.html;
    assert!(approved.contains("operator ada") && approved.contains("asked the bank"));
    for _retry in 0..2 {
        assert_eq!(bank.refund(&ledger, "forty").await, None);
    }
    assert_eq!(bank.0.take(), ["forty"]);
}

#[tokio::test]
async fn a_denial_and_a_resolution_can_both_reject() {
    let ((_hosted, ledger, visitor), bank) = (on_call().await, Provider::default());
    let waiting = bank.refund(&ledger, "four").await.unwrap();
    let (_, lost) = lose_reply(&ledger, "order-1").await;
    for (path, choice) in [(&waiting, "deny"), (&lost, "rejected")] {
        submit(&visitor, path, &visitor.get(path).await, choice).await;
        assert!(visitor.get("/ui/search?state=rejected").await.html.contains(path.as_str()));
    }
    assert!(bank.0.take().is_empty());
}

#[tokio::test]
async fn a_key_is_reopened_once_and_its_rounds_lead_to_each_other() {
    let ((_hosted, ledger, visitor), airline) = (on_call().await, Provider::default());
    let (booked, cancelled) =
        (airline.seat(&ledger, "book").await, airline.seat(&ledger, "cancel").await);
    assert!(visitor.get(&cancelled).await.html.contains(&booked));
    assert!(visitor.get("/ui/search?tool=book").await.html.contains("<small>undone</small>"));

    let page = visitor.get(&booked).await;
    assert_eq!(submit(&visitor, &booked, &page, "reopen").await.status, StatusCode::SEE_OTHER);
    let rebooked = airline.seat(&ledger, "book").await;
    assert_eq!(submit(&visitor, &booked, &page, "reopen").await.status, StatusCode::SEE_OTHER);
    let history = visitor.get(&booked).await.html;
    assert_eq!(history.matches("operator ada").count(), 1, "the same form reopened it again");
    let refused = Seen::of(visitor.post(&booked, &page.decision("reopen"))).await;
    assert_eq!(refused.status, StatusCode::CONFLICT);
    assert!(refused.html.contains(&rebooked) && !refused.html.contains(r#"value="reopen""#));
    airline.seat(&ledger, "book").await;
    assert_eq!(airline.0.take(), ["book", "cancel", "book"]);
}
