//! JSON bodies, within the server's limits.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use idem_core::text::excerpt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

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
        // The middleware has read it, within the limit on its size.
        let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        let bytes = bytes.map_err(|error| Problem::invalid(error.to_string()))?;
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
