//! A server behind a streamable HTTP endpoint.

use std::collections::HashMap;
use std::error::Error as _;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use idem_core::Class;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use sse_core::{SseDecoder, SseEvent};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::headers::{self, SESSION, VERSION};
use super::{Ends, Event, Loss, Outgoing, PATIENCE, next};
use crate::proxy::frame::{Frame, MAX_MESSAGE_BYTES};
use crate::proxy::message::{CANCELLED, Id, Message};
use crate::proxy::{Error, oversized};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const EVENT_STREAM: &str = "text/event-stream";

struct Endpoint {
    client: Client,
    url: Url,
    /// The session's id and protocol version, once a handshake has given them.
    session: Mutex<HeaderMap>,
    events: mpsc::Sender<Event>,
}

/// What a POST must remember of its message.
struct Asked {
    id: Option<Id>,
    is_handshake: bool,
}

/// An event stream, across its reconnections.
struct Stream {
    decoder: SseDecoder,
    retry: Duration,
}

pub(super) fn start(url: &str, headers: &[String], ends: Ends) -> Result<JoinHandle<()>, Error> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // A redirect or a retry would send a write again, and a redirect takes the headers elsewhere.
    let client = Client::builder()
        .default_headers(headers::given(headers)?)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .build()
        .map_err(Error::Http)?;
    let events = ends.events.clone();
    let endpoint =
        Endpoint { client, url: url.ok_or(Error::Url)?, session: <_>::default(), events };
    Ok(tokio::spawn(Arc::new(endpoint).serve(ends)))
}

impl Endpoint {
    async fn serve(self: Arc<Self>, mut ends: Ends) {
        let (mut posts, mut listener) = (JoinSet::new(), JoinSet::new());
        let mut open = HashMap::<Id, AbortHandle>::new();
        while let Some(Outgoing { line, schema }) = next(&mut ends.outgoing, &mut ends.stop).await {
            while posts.try_join_next().is_some() {}
            open.retain(|_, post| !post.is_finished());
            let Ok(message) = Message::read(&line) else { continue };
            let method = message.method.clone().unwrap_or_default();
            if method == CANCELLED {
                let id = message.params().raw("requestId").and_then(Id::read);
                if let Some(post) = id.and_then(|id| open.remove(&id)) {
                    post.abort();
                }
                // Without a handshake, closing the request's stream is the cancellation.
                if self.session.lock().is_empty() {
                    continue;
                }
            }
            let id = message.asks().cloned();
            let request = self
                .request(Method::POST)
                .headers(headers::mirrored(&message, schema.as_deref()))
                .headers(headers::trace_context(&message))
                .header(CONTENT_TYPE, "application/json")
                .header(ACCEPT, "application/json, text/event-stream")
                .body(line);
            let asked = Asked { id: id.clone(), is_handshake: method == "initialize" };
            let post = Arc::clone(&self).post(request, asked);
            if method == "notifications/initialized" {
                // No request may overtake the end of the handshake.
                let _ = timeout(CONNECT_TIMEOUT, post).await;
                listener.abort_all();
                listener.spawn(Arc::clone(&self).listen());
            } else {
                let post = posts.spawn(post);
                open.extend(id.map(|id| (id, post)));
            }
        }
        ends.haste.within(PATIENCE, posts.join_all()).await;
        if self.has_session() {
            let _ = self.request(Method::DELETE).timeout(PATIENCE).send().await;
        }
    }

    fn request(&self, method: Method) -> RequestBuilder {
        self.client.request(method, self.url.clone()).headers(self.session.lock().clone())
    }

    fn has_session(&self) -> bool {
        self.session.lock().contains_key(SESSION)
    }

    async fn post(self: Arc<Self>, request: RequestBuilder, asked: Asked) {
        let Err(loss) = self.exchange(request, &asked).await else { return };
        match asked.id {
            Some(id) => self.emit(Event::Lost(id, loss)).await,
            None => warn!("{}", loss.reason),
        }
    }

    async fn exchange(&self, request: RequestBuilder, asked: &Asked) -> Result<(), Loss> {
        let mut response = request.send().await.map_err(|error| Loss {
            may_have_run: !error.is_connect() && !error.is_builder(),
            reason: describe(error),
        })?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && self.session.lock().remove(SESSION).is_some() {
            let reason = "the server has ended the session; connect again";
            if let Some(id) = &asked.id {
                self.emit(Event::Lost(id.clone(), Loss::unsent(reason))).await;
            }
            self.emit(Event::Closed(reason.to_owned())).await;
            return Ok(());
        }
        if let Some(session) = response.headers().get(SESSION).filter(|_| asked.is_handshake) {
            self.session.lock().insert(SESSION, session.clone());
        }
        if is_stream(&response) {
            return self.follow(response, asked).await;
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
                return Err(Loss::unanswered(oversized("the server's reply")));
            }
            body.extend_from_slice(&chunk);
        }
        // Any other body is an error page, which may quote the request's credentials.
        if self.is_reply(&body, asked) {
            self.emit(frame(body)).await;
        } else if asked.id.is_some() || !status.is_success() {
            let class = idem_agent::classify::http_status(status.as_u16());
            return Err(Loss {
                reason: format!("the server answered HTTP {status}, with no JSON-RPC reply"),
                may_have_run: matches!(class, None | Some(Class::Unknown)),
            });
        }
        Ok(())
    }

    /// Reads a request's stream up to its reply, and resumes it if the server numbers its events.
    async fn follow(&self, mut response: Response, asked: &Asked) -> Result<(), Loss> {
        let mut stream = Stream::new();
        while !self.relay(response, &mut stream, asked).await? && asked.id.is_some() {
            let ended = || Loss::unanswered("the server's stream ended before its reply");
            stream.decoder.last_event_id().ok_or_else(ended)?;
            sleep(stream.retry).await;
            response = self.reopen(&mut stream).await.ok().filter(is_stream).ok_or_else(ended)?;
        }
        Ok(())
    }

    /// Keeps open the stream on which the server speaks unasked, if it offers one.
    async fn listen(self: Arc<Self>) {
        let (mut stream, unasked) = (Stream::new(), Asked { id: None, is_handshake: false });
        loop {
            match self.reopen(&mut stream).await {
                Ok(response) if is_stream(&response) => {
                    if let Err(loss) = self.relay(response, &mut stream, &unasked).await {
                        warn!("{}", loss.reason);
                        stream = Stream::new();
                    }
                }
                Ok(response) if !response.status().is_server_error() => return,
                _ => {}
            }
            sleep(stream.retry).await;
        }
    }

    async fn reopen(&self, stream: &mut Stream) -> reqwest::Result<Response> {
        stream.decoder.reconnect();
        let mut request = self.request(Method::GET).header(ACCEPT, EVENT_STREAM);
        if let Some(last) = stream.decoder.last_event_id() {
            request = request.header("last-event-id", &**last);
        }
        request.send().await
    }

    /// Passes on events until the reply or the end of the body, and says whether the reply came.
    async fn relay(
        &self,
        mut response: Response,
        stream: &mut Stream,
        asked: &Asked,
    ) -> Result<bool, Loss> {
        while let Ok(Some(mut chunk)) = response.chunk().await {
            while let Some(event) = stream.decoder.next(&mut chunk) {
                match event.map_err(|_| Loss::unanswered(oversized("the server's event")))? {
                    SseEvent::Retry(millis) => {
                        stream.retry = Duration::from_millis(millis.max(100).into());
                    }
                    SseEvent::Message(event) if event.data.trim().is_empty() => {}
                    SseEvent::Message(event) => {
                        let is_reply = self.is_reply(event.data.as_bytes(), asked);
                        self.emit(frame(event.data.into_bytes())).await;
                        if is_reply {
                            return Ok(true);
                        }
                    }
                }
            }
        }
        Ok(false)
    }

    /// Also notes the protocol version that a handshake's reply settles on.
    fn is_reply(&self, body: &[u8], asked: &Asked) -> bool {
        let Ok(message) = Message::read(body) else { return false };
        let is_reply =
            asked.id.is_some() && message.is_protocol() && message.answers() == asked.id.as_ref();
        if is_reply
            && asked.is_handshake
            && let Some(version) = message.members.object("result").get::<String>("protocolVersion")
        {
            headers::insert(&mut self.session.lock(), VERSION, &version);
        }
        is_reply
    }

    async fn emit(&self, event: Event) {
        let _ = self.events.send(event).await;
    }
}

impl Stream {
    fn new() -> Self {
        let limit = NonZeroUsize::new(MAX_MESSAGE_BYTES).unwrap_or(NonZeroUsize::MAX);
        Self { decoder: SseDecoder::with_limit(limit), retry: Duration::from_secs(1) }
    }
}

fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// In JSON a raw line break can only be layout.
fn frame(mut json: Vec<u8>) -> Event {
    json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    Event::Frame(Frame::Line(json))
}

fn broken(error: reqwest::Error) -> Loss {
    Loss::unanswered(describe(error))
}

/// The error and its root cause, without the URL, which may hold a token.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    match std::iter::successors(error.source(), |cause| (*cause).source()).last() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
