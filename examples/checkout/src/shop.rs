//! The shop: it keeps its own books, and fails on cue. It knows nothing of idem.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::wire::{self, Book, Charged, Created, Refusal, Reply, Request};

pub const DECLINED_CARD: &str = "tok_declined_0002";

/// How many entries each of [`Book::ALL`] has.
pub type Counts = [usize; Book::ALL.len()];

/// What befalls the first request to a book, after it has taken effect.
#[derive(Clone, Copy)]
pub enum Fault {
    /// The connection breaks in place of the reply.
    LoseReply,
    /// The reply never comes, and [`Shop::stalled`] returns.
    Stall,
    /// The reply is an error, now and to every request with that key. A webhook tells the truth.
    InternalError,
}

pub struct Shop {
    pub port: u16,
    books: Mutex<Books>,
    stalled: Notify,
}

struct Books {
    entries: Vec<Entry>,
    faults: HashMap<Book, Fault>,
    webhooks: Vec<Charged>,
}

struct Entry {
    book: Book,
    idempotency_key: Option<String>,
    fields: Value,
    reply: Reply,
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
                webhooks: Vec::new(),
            }),
            stalled: Notify::new(),
        });
        let server = Arc::clone(&shop);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&server).serve(stream));
            }
        });
        Ok(shop)
    }

    /// Waits until a request has taken effect and its sender is stuck waiting for the reply.
    pub async fn stalled(&self) {
        self.stalled.notified().await;
    }

    pub fn take_webhooks(&self) -> Vec<Charged> {
        std::mem::take(&mut self.books().webhooks)
    }

    pub fn counts(&self) -> Counts {
        let books = self.books();
        Book::ALL.map(|book| books.entries.iter().filter(|entry| entry.book == book).count())
    }

    /// Whether every fault has struck, so that the counts prove something.
    pub fn has_spent_its_faults(&self) -> bool {
        self.books().faults.is_empty()
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let reply = match wire::read(&mut stream).await {
            Ok(Request::Create { book, idempotency_key, fields }) => {
                let reply = self.books().enter(book, idempotency_key, fields);
                let fault = self.books().faults.remove(&book);
                match fault {
                    None => reply,
                    Some(Fault::LoseReply) => return Ok(()),
                    Some(Fault::InternalError) => self.books().spoil_last_reply(),
                    Some(Fault::Stall) => {
                        self.stalled.notify_one();
                        std::future::pending().await
                    }
                }
            }
            Ok(Request::Find { book, reference }) => self.books().find(book, &reference),
            Err(_) => Err(Refusal::Malformed),
        };
        wire::write(&mut stream, &reply).await
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().expect("no handler panics")
    }
}

impl Books {
    fn enter(&mut self, book: Book, key: Option<String>, fields: Value) -> Reply {
        // Only payments honour a key, and as at real providers only with the same parameters.
        let key = key.filter(|_| book == Book::Charges);
        match self.entries.iter().find(|entry| key.is_some() && entry.idempotency_key == key) {
            Some(first) if first.fields == fields => first.reply.clone(),
            Some(_) => Err(Refusal::KeyReused),
            None => {
                let id = format!("{}/{}", book.name(), self.entries.len() + 1);
                let (book, reply) = match fields["card"].as_str() {
                    Some(DECLINED_CARD) => (Book::Declines, Err(Refusal::Declined)),
                    _ => (book, Ok(Created { id })),
                };
                self.entries.push(Entry {
                    book,
                    idempotency_key: key,
                    fields,
                    reply: reply.clone(),
                });
                reply
            }
        }
    }

    fn spoil_last_reply(&mut self) -> Reply {
        let entry = self.entries.last_mut().expect("a fault follows an entry");
        let charge = std::mem::replace(&mut entry.reply, Err(Refusal::Internal))?;
        self.webhooks.push(Charged { idempotency_key: entry.idempotency_key.clone(), charge });
        entry.reply.clone()
    }

    fn find(&self, book: Book, reference: &str) -> Reply {
        let mut entries = self.entries.iter().filter(|entry| entry.book == book);
        let entry = entries.find(|entry| entry.fields["reference"] == reference);
        entry.ok_or(Refusal::NotFound)?.reply.clone()
    }
}
