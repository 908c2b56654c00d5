//! Serves a fake on loopback, over a network that fails on cue.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Form, Json, Router};
use idem::Timestamp;
use idem::store::Clock;
use idem_core::testing::TestClock;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;

pub type Reply = (u16, Value);

#[derive(Clone)]
pub struct Request {
    pub at: Timestamp,
    pub key: Option<String>,
    pub fields: Value,
}

impl Request {
    pub fn is_within(&self, span: Duration, of: Timestamp) -> bool {
        self.at.since(of).is_none_or(|age| age < span)
    }
}

pub trait Service: Default + Send + 'static {
    const PATH: &str;

    /// The reply to a request that is not let run.
    fn turn_away(&mut self, _: &Request) -> Option<Reply> {
        None
    }

    fn run(&mut self, request: &Request) -> Reply;

    fn search(&self, _: &Request) -> Reply {
        (404, json!({}))
    }

    fn effects(&self) -> usize;
}

/// What befalls the next write.
#[derive(Clone, Copy)]
pub enum Mishap {
    LoseRequest,
    LoseReply,
    /// The connection breaks, and the request goes on running until [`Server::land`].
    LandLate,
    /// It takes effect, no reply ever comes, and [`Server::stalled`] returns.
    Stall,
    RateLimit,
}

pub struct Server<S> {
    pub url: String,
    clock: TestClock,
    service: Mutex<S>,
    network: Mutex<Network>,
    stalled: Notify,
}

#[derive(Default)]
struct Network {
    mishap: Option<Mishap>,
    running: Option<Request>,
    writes: usize,
}

impl<S: Service> Server<S> {
    pub async fn start(clock: TestClock) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            clock,
            service: Mutex::default(),
            network: Mutex::default(),
            stalled: Notify::new(),
        });
        let router = Router::new().fallback(Self::serve).with_state(Arc::clone(&server));
        tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        server
    }

    pub fn service(&self) -> MutexGuard<'_, S> {
        self.service.lock().unwrap()
    }

    pub fn plan(&self, mishap: Mishap) {
        assert!(self.network().mishap.replace(mishap).is_none(), "the last mishap never struck");
    }

    pub fn land(&self) {
        let request = self.network().running.take().expect("no request is running");
        self.service().run(&Request { at: self.clock.now(), ..request });
    }

    pub async fn stalled(&self) {
        self.stalled.notified().await;
    }

    /// How many writes were sent, whatever became of them.
    pub fn writes(&self) -> usize {
        self.network().writes
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap()
    }

    async fn serve(State(server): State<Arc<Self>>, http: axum::extract::Request) -> Response {
        let (method, path) = (http.method().clone(), http.uri().path().to_owned());
        let [key, format] = ["idempotency-key", "content-type"]
            .map(|name| http.headers().get(name).map(|it| it.to_str().unwrap().to_owned()));
        let fields = match format.as_deref() {
            Some("application/json") => Json::from_request(http, &()).await.unwrap().0,
            _ => Form::from_request(http, &()).await.unwrap().0,
        };
        let request = Request { at: server.clock.now(), key, fields };
        let reply = match (method, path.strip_prefix(S::PATH)) {
            (Method::POST, Some("")) => server.write(request).await,
            (Method::GET, Some("/search")) => Some(server.service().search(&request)),
            _ => Some((404, json!({}))),
        };
        match reply {
            Some((status, body)) => {
                (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
            }
            None => broken_connection(),
        }
    }

    async fn write(&self, request: Request) -> Option<Reply> {
        self.network().writes += 1;
        let mishap = self.network().mishap.take();
        let handle = || {
            let mut service = self.service();
            service.turn_away(&request).unwrap_or_else(|| service.run(&request))
        };
        match mishap {
            None => return Some(handle()),
            Some(Mishap::RateLimit) => return Some((429, json!({}))),
            Some(Mishap::LoseRequest) => {}
            Some(Mishap::LoseReply) => drop(handle()),
            Some(Mishap::LandLate) => {
                assert!(self.service().turn_away(&request).is_none());
                self.network().running = Some(request);
            }
            Some(Mishap::Stall) => {
                handle();
                self.stalled.notify_one();
                std::future::pending::<()>().await;
            }
        }
        None
    }
}

fn broken_connection() -> Response {
    let error = Err::<Vec<u8>, _>(std::io::Error::other("the connection broke"));
    Body::from_stream(futures_util::stream::iter([error])).into_response()
}
