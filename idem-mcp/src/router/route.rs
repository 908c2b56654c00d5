//! One guarded route: rmcp's types on the outside, the guard's raw JSON on the inside.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use idem_core::Outcome;
use idem_core::adapter::{self, Probation, Provisional};
use rmcp::ErrorData;
use rmcp::handler::server::tool::{ToolCallContext, ToolRoute};
use rmcp::model::{CallToolResponse, ServerResult};
use serde_json::value::{RawValue, to_raw_value};

use crate::config::Contract;
use crate::guard::{
    Answer, Call, Guard, Outgoing, Request, Response, refusal, relabel, replay, settle_provisional,
};

type Returned = Result<CallToolResponse, ErrorData>;

pub(super) struct Guarded<S> {
    pub(super) guard: Guard,
    pub(super) contract: Contract,
    /// The tool is declared to have `#[idempotent]`.
    pub(super) has_own_guard: bool,
    pub(super) probation: Probation,
    pub(super) inner: ToolRoute<S>,
}

impl<S: Send + Sync + 'static> Guarded<S> {
    pub(super) async fn call(self: Arc<Self>, mut context: ToolCallContext<'_, S>) -> Returned {
        let id = context.request_context.id.to_string();
        let arguments = to_raw_value(&context.arguments).map_err(internal)?;
        let meta = to_raw_value(&context.request_context.meta).map_err(internal)?;
        let request = Request { id: &id, arguments: Some(&arguments), meta: Some(&meta) };
        let opened = if self.has_own_guard {
            self.guard.open_for_idempotent(request).map(|delivery| (delivery, None))
        } else {
            self.guard.open(&self.contract, request).map(|call| (call.delivery(), Some(call)))
        };
        let (delivery, call) = match opened {
            Ok(opened) => opened,
            Err(refusal) => return typed(refusal),
        };

        // The tool gets a token of its own, which the client's cancellation does not reach.
        let clients = std::mem::take(&mut context.request_context.ct);
        let tools = context.request_context.ct.clone();
        let _cancels_at_the_end = tools.clone().drop_guard();
        let peer = context.request_context.peer.clone();
        let work = pin!(async {
            match call {
                Some(call) => self.run(call, context).await,
                None => {
                    let work = self.run_idempotent(&arguments, context);
                    delivery.step().call(idem_core::text::excerpt(&id, 200), work).await
                }
            }
        });
        let returned = match select(pin!(clients.cancelled()), work).await {
            Either::Right((returned, _)) => returned,
            Either::Left(((), work)) => {
                delivery.cancelled();
                if self.contract.asks_for_cancellation() {
                    tools.cancel();
                }
                work.await
            }
        };
        let is_a_task = matches!(returned, Ok(CallToolResponse::Task(_)));
        if !clients.is_cancelled() && !peer.is_transport_closed() && !is_a_task {
            delivery.delivered();
        }
        returned
    }

    async fn run(&self, call: Call, mut context: ToolCallContext<'_, S>) -> Returned {
        let (delivery, mut original) = (call.delivery(), None);
        let send = async |outgoing| {
            if let Err(error) = apply(outgoing, &mut context) {
                return Answer::NotSent(error.to_string());
            }
            let work = AssertUnwindSafe(async { (self.inner.call)(context).await });
            let Ok(returned) = work.catch_unwind().await else {
                return Answer::Lost("the tool panicked".to_owned());
            };
            match raw(&returned) {
                Ok(response) => answer(&original.insert((response, returned)).0),
                Err(error) => Answer::Lost(error.message.into_owned()),
            }
        };
        // A task's result does not pass through the router, so dropping it leaves doubt.
        let response = call.run(send).await.response;

        let tool = self.contract.tool();
        if delivery.step().receipts().iter().any(|receipt| receipt.tool == tool) {
            tracing::warn!(target: "idem", tool, "guarded twice; name it in `RouterGuard::idempotent`");
        }
        match original {
            Some((as_sent, returned)) if text(&as_sent) == text(&response) => returned,
            _ => typed(response),
        }
    }

    async fn run_idempotent(
        &self,
        arguments: &RawValue,
        context: ToolCallContext<'_, S>,
    ) -> Returned {
        let tool = self.guard.recorded_name(self.contract.tool());
        let work = adapter::with_receipts(async { (self.inner.call)(context).await });
        let policy = self.guard.policy(&self.contract);
        match self.probation.run::<Box<RawValue>, _>((&tool, arguments), policy, work).await {
            Provisional::Guarded((returned, receipts)) => match receipts.last() {
                Some(receipt) if receipt.outcome != Outcome::Ran => {
                    relabel(&raw(&returned)?, receipt).map_or(returned, typed)
                }
                _ => returned,
            },
            Provisional::Unguarded((returned, _), stand_in) => {
                if is_success(&returned) {
                    self.probation.warn(&tool);
                }
                let as_sent = raw(&returned)?;
                let response = settle_provisional(stand_in, answer(&as_sent)).await;
                if text(&as_sent) == text(&response) { returned } else { typed(response) }
            }
            Provisional::Replay(stored, receipt) => typed(replay(&stored, &receipt)),
            Provisional::Refuse(error, receipt) => typed(refusal(&error, receipt.as_ref())),
        }
    }
}

fn answer(response: &Response) -> Answer {
    match response {
        Response::Result(result) => Answer::Result(result.clone()),
        Response::Error(error) => Answer::Error(error.clone()),
    }
}

fn is_success(returned: &Returned) -> bool {
    matches!(returned, Ok(CallToolResponse::Complete(result)) if result.is_error != Some(true))
}

fn apply<S>(outgoing: Outgoing, context: &mut ToolCallContext<'_, S>) -> serde_json::Result<()> {
    if let Some(arguments) = outgoing.arguments {
        context.arguments = serde_json::from_str(arguments.get())?;
    }
    if let Some(meta) = outgoing.meta {
        context.request_context.meta = serde_json::from_str(meta.get())?;
    }
    Ok(())
}

fn raw(returned: &Returned) -> Result<Response, ErrorData> {
    match returned {
        Ok(response) => to_raw_value(&ServerResult::from(response.clone())).map(Response::Result),
        Err(error) => to_raw_value(error).map(Response::Error),
    }
    .map_err(internal)
}

fn typed(response: Response) -> Returned {
    match response {
        Response::Result(result) => {
            serde_json::from_str(result.get()).map(CallToolResponse::Complete).map_err(internal)
        }
        Response::Error(error) => Err(serde_json::from_str(error.get()).unwrap_or_else(internal)),
    }
}

fn text((Response::Result(json) | Response::Error(json)): &Response) -> &str {
    RawValue::get(json)
}

fn internal(error: serde_json::Error) -> ErrorData {
    ErrorData::internal_error(format!("idem could not convert a message for rmcp: {error}"), None)
}
