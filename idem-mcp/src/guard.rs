//! The rules for a guarded `tools/call`, over raw JSON and without I/O. The proxy and the rmcp
//! router both follow them. This is not public API.
//!
//! A host [opens](Guard::open) each write as its request arrives, keeps the call's [`Delivery`],
//! [runs](Call::run) the call to its end whatever the client does, and reports what became of the
//! reply.

mod answer;
mod approval;
mod arguments;
mod call;
mod hold;
mod peers;
mod result;
mod running;
mod server;
mod spent;
mod verify;

use std::sync::Arc;
use std::time::Duration;

use idem_core::adapter::{self, Policy, Roles};
pub use idem_core::exchange::Exchange as Delivery;
use idem_core::exchange::{Arrival, Exchanges};
use idem_core::{Error, Invalid, Key, Ledger, Once, Replan};
use serde_json::value::RawValue;

use crate::config::{Config, Contract, Errors};
pub(crate) use answer::Shape;
pub use answer::{Answer, Outgoing, Response};
#[cfg(any(feature = "proxy", feature = "rmcp"))]
pub(crate) use approval::offers_forms;
use arguments::Arguments;
pub use call::{Call, Reply};
#[cfg(feature = "rmcp")]
pub(crate) use hold::with_evidence;
pub use peers::Peers;
use result::Object;
#[cfg(feature = "rmcp")]
pub(crate) use result::{refusal, relabel, replay};
pub use running::Task;
#[cfg(feature = "rmcp")]
pub(crate) use running::settle_provisional;
pub use server::Server;
use spent::SpentKeys;

/// The argument in which a model brings a pass.
pub(crate) const PASS: &str = "idem_pass";
const BUSINESS_KEY: &str = "idem/key";
const CONVERSATION_IDS: [&str; 3] = ["idem/conversation", "vscode.conversationId", "threadId"];

/// Whose calls a guard sees.
#[derive(Clone, Debug)]
pub struct Scope {
    /// Who answers them, unless the config pins a name.
    pub server: Server,
    /// The conversation, whatever a request's `_meta` says.
    pub conversation: Option<String>,
    /// The turn, whatever a request's `_meta` says. Without any, each call is a turn of its own.
    pub turn: Option<String>,
    /// Whether calls that name no conversation may be strangers', who must not be shown each other's.
    pub has_many_users: bool,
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
    /// `params.requestState`.
    pub state: Option<&'a RawValue>,
    /// `params.inputResponses`.
    pub responses: Option<&'a RawValue>,
}

/// Guards the writes of one server. Clones are cheap, and share what has been delivered.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    ledger: Ledger,
    config: Config,
    scope: Scope,
    exchanges: Exchanges,
    spent_keys: Arc<SpentKeys>,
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
            adapter::check_spans(&ledger, &contract.policy(Replan::Hold), Duration::ZERO)
                .map_err(|error| config.mistake_in(tool, error))?;
        }
        let exchanges = Exchanges::new(ledger.clone());
        Ok(Self(Arc::new(Shared { ledger, config, scope, exchanges, spent_keys: Arc::default() })))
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
        self.admit(contract, request).map_err(|error| {
            adapter::count_refusal(None);
            result::refusal(&error, None)
        })
    }

    fn admit(&self, contract: &Contract, request: Request<'_>) -> Result<Call, Error> {
        let meta = request.meta.and_then(Object::parse).unwrap_or_default();
        let mut arguments = Arguments::read(contract, request.arguments)?;
        let (mut key, runs_once) =
            self.key(contract, (&arguments.compared(), &arguments.roles), &meta)?;
        // The server's own refusal would look like any other error.
        if contract.errors().map_or(runs_once, |errors| errors == Errors::Unknown) {
            arguments.check(contract)?;
        }
        let as_written = arguments.as_written.as_deref();
        let former =
            as_written.and_then(|json| self.key(contract, (json, &contract.roles()), &meta).ok());
        let (delivery, policy) = self.exchange(contract, &meta, (&key, arguments.pass.clone()))?;
        if delivery.has_pass() && arguments.given_key().is_some_and(|it| self.0.spent_keys.has(&it))
        {
            arguments.drop_given_key();
            key = self.key(contract, (&arguments.compared(), &arguments.roles), &meta)?.0;
        }
        Ok(Call {
            spent_keys: Arc::clone(&self.0.spent_keys),
            ledger: self.0.ledger.clone(),
            contract: contract.clone(),
            id: idem_core::text::excerpt(request.id, 200),
            key,
            former_key: former.map(|(key, _)| key),
            policy,
            arguments,
            meta,
            decision: approval::Decision::in_request(&request),
            delivery,
        })
    }

    /// Opens a call of a tool that has `#[idempotent]`, to be made in the delivery's step. Its
    /// `arguments` have had `pass` taken out.
    #[cfg(feature = "rmcp")]
    pub(crate) fn open_for_idempotent(
        &self,
        contract: &Contract,
        request: Request<'_>,
        pass: Option<String>,
    ) -> Result<(Delivery, Policy), Response> {
        let meta = request.meta.and_then(Object::parse).unwrap_or_default();
        let call = Key::step(self.recorded_name(contract.tool()), request.arguments);
        let opened = call.and_then(|call| self.exchange(contract, &meta, (&call, pass)));
        opened.map_err(|error| result::refusal(&error, None))
    }

    /// What the ledger calls one of the server's tools.
    pub(crate) fn recorded_name(&self, tool: &str) -> String {
        format!("{}/{tool}", self.server())
    }

    /// The call's key, and whether that runs once whatever its model has seen.
    fn key(
        &self,
        contract: &Contract,
        (json, roles): (&RawValue, &Roles),
        meta: &Object,
    ) -> Result<(Key, bool), Error> {
        // Configured fields win, or a client's fresh key would get a second refund for one order.
        let explicit = meta.get(BUSINESS_KEY).filter(|_| roles.key.is_empty());
        let mut arguments = roles.apply(json);
        if let Some(value) = explicit {
            arguments = arguments.keyed_by(BUSINESS_KEY, value);
        }
        let (has_key, once) = (arguments.has_key(), contract.once());
        let key = Key::from_args(self.recorded_name(contract.tool()), arguments)?;
        Ok((
            once.into_iter().filter(|_| !has_key).try_fold(key, Key::once)?,
            has_key || once.is_some(),
        ))
    }

    fn exchange(
        &self,
        contract: &Contract,
        meta: &Object,
        (call, pass): (&Key, Option<String>),
    ) -> Result<(Delivery, Policy), Error> {
        let id = |name| {
            let number = || meta.read::<serde_json::Number>(name).map(|id| id.to_string());
            meta.read::<String>(name).or_else(number).filter(|id| !id.trim().is_empty())
        };
        let scope = &self.0.scope;
        let conversation =
            scope.conversation.clone().or_else(|| CONVERSATION_IDS.into_iter().find_map(id));
        let turn = scope.turn.clone().or_else(|| id("idem/turn"));
        if contract.once() == Some(Once::Turn) && turn.is_none() {
            let fix = "the tool runs once in a turn, and the call has none; send `_meta[\"idem/turn\"]`, \
                       or change its `once` to \"conversation\"";
            return Err(Invalid::new(fix).into());
        }
        let stamps =
            meta.get("idem/stamps").map(|json| serde_json::from_str::<Vec<String>>(json.get()));
        let stamps = stamps.transpose().map_err(|error| {
            Invalid::caused_by("`_meta[\"idem/stamps\"]` is refused; send a list of strings", error)
        })?;
        let pass = meta.read("idem/pass").or(pass);
        let delivery = self.0.exchanges.open(Arrival {
            conversation: conversation.as_deref().unwrap_or(self.server().as_str()),
            turn: turn.as_deref(),
            stamps: stamps.as_deref(),
            wary_of: contract.is_wary().then_some(call),
            pass: pass.as_deref(),
        })?;
        // A hold on a reworded call shows another call's arguments and result.
        let is_private = conversation.is_some() || !scope.has_many_users;
        let holds = turn.is_some() || (contract.is_wary() && is_private);
        let mut policy = contract.policy(if holds { Replan::Hold } else { Replan::Run });
        policy.undoes = contract.undoes().map(|tool| self.recorded_name(tool));
        Ok((delivery, policy))
    }
}
