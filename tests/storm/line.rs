//! A worker's connection to the outside: a line of JSON each way, on loopback.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use idem::{Checkpoint, KeyId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::task::Intent;

/// Each variant says what its reply is.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A [`Delivery`].
    Receive,
    /// Nothing. The task may be resumed from here.
    Save(Delivery),
    /// A receipt, unless the request came too late.
    Perform(Order),
    /// The receipt of whatever runs up to `run` did under this key.
    LookUp { provider_key: String, run: u32 },
    /// Nothing. The intent with this name is about to be approved.
    Approve(String),
    /// Nothing. idem has returned this to a step.
    Returned(Delivery, String),
    /// Nothing. idem has returned this to a parent, for the part that is named.
    PartReturned(String, String),
    /// Nothing. idem has returned a value, and warned that it is not recorded yet.
    Unrecorded,
}

/// A task, and where to start in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub task: usize,
    pub step: usize,
    pub checkpoint: Option<Checkpoint>,
    pub stamps: Vec<String>,
}

impl Delivery {
    pub fn from_the_top(task: usize) -> Self {
        Self { task, step: 0, checkpoint: None, stamps: Vec::new() }
    }
}

/// What a tool asks of the provider.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub intent: Intent,
    pub provider_key: String,
    /// The record, and the run of it that is asking.
    pub key: KeyId,
    pub run: u32,
}

pub struct Line(BufReader<TcpStream>);

impl Line {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub async fn connect(address: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect(address).await?)
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        self.send(request).await?;
        self.receive().await.context("the outside has hung up")
    }

    pub async fn send(&mut self, message: impl Serialize) -> Result<()> {
        let line = serde_json::to_string(&message)? + "\n";
        Ok(self.0.write_all(line.as_bytes()).await?)
    }

    /// `None` once the other end has gone.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.ok()?;
        Some(serde_json::from_str(line.strip_suffix('\n')?).unwrap())
    }
}
