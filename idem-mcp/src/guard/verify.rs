//! Asking a read tool whether a run in doubt took effect.

use std::collections::BTreeMap;

use idem_core::{Run, Verdict};
use serde_json::Value;
use serde_json::value::RawValue;

use super::answer::read_error;
use super::arguments::is_idempotency_key;
use super::result::{Object, words};
use super::{Answer, Peers, Shape};
use crate::config::{Lookup, PROVIDER_KEY, placeholders};
use crate::tree::{Tree, path_of};

/// An error is "cannot tell", and goes into the record's history.
pub(super) async fn verify(
    lookup: &Lookup,
    run: &Run,
    peers: &impl Peers,
) -> Result<Verdict<Box<RawValue>>, String> {
    let arguments = fill(&Value::Object(lookup.arguments.clone()), run)?;
    let wanted = fill(&lookup.find, run)?;
    let result = match peers.read(&lookup.tool, arguments.raw()).await {
        Answer::Result(result) if Shape::of(&result) == Shape::Success => result,
        Answer::Result(result) => return Err(words(&result)),
        Answer::Error(error) | Answer::Refused(error) => return Err(read_error(&error).1),
        Answer::Lost(reason) | Answer::NotSent(reason) => return Err(reason),
    };
    let found = match wanted.as_string() {
        Some(phrase) => {
            words(&result).lines().find(|line| has_phrase(line, &phrase)).map(str::to_owned)
        }
        None => {
            let documents = json_in(&result);
            if documents.is_empty() {
                return Err("the result has no JSON to search; make `find` a phrase".to_owned());
            }
            documents.iter().find_map(|it| search(it, &wanted)).map(|it| it.raw().get().to_owned())
        }
    };
    Ok(found.map_or(Verdict::DidNot, |text| {
        Verdict::Happened(Object::default().saying(&text).finish())
    }))
}

/// `template`, with the run's value for each field in braces. One that stands alone keeps its type.
fn fill(template: &Value, run: &Run) -> Result<Tree, String> {
    Ok(match template {
        Value::String(text) => match placeholders(text)[..] {
            [(field, true)] => value_of(field, run)?,
            ref pieces => {
                let text = |&(piece, is_field): &(&str, bool)| match is_field {
                    true => value_of(piece, run).map(|value| plain(&value)),
                    false => Ok(piece.to_owned()),
                };
                Tree::text(&pieces.iter().map(text).collect::<Result<String, _>>()?)
            }
        },
        Value::Array(all) => {
            Tree::Array(all.iter().map(|it| fill(it, run)).collect::<Result<_, _>>()?)
        }
        Value::Object(all) => {
            let member = |(name, it): (&String, _)| Ok((name.clone(), fill(it, run)?));
            Tree::Object(all.iter().map(member).collect::<Result<BTreeMap<_, _>, String>>()?)
        }
        other => Tree::Leaf(serde_json::value::to_raw_value(other).unwrap_or_default()),
    })
}

fn value_of(field: &str, run: &Run) -> Result<Tree, String> {
    let stored =
        serde_json::from_str(run.arguments().as_str()).map_err(|error| error.to_string())?;
    let mut arguments = Tree::of(stored);
    let value = arguments.take(&[field.to_owned()]).or_else(|| arguments.take(&path_of(field)));
    match value.filter(|value| !value.is_null() && !plain(value).trim().is_empty()) {
        Some(value) if field != PROVIDER_KEY && !hides_secret(&value) => Ok(value),
        _ if field == PROVIDER_KEY || is_idempotency_key(field) => {
            Ok(Tree::text(&run.provider_key()))
        }
        _ => Err(format!("the run has no `{field}` to look for")),
    }
}

fn plain(value: &Tree) -> String {
    value.as_string().unwrap_or_else(|| value.raw().get().to_owned())
}

/// "refunded O7" is not in "refunded O70".
fn has_phrase(line: &str, phrase: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    line.match_indices(phrase).any(|(at, _)| {
        !line[..at].ends_with(is_in_word) && !line[at + phrase.len()..].starts_with(is_in_word)
    })
}

/// The result's `structuredContent`, and each of its texts that is an object or a list.
fn json_in(result: &RawValue) -> Vec<Tree> {
    let result = Object::parse(result).unwrap_or_default();
    let blocks: Vec<Value> = result.read("content").unwrap_or_default();
    let texts =
        blocks.iter().filter_map(|block| serde_json::from_str(block["text"].as_str()?).ok());
    let all = result.get("structuredContent").into_iter().chain(texts);
    let sound = all.filter(|json| idem_core::adapter::check_json(json).is_ok());
    sound.map(Tree::of).filter(|json| !matches!(json, Tree::Leaf(_))).collect()
}

fn search<'a>(json: &'a Tree, wanted: &Tree) -> Option<&'a Tree> {
    match json {
        _ if has(json, wanted) => Some(json),
        Tree::Object(members) => members.values().find_map(|it| search(it, wanted)),
        Tree::Array(elements) => elements.iter().find_map(|it| search(it, wanted)),
        Tree::Leaf(_) => None,
    }
}

/// A server may list as `"40.00"` what it was sent as `40`.
fn has(json: &Tree, wanted: &Tree) -> bool {
    let amount = |it: &Tree| match plain(it) {
        text if text.contains('.') && text.parse::<f64>().is_ok() => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        text => text,
    };
    match (json, wanted) {
        (_, Tree::Object(members)) => {
            members.iter().all(|(name, wanted)| json.get(name).is_some_and(|it| has(it, wanted)))
        }
        (Tree::Array(ours), Tree::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(it, wanted)| has(it, wanted))
        }
        _ if json.as_string().is_some() && wanted.as_string().is_some() => {
            plain(json) == plain(wanted)
        }
        _ => amount(json) == amount(wanted),
    }
}

fn hides_secret(value: &Tree) -> bool {
    plain(value) == "[secret]" || idem_core::adapter::has_placeholder(value.raw().get())
}
