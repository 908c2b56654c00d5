//! One attempt's dealings with the plot's host.

mod attribute;
mod builder;
mod http;
pub mod toolbox;

use std::sync::Arc;

use idem::{Ledger, Record, Step, Turn};
use idem_core::detached::Recalled;
use serde_json::{Value, json};

use super::errand::Errand;
use super::model::Wording;
use super::plot::{Act, Currency, Release};
use super::stage::Stage;
use crate::host::{Host, Memory};
use crate::http_client::Client;
use crate::provider::ToolError;

const CALL_ID: &str = "call";
const CURRENCY: &str = "EUR";

pub struct Reply {
    pub result: Result<usize, ToolError>,
    /// The call's record, if the ledger has heard how it ended.
    pub record: Option<Arc<Record>>,
}

pub struct Session {
    release: Release,
    line: Line,
}

enum Line {
    InProcess { turn: Turn, step: Option<Step> },
    Http { client: Box<Client>, unread: Box<Recalled> },
}

impl Session {
    pub fn open(
        stage: &Stage,
        ledger: Ledger,
        turn: usize,
        memory: Memory,
        release: Release,
    ) -> Self {
        let turn = format!("turn-{turn}");
        let line = match stage.plot.host {
            Host::Http => {
                let client = Box::new(Client::new(&stage.world, ledger, &turn, memory));
                Line::Http { client, unread: Box::default() }
            }
            _ => Line::InProcess { turn: memory.resume(&ledger, &turn), step: None },
        };
        Self { release, line }
    }

    /// Makes a step of one call. The caller may drop the future.
    pub async fn call(&mut self, errand: &Arc<Errand>, act: Act, wording: Wording) -> Reply {
        let (plot, release) = (&errand.stage.plot, self.release);
        let step = match &mut self.line {
            Line::InProcess { turn, step } => step.insert(turn.step()),
            Line::Http { client, unread } => {
                let ended = Box::pin(http::call(client, errand, release, act, wording)).await;
                **unread = ended.news;
                return Reply {
                    result: ended.result,
                    record: ended.receipt.and_then(|it| it.record),
                };
            }
        };
        if plot.host == Host::Toolbox {
            return Box::pin(toolbox::call(step, errand, release, act, wording)).await;
        }
        let call = async {
            // One process cannot have two functions of one name, so the builder plays the old one.
            match plot.host == Host::Macro && release == plot.release {
                true => Box::pin(attribute::call(errand, act, wording)).await,
                false => Box::pin(builder::call(errand, release, act, wording)).await,
            }
        };
        let (result, receipt) = step.call(CALL_ID, idem::with_receipt(call)).await;
        Reply { result, record: receipt.and_then(|it| it.record) }
    }

    /// The model has read the last reply.
    pub async fn acknowledge(&mut self) {
        match &mut self.line {
            Line::InProcess { step, .. } => step.iter().for_each(Step::acknowledge),
            Line::Http { client, unread } => client.acknowledge(vec![std::mem::take(unread)]).await,
        }
    }

    pub fn memory(&self) -> Memory {
        match &self.line {
            Line::InProcess { turn, .. } => Memory::of(turn),
            Line::Http { client, .. } => Memory::Seen(client.seen.clone()),
        }
    }
}

/// The arguments of a call to `release`.
fn as_json(wording: &Wording, release: Release) -> Value {
    let mut arguments = json!(wording);
    if release.currency != Currency::Absent {
        arguments["currency"] = json!(CURRENCY);
    }
    arguments
}
