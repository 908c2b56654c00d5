use idem::agent::Status::{Conflict, Invalid, Ran, Replayed, Unknown};
use idem::agent::{Retry, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn malformed_arguments_say_what_is_wrong_and_leave_no_record() {
    let bank = Bank::default();
    let agent = Agent::with(bank.tool());
    let huge = format!(r#"{{"cents":1,"memo":"{}"}}"#, "x".repeat(16 << 20));
    let deep = format!(r#"{{"cents":1,"x":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    for (arguments, cause) in [
        (r#"{"cents": 4"#, "not valid JSON"),
        (r#"{"cents": 4}{"cents": 5}"#, "not valid JSON"),
        (r#"{"cents": 4, "cents": 5}"#, "cents"),
        (r#"{"cents": 4, "x": {"twin": 1, "twin": 2}}"#, "twin"),
        (r#"{"cents": -4}"#, "`cents`"),
        (r#"[4, "by position"]"#, "not a JSON object"),
        ("", "missing field 'cents'"),
        (&huge, "16 MiB"),
        (&deep, "100"),
    ] {
        let result = agent.call("charge", arguments).await;
        let error = result.error.unwrap_or_default();
        assert_eq!(result.status, Invalid, "{arguments:.60}");
        assert!(error.contains(cause) && error.len() < 600, "{arguments:.60}: {error:.600}");
    }
    assert_eq!((bank.requests(), agent.records().await.len()), (0, 0));
}

#[tokio::test]
async fn an_unknown_tool_is_told_which_there_are() {
    let agent = Agent::with(Bank::default().tool());
    let result = agent.call("pay\n", cents(1)).await;
    assert_eq!(result.status, Invalid);
    assert_eq!(result.error.unwrap(), r"there is no tool `pay\u000a`; use one of: charge");
    assert!(agent.records().await.is_empty());
}

#[tokio::test]
async fn every_way_to_send_no_arguments_is_the_same_call() {
    let mut agent = Agent::with(Tool::write("close", async |_: Value| anyhow::Ok(1)));
    agent.toolbox = agent.toolbox.register(Tool::read("now", async |()| anyhow::Ok(2))).unwrap();
    for (none, status) in [("", Ran), (" ", Replayed), ("{ }", Replayed), ("null", Replayed)] {
        assert_eq!(agent.call("close", none).await.status, status, "{none:?}");
        assert_eq!(agent.call("now", none).await.content(), r#"{"result":2}"#, "{none:?}");
    }
}

#[derive(Deserialize, idem::Args)]
#[serde(rename_all = "camelCase")]
struct Transfer {
    #[serde(alias = "amount")]
    amount_cents: u64,
    #[serde(default)]
    is_urgent: bool,
    #[idem(ignore)]
    bank_memo: Option<String>,
    #[serde(default, rename = "why")]
    #[idem(ignore, rename = "why")]
    reason: String,
}

fn transfers(bank: &Bank) -> Agent {
    let bank = bank.clone();
    let run = move |transfer: Transfer| {
        let memo = format!("{:?} {}", transfer.bank_memo, transfer.reason);
        bank.clone().charge(transfer.amount_cents, memo)
    };
    Agent::with(Tool::write("transfer", run).provider_dedupes(DAY).retry(Retry::never()))
}

#[tokio::test]
async fn defaults_aliases_and_order_resolve_to_one_key() {
    let bank = Bank::default();
    let agent = transfers(&bank);
    assert_eq!(agent.call("transfer", r#"{"amountCents":4}"#).await.status, Ran);
    for same in [r#"{"isUrgent":false,"amountCents":4}"#, r#"{"amount":4,"madeUp":1}"#] {
        assert_eq!(agent.call("transfer", same).await.status, Replayed, "{same}");
    }
    assert_eq!(bank.requests(), 1);
}

#[tokio::test]
async fn a_resend_is_given_the_first_wording() {
    let worded = json!({"amount": 4, "bankMemo": "March", "why": "rent"});
    let (reworded, bare) =
        (json!({"amount": 4, "bankMemo": "Mar", "why": "due"}), json!({"amount": 4}));
    for (first, second) in [(&worded, &reworded), (&bare, &worded), (&worded, &bare)] {
        let bank = Bank::with([Trouble::LostReply]);
        let agent = transfers(&bank);
        assert_eq!(agent.call("transfer", first).await.status, Unknown);
        assert_eq!(agent.call("transfer", second).await.status, Ran);
        let memos = bank.memos();
        assert_eq!((&memos[1], bank.charges()), (&memos[0], 1), "{first}, then {second}");
    }
}

#[tokio::test]
async fn untyped_arguments_take_their_roles_by_name() {
    let bank = Bank::with([Trouble::LostReply]);
    let payer = bank.clone();
    let run = move |arguments: Value| payer.clone().charge(1, arguments["why"].to_string());
    let tool = Tool::write("refund", run).key("order").ignore("why").secret("pin");
    let agent = Agent::with(tool.provider_dedupes(DAY).retry(Retry::never()));
    for (arguments, status) in [
        (json!({"pin": "hunter2"}), Invalid),
        (json!({"order": "O7", "pin": "hunter2"}), Unknown),
        (json!({"order": "O7", "pin": "hunter2", "why": "broken"}), Ran),
        (json!({"order": "O7", "pin": "hunter3"}), Conflict),
    ] {
        assert_eq!(agent.call("refund", &arguments).await.status, status, "{arguments}");
    }
    assert_eq!(bank.memos(), ["null", "null"]);
    assert!(!format!("{:?}", agent.records().await).contains("hunter"));
}

#[tokio::test]
async fn a_resend_leaves_alone_an_argument_whose_name_is_like_an_ignored_one() {
    let bank = Bank::with([Trouble::LostReply]);
    let payer = bank.clone();
    let run = move |arguments: Value| payer.clone().charge(1, arguments["payee_id"].to_string());
    let tool = Tool::write("pay", run).ignore("payeeId").safe_to_repeat();
    let agent = Agent::with(tool.retry(Retry::never()));
    agent.call("pay", json!({"payee_id": 7, "payeeId": 8})).await;
    assert_eq!(agent.call("pay", json!({"payee_id": 7})).await.status, Ran);
    assert_eq!(bank.memos(), ["7", "7"]);
}
