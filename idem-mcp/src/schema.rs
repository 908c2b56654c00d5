//! A tool's `inputSchema`: which fields it has, how it reads a value, and what it refuses.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use idem_core::adapter::check_json;
use idem_core::text::excerpt;
use jsonschema::Validator;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::tree::Tree;

const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const FAULTS_SHOWN: usize = 5;

#[derive(Debug)]
pub(crate) struct Schema {
    root: Value,
    /// Absent if the schema is malformed, or refers to another document.
    validator: OnceLock<Option<Validator>>,
}

/// All that a schema says of one place in the arguments, through its references and combinations.
pub(crate) struct Place<'a> {
    root: &'a Value,
    branches: Vec<&'a Value>,
}

impl Schema {
    pub(crate) fn new(root: Value) -> Self {
        Self { root, validator: OnceLock::new() }
    }

    pub(crate) fn top(&self) -> Place<'_> {
        Place::of(&self.root, vec![&self.root])
    }

    /// Whether it is as OpenAI's strict mode demands: closed, and with every field required.
    #[cfg(any(feature = "proxy", feature = "rmcp"))]
    pub(crate) fn is_strict(&self) -> bool {
        let top = self.top();
        self.root["additionalProperties"] == false
            && top.fields().iter().all(|name| top.requires(name))
    }

    /// What is wrong with `arguments`. It quotes none of their values.
    pub(crate) fn faults(&self, arguments: &RawValue) -> Option<String> {
        let build = || jsonschema::options().should_validate_formats(false).build(&self.root).ok();
        let validator = self.validator.get_or_init(build).as_ref()?;
        let arguments: Value = serde_json::from_str(arguments.get()).ok()?;
        let faults = validator.iter_errors(&arguments).take(FAULTS_SHOWN).map(|fault| {
            excerpt(format!("{} {}", fault.instance_path(), fault.masked()).trim(), 300)
        });
        Some(faults.collect::<Vec<_>>().join("; ")).filter(|faults| !faults.is_empty())
    }
}

impl<'a> Place<'a> {
    fn of(root: &'a Value, mut unread: Vec<&'a Value>) -> Self {
        let (mut branches, mut followed) = (Vec::new(), BTreeSet::new());
        while let Some(schema) = unread.pop() {
            branches.push(schema);
            unread.extend(COMBINATIONS.iter().filter_map(|it| schema[it].as_array()).flatten());
            let target = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
            unread.extend(target.filter(|to| followed.insert(*to)).and_then(|to| root.pointer(to)));
        }
        Self { root, branches }
    }

    pub(crate) fn fields(&self) -> BTreeSet<&'a str> {
        let all = self.branches.iter().filter_map(|it| it["properties"].as_object());
        all.flat_map(|properties| properties.keys().map(String::as_str)).collect()
    }

    pub(crate) fn field(&self, name: &str) -> Self {
        let own = self.branches.iter().filter_map(|it| it["properties"].get(name));
        Self::of(self.root, own.collect())
    }

    /// A tuple's elements differ, so nothing is known of those.
    pub(crate) fn elements(&self) -> Self {
        let lists = self.branches.iter().filter(|it| it.get("prefixItems").is_none());
        Self::of(self.root, lists.filter_map(|it| it.get("items")).collect())
    }

    pub(crate) fn requires(&self, name: &str) -> bool {
        self.keyword("required").filter_map(Value::as_array).flatten().any(|it| it == name)
    }

    pub(crate) fn keyword(&self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.branches.iter().filter_map(move |it| it.get(name))
    }

    pub(crate) fn allows(&self, kind: &str) -> bool {
        let is_open = |it: &&Value| {
            let leads_on = |name: &&str| it.get(name).is_some();
            it.get("type").is_none() && !COMBINATIONS.iter().chain(&["$ref"]).any(leads_on)
        };
        let names = |it: &Value| {
            it == kind || it.as_array().is_some_and(|all| all.iter().any(|it| it == kind))
        };
        let mut types = self.keyword("type").peekable();
        types.peek().is_none() || self.branches.iter().any(is_open) || types.any(names)
    }

    /// Respells each value that the schema would refuse as written and can mean one thing only, such as
    /// `"31"` for an integer. Says whether there was any.
    pub(crate) fn respell(&self, value: &mut Tree) -> bool {
        let respelt = self.respelling(value).map(|respelt| *value = respelt).is_some();
        let is_absent = |field: &Self| !field.allows("null");
        self.edit_children(value, is_absent, Self::respell) | respelt
    }

    /// Leaves out each null that stands for an absent field, and says whether there was any.
    pub(crate) fn drop_nulls(&self, value: &mut Tree) -> bool {
        let is_absent = |field: &Self| field.keyword("default").all(Value::is_null);
        self.edit_children(value, is_absent, Self::drop_nulls)
    }

    /// Removes the optional fields that are null and `is_absent`, and gives the rest to `edit`.
    fn edit_children(
        &self,
        value: &mut Tree,
        is_absent: impl Fn(&Self) -> bool,
        edit: impl Fn(&Self, &mut Tree) -> bool,
    ) -> bool {
        let mut is_changed = false;
        match value {
            _ if self.branches.is_empty() => {}
            Tree::Object(members) => members.retain(|name, member| {
                let field = self.field(name);
                let is_optional = !field.branches.is_empty() && !self.requires(name);
                let goes = member.is_null() && is_optional && is_absent(&field);
                is_changed |= goes || edit(&field, member);
                !goes
            }),
            Tree::Array(elements) => {
                let place = self.elements();
                elements.iter_mut().for_each(|element| is_changed |= edit(&place, element));
            }
            Tree::Leaf(_) => {}
        }
        is_changed
    }

    fn respelling(&self, value: &Tree) -> Option<Tree> {
        let Tree::Leaf(json) = value else { return None };
        if json.get().starts_with('"') && !self.allows("string") {
            let inner = RawValue::from_string(value.as_string()?).ok()?;
            check_json(&inner).ok()?;
            return self.takes(inner.get()).then(|| Tree::of(&inner));
        }
        let is_id = is_integer(json.get()) && !self.takes(json.get()) && self.allows("string");
        is_id.then(|| Tree::text(json.get()))
    }

    fn takes(&self, json: &str) -> bool {
        match json.as_bytes().first() {
            Some(b'{') => self.allows("object"),
            Some(b'[') => self.allows("array"),
            Some(b't' | b'f') => self.allows("boolean"),
            Some(b'"' | b'n') | None => false,
            Some(_) => self.allows("number") || (is_integer(json) && self.allows("integer")),
        }
    }
}

fn is_integer(json: &str) -> bool {
    json.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit())
}
