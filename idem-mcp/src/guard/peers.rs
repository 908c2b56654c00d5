//! What a call may need of its client and its server, besides being sent.

use std::future::ready;

use serde_json::Value;
use serde_json::value::RawValue;

use super::Answer;

/// A host's way to them. `()` has none.
pub trait Peers: Sync {
    /// Calls the server's `tool`, unless that is a write.
    fn read(&self, tool: &str, arguments: Box<RawValue>) -> impl Future<Output = Answer> + Send;

    /// The result of an `elicitation/create` with `params`, if the client has offered forms and answers.
    fn elicit(&self, params: Value) -> impl Future<Output = Option<Value>> + Send;

    /// Sends the client a `notifications/progress` with `params`.
    fn progress(&self, params: Value) -> impl Future<Output = ()> + Send;
}

impl Peers for () {
    fn read(&self, _: &str, _: Box<RawValue>) -> impl Future<Output = Answer> {
        ready(Answer::NotSent("the host cannot call another tool".to_owned()))
    }

    fn elicit(&self, _: Value) -> impl Future<Output = Option<Value>> {
        ready(None)
    }

    fn progress(&self, _: Value) -> impl Future<Output = ()> {
        ready(())
    }
}
