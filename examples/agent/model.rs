//! Asking an OpenAI-compatible endpoint. Standard output stands for the stream to the user's browser.

use std::io::Write;

use anyhow::{Result, bail};
use idem::agent::ToolCall;
use idem::agent::stream::{Assembler, Format};
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};

use crate::tools::definitions;

pub struct Model {
    pub http: Client,
    pub base_url: String,
    pub name: String,
    pub key: Option<String>,
}

impl Model {
    /// Streams one response, and returns its message. One that does not end safely is an error.
    pub async fn respond(&self, messages: &[Value]) -> Result<Value> {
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
        let reply = assembler.finish()?;
        Ok(assistant_message(&reply.text, &reply.all_calls()))
    }
}

fn assistant_message(text: &str, calls: &[ToolCall]) -> Value {
    let call = |call: &ToolCall| json!({"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": call.arguments}});
    let text = Some(text).filter(|text| !text.is_empty());
    let mut message = json!({"role": "assistant", "content": text});
    if !calls.is_empty() {
        message["tool_calls"] = calls.iter().map(call).collect();
    }
    message
}

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ").replace('\n', "\n        ")
}
