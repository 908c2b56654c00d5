//! A streaming agent loop that can be retried from the top without charging twice.
//!
//! ```sh
//! cargo run --example agent   # a scripted model drops its stream, then rewords its call
//! cargo run --example agent -- --base-url https://api.openai.com/v1 --model MODEL "Charge c1 \$40"
//! ```
//!
//! Either way the payments are fake. Standard output stands for the stream to the user's browser.

mod scripted_model;

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use idem::agent::stream::{Assembler, Format, Incomplete, Marker, Reason, Reply};
use idem::agent::{Tool, ToolCall, ToolResult, Toolbox};
use idem::{Ledger, Step, Turn};
use reqwest::{Client, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

// A real host takes these from the user's message, so that they are the same on every attempt.
const CONVERSATION: &str = "conversation-42";
const TURN: &str = "message-7";

const ATTEMPTS: u32 = 3;
const MOST_STEPS: u32 = 10;

/// Runs one turn of a billing agent, on a scripted model or any OpenAI-compatible endpoint.
#[derive(Parser)]
#[command(name = "agent")]
struct Cli {
    /// The endpoint, up to /chat/completions. Its key is read from OPENAI_API_KEY
    #[arg(long, requires = "model", value_name = "URL")]
    base_url: Option<String>,

    /// The model's name at that endpoint
    #[arg(long, requires = "base_url")]
    model: Option<String>,

    /// What the user asks for
    #[arg(requires = "base_url", default_value = "Charge customer c1 $40 for March rent.")]
    prompt: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let is_scripted = cli.base_url.is_none();
    let http = Client::builder().read_timeout(Duration::from_secs(120));
    let model = if let Some((base_url, name)) = cli.base_url.zip(cli.model) {
        Model { http: http.build()?, base_url, name, key: std::env::var("OPENAI_API_KEY").ok() }
    } else {
        let base_url = scripted_model::serve().await?;
        let http = http.no_proxy().tls_certs_only([]).build()?;
        Model { http, base_url, name: "scripted".into(), key: None }
    };

    let ledger = idem::open("memory:")?; // or "ledger.db", to survive a crash
    let payments = Payments::default();
    let agent = Agent { toolbox: toolbox(&ledger, &payments)?, ledger, model };
    agent.toolbox.check(definitions())?;
    let answered = agent.answer(&cli.prompt).await;
    agent.ledger.flush().await;

    let charges = payments.list().len();
    println!("Charges at the payment service: {charges}");
    ensure!(!is_scripted || charges == 1, "there should have been exactly one charge");
    answered
}

struct Agent {
    ledger: Ledger,
    toolbox: Toolbox,
    model: Model,
}

impl Agent {
    /// Retries the whole turn, as a queue or a "regenerate" button would.
    async fn answer(&self, prompt: &str) -> Result<()> {
        let mut attempt = 1;
        loop {
            println!("== Attempt {attempt}");
            let turn = self.ledger.turn(CONVERSATION, TURN)?;
            let mut results = Vec::new();
            let Err(error) = self.attempt(&turn, prompt, &mut results).await else {
                print!("\n{}", Marker::finished(&turn, &results));
                return Ok(());
            };
            let reason = error.downcast_ref::<Incomplete>().map(|incomplete| incomplete.reason);
            let reason = reason.unwrap_or(Reason::ProviderError);
            print!("\n{}", Marker::incomplete(&turn, reason, &results));
            let may_pass = error.is::<Incomplete>()
                && matches!(reason, Reason::Dropped | Reason::ProviderError);
            if !may_pass || attempt == ATTEMPTS {
                return Err(error);
            }
            println!("Retrying, because {error}\n");
            tokio::time::sleep(Duration::from_millis(500) * attempt).await;
            attempt += 1;
        }
    }

    /// One go at the turn, from the top: it remembers nothing but what the ledger does.
    async fn attempt(
        &self,
        turn: &Turn,
        prompt: &str,
        results: &mut Vec<ToolResult>,
    ) -> Result<()> {
        let mut request = prompt.to_owned();
        let recap = self.ledger.recap(CONVERSATION, TURN).await?;
        if !recap.is_empty() {
            println!("recap:  {recap}");
            request += &format!("\n\n{recap}");
        }
        let mut messages = vec![json!({"role": "user", "content": request})];

        let mut unread: Option<Step> = None;
        for _ in 0..MOST_STEPS {
            let reply = self.model.respond(&messages).await?;
            // Nothing stores `messages`, so results count as seen only once the model has answered
            // them. From here on an identical call is a new one.
            unread.take().inspect(Step::acknowledge);
            let calls = reply.all_calls();
            if calls.is_empty() {
                return Ok(());
            }
            messages.push(assistant_message(&reply.text, &calls));

            let step = turn.step();
            for (call, result) in calls.iter().zip(self.toolbox.dispatch(&step, &calls).await) {
                show(call, &result);
                messages.push(
                    json!({"role": "tool", "tool_call_id": call.id, "content": result.content()}),
                );
                results.push(result);
            }
            unread = Some(step);
        }
        bail!("the model was still calling tools after {MOST_STEPS} steps")
    }
}

/// Every argument is in the key, so a retry with another description is held. `#[idem(ignore)]` on
/// `description` would make it replay.
#[derive(Clone, Serialize, Deserialize, idem::Args)]
struct Charge {
    customer: String,
    cents: u64,
    description: String,
}

fn toolbox(ledger: &Ledger, payments: &Payments) -> Result<Toolbox> {
    let (writer, reader) = (payments.clone(), payments.clone());
    let charge_card = move |charge| writer.clone().charge(charge);
    let list_charges = move |()| std::future::ready(anyhow::Ok(reader.list()));
    Ok(Toolbox::new(ledger)
        .register(Tool::write("charge_card", charge_card))?
        .register(Tool::read("list_charges", list_charges))?)
}

fn definitions() -> Value {
    json!([
        {"type": "function", "function": {
            "name": "charge_card",
            "description": "Charges a customer's card.",
            "parameters": {
                "type": "object",
                "properties": {
                    "customer": {"type": "string"},
                    "cents": {"type": "integer"},
                    "description": {"type": "string"},
                },
                "required": ["customer", "cents", "description"],
            },
        }},
        {"type": "function", "function": {
            "name": "list_charges",
            "description": "Lists the charges made so far.",
            "parameters": {"type": "object", "properties": {}},
        }},
    ])
}

/// A fake payment service that takes no idempotency key: each request is a charge.
#[derive(Clone, Default)]
struct Payments(Arc<Mutex<Vec<Charge>>>);

impl Payments {
    async fn charge(self, charge: Charge) -> Result<Value> {
        let mut charges = self.0.lock().unwrap();
        charges.push(charge);
        Ok(json!({"receipt": format!("ch_{}", charges.len())}))
    }

    fn list(&self) -> Vec<Charge> {
        self.0.lock().unwrap().clone()
    }
}

struct Model {
    http: Client,
    base_url: String,
    name: String,
    key: Option<String>,
}

impl Model {
    /// Streams one response. One that does not end safely is an [`Incomplete`], and has no calls.
    async fn respond(&self, messages: &[Value]) -> Result<Reply> {
        let url = format!("{}/chat/completions", self.base_url.trim_end_matches('/'));
        let body = json!({"model": self.name, "messages": messages, "tools": definitions(), "stream": true});
        let mut request = self.http.post(url).json(&body);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let mut response = request.send().await?;
        let status = response.status();
        if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
            bail!("the endpoint answered {status}: {:.500}", printable(&response.text().await?));
        }

        let mut assembler = Assembler::new(Format::OpenAiChat);
        let mut label = "model:  ";
        // A transport error just stops the bytes, and the assembler knows if that was too soon.
        while !assembler.has_ended()
            && let Ok(Some(chunk)) = response.chunk().await
        {
            let text = assembler.feed(chunk);
            if !text.is_empty() {
                print!("{}{}", std::mem::take(&mut label), printable(text));
                std::io::stdout().flush()?;
            }
        }
        if label.is_empty() {
            println!();
        }
        Ok(assembler.finish()?)
    }
}

fn assistant_message(text: &str, calls: &[ToolCall]) -> Value {
    let call = |call: &ToolCall| json!({"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": call.arguments}});
    let text = Some(text).filter(|text| !text.is_empty());
    json!({"role": "assistant", "content": text, "tool_calls": calls.iter().map(call).collect::<Vec<_>>()})
}

fn show(call: &ToolCall, result: &ToolResult) {
    println!("call:   {} {}", printable(&call.tool), printable(&call.arguments));
    let outcome = result.result.as_deref().map(|json| json.get()).or(result.error.as_deref());
    println!("status: {:?} {}", result.status, printable(outcome.unwrap_or_default()));
    if let Some(notice) = &result.notice {
        println!("notice: {notice}");
    }
}

/// A model's text must not steer the terminal, or start a line that passes for the marker.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ").replace('\n', "\n        ")
}
