//! Checks the tool list that is sent to a model against the toolbox.

use std::fmt;
use std::sync::atomic::Ordering;

use idem_core::text::excerpt;
use serde::Serialize;
use serde_json::Value;

use crate::call::qualified;
use crate::toolbox::Toolbox;

/// Why [`Toolbox::check`] failed. It prints every problem, one to a line.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckError {
    /// The tools that the model is offered and the toolbox does not declare.
    pub undeclared: Vec<String>,
    /// Definitions that cannot be read, and roles on arguments that a schema does not have.
    pub problems: Vec<String>,
}

impl Toolbox {
    /// Fails if the model is offered a tool that has no contract here. Put it in a test, so that an
    /// unguarded write stops a deploy.
    ///
    /// `definitions` is the `tools` list in the shape of OpenAI Chat Completions, OpenAI Responses,
    /// Anthropic or MCP, or an object that holds it. A provider's own search tools need no contract.
    ///
    /// ```
    /// use idem::agent::{Tool, Toolbox};
    ///
    /// let balance = Tool::read("balance", async |()| anyhow::Ok(4000));
    /// let toolbox = Toolbox::new(&idem::open("memory:")?).register(balance)?;
    ///
    /// let offered = serde_json::json!([{"name": "balance"}, {"name": "wire"}]);
    /// assert_eq!(toolbox.check(offered).unwrap_err().undeclared, ["wire"]);
    /// # Ok::<(), idem::Error>(())
    /// ```
    pub fn check(&self, definitions: impl Serialize) -> Result<(), CheckError> {
        let mut found = CheckError { undeclared: Vec::new(), problems: Vec::new() };
        match serde_json::to_value(definitions).as_ref().ok().and_then(list_in) {
            Some(list) => list
                .iter()
                .enumerate()
                .for_each(|(at, definition)| self.check_one(at, None, definition, &mut found)),
            None => found.problems.push(
                "the definitions are not a list of tools; pass the `tools` of the request"
                    .to_owned(),
            ),
        }
        if found.undeclared.is_empty() && found.problems.is_empty() { Ok(()) } else { Err(found) }
    }

    fn check_one(
        &self,
        at: usize,
        namespace: Option<&str>,
        definition: &Value,
        found: &mut CheckError,
    ) {
        let kind = definition["type"].as_str();
        if let Some(group) = definition["tools"].as_array().filter(|_| kind == Some("namespace")) {
            let namespace = definition["name"].as_str();
            return group.iter().for_each(|member| self.check_one(at, namespace, member, found));
        }
        let inner = kind
            .map(|kind| &definition[kind])
            .filter(|inner| inner.is_object())
            .unwrap_or(definition);
        let Some(name) =
            inner["name"].as_str().or(kind.filter(|kind| !matches!(*kind, "function" | "custom")))
        else {
            return found.problems.push(format!("definition {at} has no name; give it one"));
        };
        if kind.is_some_and(is_providers_read) {
            return;
        }
        let name = &*qualified(namespace, name);
        let Some(tool) = self.tools.get(name) else {
            return found.undeclared.push(name.to_owned());
        };

        let schemas = ["parameters", "input_schema", "inputSchema"]
            .map(|member| &inner[member]["properties"]);
        let Some(properties) = schemas.into_iter().find_map(Value::as_object) else { return };
        let roles = &tool.contract.roles;
        let has_secrets = roles.secret.iter().all(|name| properties.contains_key(name));
        tool.contract.are_roles_checked.fetch_or(has_secrets, Ordering::Relaxed);
        for argument in [&roles.key, &roles.ignore, &roles.secret].into_iter().flatten() {
            if !properties.contains_key(argument) {
                let (name, argument) = (excerpt(name, 80), excerpt(argument, 80));
                found.problems.push(format!("`{name}` gives a role to `{argument}`, which its schema lacks; correct the name"));
            }
        }
    }
}

/// A provider's own tools go by their type. These only read; any other needs a declaration.
fn is_providers_read(kind: &str) -> bool {
    ["web_search", "web_fetch", "file_search", "tool_search"]
        .iter()
        .any(|search| kind.starts_with(search))
}

fn list_in(definitions: &Value) -> Option<&Vec<Value>> {
    [definitions, &definitions["tools"], &definitions["result"]["tools"]]
        .into_iter()
        .find_map(Value::as_array)
}

impl fmt::Display for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the model's tools do not match the toolbox:")?;
        for name in &self.undeclared {
            write!(
                f,
                "\n- `{}` has no contract; register it with `Tool::read` or `Tool::write`",
                excerpt(name, 80)
            )?;
        }
        self.problems.iter().try_for_each(|problem| write!(f, "\n- {problem}"))
    }
}

/// The same as `Display`, which is what a failed `unwrap` in a test should show.
impl fmt::Debug for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CheckError {}
