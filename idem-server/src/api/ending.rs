//! How a call ended, as a `verify`, a webhook or an operator says it.

use idem_core::{Error, Invalid, Partial, Resolution, State};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

type Member = Option<Box<RawValue>>;

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum EndedAs {
    Done,
    Failed,
    NotApplied,
    Rejected,
    Partly,
}

impl EndedAs {
    /// The resolution, with the state in which it leaves a record.
    pub(super) fn resolution(
        self,
        [result, done, remainder]: [&Member; 3],
    ) -> Result<(State, Resolution), Error> {
        if let Some(partial) = partial(self == Self::Partly, done, remainder)?
            && result.is_none()
        {
            return Ok((State::Partly, Resolution::Partly(partial)));
        }
        Ok(match (self, result) {
            (Self::Done, Some(result)) => (State::Done, Resolution::done(result)?),
            (Self::Done, None) => (State::Done, Resolution::Done(None)),
            (Self::Failed, None) => (State::Failed, Resolution::Failed),
            (Self::NotApplied, None) => (State::NotApplied, Resolution::NotApplied),
            (Self::Rejected, None) => (State::Rejected, Resolution::Rejected),
            _ => return Err(Invalid::new("only `done` has a `result`; leave it out").into()),
        })
    }
}

/// Present if and only if `is_partly`.
pub(super) fn partial(
    is_partly: bool,
    done: &Member,
    remainder: &Member,
) -> Result<Option<Partial>, Error> {
    let fix = match (is_partly, done, remainder) {
        (true, Some(done), Some(remainder)) => return Partial::new(done, remainder).map(Some),
        (false, None, None) => return Ok(None),
        (true, ..) => "`partly` says what is `done` and what its `remainder` is; send both",
        (false, ..) => "only `partly` has `done` and a `remainder`; leave them out",
    };
    Err(Invalid::new(fix).into())
}
