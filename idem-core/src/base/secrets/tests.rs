use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

fn secrets(values: Value) -> Secrets {
    Secrets { salt: Some(Cipher::of_text("a salt")), ..Secrets::of([&*values.to_string()]) }
}

fn blank(secrets: &Secrets, result: &Value) -> Json {
    secrets.blank(Json::encode(result).unwrap()).unwrap()
}

fn spell(text: &str, how: u8) -> String {
    let escape_bytes = |sign: &str| {
        let spell = |byte: u8| match byte {
            b' ' if sign == "%" && how.is_multiple_of(2) => "+".to_owned(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("{sign}{byte:02X}"),
        };
        text.bytes().map(spell).collect()
    };
    match how {
        0 => Value::from(text).to_string(),
        1 => format!("{text:?}"),
        2 | 3 => escape_bytes("%"),
        4 => escape_bytes("\\x"),
        5 => text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
        _ => text.to_owned(),
    }
}

#[test]
fn overlapping_secrets_are_blanked_whole_and_other_text_is_untouched() {
    let secrets = secrets(json!(["abcd", "cdef", "secret"]));
    assert_eq!(secrets.message("x abcdef \0 abcd"), "x [secret] \0 [secret]");
}

#[test]
fn a_short_secret_counts_in_a_payload_only_as_a_word_of_its_own() {
    let (pin, result) =
        (secrets(json!("1234")), json!({"id": "ch_912345", "cents": 51234, "n": "a1234"}));
    assert_eq!(blank(&pin, &result).as_str(), result.to_string());
    for echo in [json!({"pin": 1234}), json!("pin=1234&x"), json!({"1234": true}), json!([12.1234])]
    {
        let stored = blank(&pin, &echo);
        assert!(!stored.as_str().contains("1234"), "{stored:?}");
        assert_eq!(pin.restore(&stored).as_str(), echo.to_string());
        assert!(secrets(json!("4321")).decode::<Value>(&stored).is_err());
    }
    assert_eq!(
        blank(&secrets(json!([1, "a", true])), &json!([1, "a", true])).as_str(),
        r#"[1,"a",true]"#
    );
}

#[test]
fn bytes_are_found_as_text_and_text_as_bytes_hex_or_html() {
    let (text, raw) = ("sk_live<&>\nKEY", [200_u8, 1, 2, 3, 250, 5, 6, 7, 101]);
    let in_html = "sk_live&lt;&amp;&gt;\nKEY";
    let of_text = [
        json!(text),
        json!(text.as_bytes()),
        json!(format!("{:?}", text.as_bytes())),
        json!(hex::encode(text)),
        json!(in_html),
    ];
    let of_raw = [
        json!(raw),
        json!(format!("{raw:?}")),
        json!(hex::encode(raw)),
        json!(STANDARD.encode(raw)),
    ];
    for (secret, echoes) in [
        (json!(text), &of_text[..]),
        (json!({"key": text.as_bytes()}), &of_text),
        (json!(raw), &of_raw),
    ] {
        let secrets = secrets(secret);
        assert_eq!(secrets.message("HTTP 101"), "HTTP 101");
        for echo in echoes {
            let stored = blank(&secrets, echo);
            let parts = stored
                .as_str()
                .split("[secret")
                .map(|it| it.split_once(']').map_or(it, |(_, rest)| rest));
            assert!(
                !parts.collect::<String>().contains(char::is_alphanumeric),
                "{echo} is {stored:?}"
            );
            assert_eq!(&secrets.decode::<Value>(&stored).unwrap(), echo);
        }
    }
}

#[test]
fn a_piece_with_two_secrets_opens_only_to_both() {
    let header = json!(format!("Basic {}", STANDARD.encode("admin:correct horse")));
    let both = secrets(json!({"user": "admin", "password": "correct horse"}));
    let stored = blank(&both, &header);
    assert_eq!(secrets(json!("admin")).restore(&stored), stored);
    assert_eq!(both.restore(&stored).decode::<Value>().unwrap(), header);
}

#[test]
fn a_search_past_its_limits_lets_nothing_through() {
    let many = secrets(Value::from_iter(100_000..100_001 + MAX_SECRET_VALUES));
    assert_eq!(many.message("165536"), "[secret]");
    assert!(many.blank(Json::encode("165536").unwrap()).is_err());
    assert_eq!(secrets(json!("a".repeat(100_000))).message(&"a".repeat(200_000)), "[secret]");
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(75), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_spelling_goes_and_comes_back(
        around in ["[ -~é😀\n]{0,6}", "[ -~é😀\n]{0,6}", "[ -~é]{0,5}", "[ -~é]{0,5}"],
        core in "[G-Z]{10}",
        spellings in prop::collection::vec(0..7_u8, 0..3),
        base64 in 0..6,
    ) {
        let [before, after, left, right] = around;
        let secret = format!("{before}{core}{after}");
        let mut text = format!("{left} {secret} {right}");
        match base64 {
            0 => text = STANDARD.encode(&text),
            1 => text = format!("{left}{}", URL_SAFE_NO_PAD.encode(spell(&text, 0))),
            _ => {}
        }
        let text = spellings.iter().fold(text, |text, how| spell(&text, *how));
        let (secrets, result) = (secrets(json!(secret)), json!({"echo": text, "kept": "visible"}));
        let stored = blank(&secrets, &result);
        prop_assert!(has_placeholder(stored.as_str()) && stored.as_str().contains("visible"), "{stored:?}");
        prop_assert!(!stored.as_str().contains(&core));
        prop_assert_eq!(secrets.restore(&stored).as_str().to_owned(), result.to_string());
        prop_assert!(secrets.message(&text).contains(REDACTED) && !secrets.message(&text).contains(&core));
    }

    #[test]
    fn blanked_json_is_json_whatever_the_secret_spans(
        texts in prop::collection::vec(r#"[n1u0"\\,:%2\n é]{0,8}"#, 1..4),
        secret in r#"[n1u0"\\,:%2 é]{3,5}"#,
    ) {
        let (secrets, result) = (secrets(json!(secret)), json!([texts, 1101, {"n1": 10}]));
        prop_assert_eq!(secrets.restore(&blank(&secrets, &result)).as_str().to_owned(), result.to_string());
    }
}
