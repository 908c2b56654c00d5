//! What every route shares.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use idem_core::adapter::store_for_clients;
use idem_core::store::Store;
use idem_core::{Error, Ledger};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::auth::{Caller, Gate};
use crate::config::{Config, Limits};
use crate::meters::Meters;
use crate::problem::Problem;
use crate::shares::Shares;
use crate::tokens::Tokens;

/// Clones are cheap.
#[derive(Clone)]
pub(crate) struct AppState {
    pub(crate) store: Arc<dyn Store>,
    /// In the default namespace. A request uses its [`Caller`]'s.
    pub(crate) ledger: Ledger,
    pub(crate) limits: Limits,
    pub(crate) serves_tls: bool,
    pub(crate) meters: Arc<Meters>,
    pub(crate) shares: Arc<Shares>,
    /// The one operator of a page that takes no tokens, and the secret that its address starts with.
    pub(crate) owner: Option<(Caller, Arc<str>)>,
    tokens: Arc<Gate>,
    waiting: Arc<Mutex<HashMap<String, Arc<Semaphore>>>>,
}

impl AppState {
    pub(crate) fn new(store: Arc<dyn Store>, config: &Config) -> Result<Self, Error> {
        let ledger = Ledger::new(Arc::clone(&store), config.options.clone().as_host())?;
        Ok(Self {
            store: store_for_clients(&ledger),
            ledger,
            tokens: Arc::new(Gate::new(Tokens::new(store)?, config.limits.rate)),
            limits: config.limits,
            serves_tls: config.tls.is_some(),
            meters: Arc::default(),
            shares: Arc::new(Shares::new()),
            owner: None,
            waiting: Arc::default(),
        })
    }

    /// Checks `token`, and spends one request from its rate.
    pub(crate) async fn authenticate(&self, token: &str) -> Result<Caller, Problem> {
        let token = &self.tokens.admit(token).await?.token;
        Ok(Caller {
            ledger: self.ledger.namespace(&token.namespace)?,
            namespace: token.namespace.clone(),
            role: token.role,
            credential: format!("token {}", token.id()),
        })
    }

    /// Leave to wait, until it is dropped. Each namespace has its own slots, so none starves another.
    pub(crate) fn waiting_slot(&self, caller: &Caller) -> Result<OwnedSemaphorePermit, Problem> {
        let most = self.limits.waiting.min(Semaphore::MAX_PERMITS);
        let mut waiting = self.waiting.lock();
        let slots = waiting.entry(caller.namespace.clone());
        let slots = slots.or_insert_with(|| Arc::new(Semaphore::new(most)));
        Arc::clone(slots).try_acquire_owned().map_err(|_| {
            let detail =
                format!("{most} requests of this namespace are already waiting; ask later");
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_waiting", detail)
        })
    }
}
