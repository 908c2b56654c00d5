//! What lets a model's next call say what it has seen: a stamp, or a pass and the words that go with it.

use idem_core::text::{duration, excerpt, quote};
use idem_core::{Error, Hold, Outcome, Receipt, Record, State};
use serde_json::value::RawValue;

use super::result::{Object, words};
use super::{Delivery, PASS, Response, Shape};
use crate::config::Contract;

const WITHOUT_PASS: &str = "make this call again and it will run";
const QUOTED_BYTES: usize = 300;
/// The model may never have had this result, and has no other way to it.
const RESULT_BYTES: usize = 16 << 10;

/// `response`, as the client of `delivery` is sent it. `call_id` is the one that its call was made under.
pub(crate) async fn with_evidence(
    response: Response,
    contract: &Contract,
    (delivery, call_id): (&Delivery, &str),
) -> Response {
    let receipt = delivery.step().receipts().pop().filter(|it| it.outcome != Outcome::Ran);
    let is_error = matches!(&response, Response::Result(json) if Shape::of(json) == Shape::Failure);
    // An error may follow the effect, so its stamp leaves it out. The identical call then gets it again, with advice.
    let stamped = if is_error && receipt.is_none() { "" } else { call_id };
    let (pass, stamp) = (delivery.pass(), delivery.step().stamp(stamped));
    let mut result = match &response {
        _ if receipt.is_none() && stamp.is_none() => return response,
        Response::Result(json) if matches!(Shape::of(json), Shape::Success | Shape::Failure) => {
            Object::parse(json).unwrap_or_default()
        }
        _ => return response,
    };
    let with_pass =
        pass.as_ref().map(|pass| format!("make this same call again with \"{PASS}\": \"{pass}\""));
    match (receipt.as_ref().map(|it| (it.outcome, &it.error)), &with_pass) {
        (Some((_, Some(Error::Held(hold)))), _) => {
            result = result.unsaid().saying(&explain(hold, delivery, with_pass.as_deref()).await);
        }
        (Some((_, Some(Error::Undone(record)))), Some(with_pass)) => {
            result = result.unsaid().saying(&format!(
                "The call {record}. This one did not run, since it could be a late retry of that one. \
                 Only if the user wants it done anew, {with_pass}."
            ));
        }
        (Some((Outcome::Replayed, _)), _) if is_error && (pass.is_some() || stamp.is_some()) => {
            let age = duration(receipt.as_ref().and_then(|it| it.age).unwrap_or_default());
            result = result.without_notice().saying(&format!(
                "This call did not run again. That is the error of the identical call, {age} ago. {}",
                after_error(with_pass.as_deref().unwrap_or(WITHOUT_PASS))
            ));
        }
        (_, Some(with_pass)) if let Some(record) = receipt.as_ref().and_then(doubt_in) => {
            result = result.without_notice().saying(&format!(
                "The call {record}. Check whether it did, or ask the user. Only if it certainly did \
                 not, {with_pass}."
            ));
        }
        (_, Some(with_pass)) => result = result.saying(&only_for_another(with_pass)),
        (Some((Outcome::Replayed, _)), None) => {}
        _ if stamp.is_none() => return response,
        _ => {}
    }
    // A client checks a success against the tool's schema, and shows the model nothing if it fails. What an
    // operator or `verify` has recorded has no such form.
    if receipt.is_some()
        && contract.has_output_schema()
        && result.get("structuredContent").is_none()
    {
        result = result.with("isError", true);
    }
    let evidence = [("idem/pass", pass), ("idem/stamp", stamp.map(|it| it.to_string()))];
    let evidence = evidence.into_iter().filter_map(|(name, text)| Some((name, text?)));
    Response::Result(
        evidence.fold(result, |result, (name, text)| result.with_meta(name, text)).finish(),
    )
}

fn only_for_another(repeat: &str) -> String {
    format!(
        "Only if the user wants a second, separate action, or a later call has reversed the earlier one, \
         {repeat}. Never do that to retry, or to get the result."
    )
}

fn doubt_in(receipt: &Receipt) -> Option<&Record> {
    receipt.record.as_deref().filter(|record| record.state() == State::Unknown)
}

fn after_error(repeat: &str) -> String {
    format!(
        "An error can come after the effect, so check whether it happened, or ask the user. Only if it \
         certainly did not, or the user wants it a second time, {repeat}."
    )
}

async fn explain(hold: &Hold, delivery: &Delivery, with_pass: Option<&str>) -> String {
    let (mut earlier, mut has_error) = (Vec::new(), false);
    for outline in &hold.records {
        let whole = match outline.is_abridged() {
            true => delivery.step().turn().ledger().record(outline.key()).await.ok().flatten(),
            false => None,
        };
        let (record, room) = (whole.as_ref().unwrap_or(outline), RESULT_BYTES / hold.records.len());
        let (text, is_error) = describe(record, room);
        earlier.push(match record.state() {
            State::Pending => text,
            _ => format!("{text} ({} ago)", duration(record.age(hold.at))),
        });
        has_error |= is_error;
    }
    earlier
        .extend(hold.has_more.then(|| "and there are more, which the next hold shows".to_owned()));
    let repeat = with_pass.unwrap_or(WITHOUT_PASS);
    let next = if hold.blocked && with_pass.is_none() {
        "Do not make this call again. Repeat the earlier one unchanged to get its outcome."
            .to_owned()
    } else if hold.shows(State::Unknown) {
        format!(
            "Running this could do it twice, so do not reword or work around a call whose outcome is \
             unconfirmed: tell the user that a person has to check. Only if the user wants a separate \
             action besides, {repeat}."
        )
    } else if hold.shows(State::Pending) {
        format!(
            "Running this could do it twice, so do not reword or work around a call that is still \
             running. Only if the user wants a separate action besides, {repeat}."
        )
    } else if has_error {
        after_error(repeat)
    } else {
        format!(
            "If that covers what the user asked for, it is done: do not call again. {}",
            only_for_another(repeat)
        )
    };
    format!(
        "This call was held and did not run, because it may repeat an earlier one. Earlier, {}. {next}",
        earlier.join("; ")
    )
}

/// The record in words, and whether its result is an error. A record's own words call any result a success.
fn describe(record: &Record, room: usize) -> (String, bool) {
    let result =
        record.result().and_then(|json| serde_json::from_str::<&RawValue>(json.as_str()).ok());
    let Some(result) = result.filter(|_| !record.is_abridged() && !record.is_undone()) else {
        return (record.to_string(), false);
    };
    let is_error = Shape::of(result) == Shape::Failure;
    let (tool, arguments) = (excerpt(record.tool(), 80), record.arguments_excerpt(QUOTED_BYTES));
    let ended = if is_error { "ran and reported the error" } else { "succeeded and returned" };
    (format!("{tool} with {arguments} {ended} {}", quote(&words(result), room)), is_error)
}
