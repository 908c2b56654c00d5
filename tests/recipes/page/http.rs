use anyhow::{Result, anyhow};
use idem::{Class, agent::classify};

#[derive(Clone)]
pub struct Api {
    pub client: reqwest::Client,
    pub url: String,
}

#[derive(serde::Deserialize)]
pub struct Created {
    pub id: String,
}

/// An error's message is the provider's reply, so that the model can read why.
pub async fn send<T: serde::de::DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T> {
    let reply = request.send().await?;
    match reply.error_for_status_ref().err() {
        Some(error) => Err(anyhow!(error).context(reply.text().await?)),
        None => Ok(reply.json().await?),
    }
}

pub fn sort(error: &anyhow::Error) -> Class {
    error.downcast_ref().map_or(Class::Unknown, classify::reqwest)
}
