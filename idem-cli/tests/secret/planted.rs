//! Random secrets, in every position and encoding.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use idem::{Class, Key};
use serde_json::Value;

use super::*;

const ENCODINGS: [fn(&str) -> String; 8] = [
    str::to_owned,
    |text| json!(json!(text).to_string()).to_string(),
    |text| format!("{text:?}"),
    |text| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    |text| format!("https://bank.test/?q={}", in_url(text).replace("%20", "+")),
    |text| in_url(&in_url(&json!(text).to_string())),
    |text| format!("Basic {}", STANDARD.encode(text)),
    |text| in_url(&format!("jwt.{}.sig", URL_SAFE_NO_PAD.encode(json!({"sub": text}).to_string()))),
];

fn in_url(text: &str) -> String {
    text.bytes()
        .map(
            |it| {
                if it.is_ascii_alphanumeric() {
                    char::from(it).into()
                } else {
                    format!("%{it:02X}")
                }
            },
        )
        .collect()
}

/// What would show of `core` under any of those encodings.
fn traces(core: &str) -> Vec<String> {
    let in_base64 = (0..3).map(|skip| STANDARD.encode(&core[skip..])[..12].to_owned());
    let escaped = core.bytes().take(6).map(|letter| format!("u{letter:04x}")).collect();
    [core.to_owned(), escaped].into_iter().chain(in_base64).collect()
}

fn refuse(error: &anyhow::Error) -> Class {
    Class::RejectedWithCode(error.to_string())
}

#[idempotent]
fn relay(header: Value) -> Result<Value> {
    Ok(header)
}

#[idempotent(verify = find_spread)]
fn spread(
    #[idem(secret)] _secret: &str,
    plain: &str,
    #[idem(ignore)] memo: &str,
    is_lost: bool,
) -> Result<Value> {
    let echo = json!({"kept": CONTROL, "text": plain, plain: [memo]});
    relay(echo.clone())?;
    idem::blocking::run(
        Key::business("nested", json!([plain, is_lost]))?.with_args(&echo)?,
        || anyhow::Ok(echo.clone()),
    )?;
    let part = idem::call(Key::part(plain)?.with_args(&echo)?).classify(refuse);
    assert!(part.run_blocking(|| -> Result<()> { bail!("{plain}") }).is_err());
    anyhow::ensure!(!is_lost, "no answer for {plain}");
    Ok(echo)
}

fn find_spread(first: &Run) -> Result<Verdict<Value>> {
    Ok(Verdict::Happened(json!([first.arg::<String>("plain")?, first.arg::<String>("memo")?])))
}

/// Returns what must then be found nowhere.
pub fn everywhere(path: &Path, places: &mut Places) -> Result<Vec<String>> {
    let (ledger, mut dice, mut planted) =
        (idem::open(path)?, fastrand::Rng::with_seed(75), Vec::new());
    for (number, encode) in ENCODINGS.iter().cycle().take(4 * ENCODINGS.len()).enumerate() {
        let mut random = |from: &str, count| {
            String::from_iter((0..count).filter_map(|_| dice.choice(Vec::from_iter(from.chars()))))
        };
        let (core, odd) = (random("GHJKLMNPQRSTUVWXYZ", 14), " \"\\/%+&<é😀\n");
        let secret = format!("x{}{core}{}x", random(odd, number % 5), random(odd, 3));
        let text = encode(&format!("{}{secret}{}", random(odd, number % 3), random(odd, 2)));
        planted.extend(traces(&core));
        assert!(traces(&core).iter().any(|it| text.replace('\\', "").contains(it)), "{text}");

        let is_lost = number >= 2 * ENCODINGS.len();
        let mut call = |plain: &str| {
            let turn = ledger.turn(CONVERSATION, number.to_string())?;
            let step = turn.step();
            let returned = step.scope_blocking(|| spread(&secret, plain, &text, is_lost));
            step.acknowledge();
            step.receipts().iter().for_each(|receipt| places.add_receipt(receipt));
            places.add("checkpoint", serde_json::to_string(&turn.checkpoint())?);
            returned
        };
        let first = if is_lost { call(&text).or_else(|_| call(&text))? } else { call(&text)? };
        assert_eq!(call(&text)?, first);
        assert!(call(&format!("{text} again")).unwrap_err().to_string().contains("held"));
    }
    let mut query = Query::default();
    query.limit = Some(1000);
    let records = block_on(ledger.records(query))?.items;
    places.add_files(path)?;
    drop(ledger);
    for export in [
        &["list", "--json", "--limit", "1000"][..],
        &["audit"],
        &["trace", CONVERSATION],
        &["stats"],
    ] {
        places.add_output(path, export)?;
    }
    search_the_server(path, &records, places)?;
    Ok(planted)
}
