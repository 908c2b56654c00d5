//! The shop's protocol: a connection carries one request and one reply, each a line of JSON.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Book {
    Orders,
    Declines,
    Charges,
    Emails,
    Texts,
}

impl Book {
    pub const ALL: [Self; 5] =
        [Self::Orders, Self::Declines, Self::Charges, Self::Emails, Self::Texts];

    pub fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Declines => "declines",
            Self::Charges => "charges",
            Self::Emails => "emails",
            Self::Texts => "texts",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Create { book: Book, idempotency_key: Option<String>, fields: Value },
    Find { book: Book, reference: String },
}

pub type Reply = Result<Created, Refusal>;

/// The shop's name for something that it made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Created {
    pub id: String,
}

/// A webhook: a charge whose request got [`Refusal::Internal`] went through after all.
pub struct Charged {
    pub idempotency_key: Option<String>,
    pub charge: Created,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the card is declined")]
    Declined,
    #[error("something went wrong, perhaps after the request took effect")]
    Internal,
    #[error("the request is malformed")]
    Malformed,
    #[error("the key was used with other parameters")]
    KeyReused,
    #[error("nothing has that reference")]
    NotFound,
}

pub async fn write(stream: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}

pub async fn read<T: DeserializeOwned>(stream: &mut TcpStream) -> io::Result<T> {
    let mut line = String::new();
    if BufReader::new(stream).read_line(&mut line).await? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed"));
    }
    Ok(serde_json::from_str(&line)?)
}
