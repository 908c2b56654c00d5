//! Calls for clients in any language: begin, renew, settle, receipts and recap. The core decides; these
//! routes translate, and keep nothing between requests.

mod answer;
mod request;
mod seen;

use std::sync::{Arc, OnceLock};

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use idem_core::detached::{self, Answer};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::KeyInPath;
use crate::auth::Caller;
use crate::body::Body;
use crate::problem::Problem;
use crate::shares::Share;
use crate::state::AppState;
use answer::{CallAnswer, CallRenewed, CallSettled, TurnRecap};
use request::{BeginCall, RenewCall, SettleCall};
use seen::Receipts;

pub(crate) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(begin_call))
        .routes(routes!(renew_call))
        .routes(routes!(settle_call))
        .routes(routes!(give_receipts))
        .routes(routes!(recap_turn))
}

/// Ask whether a call may run
#[utoipa::path(post, path = "/v1/calls", tag = "calls", request_body = BeginCall, responses(
    (status = 200, description = "What the call gets", body = CallAnswer),
    (status = 409, description = "The claim has had its run; ask again under a new one"),
))]
async fn begin_call(
    State(state): State<AppState>,
    caller: Caller,
    Extension(share): Extension<Share>,
    Body(call): Body<BeginCall>,
) -> Result<Response, Problem> {
    let ledger = caller.ledger.clone();
    // Taken at the first wait, so that waiting requests never keep out one that need not wait.
    let slot = Arc::new(OnceLock::new());
    let may_wait = {
        let slot = Arc::clone(&slot);
        move || share.step_aside() && slot.get_or_init(|| state.waiting_slot(&caller)).is_ok()
    };
    let answer = detached::begin(&ledger, call.request()?, may_wait).await?;
    let answer = match &answer {
        Answer::Run(lease) => CallAnswer::Run(lease.into()),
        Answer::Verify(lease) => CallAnswer::Verify(lease.into()),
        Answer::Spent => return Err(claim_lost("has had its run; ask again under a new claim")),
        Answer::Ended(result, receipt, seen) => {
            match Arc::into_inner(slot).and_then(OnceLock::into_inner) {
                Some(Err(no_slot)) if receipt.error.is_some() => return Err(no_slot),
                _ => CallAnswer::ended(result.as_ref(), receipt, seen)?,
            }
        }
    };
    Ok(Json(answer).into_response())
}

/// Extend a claim to run or to verify
#[utoipa::path(post, path = "/v1/calls/{key}/renew", tag = "calls", request_body = RenewCall,
    params(("key" = String, Path, description = "The key that `begin` answered with")),
    responses(
        (status = 200, description = "The claim stands", body = CallRenewed),
        (status = 409, description = "The call is not this claim's"),
    ),
)]
async fn renew_call(
    caller: Caller,
    KeyInPath(key): KeyInPath,
    Body(call): Body<RenewCall>,
) -> Result<Json<CallRenewed>, Problem> {
    let lease = detached::renew(&caller.ledger, key, call.claim).await?;
    let lease = lease.ok_or_else(|| {
        claim_lost(
            "does not hold the call; do not start the tool, but settle a run that has started",
        )
    })?;
    Ok(Json(CallRenewed { lease_seconds: lease.as_secs_f64() }))
}

/// Record how a run ended
#[utoipa::path(post, path = "/v1/calls/{key}/settle", tag = "calls", request_body = SettleCall,
    params(("key" = String, Path, description = "The key that `begin` answered with")),
    responses(
        (status = 200, description = "The ledger has heard", body = CallSettled),
        (status = 409, description = "This claim never ran the call"),
    ),
)]
async fn settle_call(
    caller: Caller,
    KeyInPath(key): KeyInPath,
    Body(call): Body<SettleCall>,
) -> Result<Json<CallSettled>, Problem> {
    let (origin, has_read_key) =
        ((call.origin(), call.stamp.clone()), call.read_provider_key.unwrap_or(true));
    let report = (call.report(), call.secrets.as_deref());
    let settled =
        detached::settle(&caller.ledger, (key, call.claim), origin, report, has_read_key).await?;
    let settled = settled.ok_or_else(|| {
        claim_lost("never ran the call; send the one that did, or ask an operator to resolve it")
    })?;
    Ok(Json(settled.into()))
}

/// Say that a step's outcomes are in the transcript
#[utoipa::path(post, path = "/v1/receipts", tag = "calls", request_body = Receipts, responses(
    (status = 200, description = "The ledger has heard", body = Object),
))]
async fn give_receipts(
    caller: Caller,
    Body(receipts): Body<Receipts>,
) -> Result<Json<Map<String, Value>>, Problem> {
    let outcomes = receipts.outcomes.iter().map(|outcome| (outcome.key, outcome.state));
    detached::acknowledge(&caller.ledger, outcomes.collect()).await?;
    Ok(Json(Map::new()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct WhichTurn {
    conversation: String,
    turn: String,
}

/// Read what a turn's writes came to, over all its attempts
#[utoipa::path(get, path = "/v1/recap", tag = "calls", params(WhichTurn), responses(
    (status = 200, description = "The recap", body = TurnRecap),
))]
async fn recap_turn(
    caller: Caller,
    which: Result<Query<WhichTurn>, QueryRejection>,
) -> Result<Response, Problem> {
    let Query(which) = which.map_err(|rejection| Problem::invalid(rejection.body_text()))?;
    let recap = caller.ledger.recap(which.conversation, which.turn).await?;
    Ok(Json(TurnRecap::from(&recap)).into_response())
}

fn claim_lost(how: &str) -> Problem {
    Problem::new(StatusCode::CONFLICT, "claim_lost", format!("this claim {how}"))
}
