//! A host that drives the guard as the proxy does, in front of a server that counts its calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_mcp::guard::{
    Answer, Delivery, Guard, Outgoing, Peers, Reply, Request, Response, Scope, Server,
};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub fn raw(json: impl ToString) -> Box<RawValue> {
    RawValue::from_string(json.to_string()).unwrap()
}

pub fn result(json: impl ToString) -> Answer {
    Answer::Result(raw(json))
}

pub fn ok() -> Answer {
    result(json!({"content": [{"type": "text", "text": "charged"}]}))
}

pub fn error(code: i64) -> Answer {
    Answer::Error(raw(json!({"code": code, "message": "no"})))
}

pub fn lost() -> Answer {
    Answer::Lost("the server exited".to_owned())
}

/// `idem/outcome`, or "untouched" for a result without it, or "error".
pub fn label(response: &Response) -> String {
    let Response::Result(result) = response else { return "error".to_owned() };
    let result: Value = serde_json::from_str(result.get()).unwrap();
    result["_meta"]["idem/outcome"].as_str().unwrap_or("untouched").to_owned()
}

pub fn pass_in(response: &Response) -> Option<String> {
    let result: Value = serde_json::from_str(text(response)).unwrap();
    let pass = result["_meta"]["idem/pass"].as_str()?;
    assert!(result["content"].to_string().contains(pass), "the model is not shown the pass");
    Some(pass.to_owned())
}

/// `arguments`, with the pass that is in `response`.
#[track_caller]
pub fn passing(arguments: &str, response: &Response) -> String {
    let mut arguments: Value = serde_json::from_str(arguments).unwrap();
    arguments["idem_pass"] =
        pass_in(response).unwrap_or_else(|| panic!("no pass in {response:?}")).into();
    arguments.to_string()
}

pub fn failure(message: &str) -> Answer {
    result(json!({"content": [{"type": "text", "text": message}], "isError": true}))
}

pub fn text((Response::Result(json) | Response::Error(json)): &Response) -> &str {
    json.get()
}

#[derive(Clone)]
pub struct Host {
    guard: Guard,
    pub ledger: idem::Ledger,
    meta: Value,
    /// What the server lists for `charge`, besides its name.
    listing: Option<Value>,
    /// What its read tool answers, and what that has been asked.
    pub reader: Arc<Reader>,
    sent: Arc<Mutex<Vec<Outgoing>>>,
    folder: Arc<TempDir>,
}

#[derive(Default)]
pub struct Reader {
    pub result: Mutex<Value>,
    pub asked: Mutex<Vec<Value>>,
    pub takes: Mutex<Duration>,
}

impl Peers for Reader {
    async fn read(&self, tool: &str, arguments: Box<RawValue>) -> Answer {
        self.asked.lock().unwrap().push(json!([tool, arguments]));
        let takes = *self.takes.lock().unwrap();
        tokio::time::sleep(takes).await;
        result(&*self.result.lock().unwrap())
    }

    async fn elicit(&self, _: Value) -> Option<Value> {
        None
    }

    async fn progress(&self, _: Value) {}
}

/// A call that has reached the server, which has not answered yet.
pub struct Slow {
    pub delivery: Delivery,
    answer: oneshot::Sender<Answer>,
    reply: JoinHandle<Reply>,
}

impl Slow {
    pub async fn finish(self, answer: Answer) -> Response {
        self.answer.send(answer).unwrap();
        self.reply.await.unwrap().response
    }
}

impl Host {
    /// `options` are those of the tool `charge`.
    pub fn new(options: &str, turn: Option<&str>) -> Self {
        Self::start(Arc::new(TempDir::new().unwrap()), Arc::default(), "bank", options, turn)
    }

    /// Another host, which shares only the ledger's file and the count of effects.
    pub async fn restart(&self, server: &str, options: &str, turn: Option<&str>) -> Self {
        self.ledger.flush().await;
        Self::start(Arc::clone(&self.folder), Arc::clone(&self.sent), server, options, turn)
    }

    fn start(
        folder: Arc<TempDir>,
        sent: Arc<Mutex<Vec<Outgoing>>>,
        server: &str,
        options: &str,
        turn: Option<&str>,
    ) -> Self {
        let ledger = idem::open(folder.path().join("ledger.db")).unwrap();
        Self::on(ledger, folder, sent, server, options, turn)
    }

    /// Another host on `ledger`, which shares the count of effects.
    pub fn beside(&self, ledger: idem::Ledger, options: &str, turn: Option<&str>) -> Self {
        Self::on(ledger, Arc::clone(&self.folder), Arc::clone(&self.sent), "bank", options, turn)
    }

    fn on(
        ledger: idem::Ledger,
        folder: Arc<TempDir>,
        sent: Arc<Mutex<Vec<Outgoing>>>,
        server: &str,
        options: &str,
        turn: Option<&str>,
    ) -> Self {
        let config = format!("[tools.charge]\n{options}").parse().unwrap();
        let server = Server::named(server).unwrap();
        let scope = Scope {
            server,
            conversation: None,
            turn: turn.map(str::to_owned),
            has_many_users: false,
        };
        let guard = Guard::new(ledger.clone(), config, scope).unwrap();
        Self { guard, ledger, meta: json!({}), listing: None, reader: Arc::default(), sent, folder }
    }

    pub fn with_meta(&self, meta: Value) -> Self {
        Self { meta, ..self.clone() }
    }

    pub fn with_schema(&self, schema: Value) -> Self {
        Self { listing: Some(json!({"name": "charge", "inputSchema": schema})), ..self.clone() }
    }

    pub fn effects(&self) -> usize {
        self.sent.lock().unwrap().len()
    }

    /// The changed arguments and `_meta` of each call that reached the server.
    pub fn sent(&self) -> Vec<[Value; 2]> {
        let value = |json: &Option<Box<RawValue>>| serde_json::to_value(json).unwrap();
        let sent = self.sent.lock().unwrap();
        sent.iter().map(|sent| [value(&sent.arguments), value(&sent.meta)]).collect()
    }

    pub fn open(
        &self,
        arguments: &str,
        answer: impl Future<Output = Answer> + Send + 'static,
    ) -> Result<(Delivery, JoinHandle<Reply>), Response> {
        let (arguments, meta) = (raw(arguments), raw(&self.meta));
        let request = Request {
            id: "1",
            arguments: Some(&arguments),
            meta: Some(&meta),
            ..Request::default()
        };
        let config = self.guard.config();
        let listed =
            |tool: &Value| config.contract(&serde_json::from_value(tool.clone()).unwrap()).unwrap();
        let contract = self.listing.as_ref().map_or_else(|| config.unlisted("charge"), listed);
        let (call, reader) = (self.guard.open(&contract, request)?, Arc::clone(&self.reader));
        let (delivery, sent) = (call.delivery(), Arc::clone(&self.sent));
        let send = move |outgoing| {
            sent.lock().unwrap().push(outgoing);
            answer
        };
        let reply = tokio::spawn(async move { call.run(&*reader, send).await });
        Ok((delivery, reply))
    }

    /// Makes a call, and reports nothing about its reply.
    pub async fn undelivered(&self, arguments: &str, answer: Answer) -> (Delivery, Reply) {
        let (delivery, reply) = self.open(arguments, async { answer }).unwrap();
        (delivery, reply.await.unwrap())
    }

    /// Makes a call, and delivers its reply.
    pub async fn respond(&self, arguments: &str, answer: Answer) -> Response {
        let (delivery, reply) = self.undelivered(arguments, answer).await;
        delivery.delivered();
        reply.response
    }

    /// The label of a delivered call, which succeeds if it runs.
    pub async fn call(&self, arguments: &str) -> String {
        label(&self.respond(arguments, ok()).await)
    }

    /// The label of a call that is held, and then made with its pass.
    pub async fn insist(&self, arguments: &str) -> String {
        let hold = self.respond(arguments, ok()).await;
        assert_eq!(label(&hold), "held");
        self.call(&passing(arguments, &hold)).await
    }

    pub async fn slow(&self, arguments: &str) -> Slow {
        let ((arrived, arrival), (answer, answered)) = (oneshot::channel(), oneshot::channel());
        let server = async {
            arrived.send(()).unwrap();
            answered.await.unwrap()
        };
        let (delivery, reply) = self.open(arguments, server).unwrap();
        arrival.await.expect("the call reaches the server");
        Slow { delivery, answer, reply }
    }
}
