//! Fakes, on loopback, of all that the handler talks to: a payment service, a transcript store and a model.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use reqwest::Client;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// A client of the fakes.
#[derive(Clone)]
pub struct Services {
    pub http: Client,
    pub url: String,
}

#[derive(Default)]
struct Stored {
    charges: Vec<Value>,
    transcripts: HashMap<String, Value>,
}

type Shared = State<Arc<Mutex<Stored>>>;

impl Services {
    pub fn at(url: String) -> Result<Self> {
        Ok(Self { http: Client::builder().no_proxy().tls_certs_only([]).build()?, url })
    }

    pub async fn start(routes: Router) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self::at(url)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let response = self.http.get(format!("{}/{path}", self.url)).send().await?;
        Ok(response.error_for_status()?.json().await?)
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> Result<Value> {
        let response = self.http.post(format!("{}/{path}", self.url)).json(body).send().await?;
        Ok(response.error_for_status()?.json().await?)
    }
}

pub fn routes() -> Router {
    let list = async |State(stored): Shared| Json(stored.lock().unwrap().charges.clone());
    let load = async |State(stored): Shared, Path(id): Path<String>| {
        Json(stored.lock().unwrap().transcripts.get(&id).cloned().unwrap_or(json!({})))
    };
    let save = async |State(stored): Shared, Path(id): Path<String>, Json(transcript)| {
        Json(stored.lock().unwrap().transcripts.insert(id, transcript).is_some())
    };
    Router::new()
        .route("/charges", get(list).post(charge))
        .route("/transcripts/{id}", get(load).post(save))
        .with_state(Arc::default())
}

/// Each request is a charge.
async fn charge(State(stored): Shared, Json(mut charge): Json<Value>) -> Json<Value> {
    let charges = &mut stored.lock().unwrap().charges;
    charge["receipt"] = json!(format!("ch_{}", charges.len() + 1));
    charges.push(charge.clone());
    Json(charge)
}
