//! JSON bodies, within the server's limits.

use axum::body::{Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use idem_core::text::excerpt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::config::Limits;
use crate::problem::Problem;
use crate::state::AppState;

/// A request's JSON body.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<AppState> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &AppState) -> Result<Self, Problem> {
        Unparsed::from_request(request, state).await?.parse().map(Self)
    }
}

/// A body that is within the limits, for a route that must look at it before it knows its type.
pub(crate) struct Unparsed(Bytes);

impl FromRequest<AppState> for Unparsed {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &AppState) -> Result<Self, Problem> {
        let bytes = read(request, &state.limits).await?;
        let depth = state.limits.depth;
        if nests_deeper(&bytes, depth) {
            let detail = format!("the body nests deeper than {depth} levels; flatten it");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_deep", detail));
        }
        Ok(Self(bytes))
    }
}

impl Unparsed {
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let malformed = |why: String| {
            Problem::invalid(format!(
                "the body is not what this route takes: {}",
                excerpt(&why, 500)
            ))
        };
        let mut json = serde_json::Deserializer::from_slice(&self.0);
        let value = serde_path_to_error::deserialize(&mut json)
            .map_err(|error| malformed(error.to_string()))?;
        json.end().map_err(|error| malformed(error.to_string()))?;
        Ok(value)
    }
}

/// Tells `null` from a member that is left out.
pub(crate) fn present<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(from).map(Some)
}

async fn read(mut request: Request, limits: &Limits) -> Result<Bytes, Problem> {
    let too_large = || {
        let detail =
            format!("the body is over the limit of {} bytes; send less", limits.body_bytes);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    };
    if request.body().size_hint().lower() > limits.body_bytes as u64 {
        return Err(too_large());
    }
    DefaultBodyLimit::max(limits.body_bytes).apply(&mut request);
    match tokio::time::timeout(limits.body_time, Bytes::from_request(request, &())).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(refusal)) if refusal.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
        Ok(Err(refusal)) => Err(Problem::invalid(refusal.body_text())),
        Err(_) => {
            let detail = format!("the body took over {:?}; send it again", limits.body_time);
            Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "too_slow", detail))
        }
    }
}

/// serde_json's own limit does not reach into values that stay text, as arguments and results do.
fn nests_deeper(json: &[u8], limit: usize) -> bool {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == limit => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
