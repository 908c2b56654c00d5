//! A secret argument turns up elsewhere in a call, or is small enough to guess.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use idem::{Arguments, Error, Key, Query, Role, Run, Verdict, idempotent};
use serde_json::{Value, json};

use crate::support::*;

on_every_store!(
    a_card_in_a_memo_a_header_a_url_and_the_result_is_stored_nowhere_and_the_replay_is_whole,
    a_short_secret_leaves_the_replay_as_it_was,
    a_retry_with_another_secret_is_not_given_the_first,
    a_resend_and_a_verify_get_their_arguments_back,
    an_inner_calls_secret_stays_out_of_the_outer_result,
    parts_that_differ_only_in_a_secret_stay_apart_and_resume,
    no_name_of_a_call_can_be_worked_out_from_its_secret,
    announced_calls_with_secrets_do_not_hold_each_other,
    a_secret_key_is_undone_and_found_by_other_workers,
    an_ignored_secret_that_matches_by_chance_changes_no_key,
    a_verdict_on_a_call_with_another_secret_is_stored_without_its_result,
);

const CARD: &str = "4242 4242/4242 9981";

fn in_url(text: &str) -> String {
    text.replace(' ', "%20").replace('/', "%2F")
}

#[idempotent]
async fn authorise_header(#[idem(skip)] api: &Service, header: &str) -> ToolResult<String> {
    api.perform("authorise").await.map(|_| format!("accepted {header}"))
}

#[idempotent(resumable)]
async fn capture_card(
    #[idem(skip)] api: &Service,
    #[idem(secret)] card: &str,
    #[idem(ignore)] memo: &str,
) -> Result<Value> {
    let header = format!("Basic {}", STANDARD.encode(format!("shop:{card}")));
    let authorised = authorise_header(api, &header).await?;
    let url = format!("https://bank.test/capture?card={}", in_url(card));
    let capture =
        idem::call(Key::part(format!("capture {card}"))?.with_args(&url)?).safe_to_repeat();
    capture
        .run(async || {
            api.perform("capture").await.map_err(|error| anyhow::anyhow!("{url}: {error}"))
        })
        .await?;
    Ok(json!({"card": card, card: [url, authorised], "memo": memo, "status": "plain-sight"}))
}

async fn a_card_in_a_memo_a_header_a_url_and_the_result_is_stored_nowhere_and_the_replay_is_whole(
    world: World,
) -> Result<()> {
    let memo = format!("rent from {CARD}");
    let pay = async || world.worker().step().scope(capture_card(&world.api, CARD, &memo)).await;
    let pause = world.api.pause_next(Moment::AfterEffect);
    world.api.refuse_next(ToolError::TimedOut);
    drop(pause);
    assert_mentions(pay().await.unwrap_err(), &["timed out"]);
    let (first, replay) = (pay().await?, pay().await?);
    assert_eq!((&first["card"], &replay), (&json!(CARD), &first));
    assert_eq!(world.api.effects(), ["authorise", "capture"]);

    let stored = world.as_stored().await;
    assert_mentions(
        &stored,
        &["plain-sight", "rent from [secret:", "capture?card=[secret]: the request timed out"],
    );
    for piece in ["4242 4242", "4242%20", " 9981", &STANDARD.encode(format!("shop:{CARD}"))[8..24]]
    {
        assert!(!stored.contains(piece) && !world.has_on_disk(piece), "{piece} is in {stored}");
    }
    Ok(())
}

#[idempotent]
async fn take_cash(
    #[idem(skip)] api: &Service,
    #[idem(secret)] pin: &str,
    cents: u64,
) -> ToolResult<(u64, String)> {
    api.perform("withdraw").await.map(|serial| (cents, format!("w_9{cents}{serial} of {cents}")))
}

async fn a_short_secret_leaves_the_replay_as_it_was(world: World) -> Result<()> {
    for (turn, pin) in ["1234", "23", "w_9", "of"].into_iter().enumerate() {
        let call = async || {
            world.worker().turn(pin, "1")?.step().scope(take_cash(&world.api, pin, 1234)).await
        };
        assert_eq!(call().await?, call().await?);
        assert_eq!(world.api.count(), turn + 1);
    }
    assert_eq!(world.as_stored().await.matches("w_91234").count(), 4);
    Ok(())
}

#[idempotent(provider_dedupes = "1d")]
async fn post_order(
    #[idem(skip)] api: &Service,
    #[idem(key)] order: &str,
    #[idem(ignore, secret)] token: &str,
    #[idem(ignore)] url: String,
) -> ToolResult<String> {
    let serial = api.perform_with_key(order, idem::current()?.provider_key()).await?;
    Ok(format!("{serial} {url} {token}"))
}

async fn a_retry_with_another_secret_is_not_given_the_first(world: World) -> Result<()> {
    let call =
        async |token| world.worker().scope(post_order(&world.api, "O7", token, "/".into())).await;
    assert_eq!(call("token-of-monday").await?, "1 / token-of-monday");
    assert!(call("token-of-friday").await?.starts_with("1 / [secret:"));
    assert_eq!(call("token-of-monday").await?, "1 / token-of-monday");
    Ok(())
}

#[idempotent(verify = find_transfer)]
async fn send_to_iban(
    #[idem(skip)] api: &Service,
    #[idem(secret)] iban: &str,
    note: &str,
) -> ToolResult<String> {
    api.perform("transfer").await.map(|_| format!("{iban} {note}"))
}

async fn find_transfer(_: &Service, first: &Run) -> ToolResult<Verdict<String>> {
    assert!(!format!("{first:?}").contains("DE89"));
    Ok(Verdict::Happened(first.arg("note")?))
}

async fn a_resend_and_a_verify_get_their_arguments_back(world: World) -> Result<()> {
    world.api.honour_keys_for(DAY);
    for (order, token, sent) in [
        ("O1", "token-of-monday", "1 /first?token-of-monday"),
        ("O2", "token-of-friday", "2 /second"),
    ] {
        let call = async |token, url: &str| {
            world.worker().scope(post_order(&world.api, order, token, url.into())).await
        };
        world.api.lose_next_reply();
        assert!(call("token-of-monday", "/first?token-of-monday").await.is_err());
        assert_eq!(call(token, "/second").await?, format!("{sent} {token}"));
    }

    world.api.lose_next_reply();
    let call = async || {
        world
            .worker()
            .step()
            .scope(send_to_iban(&world.api, "DE89370400440532", "to DE89370400440532"))
            .await
    };
    assert!(call().await.is_err());
    let reconciler = world.worker();
    reconciler
        .verifier("send_to_iban", async |run| run.arg::<String>("note").map(Verdict::Happened))?;
    assert_eq!(reconciler.reconcile().await?.undecided, 1);
    assert_eq!([call().await?, call().await?], ["to DE89370400440532"; 2]);
    let stored = world.as_stored().await;
    assert!(!stored.contains("DE8937") && !stored.contains("token-of"), "{stored}");
    assert_eq!(world.api.count(), 3);
    Ok(())
}

#[idempotent]
async fn store_card(#[idem(skip)] api: &Service, #[idem(secret)] card: (&str, u16)) -> ToolResult {
    api.perform(format!("store {}", card.1)).await
}

#[idempotent]
async fn enrol_card(#[idem(skip)] api: &Service) -> ToolResult<(String, u16)> {
    store_card(api, (CARD, 123)).await.map(|_| (format!("stored {CARD}"), 123))
}

async fn an_inner_calls_secret_stays_out_of_the_outer_result(world: World) -> Result<()> {
    assert_eq!(
        world.worker().step().scope(enrol_card(&world.api)).await?.0,
        format!("stored {CARD}")
    );
    let (text, cents) = world.worker().step().scope(enrol_card(&world.api)).await?;
    assert!(text.starts_with("stored [secret:") && cents == 123, "{text} {cents}");
    assert!(!world.as_stored().await.contains("4242 4242"));
    Ok(())
}

#[idempotent(resumable)]
async fn split_bill(
    #[idem(skip)] api: &Service,
    #[idem(secret)] cards: [&str; 2],
) -> ToolResult<Vec<usize>> {
    let mut serials = Vec::new();
    for card in cards {
        let part = idem::call(Key::part(card)?).classify(sort_error);
        serials.push(part.run(async || api.perform("charge").await).await?.value);
    }
    Ok(serials)
}

async fn parts_that_differ_only_in_a_secret_stay_apart_and_resume(world: World) -> Result<()> {
    let call = async || {
        world.worker().step().scope(split_bill(&world.api, ["card-one", "card-two"])).await
    };
    let pause = world.api.pause_next(Moment::AfterEffect);
    world.api.refuse_next(ToolError::RateLimited);
    drop(pause);
    assert!(call().await.is_err());
    assert_eq!((call().await?, world.api.count()), (vec![1, 2], 2));
    assert!(!world.as_stored().await.contains("card-"));
    Ok(())
}

fn with_pin(tool: &str, role: Role, is_secret: bool) -> Key {
    let mut arguments = Arguments::new();
    match is_secret {
        true => arguments.add_secret("pin", role, "4711"),
        false => arguments.add("pin", role, "4711"),
    };
    Key::from_args(tool, arguments).unwrap()
}

/// A guesser tries the PIN on a ledger of their own, as a secret and as a plain argument.
async fn no_name_of_a_call_can_be_worked_out_from_its_secret(world: World) -> Result<()> {
    let names = async |ledger: idem::Ledger, is_secret| {
        let turn = ledger.turn("conversation-1", "message-1")?;
        for key in
            [with_pin("unlock", Role::Plain, is_secret), with_pin("redeem", Role::Key, is_secret)]
        {
            shown(&turn, idem::run(key, async || anyhow::Ok(()))).await?;
        }
        let (records, checkpoint) =
            (ledger.records(Query::default()).await?.items, json!(turn.checkpoint()));
        let mut text = format!("{checkpoint} {}", json!(records));
        text.extend(
            records.iter().map(|record| format!(" {}", record.provider_key().replace('-', ""))),
        );
        let no_arguments = "44136fa355b3678a";
        let is_hash = |it: &&str| it.len() == 64 || (it.len() == 32 && !it.contains('-'));
        let hashes = text.split(|it: char| !it.is_ascii_hexdigit()).filter(is_hash);
        anyhow::Ok(Vec::from_iter(
            hashes.filter(|it| !it.starts_with(no_arguments)).map(str::to_owned),
        ))
    };
    let guessed = async |is_secret| {
        names(idem::open("memory:")?.namespace(&world.namespace)?, is_secret).await
    };
    let (real, plain) = (names(world.worker().ledger, true).await?, guessed(false).await?);
    assert_eq!(plain, guessed(false).await?);
    // Each of the two records also has a hash of its secrets.
    assert!(real.len() >= 8 && real.len() == plain.len() + 2, "{real:?} {plain:?}");
    for guess in [plain, guessed(true).await?] {
        assert_eq!(real.iter().find(|hash| guess.contains(hash)), None);
    }
    assert_eq!(
        format!("{:?}", with_pin("redeem", Role::Key, true)),
        r#"Key("redeem", Business, "[secret]")"#
    );
    Ok(())
}

async fn announced_calls_with_secrets_do_not_hold_each_other(world: World) -> Result<()> {
    let key = |card: &str| {
        Key::from_args("top_up", Arguments::new().add_secret("card", Role::Plain, card).clone())
    };
    let (first, second) = (key("card-one")?, key("card-two")?);
    let call = |key: &Key| idem::run(key.clone(), async || world.api.perform("top up").await);
    world.worker().step().call("a", call(&first)).await?;

    let step = world.worker().step();
    step.announce([("c", &second), ("d", &first)]);
    assert_eq!([step.call("c", call(&second)).await?, step.call("d", call(&first)).await?], [2, 1]);
    Ok(())
}

async fn a_secret_key_is_undone_and_found_by_other_workers(world: World) -> Result<()> {
    let (book, cancel) = (with_pin("lock", Role::Key, true), with_pin("release", Role::Key, true));
    let run = async |key: &Key, turn, undoes: Option<&str>| {
        let call = undoes.into_iter().fold(idem::call(key.clone()), idem::Call::undoes);
        let worker = world.worker();
        shown(&worker.attempt_at(turn), call.run(async || world.api.perform("do").await))
            .await
            .map(|it| it.value)
    };
    assert_eq!([run(&book, 1, None).await?, run(&book, 2, None).await?], [1, 1]);
    assert_eq!([run(&cancel, 3, Some("lock")).await?, run(&book, 4, None).await?], [2, 3]);
    let worker = world.worker();
    assert_eq!(worker.latest(&book).await?.map(|record| record.round()), Some(1));
    assert!(worker.record(worker.key_id(&book)?).await?.is_some_and(|record| record.is_undone()));
    worker.erase_business_value("4711").await?;
    assert_matches!(worker.all_records().await[..], [a, b, c] if [a, b, c].iter().all(|it| it.is_tombstone()));
    assert_matches!(refusal(run(&book, 5, None).await), Error::ResultUnavailable(_));
    Ok(())
}

#[idempotent(resumable)]
async fn ship_items(
    #[idem(skip)] api: &Service,
    #[idem(key)] order: &str,
    #[idem(ignore, secret)] _otp: &str,
) -> ToolResult<()> {
    idem::part("item-101", async || api.perform(order).await).await?;
    idem::run(Key::step("label", "item-101")?, async || api.perform(order).await).await?;
    idem::call(Key::part("last")?)
        .safe_to_repeat()
        .run(async || api.perform(order).await)
        .await
        .map(drop)
}

async fn an_ignored_secret_that_matches_by_chance_changes_no_key(world: World) -> Result<()> {
    for (order, [first, second]) in [("O1", ["101", "555"]), ("O2", ["555", "101"])] {
        (0..2).for_each(|_| drop(world.api.pause_next(Moment::AfterEffect)));
        world.api.refuse_next(ToolError::TimedOut);
        assert!(world.worker().scope(ship_items(&world.api, order, first)).await.is_err());
        world.worker().scope(ship_items(&world.api, order, second)).await?;
    }
    assert_eq!(world.api.effects(), ["O1", "O1", "O1", "O2", "O2", "O2"]);
    Ok(())
}

#[idempotent(verify = find_top_up)]
async fn top_up_card(
    #[idem(skip)] api: &Service,
    #[idem(secret)] _card: &str,
    memo: &str,
) -> ToolResult<String> {
    api.perform(memo).await.map(|_| String::new())
}

async fn find_top_up(_: &Service, first: &Run) -> ToolResult<Verdict<String>> {
    Ok(Verdict::Happened(format!("paid tok_FIRSTCARD for {}", first.arg::<String>("memo")?)))
}

async fn a_verdict_on_a_call_with_another_secret_is_stored_without_its_result(
    world: World,
) -> Result<()> {
    for (card, shown) in
        [("tok_FIRSTCARD", "paid [secret:"), ("tok_OTHERCARD", "its result is not stored")]
    {
        let turn = || world.worker().turn(&card[4..9], "1").unwrap().step();
        world.api.lose_next_reply();
        assert!(turn().scope(top_up_card(&world.api, "tok_FIRSTCARD", "rent")).await.is_err());
        assert_mentions(
            assert_held_by(turn().scope(top_up_card(&world.api, card, "Rent")).await, &["rent"]),
            &[shown],
        );
    }
    assert!(!world.as_stored().await.contains("tok_"));
    Ok(())
}
