//! Checks that a tool which declares `undoes` and the tool that it names share a key.

use std::collections::{BTreeMap, BTreeSet};

use idem_core::text::excerpt;

use crate::erased::Registered;
use crate::tool::{Contract, Kind};

impl Contract {
    /// The names of its key arguments, unless only a call can tell.
    fn key_names(&self) -> Option<BTreeSet<&str>> {
        let named = self.roles.key.iter().map(String::as_str);
        let typed = if self.kind == Kind::Read { &[] } else { self.typed_keys.as_deref()? };
        Some(typed.iter().copied().chain(named).collect())
    }
}

/// Refuses `undo` if the tool that it names has another key. If that `is_needed` now, it must be in `tools`.
pub(crate) fn check(
    undo: &Contract,
    tools: &BTreeMap<String, Registered>,
    is_needed: bool,
) -> Result<(), String> {
    let Some(undone) = &undo.policy.undoes else { return Ok(()) };
    let [name, other] = [&undo.name, undone].map(|name| excerpt(name, 80));
    let list = |keys: &BTreeSet<&str>| match keys.is_empty() {
        true => "no key".to_owned(),
        false => format!(
            "the key `{}`",
            excerpt(&Vec::from_iter(keys.iter().copied()).join("`, `"), 200)
        ),
    };
    let (ours, tool) = (undo.key_names(), tools.get(undone));
    let is_secret = |of: &Contract, field: &str| of.roles.secret.iter().any(|it| it == field);
    let is_exposed = |field: &str| {
        tool.is_some_and(|tool| is_secret(&tool.contract, field)) && !is_secret(undo, field)
    };
    match (&ours, tool.and_then(|tool| tool.contract.key_names())) {
        _ if *undone == undo.name => {
            Err(format!("`{name}` undoes itself; name the tool whose effect it takes back"))
        }
        _ if tool.is_none() && is_needed => Err(format!(
            "`{name}` undoes `{other}`, and there is no such tool; register it, or correct the name"
        )),
        (Some(ours), Some(theirs)) if *ours != theirs => Err(format!(
            "`{name}` has {} and undoes `{other}`, which has {}; give both the same key arguments",
            list(ours),
            list(&theirs)
        )),
        (Some(ours), _) if ours.is_empty() => Err(format!(
            "`{name}` undoes `{other}`, and has no key; give both the same key arguments"
        )),
        (Some(ours), _) if let Some(field) = ours.iter().find(|it| is_exposed(it)) => Err(format!(
            "`{name}` undoes `{other}`, whose key `{}` is secret; name it in `secret` here too",
            excerpt(field, 80)
        )),
        _ => Ok(()),
    }
}
