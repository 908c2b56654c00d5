//! The shop: it keeps its own books, and fails on cue. It knows nothing of idem.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::api::Created;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Book {
    Orders,
    Charges,
    Emails,
    Texts,
}

impl Book {
    pub const ALL: [Self; 4] = [Self::Orders, Self::Charges, Self::Emails, Self::Texts];

    pub fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Charges => "charges",
            Self::Emails => "emails",
            Self::Texts => "texts",
        }
    }
}

/// How many entries each of [`Book::ALL`] has.
pub type Counts = [usize; Book::ALL.len()];

/// What befalls the first request to a book, after it has taken effect.
#[derive(Clone, Copy)]
pub enum Fault {
    /// The connection breaks in place of the reply.
    LoseReply,
    /// The reply never comes, and [`Shop::stalled`] returns.
    Stall,
}

pub struct Shop {
    pub port: u16,
    books: Mutex<Books>,
    stalled: Notify,
}

struct Books {
    entries: Vec<Entry>,
    faults: HashMap<Book, Fault>,
}

struct Entry {
    book: Book,
    idempotency_key: Option<Vec<u8>>,
    request: Value,
    created: Created,
}

impl Shop {
    /// Serves an empty shop on loopback until the program ends.
    pub async fn open(faults: &[(Book, Fault)]) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let shop = Arc::new(Self {
            port: listener.local_addr()?.port(),
            books: Mutex::new(Books {
                entries: Vec::new(),
                faults: faults.iter().copied().collect(),
            }),
            stalled: Notify::new(),
        });
        let routes = Router::new()
            .route("/{book}", post(create))
            .route("/{book}/{reference}", get(find))
            .with_state(Arc::clone(&shop));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(shop)
    }

    /// Waits until a request has taken effect and its sender is stuck waiting for the reply.
    pub async fn stalled(&self) {
        self.stalled.notified().await;
    }

    pub fn counts(&self) -> Counts {
        let books = self.books();
        Book::ALL.map(|book| books.entries.iter().filter(|entry| entry.book == book).count())
    }

    /// Whether every fault has struck, so that the counts prove something.
    pub fn has_spent_its_faults(&self) -> bool {
        self.books().faults.is_empty()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().expect("no handler panics")
    }
}

impl Books {
    fn enter(&mut self, book: Book, key: Option<&[u8]>, request: Value) -> Response {
        // Only payments honour a key, and as at real providers only with the same parameters.
        let idempotency_key = key.filter(|_| book == Book::Charges).map(<[u8]>::to_vec);
        let same_key = |entry: &&Entry| key.is_some() && entry.idempotency_key.as_deref() == key;
        match self.entries.iter().filter(|entry| entry.book == book).find(same_key) {
            Some(first) if first.request == request => Json(&first.created).into_response(),
            Some(_) => StatusCode::CONFLICT.into_response(),
            None => {
                let created = Created { id: format!("{}/{}", book.name(), self.entries.len() + 1) };
                let reply = Json(&created).into_response();
                self.entries.push(Entry { book, idempotency_key, request, created });
                reply
            }
        }
    }
}

async fn create(
    State(shop): State<Arc<Shop>>,
    Path(book): Path<Book>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let key = headers.get("idempotency-key").map(|key| key.as_bytes());
    let reply = shop.books().enter(book, key, request);
    let fault = shop.books().faults.remove(&book);
    match fault {
        None => reply,
        Some(Fault::LoseReply) => {
            let broken: io::Result<String> = Err(io::ErrorKind::ConnectionReset.into());
            Body::from_stream(futures_util::stream::iter([broken])).into_response()
        }
        Some(Fault::Stall) => {
            shop.stalled.notify_one();
            std::future::pending().await
        }
    }
}

async fn find(
    State(shop): State<Arc<Shop>>,
    Path((book, reference)): Path<(Book, String)>,
) -> Result<Json<Created>, StatusCode> {
    let books = shop.books();
    let mut entries = books.entries.iter().filter(|entry| entry.book == book);
    let entry = entries.find(|entry| entry.request["reference"] == reference);
    entry.map(|entry| Json(entry.created.clone())).ok_or(StatusCode::NOT_FOUND)
}
