//! A provider's memory of idempotency keys, which lasts 24 hours.

use std::collections::HashMap;

use super::server::{Reply, Request};
use crate::world::DAY;

#[derive(Default)]
pub struct Keys(HashMap<String, (Request, Option<Reply>)>);

pub enum Known {
    WithOtherFields,
    Running,
    Answered(Reply),
}

impl Keys {
    /// What is known of the request's key. A new one is running from now on.
    pub fn meet(&mut self, request: &Request) -> Option<Known> {
        let key = request.key.as_ref()?;
        match self.0.get(key).filter(|(first, _)| request.is_within(DAY, first.at)) {
            Some((first, _)) if first.fields != request.fields => Some(Known::WithOtherFields),
            Some((_, reply)) => Some(reply.clone().map_or(Known::Running, Known::Answered)),
            None => {
                self.0.insert(key.clone(), (request.clone(), None));
                None
            }
        }
    }

    pub fn store(&mut self, request: &Request, reply: Reply) -> Reply {
        if let Some((_, stored)) = request.key.as_ref().and_then(|key| self.0.get_mut(key)) {
            *stored = Some(reply.clone());
        }
        reply
    }
}
