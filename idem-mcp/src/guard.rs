//! The rules for a guarded `tools/call`, over raw JSON and without I/O. The proxy and the rmcp
//! router both follow them. This is not public API.
//!
//! A host [opens](Guard::open) each write as its request arrives, keeps the call's [`Delivery`],
//! [runs](Call::run) the call to its end whatever the client does, and reports what became of the
//! reply.

mod answer;
mod call;
mod result;
mod server;

use std::sync::Arc;
use std::time::Duration;

use idem_core::adapter::{self};
pub use idem_core::exchange::Exchange as Delivery;
use idem_core::exchange::Exchanges;
use idem_core::{Error, Key, Ledger, Once};
use serde_json::value::RawValue;

use crate::config::{Config, Contract};
pub use answer::{Answer, Outgoing, Response};
#[cfg(feature = "rmcp")]
pub(crate) use call::settle_provisional;
pub use call::{Call, Reply, Task};
use result::Object;
#[cfg(feature = "rmcp")]
pub(crate) use result::{refusal, relabel, replay};
pub use server::Server;

const BUSINESS_KEY: &str = "idem/key";
const CONVERSATION_IDS: [&str; 3] = ["idem/conversation", "vscode.conversationId", "threadId"];

/// Whose calls a guard sees.
#[derive(Clone, Debug)]
pub struct Scope {
    /// Who answers them, unless the config pins a name.
    pub server: Server,
    /// The conversation, whatever a request's `_meta` says.
    pub conversation: Option<String>,
    /// The turn that all calls belong to. Without one, each call is a turn of its own.
    pub turn: Option<String>,
}

/// A `tools/call` request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// Its JSON-RPC id, for the history.
    pub id: &'a str,
    /// `params.arguments`.
    pub arguments: Option<&'a RawValue>,
    /// `params._meta`.
    pub meta: Option<&'a RawValue>,
}

/// Guards the writes of one server. Clones are cheap, and share what has been delivered.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    ledger: Ledger,
    config: Config,
    scope: Scope,
    exchanges: Exchanges,
}

impl Guard {
    /// Fails on a blank or overlong id, and on an entry that could never work.
    pub fn new(ledger: Ledger, config: Config, mut scope: Scope) -> Result<Self, Error> {
        if let Some(name) = config.server() {
            scope.server = Server::named(name)?;
        }
        let [conversation, turn] =
            [&scope.conversation, &scope.turn].map(|id| id.as_deref().unwrap_or("-"));
        ledger.turn(conversation, turn)?;
        for tool in config.tools() {
            let contract = config.unlisted(tool);
            adapter::check_spans(&ledger, &contract.policy(scope.turn.is_some()), Duration::ZERO)
                .map_err(|error| config.mistake_in(tool, error))?;
            if contract.once() == Some(Once::Turn) && scope.turn.is_none() {
                let fix = "`once = \"turn\"` needs a turn; give one, or use \"conversation\"";
                return Err(config.mistake_in(tool, fix).into());
            }
        }
        let exchanges = Exchanges::new(ledger.clone(), scope.turn.clone());
        Ok(Self(Arc::new(Shared { ledger, config, scope, exchanges })))
    }

    /// The config, which gives each tool its contract.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The name in front of each tool's in the ledger.
    pub fn server(&self) -> &Server {
        &self.0.scope.server
    }

    /// Opens a call of a write. Call this in the order in which requests and reports arrive.
    ///
    /// A request that cannot be keyed gets the response to send in its place.
    pub fn open(&self, contract: &Contract, request: Request<'_>) -> Result<Call, Response> {
        let meta = request.meta.and_then(Object::parse).unwrap_or_default();
        let arguments = request.arguments.filter(|json| json.get() != "null");
        let arguments = arguments.map_or_else(|| Object::default().finish(), ToOwned::to_owned);
        let opened =
            self.key(contract, &arguments, &meta).and_then(|key| Ok((key, self.exchange(&meta)?)));
        let (key, delivery) = opened.map_err(|error| {
            adapter::count_refusal(None);
            result::refusal(&error, None)
        })?;
        Ok(Call {
            ledger: self.0.ledger.clone(),
            id: idem_core::text::excerpt(request.id, 200),
            key,
            policy: self.policy(contract),
            doubts_errors: contract.doubts_errors(),
            has_secrets: !contract.roles().secret.is_empty(),
            arguments,
            meta,
            delivery,
        })
    }

    /// Opens a call of a tool that has `#[idempotent]`, to be made in the delivery's step.
    #[cfg(feature = "rmcp")]
    pub(crate) fn open_for_idempotent(&self, request: Request<'_>) -> Result<Delivery, Response> {
        let meta = request.meta.and_then(Object::parse).unwrap_or_default();
        self.exchange(&meta).map_err(|error| result::refusal(&error, None))
    }

    pub(crate) fn policy(&self, contract: &Contract) -> adapter::Policy {
        let mut policy = contract.policy(self.0.scope.turn.is_some());
        policy.undoes = contract.undoes().map(|tool| self.recorded_name(tool));
        policy
    }

    /// What the ledger calls one of the server's tools.
    pub(crate) fn recorded_name(&self, tool: &str) -> String {
        format!("{}/{tool}", self.server())
    }

    fn key(&self, contract: &Contract, json: &RawValue, meta: &Object) -> Result<Key, Error> {
        let roles = contract.roles();
        // Configured fields win, or a client's fresh key would get a second refund for one order.
        let explicit = meta.get(BUSINESS_KEY).filter(|_| roles.key.is_empty());
        let mut arguments = roles.apply(json);
        if let Some(value) = explicit {
            arguments = arguments.keyed_by(BUSINESS_KEY, value);
        }
        let once = contract.once().filter(|_| !arguments.has_key());
        let key = Key::from_args(self.recorded_name(contract.tool()), arguments)?;
        once.into_iter().try_fold(key, Key::once)
    }

    fn exchange(&self, meta: &Object) -> Result<Delivery, Error> {
        let from_meta = |name| {
            let number = || meta.read::<serde_json::Number>(name).map(|id| id.to_string());
            meta.read::<String>(name).or_else(number).filter(|id| !id.trim().is_empty())
        };
        let given = self.0.scope.conversation.clone();
        let given = given.or_else(|| CONVERSATION_IDS.into_iter().find_map(from_meta));
        self.0.exchanges.open(given.as_deref().unwrap_or(self.server().as_str()))
    }
}
