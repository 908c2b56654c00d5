//! A hosted ledger in this process, on loopback, behind a gateway that a story can break.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use idem::store::{MemoryStore, RemoteBuilder, RemoteStore, Store};
use idem_server::{Config, Role, Tokens, router_for_tests};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::lossy;

/// Apart from any story's, which may block its own.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Host {
    pub url: String,
    address: SocketAddr,
    tokens: Tokens,
    faults: Arc<Mutex<Faults>>,
    listeners: JoinSet<()>,
}

#[derive(Default)]
struct Faults {
    refusal: Option<StatusCode>,
    loses_replies: bool,
    body_limit: Option<usize>,
    oversized: Vec<String>,
}

impl Host {
    /// As `idem serve` is.
    pub fn confined(store: impl Store) -> Self {
        Self::start(Arc::new(store), None)
    }

    /// Any token reaches the whole of `store`, and the tokens are kept elsewhere.
    pub fn unconfined(store: impl Store) -> Self {
        Self::start(Arc::new(MemoryStore::new()), Some(Arc::new(store)))
    }

    fn start(own: Arc<dyn Store>, unconfined: Option<Arc<dyn Store>>) -> Self {
        let mut config = Config::default();
        config.limits.rate = NonZeroU32::new(1_000_000).unwrap();
        let (faults, (listener, address)) = (Arc::default(), listen());
        let router = router_for_tests(Arc::clone(&own), &config, unconfined).unwrap();
        let router = router.layer(from_fn_with_state(Arc::clone(&faults), gateway));
        let mut listeners = JoinSet::new();
        listeners
            .spawn_on(async { axum::serve(listener, router).await.unwrap() }, RUNTIME.handle());
        let tokens = Tokens::new(own).unwrap();
        Self { url: format!("http://{address}"), address, tokens, faults, listeners }
    }

    /// Points `url` at a proxy that loses requests and replies.
    pub fn behind_lossy_proxy(mut self, seed: u64) -> Self {
        let (listener, address) = listen();
        self.listeners.spawn_on(lossy::relay(listener, self.address, seed), RUNTIME.handle());
        Self { url: format!("http://{address}"), ..self }
    }

    pub fn client(&self, token: &str) -> RemoteBuilder {
        RemoteStore::builder(&self.url).token(token)
    }

    pub fn token(&self, namespace: &str, role: Role) -> String {
        idem::blocking::block_on(self.tokens.create(namespace, role, None)).unwrap().0
    }

    /// Answers every request with `status`, and passes none on.
    pub fn refuse_with(&self, status: Option<StatusCode>) {
        self.faults.lock().unwrap().refusal = status;
    }

    /// Answers 413 to a body of more than `bytes`.
    pub fn limit_bodies(&self, bytes: usize) {
        self.faults.lock().unwrap().body_limit = Some(bytes);
    }

    /// The bodies that were past the limit.
    pub fn oversized(&self) -> Vec<String> {
        self.faults.lock().unwrap().oversized.clone()
    }

    /// Passes requests on, and answers 502.
    pub fn lose_replies(&self, loses_replies: bool) {
        self.faults.lock().unwrap().loses_replies = loses_replies;
    }
}

fn listen() -> (TcpListener, SocketAddr) {
    let _ours = RUNTIME.enter();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    (TcpListener::from_std(listener).unwrap(), address)
}

async fn gateway(
    State(faults): State<Arc<Mutex<Faults>>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Faults { refusal, loses_replies, body_limit, .. } = *faults.lock().unwrap();
    if let Some(status) = refusal {
        return status.into_response();
    }
    if let Some(limit) = body_limit {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
        if body.len() > limit {
            faults.lock().unwrap().oversized.push(String::from_utf8_lossy(&body).into_owned());
            return StatusCode::PAYLOAD_TOO_LARGE.into_response();
        }
        request = Request::from_parts(head, Body::from(body));
    }
    let response = next.run(request).await;
    if loses_replies { StatusCode::BAD_GATEWAY.into_response() } else { response }
}
