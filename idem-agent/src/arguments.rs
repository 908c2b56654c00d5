//! Reading the JSON that a model wrote.

use std::collections::BTreeMap;

use idem_core::host::{check_json, excerpt};
use idem_core::{Current, Json};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// Checks the text strictly. Some providers send none for a call without arguments.
pub(crate) fn strict(text: &str) -> Result<&RawValue, String> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    let json = serde_json::from_str(text)
        .map_err(|error| format!("the arguments are not valid JSON ({error}); write them again"))?;
    check_json(json).map_err(|refusal| refusal.to_string())?;
    Ok(json)
}

pub(crate) fn typed<A: DeserializeOwned>(json: &RawValue) -> Result<A, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.get())).map_err(
        |error| {
            let problem = error.inner().to_string();
            // serde quotes the value that it refuses, which may be a secret.
            let quotes_value = ["invalid type", "invalid value", "unknown variant"]
                .iter()
                .any(|start| problem.starts_with(start));
            let problem = match problem.rsplit_once(", expected ").filter(|_| quotes_value) {
                Some((_, wanted)) => format!("expected {wanted}"),
                None => problem,
            };
            let place = match error.path().iter().next() {
                Some(_) => format!("the argument `{}` is", excerpt(&error.path().to_string(), 120)),
                None => "the arguments are".to_owned(),
            };
            let problem = excerpt(&problem.replace('`', "'"), 400);
            format!("{place} not what the tool takes ({problem}); correct the call")
        },
    )
}

/// For a re-send, `json` with the first run's wording of each `ignore` argument, since providers
/// refuse changed parameters under a used key. `None` if there is nothing to change.
pub fn as_first_sent(json: &RawValue, current: &Current) -> Option<Box<RawValue>> {
    if !current.is_resend() {
        return None;
    }
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
    let first: Vec<(String, Option<Json>)> = current.ignored_arguments();
    for (name, value) in &first {
        // The ledger has a field's Rust name, and the model may have been given it in another case.
        let letters = |name: &str| name.replace(['_', '-'], "").to_lowercase();
        let alike = members
            .keys()
            .find(|sent| letters(sent) == letters(name))
            .filter(|_| !members.contains_key(name));
        let sent_as = alike.unwrap_or(name).clone();
        match value {
            Some(value) => members.insert(sent_as, serde_json::from_str(value.as_str()).ok()?),
            None => members.remove(&sent_as),
        };
    }
    (!first.is_empty()).then(|| serde_json::value::to_raw_value(&members).ok())?
}
