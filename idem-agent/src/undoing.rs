//! Checks that a tool which declares `undoes` and the tool that it names share a key.

use std::collections::BTreeMap;

use idem_core::adapter::KeyShape;
use idem_core::text::excerpt;

use crate::erased::Registered;
use crate::tool::{Contract, Kind};

impl Contract {
    /// Absent if only a call can tell.
    fn key_shape(&self) -> Option<KeyShape> {
        let typed = if self.kind == Kind::Read { &[] } else { self.typed_keys.as_deref()? };
        let mut roles = self.roles.clone();
        roles.key.extend(typed.iter().copied().map(str::to_owned));
        Some(KeyShape::from(&roles))
    }
}

/// Refuses `undo` if the tool that it names has another key. If that `is_needed` now, it must be in `tools`.
pub(crate) fn check(
    undo: &Contract,
    tools: &BTreeMap<String, Registered>,
    is_needed: bool,
) -> Result<(), String> {
    let Some(undone) = &undo.policy.undoes else { return Ok(()) };
    match tools.get(undone).map(|tool| undo.key_shape().zip(tool.contract.key_shape())) {
        Some(Some((ours, theirs))) => ours.check_undoes([&undo.name, undone], &theirs),
        None if is_needed => Err(format!(
            "`{}` undoes `{}`, and there is no such tool; register it, or correct the name",
            excerpt(&undo.name, 80),
            excerpt(undone, 80)
        )),
        _ => Ok(()),
    }
}
