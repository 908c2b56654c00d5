//! A host that makes each step anew from its transcript's stamps.

use std::sync::Arc;

use idem::{KeyId, Ledger};

use super::turn::Dispatch;
use super::{Answers, CONVERSATION, Memory, Session};
use crate::errand::Errand;
use crate::model::Request;

pub struct Stateless {
    ledger: Ledger,
    turn: String,
    lane: Option<&'static str>,
    dispatch: Dispatch,
    stamps: Vec<String>,
    released: Vec<KeyId>,
}

impl Stateless {
    pub fn new(
        ledger: &Ledger,
        turn: &str,
        lane: Option<&'static str>,
        dispatch: Dispatch,
    ) -> Self {
        let (stamps, released) = Default::default();
        Self { ledger: ledger.clone(), turn: turn.to_owned(), lane, dispatch, stamps, released }
    }
}

impl Session for Stateless {
    fn recall(&mut self, stamps: &[String]) {
        self.stamps = stamps.to_vec();
    }

    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a> {
        let step = self.ledger.step_after(CONVERSATION, &self.turn, &self.stamps).unwrap();
        let step = self.lane.iter().fold(step, |step, name| step.lane(name).unwrap());
        self.released.iter().for_each(|key| step.turn().release(*key));
        Box::pin(async move {
            let mut answers = (self.dispatch)(&step, errand, requests).await;
            for (answer, request) in answers.iter_mut().zip(requests) {
                answer.stamp = step.stamp(&request.id).map(|stamp| stamp.to_string());
            }
            answers
        })
    }

    fn release(&mut self, key: KeyId) {
        self.released.push(key);
    }

    fn memory(&self) -> Memory {
        Memory::Nothing
    }
}
