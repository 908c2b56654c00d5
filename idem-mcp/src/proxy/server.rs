//! The server's end: the proxy's own requests, and their replies.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use idem_core::text::excerpt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tracing::warn;

use super::frame::Frame;
use super::message::{self, INVALID_REQUEST, Id, Members, Message};
use super::oversized;
use super::transport::{Event, Loss, Outgoing};

/// A whole response.
pub type Reply = Result<Vec<u8>, Loss>;

pub struct Server {
    queue: mpsc::Sender<Outgoing>,
    /// Random, so that no id of the client's, or of another proxy's in a chain, can start with it.
    prefix: String,
    count: AtomicU64,
    /// Who waits for which reply, or why the server is gone.
    waiting: Mutex<Result<HashMap<Id, oneshot::Sender<Reply>>, String>>,
}

/// What the server did that is not a reply to the proxy.
pub enum News<'a> {
    Message(Message<'a>),
    Lost(Id, Loss),
    Closed(&'a str),
}

impl Server {
    pub fn new(queue: mpsc::Sender<Outgoing>) -> Self {
        Self {
            queue,
            prefix: format!("idem-{}-", uuid::Uuid::new_v4().simple()),
            count: AtomicU64::new(0),
            waiting: Mutex::new(Ok(HashMap::new())),
        }
    }

    pub fn new_id(&self) -> Id {
        Id::named(&format!("{}{}", self.prefix, self.count.fetch_add(1, Ordering::Relaxed)))
    }

    pub async fn send(&self, outgoing: impl Into<Outgoing>) -> Result<(), Loss> {
        let sent = self.queue.send(outgoing.into()).await;
        sent.map_err(|_| Loss::unsent("the server is no longer taking requests"))
    }

    /// Sends a request whose id came from `new_id`.
    pub async fn ask(&self, id: &Id, request: Outgoing) -> Reply {
        let (reply, replied) = oneshot::channel();
        match &mut *self.waiting.lock() {
            Ok(waiting) => {
                waiting.retain(|_, waiter| !waiter.is_closed());
                waiting.insert(id.clone(), reply);
            }
            Err(reason) => return Err(Loss::unsent(&*reason)),
        }
        self.send(request).await?;
        replied.await.unwrap_or_else(|_| Err(Loss::unanswered("the proxy is stopping")))
    }

    /// Makes a request with `params`, and `meta` as their `_meta`.
    pub async fn request(&self, method: &str, mut params: Value, meta: Option<&Value>) -> Reply {
        if let Some(meta) = meta {
            params["_meta"] = meta.clone();
        }
        let id = self.new_id();
        let request =
            json!({ "jsonrpc": "2.0", "id": id.written(), "method": method, "params": params });
        self.ask(&id, message::line(&request).into()).await
    }

    /// As `request`, for its result alone.
    pub async fn result(
        &self,
        method: &str,
        params: Value,
        meta: Option<&Value>,
        patience: Duration,
    ) -> Result<Value, String> {
        let reply = timeout(patience, self.request(method, params, meta)).await;
        let reply = reply.map_err(|_| format!("`{method}` got no reply within {patience:?}"))?;
        let reply = reply.map_err(|loss| loss.reason)?;
        let members: Members = serde_json::from_slice(&reply).unwrap_or_default();
        members.get("result").ok_or_else(|| {
            let said = members.object("error").get::<String>("message").unwrap_or_default();
            format!("the server refused `{method}`: {}", excerpt(&said, 500))
        })
    }

    /// Hands out the replies to the proxy's own requests, and sends stray output to standard error.
    pub fn sort<'a>(&self, event: &'a Event) -> Option<News<'a>> {
        match event {
            Event::Frame(Frame::Line(line)) => {
                let Some(message) = Message::read(line).ok().filter(Message::is_protocol) else {
                    warn!("the server printed: {}", excerpt(&String::from_utf8_lossy(line), 4096));
                    return None;
                };
                match message.answers().filter(|id| id.starts_with(&self.prefix)) {
                    Some(id) => self.settle(id, Ok(line.clone())),
                    None => Some(News::Message(message)),
                }
            }
            Event::Frame(Frame::Oversized(outline)) => {
                let reason = oversized("the server's message");
                warn!("{reason}");
                let message = Message::read(outline).ok()?;
                if let Some(id) = message.asks() {
                    let refusal = message::error(Some(id), INVALID_REQUEST, &reason);
                    let _ = self.queue.try_send(refusal.into());
                }
                self.lose(message.answers()?, Loss::unanswered(reason))
            }
            Event::Lost(id, loss) => self.lose(id, loss.clone()),
            Event::Closed(reason) => {
                self.close(reason);
                Some(News::Closed(reason))
            }
        }
    }

    /// Fails the requests that wait, and all later ones.
    pub fn close(&self, reason: &str) {
        let waiting = std::mem::replace(&mut *self.waiting.lock(), Err(reason.to_owned()));
        for waiter in waiting.unwrap_or_default().into_values() {
            let _ = waiter.send(Err(Loss::unanswered(reason)));
        }
    }

    fn lose(&self, id: &Id, loss: Loss) -> Option<News<'static>> {
        if id.starts_with(&self.prefix) {
            return self.settle(id, Err(loss));
        }
        Some(News::Lost(id.clone(), loss))
    }

    fn settle(&self, id: &Id, reply: Reply) -> Option<News<'static>> {
        let waiter = self.waiting.lock().as_mut().ok()?.remove(id)?;
        let _ = waiter.send(reply);
        None
    }
}

/// Every entry of `tools/list`, page by page.
pub async fn list_tools(
    server: &Server,
    meta: Option<&Value>,
    patience: Duration,
) -> Result<Vec<Value>, String> {
    const MAX_PAGES: usize = 1000;

    let (mut tools, mut params) = (Vec::new(), json!({}));
    for _ in 0..MAX_PAGES {
        let page = server.result(message::LIST, params, meta, patience).await?;
        let entries = page["tools"].as_array().ok_or("the server's `tools/list` has no `tools`")?;
        tools.extend_from_slice(entries);
        match page["nextCursor"].as_str() {
            Some(cursor) => params = json!({ "cursor": cursor }),
            None => return Ok(tools),
        }
    }
    Err(format!("the server's `tools/list` runs past {MAX_PAGES} pages"))
}
