//! JSON that can be edited at a pointer, and whose numbers and strings stay as they were written.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Tree {
    Object(BTreeMap<String, Tree>),
    Array(Vec<Tree>),
    Leaf(Box<RawValue>),
}

/// The steps to a field: a name, or those of a JSON pointer.
pub(crate) fn path_of(field: &str) -> Vec<String> {
    match field.strip_prefix('/') {
        Some(pointer) => {
            pointer.split('/').map(|it| it.replace("~1", "/").replace("~0", "~")).collect()
        }
        None => vec![field.to_owned()],
    }
}

impl Tree {
    /// `json` must have passed `check_json`, which bounds its depth.
    pub(crate) fn of(json: &RawValue) -> Self {
        let text = json.get().trim_start();
        let nested = match text.as_bytes().first() {
            Some(b'{') => {
                serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok().map(|all| {
                    Self::Object(all.into_iter().map(|(name, it)| (name, Self::of(it))).collect())
                })
            }
            Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()
                .map(|all| Self::Array(all.into_iter().map(Self::of).collect())),
            _ => None,
        };
        nested.unwrap_or_else(|| Self::Leaf(json.to_owned()))
    }

    pub(crate) fn text(text: &str) -> Self {
        Self::Leaf(to_raw_value(text).unwrap_or_default())
    }

    pub(crate) fn raw(&self) -> Box<RawValue> {
        to_raw_value(self).unwrap_or_default()
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Leaf(json) if json.get() == "null")
    }

    pub(crate) fn as_string(&self) -> Option<String> {
        let Self::Leaf(json) = self else { return None };
        serde_json::from_str(json.get()).ok()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.get(name)
    }

    /// Removes what is at `path`. An element leaves a null, so that the others keep their places.
    pub(crate) fn take(&mut self, path: &[String]) -> Option<Self> {
        match (self, path) {
            (Self::Object(members), [last]) => members.remove(last),
            (node, [step, rest @ ..]) => match (node.child(step)?, rest) {
                (element, []) => Some(std::mem::replace(element, Self::Leaf(Box::default()))),
                (child, rest) => child.take(rest),
            },
            (_, []) => None,
        }
    }

    /// Puts `value` at `path`, in new objects where there are none.
    pub(crate) fn put(&mut self, path: &[String], value: Self) {
        let [step, rest @ ..] = path else { return *self = value };
        if let Self::Object(members) = self {
            members.entry(step.clone()).or_insert(Self::Object(BTreeMap::new()));
        }
        self.child(step).into_iter().zip([value]).for_each(|(child, value)| child.put(rest, value));
    }

    /// Removes the objects along `path` that have no members.
    pub(crate) fn prune(&mut self, path: &[String]) {
        let [step, rest @ ..] = path else { return };
        let Some(child) = self.child(step) else { return };
        child.prune(rest);
        if matches!(child, Self::Object(members) if members.is_empty())
            && let Self::Object(members) = self
        {
            members.remove(step);
        }
    }

    fn child(&mut self, step: &str) -> Option<&mut Self> {
        match self {
            Self::Object(members) => members.get_mut(step),
            Self::Array(elements) => elements.get_mut(step.parse::<usize>().ok()?),
            Self::Leaf(_) => None,
        }
    }
}
