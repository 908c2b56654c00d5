//! One guarded route: rmcp's types on the outside, the guard's raw JSON on the inside.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use idem_core::Outcome;
use idem_core::adapter::{self, Policy, Probation, Provisional};
use rmcp::ErrorData;
use rmcp::handler::server::tool::{ToolCallContext, ToolRoute};
use rmcp::model::{CallToolResponse, ErrorCode, ServerResult};
use serde_json::value::{RawValue, to_raw_value};

use super::peers::Session;
use crate::config::Contract;
use crate::guard::{
    Answer, Call, Guard, Outgoing, PASS, Request, Response, Shape, refusal, relabel, replay,
    settle_provisional, with_evidence,
};

/// How rmcp words its refusal of arguments that do not fit `Parameters`, ahead of the tool.
const UNDECODED: &str = "failed to deserialize parameters:";

/// How a call goes on once it is open.
enum Opened {
    Write(Box<Call>),
    /// The policy is that of its provisional claim.
    Idempotent(Policy),
}

type Returned = Result<CallToolResponse, ErrorData>;

pub(super) struct Guarded<S> {
    pub(super) guard: Guard,
    pub(super) contract: Contract,
    /// The tool is declared to have `#[idempotent]`.
    pub(super) has_own_guard: bool,
    pub(super) probation: Probation,
    pub(super) inner: ToolRoute<S>,
    /// The tool that its `verify` names.
    pub(super) reader: Option<ToolRoute<S>>,
}

impl<S: Send + Sync + 'static> Guarded<S> {
    pub(super) async fn call(self: Arc<Self>, mut context: ToolCallContext<'_, S>) -> Returned {
        let id = context.request_context.id.to_string();
        let own = context
            .arguments
            .as_mut()
            .filter(|_| self.has_own_guard && !self.contract.has_own_passes());
        let pass = own.and_then(|all| all.remove(PASS)?.as_str().map(str::to_owned));
        let arguments = to_raw_value(&context.arguments).map_err(internal)?;
        let meta = to_raw_value(&context.request_context.meta).map_err(internal)?;
        let state = to_raw_value(&context.request_state).map_err(internal)?;
        let responses = to_raw_value(&context.input_responses).map_err(internal)?;
        let [arguments_json, meta, state, responses] =
            [&arguments, &meta, &state, &responses].map(|it| Some(&**it));
        let request = Request { id: &id, arguments: arguments_json, meta, state, responses };
        let opened = if self.has_own_guard {
            let opened = self.guard.open_for_idempotent(&self.contract, request, pass);
            opened.map(|(delivery, policy)| (delivery, Opened::Idempotent(policy)))
        } else {
            self.guard
                .open(&self.contract, request)
                .map(|call| (call.delivery(), Opened::Write(Box::new(call))))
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
                Opened::Write(call) => self.run(*call, context).await,
                Opened::Idempotent(policy) => {
                    let id = idem_core::text::excerpt(&id, 200);
                    let returned = delivery
                        .step()
                        .call(&id, self.run_idempotent(&arguments, policy, context))
                        .await;
                    let told =
                        with_evidence(raw(&returned)?, &self.contract, (&delivery, &id)).await;
                    unless_changed(returned, told)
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
        let (service, request) = (context.service, context.request_context.clone());
        let session = Session { service, request, reader: self.reader.as_ref() };
        let send = async |outgoing| {
            if let Err(error) = apply(outgoing, &mut context) {
                return Answer::NotSent(error.to_string());
            }
            let work = AssertUnwindSafe(async { (self.inner.call)(context).await });
            let Ok(returned) = work.catch_unwind().await else {
                return Answer::Lost("the tool panicked".to_owned());
            };
            answer(original.insert(returned))
        };
        // A task's result does not pass through the router, so dropping it leaves doubt.
        let response = call.run(&session, send).await.response;

        let tool = self.contract.tool();
        if delivery.step().receipts().iter().any(|receipt| receipt.tool == tool) {
            tracing::warn!(target: "idem", tool, "guarded twice; name it in `RouterGuard::idempotent`");
        }
        match original {
            Some(returned) => unless_changed(returned, response),
            None => typed(response),
        }
    }

    async fn run_idempotent(
        &self,
        arguments: &RawValue,
        policy: Policy,
        context: ToolCallContext<'_, S>,
    ) -> Returned {
        let tool = self.guard.recorded_name(self.contract.tool());
        let work = adapter::with_receipts(async { (self.inner.call)(context).await });

        match self.probation.run::<Box<RawValue>, _>((&tool, arguments), policy, work).await {
            Provisional::Guarded((returned, receipts)) => match receipts.last() {
                Some(receipt) if receipt.outcome != Outcome::Ran || receipt.recovered.is_some() => {
                    relabel(&raw(&returned)?, receipt).map_or(returned, typed)
                }
                _ => returned,
            },
            Provisional::Unguarded((returned, _), stand_in) => {
                if is_success(&returned) {
                    self.probation.warn(&tool);
                }
                let response = settle_provisional(stand_in, answer(&returned)).await;
                unless_changed(returned, response)
            }
            Provisional::Replay(stored, receipt) => typed(replay(&stored, &receipt)),
            Provisional::Refuse(error, receipt) => typed(refusal(&error, receipt.as_ref())),
        }
    }
}

pub(super) fn answer(returned: &Returned) -> Answer {
    let is_undecoded =
        |it: &ErrorData| it.code == ErrorCode::INVALID_PARAMS && it.message.starts_with(UNDECODED);
    match raw(returned) {
        Ok(Response::Result(result)) => Answer::Result(result),
        Ok(Response::Error(error)) if returned.as_ref().is_err_and(is_undecoded) => {
            Answer::Refused(error)
        }
        Ok(Response::Error(error)) => Answer::Error(error),
        Err(error) => Answer::Lost(error.message.into_owned()),
    }
}

/// What the tool `returned`, as it is, unless the guard has another `response`.
fn unless_changed(returned: Returned, response: Response) -> Returned {
    if raw(&returned).is_ok_and(|own| text(&own) == text(&response)) {
        returned
    } else {
        typed(response)
    }
}

fn is_success(returned: &Returned) -> bool {
    matches!(returned, Ok(CallToolResponse::Complete(result)) if result.is_error != Some(true))
}

fn apply<S>(outgoing: Outgoing, context: &mut ToolCallContext<'_, S>) -> serde_json::Result<()> {
    if let Some(arguments) = outgoing.arguments {
        context.arguments = serde_json::from_str(arguments.get())?;
    }
    if outgoing.drops_input {
        (context.request_state, context.input_responses) = (None, None);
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
        Response::Result(result) if Shape::of(&result) == Shape::InputRequired => {
            serde_json::from_str(result.get())
                .map(CallToolResponse::InputRequired)
                .map_err(internal)
        }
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
