//! Tools by name, dispatched a whole response at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use futures_util::future::join_all;
use idem_core::adapter::count_refusal;
use idem_core::text::excerpt;
use idem_core::{Error, Invalid, Key, Ledger, Step};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::arguments::strict;
use crate::call::{Status, ToolCall, ToolResult};
use crate::erased::Registered;
use crate::execute::Execution;
use crate::tool::{Kind, Tool};
use crate::undoing;

/// An agent's tools, each declared a read or a write.
///
/// ```
/// use idem::agent::{Status, Tool, ToolCall, Toolbox};
///
/// #[derive(serde::Deserialize, idem::Args)]
/// struct Charge {
///     cents: u64,
///     #[idem(ignore)]
///     memo: String,
/// }
///
/// async fn charge(charge: Charge) -> Result<String, String> {
///     Ok(format!("charged {}", charge.cents))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), idem::Error> {
/// let ledger = idem::open("memory:")?;
/// let toolbox = Toolbox::new(&ledger).register(Tool::write("charge", charge))?;
///
/// for (memo, status) in [("March rent", Status::Ran), ("Rent for March", Status::Replayed)] {
///     let step = ledger.turn("conversation-42", "message-7")?.step();
///     let calls = [ToolCall::new("call_1", "charge", serde_json::json!({"cents": 4000, "memo": memo}))];
///     let results = toolbox.dispatch(&step, &calls).await;
///     assert_eq!(results[0].status, status);
///     // Append results[0].content() to the transcript, then:
///     step.acknowledge();
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Toolbox {
    pub(crate) ledger: Ledger,
    pub(crate) tools: BTreeMap<String, Registered>,
}

impl Toolbox {
    /// An empty toolbox. Its tools are checked against `ledger`'s retention, and
    /// [requests](Toolbox::handle) run on it. A step brings its own ledger and namespace.
    pub fn new(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), tools: BTreeMap::new() }
    }

    /// Adds a tool. Fails if its name is taken, if its options contradict each other, or if its
    /// timeouts, retry budget or provider window outlast the ledger's retention.
    pub fn register<K, A, T, E>(mut self, tool: Tool<K, A, T, E>) -> Result<Self, Error>
    where
        A: DeserializeOwned + 'static,
        T: Serialize + 'static,
        E: Display + 'static,
    {
        let tool = Registered::from(tool);
        let contract = &tool.contract;
        let about = format!("the tool `{}` cannot be registered", excerpt(&contract.name, 80));
        let check = || {
            // Making a key checks the name.
            let _ = Key::step(&contract.name, ())?;
            contract.roles.check()?;
            if contract.once.is_some() && !contract.roles.key.is_empty() {
                return Err(Invalid::new(
                    "it has both `once` and a key argument; keep one of the two",
                )
                .into());
            }
            if self.tools.contains_key(&contract.name) {
                return Err(Invalid::new("another tool has its name; rename one").into());
            }
            tool.check_against(&self.ledger)
        };
        check().map_err(|error: Error| Invalid::caused_by(&about, error))?;
        self.tools.insert(contract.name.clone(), tool);
        // The tool that one undoes may come later.
        let check = |tool: &Registered| undoing::check(&tool.contract, &self.tools, false);
        self.tools
            .values()
            .try_for_each(check)
            .map_err(|fix| Invalid::new(format!("{about}: {fix}")))?;
        Ok(self)
    }

    /// Gives each tool's `verify` to [`Ledger::verifier`], so that doubt clears although no caller comes
    /// back. They must be able to look up any call of their tools in the ledger's namespace.
    pub fn reconciling(self) -> Result<Self, Error> {
        for tool in self.tools.values().filter(|tool| tool.contract.policy.verify) {
            let code = Arc::clone(&tool.code);
            self.ledger.verifier(&tool.contract.name, move |first| {
                let code = Arc::clone(&code);
                async move { code.verify(first).await }
            })?;
        }
        Ok(self)
    }

    /// Runs the calls of one model response concurrently, and answers each, in their order.
    ///
    /// An unknown tool or malformed arguments give an error for that call alone, and leave no
    /// record. Put the answers in the transcript with their stamps, or for a [`Turn`](idem_core::Turn)'s
    /// step, then [acknowledge](Step::acknowledge) it.
    pub async fn dispatch(&self, step: &Step, calls: &[ToolCall]) -> Vec<ToolResult> {
        let calls = numbered(calls);
        let checked: Vec<_> =
            calls.iter().map(|call| (call, self.prepare(step.turn().ledger(), call))).collect();
        step.announce(checked.iter().filter_map(|(call, checked)| {
            Some((call.id.as_str(), checked.as_ref().ok()?.key.as_ref()?))
        }));
        let answers = checked.iter().map(|(call, checked)| {
            step.call(&call.id, async move {
                let answer = match checked {
                    Ok(execution) => execution.finish().await,
                    Err(problem) => self.invalid(&call.qualified_name(), problem),
                };
                let stamp = step.stamp(&call.id);
                ToolResult { call_id: call.id.clone(), tool: call.tool.clone(), stamp, ..answer }
            })
        });
        join_all(answers).await
    }

    /// The blocking form of [`Toolbox::dispatch`], for tools whose futures need no runtime.
    pub fn dispatch_blocking(&self, step: &Step, calls: &[ToolCall]) -> Vec<ToolResult> {
        idem_core::blocking::block_on(self.dispatch(step, calls))
    }

    fn prepare<'a>(&'a self, ledger: &Ledger, call: &'a ToolCall) -> Result<Execution<'a>, String> {
        let tool = self.find(&call.qualified_name())?;
        let json = strict(&call.arguments)?;
        let arguments = tool.arguments(json)?;
        let key = (tool.contract.kind == Kind::Write).then(|| tool.key(arguments)).transpose()?;
        Ok(Execution::new(ledger, tool, json, key))
    }

    /// The answer to a call that got no further than its name or its arguments.
    pub(crate) fn invalid(&self, name: &str, problem: impl Display) -> ToolResult {
        count_refusal(self.tools.contains_key(name).then_some(name));
        ToolResult::with_error(Status::Invalid, problem)
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Registered, String> {
        let tool = self.tools.get(name).ok_or_else(|| {
            let known = self.tools.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            format!(
                "there is no tool `{}`; use one of: {}",
                excerpt(name, 80),
                excerpt(&known, 2000)
            )
        })?;
        undoing::check(&tool.contract, &self.tools, true).map(|()| tool)
    }
}

/// Gives ids to a tool's calls that came without, if there are several. Identical ones would
/// otherwise pass for one call and its retry.
fn numbered(calls: &[ToolCall]) -> Cow<'_, [ToolCall]> {
    let mut unnamed = BTreeMap::<_, Vec<_>>::new();
    for (at, call) in calls.iter().enumerate().filter(|(_, call)| call.id.trim().is_empty()) {
        unnamed.entry(&call.tool).or_default().push(at);
    }
    let mut calls = Cow::Borrowed(calls);
    for at in unnamed.into_values().filter(|places| places.len() > 1).flatten() {
        calls.to_mut()[at].id = format!("#{}", at + 1);
    }
    calls
}

/// Announces a whole response, for a host that then dispatches its calls one by one.
pub fn announce(toolbox: &Toolbox, step: &Step, calls: &[ToolCall]) {
    for call in calls {
        if let Ok(Execution { key: Some(key), .. }) = toolbox.prepare(step.turn().ledger(), call) {
            step.announce([(call.id.as_str(), &key)]);
        }
    }
}

impl fmt::Debug for Toolbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.tools.iter().map(|(name, tool)| (name, tool.contract.kind)))
            .finish()
    }
}
