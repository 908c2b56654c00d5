//! The HTTP host, through a client that runs the tool itself.

use std::sync::Arc;

use futures_util::future::{LocalBoxFuture, join_all};
use idem::{Class, KeyId, Record, Verdict};
use idem_core::adapter::{Policy, Roles};
use idem_core::detached::Recalled;
use serde_json::value::to_raw_value;

use super::{Answers, Memory, Session};
use crate::answer::Answer;
use crate::errand::Errand;
use crate::http_client::{Client, ClientTool, Declaration, Ended};
use crate::model::{Request, Wording};
use crate::provider::ToolError;
use crate::tool::{DEDUPE_WINDOW, Keying, Tool};

pub struct OverHttp {
    client: Client,
    unread: Vec<Recalled>,
}

impl OverHttp {
    pub fn new(client: Client) -> Self {
        Self { client, unread: Vec::new() }
    }

    async fn make(&self, errand: &Errand, call: &Request, step: &[Request]) -> (Answer, Recalled) {
        let Ended { result, receipt, claimed, news } =
            self.client.make(&declare(errand.tool, call, step), &(errand, call.wording)).await;
        let answer = Answer::of(result, receipt.as_ref());
        let stamp = news.stamp.as_ref().map(ToString::to_string);
        (Answer { record: claimed.or(answer.record), stamp, ..answer }, news)
    }
}

impl Session for OverHttp {
    fn recall(&mut self, stamps: &[String]) {
        self.client.stamps.iter_mut().for_each(|it| *it = stamps.to_vec());
    }

    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a> {
        Box::pin(async move {
            let answers = join_all(requests.iter().map(|it| self.make(errand, it, requests))).await;
            let (answers, unread) = answers.into_iter().unzip();
            self.unread = unread;
            answers
        })
    }

    fn acknowledge(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.client.acknowledge(std::mem::take(&mut self.unread)))
    }

    fn release(&mut self, key: KeyId) {
        self.client.seen.released.insert(key);
    }

    fn memory(&self) -> Memory {
        Memory::Seen(self.client.seen.clone())
    }
}

impl ClientTool for (&Errand, Wording) {
    async fn run(&self, record: &Record) -> Result<usize, ToolError> {
        self.0.run_as(self.1, record.key(), record.provider_key()).await
    }

    async fn verify(&self, record: &Record) -> Result<Verdict<usize>, ToolError> {
        self.0.verify(&record.provider_key()).await
    }

    fn classify(&self, error: &ToolError) -> Class {
        self.0.tool.classify(error)
    }
}

fn declare(tool: Tool, call: &Request, step: &[Request]) -> Declaration {
    let arguments = |call: &Request| to_raw_value(&call.wording).unwrap();
    let (mut roles, mut policy) = (Roles::default(), Policy::default());
    roles.key.extend((tool.keying == Keying::Business).then(|| "order".to_owned()));
    roles.ignore.extend(tool.ignores_memo.then(|| "memo".to_owned()));
    (policy.verify, policy.on_unknown, policy.replan) =
        (tool.verifies, tool.on_unknown, tool.replan);
    policy.provider_dedupes = tool.provider_dedupes.then_some(DEDUPE_WINDOW);
    Declaration {
        call_id: call.id.clone(),
        tool: tool.name(),
        arguments: arguments(call),
        roles,
        once: if let Keying::Once(scope) = tool.keying { Some(scope) } else { None },
        again: call.label(),
        policy,
        step: step.iter().map(|call| (call.id.clone(), arguments(call))).collect(),
        needs_rounds: false,
    }
}
