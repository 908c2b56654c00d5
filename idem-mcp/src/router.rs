//! The guard around an rmcp `ToolRouter`.

mod peers;
mod route;

use std::collections::BTreeSet;
use std::sync::Arc;

use idem_core::adapter::Probation;
use idem_core::text::quote;
use idem_core::{Error, Invalid, Ledger};
use rmcp::handler::server::tool::{ToolRoute, ToolRouter};
use serde_json::{Map, Value, json};

use crate::config::{Config, ListedTool};
use crate::guard::{Guard, PASS, Scope, Server};
use route::Guarded;

/// Guards every write tool of an rmcp [`ToolRouter`].
///
/// A write whose reply was cancelled or lost is joined or replayed by the next identical call. After a
/// reply that was sent, the identical call is held, and runs if it comes back with the hold's pass.
///
/// ```
/// use idem_mcp::RouterGuard;
/// use rmcp::{tool, tool_router};
///
/// struct Billing;
///
/// #[tool_router]
/// impl Billing {
///     #[tool(description = "Send this month's invoices")]
///     async fn send_invoices(&self) -> String {
///         "sent".to_owned()
///     }
/// }
///
/// let ledger = idem::open("memory:")?;
/// let router = RouterGuard::new(&ledger, "billing").guard(Billing::tool_router())?;
/// assert!(router.has_route("send_invoices"));
/// # anyhow::Ok(())
/// ```
///
/// Serve the router that comes back, with `#[tool_handler(router = self.router)]`. A bare
/// `#[tool_handler]` builds a new one, which is not guarded.
#[derive(Clone, Debug)]
#[must_use]
pub struct RouterGuard {
    ledger: Ledger,
    server: String,
    config: Config,
    conversation: Option<String>,
    turn: Option<String>,
    idempotent: BTreeSet<String>,
}

impl RouterGuard {
    /// A guard that records tools as `SERVER/TOOL`. Servers that share a ledger need a name each.
    /// The name is part of every key, so keep it for good.
    pub fn new(ledger: &Ledger, server: impl Into<String>) -> Self {
        Self {
            ledger: ledger.clone(),
            server: server.into(),
            config: Config::default(),
            conversation: None,
            turn: None,
            idempotent: BTreeSet::new(),
        }
    }

    /// Sets keys, roles and recovery for each tool. Its `server`, if it has one, wins.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Fixes the conversation, whatever a request's `_meta` says.
    pub fn conversation(self, id: impl Into<String>) -> Self {
        Self { conversation: Some(id.into()), ..self }
    }

    /// Makes all calls one attempt at a turn, so that a rerun of the whole client replays.
    pub fn turn(self, id: impl Into<String>) -> Self {
        Self { turn: Some(id.into()), ..self }
    }

    /// Declares that a tool has `#[idempotent]`. It keeps its own key, record and recovery.
    ///
    /// Until it has once reached a guard in this process, it runs under a provisional claim. So one
    /// that lacks the attribute is guarded all the same, and an error is logged.
    pub fn idempotent(mut self, tool: impl Into<String>) -> Self {
        self.idempotent.insert(tool.into());
        self
    }

    /// Returns `router` with its writes guarded. Routes that are added later are not.
    ///
    /// Fails with [`Error::Invalid`] on a name that is refused, and on a tool or a field that the
    /// router does not have.
    pub fn guard<S>(self, mut router: ToolRouter<S>) -> Result<ToolRouter<S>, Error>
    where
        S: Send + Sync + 'static,
    {
        let Self { ledger, server, config, conversation, turn, idempotent } = self;
        let is_missing = |tool: &&str| !router.map.contains_key(*tool);
        let no_such = |tool| format!("the router has no tool {}; check the name", quote(tool, 80));
        if let Some(tool) = config.tools().find(is_missing) {
            return Err(config.mistake_in(tool, no_such(tool)).into());
        }
        if let Some(tool) = idempotent.iter().map(String::as_str).find(is_missing) {
            return Err(Invalid::new(no_such(tool)).into());
        }

        let scope =
            Scope { server: Server::named(&server)?, conversation, turn, has_many_users: true };
        let guard = Guard::new(ledger, config, scope)?;
        let unguarded = router.map.clone();
        let list = |route: &ToolRoute<S>| {
            serde_json::to_value(&route.attr).and_then(serde_json::from_value).ok()
        };
        let listed: Vec<ListedTool> = unguarded.values().filter_map(list).collect();
        for (name, route) in &mut router.map {
            let config = guard.config();
            let contract = match listed.iter().find(|tool| tool.name() == name) {
                Some(listed) => config.contract(listed)?,
                None => config.unlisted(name),
            };
            config.check_lookup(&contract, &listed)?;
            let has_own_guard = idempotent.contains(name.as_ref());
            if has_own_guard && contract.sets_key_or_recovery() {
                let fix = "this tool has `#[idempotent]`, so set these options there; \
                           only `cancel` and `repeats` apply here";
                return Err(config.mistake_in(name, fix).into());
            }
            if has_own_guard || contract.is_write() {
                let mut attr = route.attr.clone();
                contract
                    .pass_field()
                    .inspect(|field| add_pass(Arc::make_mut(&mut attr.input_schema), field));
                let guarded = Arc::new(Guarded {
                    reader: contract
                        .lookup()
                        .and_then(|lookup| unguarded.get(lookup.tool.as_str()))
                        .cloned(),
                    guard: guard.clone(),
                    contract,
                    has_own_guard,
                    probation: Probation::default(),
                    inner: route.clone(),
                });
                *route = ToolRoute::new_dyn(attr, move |context| {
                    Box::pin(Arc::clone(&guarded).call(context))
                });
            }
        }
        Ok(router)
    }
}

fn add_pass(schema: &mut Map<String, Value>, (field, is_required): &(Value, bool)) {
    if let Value::Object(properties) = schema.entry("properties").or_insert(json!({})) {
        properties.insert(PASS.to_owned(), field.clone());
    }
    if *is_required && let Value::Array(required) = schema.entry("required").or_insert(json!([])) {
        required.push(PASS.into());
    }
}
