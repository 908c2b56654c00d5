//! A stateless agent: each request rebuilds it from a stored transcript, and can be retried without
//! charging twice. `handler.rs` is the part to copy.
//!
//! ```sh
//! cargo run --example agent   # a save fails after a charge, and a scripted model rewords its retry
//! cargo run --example agent -- --base-url https://api.openai.com/v1 --model MODEL "Charge c1 \$40"
//! ```
//!
//! Either way the payments are fake.

mod handler;
#[cfg(test)]
mod kills;
mod model;
mod scripted_model;
mod services;
mod tools;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use clap::Parser;
use serde_json::Value;

use handler::{Handler, Request};
use model::Model;
use services::Services;

/// Runs a billing agent, on a scripted model or any OpenAI-compatible endpoint.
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
    let fakes = services::routes().merge(scripted_model::routes(&["March rent", "Rent for March"]));
    let services = Services::start(fakes.layer(from_fn(fail_the_first_save))).await?;
    let (mut model, mut texts) = (scripted(&services), vec![cli.prompt]);
    if let Some((base_url, name)) = cli.base_url.zip(cli.model) {
        let http = reqwest::Client::builder().read_timeout(Duration::from_secs(120)).build()?;
        model = Model { http, base_url, name, key: std::env::var("OPENAI_API_KEY").ok() };
    } else {
        texts.push("Do the same again.".to_owned());
    }

    let ledger = idem::open("memory:")?; // or "ledger.db", to survive a crash
    let handler = Handler { toolbox: tools::toolbox(&ledger, &services)?, model, services };
    for (text, number) in texts.iter().zip(1..) {
        let message_id = format!("message-{number}");
        let request =
            Request { conversation: "conversation-42".into(), message_id, text: text.clone() };
        println!("user:   {text}");
        if let Err(error) = handler.handle(&request).await {
            println!("== The request failed, and the client sends it again: {error}");
            handler.handle(&request).await?;
        }
    }

    let charges = handler.services.get::<Vec<Value>>("charges").await?.len();
    println!("Charges at the payment service: {charges}");
    ensure!(texts.len() == 1 || charges == 2, "there should have been one charge for each message");
    Ok(())
}

fn scripted(Services { http, url }: &Services) -> Model {
    Model { http: http.clone(), base_url: url.clone(), name: "scripted".into(), key: None }
}

async fn fail_the_first_save(request: axum::extract::Request, next: Next) -> Response {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let is_save =
        request.method() == Method::POST && request.uri().path().starts_with("/transcripts");
    if is_save && !HAS_FAILED.swap(true, Ordering::SeqCst) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    next.run(request).await
}
