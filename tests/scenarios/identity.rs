//! Which calls are the same intent, and which are not.

use idem::{Error, Key, Outcome, idempotent};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

on_every_store!(
    another_amount_for_one_order_is_a_conflict,
    a_blank_business_key_is_refused,
    zero_and_false_are_business_keys,
    the_macro_and_a_hand_made_business_key_agree,
    respelled_arguments_are_a_retry,
    arguments_that_only_look_alike_stay_distinct,
    a_reworded_memo_is_a_retry,
    roles_on_a_structs_fields_count_like_those_on_arguments,
    a_host_that_numbers_its_own_steps_gets_one_run_for_each,
    a_tool_rewritten_as_a_closure_keeps_its_records,
    two_functions_cannot_share_a_tool_name,
    namespaces_share_no_keys,
);

across_processes!(a_renamed_function_keeps_its_records with release);

async fn another_amount_for_one_order_is_a_conflict(world: World) -> Result<()> {
    let assert_conflict = async |worker: &Worker| {
        let error = refusal(worker.scope(refund(&world.api, "O7", 4000)).await);
        assert_matches!(error, Error::Conflict(conflict) if conflict.fields == ["cents"]);
        assert_mentions(error, &["`cents`"]);
    };
    {
        let (first, second) = (world.worker(), world.worker());
        let mut bank = world.api.pause_next(Moment::BeforeEffect);
        let pending = first.start(async |api| refund(&api, "O7", 400).await);
        bank.reached().await;
        let waiting = second.start(async |api| refund(&api, "O7", 400).await);
        second.is_waiting().await;
        assert_conflict(&second).await;
        bank.open();
        assert_eq!((pending.await??, waiting.await??), (1, 1));

        assert_conflict(&first).await;
        assert_eq!(first.scope(refund(&world.api, "O7", 400)).await?, 1);
    }
    let reopened = world.worker();
    assert_conflict(&reopened).await;
    assert_eq!(reopened.scope(refund(&world.api, "O7", 400)).await?, 1);
    assert_eq!(world.api.effects(), ["refund O7 400"]);
    Ok(())
}

#[idempotent]
async fn close_case(#[idem(skip)] api: &Service, #[idem(key)] case_id: Value) -> ToolResult {
    api.perform(format!("close {case_id}")).await
}

async fn a_blank_business_key_is_refused(world: World) -> Result<()> {
    let worker = world.worker();
    for blank in [json!(null), json!(""), json!(" \t\n"), json!([]), json!({})] {
        for conversation in ["one", "another"] {
            let step = worker.turn(conversation, "message-1")?.step();
            let error = refusal(step.scope(close_case(&world.api, blank.clone())).await);
            assert_matches!(error, Error::Invalid(_));
            assert_mentions(error, &["`case_id`", "blank"]);
        }
        assert_matches!(Key::business("close_case", blank), Err(Error::Invalid(_)));
    }
    assert_eq!((world.api.count(), worker.all_records().await.len()), (0, 0));
    Ok(())
}

async fn zero_and_false_are_business_keys(world: World) -> Result<()> {
    let worker = world.worker();
    for case_id in [json!(0), json!(false), json!(0), json!(false)] {
        worker.scope(close_case(&world.api, case_id)).await?;
    }
    assert_eq!(world.api.effects(), ["close 0", "close false"]);
    Ok(())
}

async fn the_macro_and_a_hand_made_business_key_agree(world: World) -> Result<()> {
    let worker = world.worker();
    worker.scope(refund(&world.api, "O7", 400)).await?;
    let by_hand = async |cents| {
        let key = Key::business("refund", "O7")?.with_args(json!({ "cents": cents }))?;
        worker.call(key).run(async || world.api.perform("refund by hand").await).await
    };
    assert!(by_hand(400).await?.replayed);
    assert_matches!(refusal(by_hand(4000).await), Error::Conflict(c) if c.fields == ["cents"]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

#[idempotent]
async fn restock(#[idem(skip)] api: &Service, request: Value) -> ToolResult {
    api.perform(format!("restock {request}")).await
}

async fn respelled_arguments_are_a_retry(world: World) -> Result<()> {
    let worker = world.worker();
    for spelling in [
        r#"{"sku":"A","qty":2}"#,
        r#"{"qty":2,"sku":"A"}"#,
        r#"{ "sku" : "A" ,   "qty" : 2 }"#,
        r#"{"sku":"\u0041","qty":2.0}"#,
        r#"{"qty":0.2e1,"sku":"A"}"#,
    ] {
        let request = serde_json::from_str(spelling)?;
        assert_eq!(worker.step().scope(restock(&world.api, request)).await?, 1, "{spelling}");
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn arguments_that_only_look_alike_stay_distinct(world: World) -> Result<()> {
    let step = world.worker().step();
    let requests =
        json!([[1, 2], [2, 1], "007", "7", 7, "A", "a", "a ", 1_u64 << 53, (1_u64 << 53) + 1]);
    for (earlier, request) in requests.as_array().unwrap().iter().enumerate() {
        assert_eq!(step.scope(restock(&world.api, request.clone())).await?, earlier + 1);
    }
    assert_eq!(world.api.count(), 10);
    Ok(())
}

#[idempotent]
async fn pay(#[idem(skip)] api: &Service, cents: u64, #[idem(ignore)] memo: &str) -> ToolResult {
    api.perform(format!("pay {cents}: {memo}")).await
}

async fn a_reworded_memo_is_a_retry(world: World) -> Result<()> {
    let worker = world.worker();
    for memo in ["March rent", "Rent for March"] {
        assert_eq!(worker.step().scope(pay(&world.api, 900, memo)).await?, 1);
    }
    assert_eq!(worker.outcomes(), [Outcome::Ran, Outcome::Replayed]);
    assert_eq!(world.api.effects(), ["pay 900: March rent"]);
    let stored: Value = worker.only_record().await.arguments().decode()?;
    assert_eq!(stored, json!({"cents": 900, "memo": "March rent"}));
    Ok(())
}

#[derive(Deserialize, idem::Args)]
struct Return {
    #[idem(key)]
    order: String,
    items: u32,
    #[idem(ignore)]
    reason: String,
}

#[idempotent]
async fn accept_return(#[idem(skip)] api: &Service, #[idem(flatten)] form: Return) -> ToolResult {
    api.perform(format!("return {} of {}: {}", form.items, form.order, form.reason)).await
}

async fn roles_on_a_structs_fields_count_like_those_on_arguments(world: World) -> Result<()> {
    let worker = world.worker();
    let call = |order: &str, items, reason: &str| {
        let form = Return { order: order.into(), items, reason: reason.into() };
        worker.scope(accept_return(&world.api, form))
    };
    assert_eq!((call("O1", 2, "torn").await?, call("O1", 2, "ripped").await?), (1, 1));
    assert_matches!(refusal(call("O1", 3, "torn").await), Error::Conflict(c) if c.fields == ["items"]);
    assert_eq!(call("O2", 2, "torn").await?, 2);
    Ok(())
}

async fn a_host_that_numbers_its_own_steps_gets_one_run_for_each(world: World) -> Result<()> {
    let worker = world.worker();
    for (conversation, step, serial) in [("c1", 7, 1), ("c1", 7, 1), ("c1", 8, 2), ("c2", 7, 3)] {
        let key = Key::derive(conversation, step, "charge_card", json!({"cents": 40}))?;
        let call = idem::run(key, async || world.api.perform("charge").await);
        assert_eq!(worker.scope(call).await?, serial);
    }
    assert_eq!(world.api.count(), 3);
    Ok(())
}

mod last_year {
    use super::*;

    #[idempotent]
    pub async fn bill_customer(#[idem(skip)] api: &Service, customer: &str) -> ToolResult {
        api.perform(format!("bill {customer}")).await
    }
}

mod this_year {
    use super::*;

    #[idempotent(name = "bill_customer")]
    pub async fn raise_invoice(
        #[idem(skip)] api: &Service,
        #[idem(rename = "customer")] account: &str,
    ) -> ToolResult {
        api.perform(format!("invoice {account}")).await
    }
}

/// A process has only one function of each tool name, so each release is a process.
async fn release(process: Process) -> Result<()> {
    let step = process.step()?;
    let serial = match process.role::<String>().as_str() {
        "old" => step.scope(last_year::bill_customer(&process.api, "c1")).await?,
        _ => step.scope(this_year::raise_invoice(&process.api, "c1")).await?,
    };
    process.say((serial, step.receipts()[0].outcome));
    Ok(())
}

async fn a_renamed_function_keeps_its_records(world: World) -> Result<()> {
    assert_eq!(world.spawn("old").report::<(usize, Outcome)>().await, (1, Outcome::Ran));
    assert_eq!(world.spawn("new").report::<(usize, Outcome)>().await, (1, Outcome::Replayed));
    assert_eq!(world.api.effects(), ["bill c1"]);
    Ok(())
}

async fn a_tool_rewritten_as_a_closure_keeps_its_records(world: World) -> Result<()> {
    world.worker().step().scope(this_year::raise_invoice(&world.api, "c1")).await?;
    let key = Key::step("bill_customer", json!({"customer": "c1"}))?;
    let rewritten = idem::run(key, async || world.api.perform("bill c1").await);
    assert_eq!(world.worker().step().scope(rewritten).await?, 1);
    assert_eq!(world.api.effects(), ["invoice c1"]);
    Ok(())
}

mod mail {
    use super::*;

    #[idempotent]
    pub async fn send(#[idem(skip)] api: &Service, to: &str) -> ToolResult {
        api.perform(format!("mail {to}")).await
    }
}

mod sms {
    use super::*;

    #[idempotent]
    pub async fn send(#[idem(skip)] api: &Service, to: &str) -> ToolResult {
        api.perform(format!("text {to}")).await
    }
}

async fn two_functions_cannot_share_a_tool_name(world: World) -> Result<()> {
    let step = world.worker().step();
    step.scope(mail::send(&world.api, "c1")).await?;
    let error = refusal(step.scope(sms::send(&world.api, "c1")).await);
    assert_matches!(error, Error::NameClash(_));
    assert_mentions(error, &["mail::send", "sms::send", "name = "]);
    assert_eq!(world.api.effects(), ["mail c1"]);
    Ok(())
}

async fn namespaces_share_no_keys(world: World) -> Result<()> {
    let worker = world.worker();
    for (tenant, serials) in [("acme", (1, 2)), ("globex", (3, 4)), ("acme", (1, 2))] {
        let ledger = worker.namespace(format!("{}/{tenant}", world.namespace))?;
        let step = ledger.turn("conversation-1", "message-1")?.step();
        let refunded = step.scope(refund(&world.api, "O7", 400)).await?;
        assert_eq!((refunded, step.scope(charge(&world.api, 40)).await?), serials);
    }
    assert_eq!(worker.all_records().await.len(), 0);
    assert_eq!(worker.record(worker.receipts()[0].key).await?, None);
    assert_eq!(world.api.count(), 4);
    Ok(())
}
