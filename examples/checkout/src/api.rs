//! An ordinary client for the shop. It knows nothing of idem.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::wire::{self, Book, Created, Refusal, Reply, Request};

const TIMEOUT: Duration = Duration::from_secs(30);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to the shop: {0}")]
    Connect(io::Error),
    #[error("no reply from the shop: {0}")]
    NoReply(io::Error),
    #[error("the shop refused: {0}")]
    Refused(Refusal),
}

pub struct Api {
    port: u16,
}

impl Api {
    pub fn on_loopback(port: u16) -> Self {
        Self { port }
    }

    pub async fn create_order(&self, order: &str, cents: u64) -> Result<Created> {
        self.create(Book::Orders, None, json!({"reference": order, "cents": cents})).await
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
        self.create(Book::Charges, idempotency_key, charge).await
    }

    pub async fn send_email(
        &self,
        to: &str,
        order: &str,
        body: &str,
        message_id: Option<&str>,
    ) -> Result<Created> {
        let email = json!({"reference": message_id, "to": to, "order": order, "body": body});
        self.create(Book::Emails, None, email).await
    }

    pub async fn send_text(&self, to: &str, order: &str, body: &str) -> Result<Created> {
        self.create(Book::Texts, None, json!({"to": to, "order": order, "body": body})).await
    }

    pub async fn find_order(&self, order: &str) -> Result<Option<Created>> {
        self.find(Book::Orders, order).await
    }

    pub async fn find_email(&self, message_id: &str) -> Result<Option<Created>> {
        self.find(Book::Emails, message_id).await
    }

    async fn create(&self, book: Book, key: Option<&str>, fields: Value) -> Result<Created> {
        self.send(Request::Create { book, idempotency_key: key.map(str::to_owned), fields }).await
    }

    async fn find(&self, book: Book, reference: &str) -> Result<Option<Created>> {
        match self.send(Request::Find { book, reference: reference.to_owned() }).await {
            Err(Error::Refused(Refusal::NotFound)) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn send(&self, request: Request) -> Result<Created> {
        let address = (Ipv4Addr::LOCALHOST, self.port);
        let mut stream = TcpStream::connect(address).await.map_err(Error::Connect)?;
        let exchange = tokio::time::timeout(TIMEOUT, async {
            wire::write(&mut stream, &request).await?;
            wire::read::<Reply>(&mut stream).await
        });
        let reply = exchange.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        reply.map_err(Error::NoReply)?.map_err(Error::Refused)
    }
}
