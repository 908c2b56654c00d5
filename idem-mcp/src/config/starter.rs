//! A starting idem.toml. Its suggestions go by names and formats, and so are only comments.

use std::collections::BTreeMap;

use idem_core::text::quote;

use super::ListedTool;
use crate::schema::Place;

const PREAMBLE: &str = "\
# How idem guards this server's tools. The lines under each `kind` are guesses from
# the tool's schema: take the `#` off those that are true.
#   key      one run for each value of these fields, whoever asks
#   ignore   fields that a model may reword when it retries
#   secret   fields that are never stored in clear
#   repeats  an identical call is meant to run again, as a click is
#
# Name the server, so that its records outlast a change to its command line:
# server = \"billing\"
";

/// Things that are commonly paid, refunded or shipped once.
const KEYS: &[&str] =
    &["order", "invoice", "payment", "booking", "reservation", "shipment", "transaction"];
const REMARKS: &[&str] =
    &["description", "reason", "note", "notes", "memo", "comment", "remark", "timestamp", "nonce"];
const SECRETS: &[&str] =
    &["password", "passphrase", "secret", "token", "apikey", "pin", "cvv", "cvc", "cardnumber"];
const REPEATED: &[&str] = &[
    "click",
    "press",
    "scroll",
    "hover",
    "navigate",
    "reload",
    "screenshot",
    "test",
    "tests",
    "build",
    "lint",
];

/// How far into nested objects fields are suggested. It also ends a recursive schema.
const DEPTH: usize = 2;

/// It has an entry for each write. A tool that passes through gets only a comment, so that
/// `idem check` notices if it loses its hint.
pub fn starter<'a>(tools: impl IntoIterator<Item = &'a ListedTool>) -> String {
    let by_name: BTreeMap<_, _> = tools.into_iter().map(|tool| (tool.name(), tool)).collect();
    let (mut writes, mut others) = (String::new(), String::new());
    for (name, tool) in by_name {
        if let Some(hint) = tool.harmless_hint() {
            others += &format!("\n# {} passes through: {hint}", quote(name, 200));
            continue;
        }
        let table = |name: &str, value| toml::Table::from_iter([(name.to_owned(), value)]);
        let entry = table(name, table("kind", "write".into()).into());
        writes += &format!("\n{}{}", table("tools", entry.into()), suggestions(tool));
    }
    format!("{}\n", format!("{PREAMBLE}{writes}{others}").trim_end())
}

fn suggestions(tool: &ListedTool) -> String {
    let mut lines = BTreeMap::<_, Vec<String>>::new();
    if let Some(top) = tool.input_schema.as_ref().map(|schema| schema.top()) {
        lines.extend(Some(("fields:", top.fields().into_iter().map(str::to_owned).collect())));
        suggest(&top, &[], &mut lines);
    }
    let is_repeated = !lines.contains_key("key")
        && words(tool.name()).iter().any(|it| REPEATED.contains(&it.as_str()));
    let mut text = String::new();
    for (option, fields) in lines.iter().filter(|(_, fields)| !fields.is_empty()) {
        let list = fields.iter().map(|name| quote(name, 80)).collect::<Vec<_>>().join(", ");
        text += &match option.ends_with(':') {
            true => format!("# {option} {list}\n"),
            false => format!("# {option} = [{list}]\n"),
        };
    }
    text + if is_repeated { "# repeats = \"run\"\n" } else { "" }
}

fn suggest(place: &Place<'_>, path: &[&str], lines: &mut BTreeMap<&str, Vec<String>>) {
    for name in place.fields() {
        let (field, words, path) = (place.field(name), words(name), [path, &[name]].concat());
        let is_secret = field.keyword("format").any(|it| it == "password")
            || field.keyword("writeOnly").any(|it| it == true);
        let is_last = |list: &[&str]| {
            list.iter().any(|word| (0..words.len()).any(|from| words[from..].concat() == *word))
        };
        let option = match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["idempotency", ..] => None,
            _ if is_secret || is_last(SECRETS) => Some("secret"),
            [thing] | [thing, "id" | "number"]
                if KEYS.contains(thing) && path.len() == 1 && place.requires(name) =>
            {
                field.fields().is_empty().then_some("key")
            }
            ["request" | "trace" | "correlation", "id"]
            | ["requested" | "sent" | "created", "at"] => Some("ignore"),
            _ => is_last(REMARKS).then_some("ignore"),
        };
        let pointer = || {
            path.iter().map(|it| format!("/{}", it.replace('~', "~0").replace('/', "~1"))).collect()
        };
        match option {
            Some(option) => lines.entry(option).or_default().push(if path.len() == 1 {
                name.to_owned()
            } else {
                pointer()
            }),
            None if path.len() < DEPTH => suggest(&field, &path, lines),
            None => {}
        }
    }
}

/// The words of a name in any usual case.
fn words(name: &str) -> Vec<String> {
    heck::ToSnakeCase::to_snake_case(name).split('_').map(str::to_owned).collect()
}
