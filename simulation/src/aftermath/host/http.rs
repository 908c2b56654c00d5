//! The HTTP host, through a client that runs the tool itself.

use std::sync::Arc;

use idem::{Class, Record, Verdict};
use idem_core::adapter::{Policy, Roles};
use serde_json::value::to_raw_value;

use super::{CALL_ID, as_json};
use crate::aftermath::errand::{Errand, sort, verify};
use crate::aftermath::model::Wording;
use crate::aftermath::plot::{Act, Release, Topic};
use crate::http_client::{Client, ClientTool, Declaration, Ended};
use crate::provider::ToolError;
use crate::tool::DEDUPE_WINDOW;

pub async fn call(
    client: &Client,
    errand: &Arc<Errand>,
    release: Release,
    act: Act,
    wording: Wording,
) -> Ended {
    let plot = &errand.stage.plot;
    let (mut roles, mut policy) = (Roles::default(), Policy::default());
    roles.key.extend(release.keys.iter().map(|name| (*name).to_owned()));
    roles.ignore.push("note".to_owned());
    (policy.verify, policy.needs_approval) = (plot.verifies, plot.needs_approval());
    policy.provider_dedupes = plot.provider_dedupes.then_some(DEDUPE_WINDOW);
    policy.undoes = plot.undone_by(act).map(str::to_owned);
    let declaration = Declaration {
        call_id: CALL_ID.to_owned(),
        tool: plot.tool(act),
        arguments: to_raw_value(&as_json(&wording, release)).unwrap(),
        roles,
        once: None,
        again: None,
        policy,
        step: Vec::new(),
        needs_rounds: plot.topic == Topic::Seats,
    };
    client.make(&declaration, &(errand, act)).await
}

impl ClientTool for (&Arc<Errand>, Act) {
    /// It sends the record's arguments, which are those that were approved or first sent.
    async fn run(&self, record: &Record) -> Result<usize, ToolError> {
        self.0.run_as(self.1, Wording::of(record), record.provider_key()).await
    }

    async fn verify(&self, record: &Record) -> Result<Verdict<usize>, ToolError> {
        verify(Arc::clone(&self.0.stage), record.provider_key()).await
    }

    fn classify(&self, error: &ToolError) -> Class {
        sort(error)
    }
}
