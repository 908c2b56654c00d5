//! Reading the JSON that a model wrote.

use std::collections::BTreeMap;

use idem_core::adapter::check_json;
use idem_core::text::excerpt;
use idem_core::{Current, Json};
use serde::de::{self, DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

/// Checks the text strictly. Some providers send none, or `null`, for a call without arguments.
pub(crate) fn strict(text: &str) -> Result<&RawValue, String> {
    let text = if matches!(text.trim(), "" | "null") { "{}" } else { text };
    let json: &RawValue = serde_json::from_str(text)
        .map_err(|error| format!("the arguments are not valid JSON ({error}); write them again"))?;
    // serde would fill a struct from a list, by position.
    if !json.get().starts_with('{') {
        return Err(
            "the arguments are not a JSON object; write one with a member for each".to_owned()
        );
    }
    check_json(json).map_err(|refusal| refusal.to_string())?;
    Ok(json)
}

pub(crate) fn typed<A: DeserializeOwned>(json: &RawValue) -> Result<A, String> {
    // A tool without arguments takes `()`, which serde does not read from an object.
    if size_of::<A>() == 0
        && let Ok(unit) = serde_json::from_str("null")
    {
        return Ok(unit);
    }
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
    as_first_sent_to(&[], json, current)
}

/// As [`as_first_sent`], for a type whose `fields` may be missing from `json`.
pub(crate) fn as_first_sent_to(
    fields: &[&str],
    json: &RawValue,
    current: &Current,
) -> Option<Box<RawValue>> {
    if !current.has_fixed_arguments() {
        return None;
    }
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
    let first: Vec<(String, Option<Json>)> = current.ignored_arguments();
    let stored: BTreeMap<String, IgnoredAny> = current.first_run().arguments().decode().ok()?;
    for (name, value) in &first {
        // The ledger has a field's Rust name, and the model may have been given it in another case.
        let letters = |name: &str| name.replace(['_', '-'], "").to_lowercase();
        let known = || members.keys().map(String::as_str).chain(fields.iter().copied());
        // A name that the ledger has is another argument's, however alike it looks.
        let respells = |sent: &&str| letters(sent) == letters(name) && !stored.contains_key(*sent);
        let alike = known().find(|sent| sent == name).or_else(|| known().find(respells));
        let sent_as = alike.unwrap_or(name).to_owned();
        match value {
            Some(value) => members.insert(sent_as, serde_json::from_str(value.as_str()).ok()?),
            None => members.remove(&sent_as),
        };
    }
    (!first.is_empty()).then(|| serde_json::value::to_raw_value(&members).ok())?
}

/// The names under which serde reads the fields of `A`, if it is a struct.
pub(crate) fn field_names<A: DeserializeOwned>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the names are wanted"))
        }

        fn deserialize_struct<V: de::Visitor<'de>>(
            self,
            _: &str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut names = &[][..];
    let _ = A::deserialize(Probe(&mut names));
    names
}
