//! A host in the agent's own process, which has turns, steps and checkpoints.

use std::sync::Arc;

use futures_util::future::{LocalBoxFuture, ready};
use idem::{KeyId, Ledger, Step, Turn};

use super::{Answers, Memory, Session};
use crate::answer::Answer;
use crate::errand::Errand;
use crate::model::Request;

pub type Dispatch = for<'a> fn(&'a Step, &'a Arc<Errand>, &'a [Request]) -> Answers<'a>;

pub struct InProcess {
    turn: Turn,
    step: Option<Step>,
    dispatch: Dispatch,
}

impl InProcess {
    pub fn new(ledger: &Ledger, turn: &str, memory: &Memory, dispatch: Dispatch) -> Self {
        Self { turn: memory.resume(ledger, turn), step: None, dispatch }
    }
}

impl Session for InProcess {
    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a> {
        (self.dispatch)(self.step.insert(self.turn.step()), errand, requests)
    }

    fn acknowledge(&mut self) -> LocalBoxFuture<'_, ()> {
        self.step.iter().for_each(Step::acknowledge);
        Box::pin(ready(()))
    }

    fn release(&mut self, key: KeyId) {
        self.turn.release(key);
    }

    fn memory(&self) -> Memory {
        Memory::of(&self.turn)
    }
}

/// Makes one call in `step`, under `again` if the request has a label.
pub async fn in_step(
    step: &Step,
    request: &Request,
    call: impl Future<Output = Result<usize, crate::provider::ToolError>>,
) -> Answer {
    let call = idem::with_receipt(call);
    let (result, receipt) = match request.label() {
        Some(label) => step.call(&request.id, idem::again(label, call)).await,
        None => step.call(&request.id, call).await,
    };
    Answer::of(result, receipt.as_ref())
}
