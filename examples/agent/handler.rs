//! The request handler. It keeps nothing between requests, and may die between any two statements.

use anyhow::{Result, bail};
use idem::agent::{Toolbox, without_stamps};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Model, printable};
use crate::services::Services;

const MOST_STEPS: u32 = 10;

/// What a client posts. A retry has the same `message_id`.
#[derive(Deserialize, Serialize)]
pub struct Request {
    pub conversation: String,
    pub message_id: String,
    pub text: String,
}

/// All that is stored of a conversation. The stamps are in its messages.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Transcript {
    message_ids: Vec<String>,
    messages: Vec<Value>,
}

pub struct Handler {
    pub toolbox: Toolbox,
    pub model: Model,
    pub services: Services,
}

impl Handler {
    pub async fn handle(&self, Request { conversation, message_id, text }: &Request) -> Result<()> {
        let path = format!("transcripts/{conversation}");
        let mut transcript: Transcript = self.services.get(&path).await?;
        if !transcript.message_ids.contains(message_id) {
            transcript.message_ids.push(message_id.clone());
            transcript.messages.push(json!({"role": "user", "content": text}));
        }
        for _ in 0..MOST_STEPS {
            let messages = &mut transcript.messages;
            if messages.last().is_some_and(|last| last["role"] == "assistant") {
                return Ok(());
            }
            messages.push(self.model.respond(&without_stamps(messages)).await?);
            let results = self.toolbox.reply_to(conversation, message_id, messages).await?;
            for result in &results {
                println!("tool:   {}", printable(result["content"].as_str().unwrap_or_default()));
            }
            messages.extend(results);
            self.services.post(&path, &transcript).await?;
        }
        bail!("the model was still calling tools after {MOST_STEPS} steps")
    }
}
