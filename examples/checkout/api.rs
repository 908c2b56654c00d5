//! An ordinary HTTP client for the shop. It knows nothing of idem.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, Result, StatusCode, Url};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The shop's name for something that it made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Created {
    pub id: String,
}

pub struct Api {
    http: Client,
    port: u16,
}

impl Api {
    pub fn on_loopback(port: u16) -> Result<Self> {
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(30))
            .build()?;
        Ok(Self { http, port })
    }

    pub async fn create_order(&self, order: &str, cents: u64) -> Result<Created> {
        send(self.post("orders", &json!({"reference": order, "cents": cents}))).await
    }

    pub async fn charge(
        &self,
        order: &str,
        card_token: &str,
        cents: u64,
        memo: &str,
        idempotency_key: Option<&str>,
    ) -> Result<Created> {
        let charge = json!({"order": order, "card": card_token, "cents": cents, "memo": memo});
        let mut request = self.post("charges", &charge);
        if let Some(key) = idempotency_key {
            request = request.header("idempotency-key", key);
        }
        send(request).await
    }

    pub async fn send_email(
        &self,
        to: &str,
        order: &str,
        body: &str,
        message_id: Option<&str>,
    ) -> Result<Created> {
        let email = json!({"reference": message_id, "to": to, "order": order, "body": body});
        send(self.post("emails", &email)).await
    }

    pub async fn send_text(&self, to: &str, order: &str, body: &str) -> Result<Created> {
        send(self.post("texts", &json!({"to": to, "order": order, "body": body}))).await
    }

    pub async fn find_order(&self, order: &str) -> Result<Option<Created>> {
        self.find("orders", order).await
    }

    pub async fn find_email(&self, message_id: &str) -> Result<Option<Created>> {
        self.find("emails", message_id).await
    }

    async fn find(&self, collection: &str, reference: &str) -> Result<Option<Created>> {
        match send(self.http.get(self.url(&[collection, reference]))).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    fn post(&self, collection: &str, body: &Value) -> RequestBuilder {
        self.http.post(self.url(&[collection])).json(body)
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = Url::parse(&format!("http://127.0.0.1:{}", self.port)).expect("a valid URL");
        url.path_segments_mut().expect("an HTTP URL has a path").extend(path);
        url
    }
}

async fn send(request: RequestBuilder) -> Result<Created> {
    request.send().await?.error_for_status()?.json().await
}
