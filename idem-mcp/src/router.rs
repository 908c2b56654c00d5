//! The guard around an rmcp `ToolRouter`.

mod route;

use std::collections::BTreeSet;
use std::sync::Arc;

use idem_core::Ledger;
use idem_core::host::quote;
use rmcp::handler::server::tool::{ToolRoute, ToolRouter};

use crate::config::{Config, ListedTool};
use crate::guard::{Guard, Scope, Server, SetupError};
use route::Guarded;

/// Guards every write tool of an rmcp [`ToolRouter`].
///
/// A write whose reply was cancelled or lost is joined or replayed by the next identical call. Once
/// a reply has been handed to rmcp, the next identical call is a new one.
///
/// ```
/// # use rmcp::handler::server::tool::ToolRouter;
/// # let (ledger, router) = (idem::open("memory:")?, ToolRouter::<()>::new());
/// let router = idem_mcp::RouterGuard::new(ledger, "billing").guard(router)?;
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
    pub fn new(ledger: Ledger, server: impl Into<String>) -> Self {
        Self {
            ledger,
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

    /// Names the tools that have `#[idempotent]`. They keep their own key, record and recovery.
    pub fn idempotent(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.idempotent.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Returns `router` with its writes guarded. Routes that are added later are not.
    ///
    /// Fails on a name that is refused, and on a tool or a field that the router does not have.
    pub fn guard<S>(self, mut router: ToolRouter<S>) -> Result<ToolRouter<S>, SetupError>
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
            return Err(SetupError::Name(no_such(tool)));
        }

        let scope = Scope { server: Server::named(&server)?, conversation, turn };
        let guard = Guard::new(ledger, config, scope)?;
        for (name, route) in &mut router.map {
            let config = guard.config();
            let listed = serde_json::to_value(&route.attr).and_then(serde_json::from_value);
            let contract = match listed {
                Ok::<ListedTool, _>(listed) => config.contract(&listed)?,
                Err(_) => config.unlisted(name),
            };
            let has_own_guard = idempotent.contains(name.as_ref());
            if has_own_guard && contract.sets_key_or_recovery() {
                let fix = "this tool has `#[idempotent]`, so set these options there; \
                           only `cancel` applies here";
                return Err(config.mistake_in(name, fix).into());
            }
            if has_own_guard || contract.is_write() {
                let (guard, inner) = (guard.clone(), route.clone());
                let guarded = Arc::new(Guarded { guard, contract, has_own_guard, inner });
                *route = ToolRoute::new_dyn(route.attr.clone(), move |context| {
                    Box::pin(Arc::clone(&guarded).call(context))
                });
            }
        }
        Ok(router)
    }
}
