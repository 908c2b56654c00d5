//! The secrets of calls that run in a client, from the request that begins each to the one that settles it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::base::{Secrets, Token};

/// For one namespace. Past it the oldest are forgotten, and a client that does not repeat them stores no result.
const MOST_BYTES: usize = 4 << 20;
const BYTES_PER_CLAIM: usize = 256;

#[derive(Default)]
pub(crate) struct LentSecrets(HashMap<Arc<str>, Lent>);

#[derive(Default)]
struct Lent {
    claims: VecDeque<(Token, Secrets)>,
    bytes: usize,
}

impl LentSecrets {
    pub(crate) fn keep(&mut self, namespace: &Arc<str>, claim: Token, secrets: Secrets) {
        self.forget(namespace, claim);
        let lent = self.0.entry(Arc::clone(namespace)).or_default();
        lent.bytes += BYTES_PER_CLAIM + secrets.bytes();
        lent.claims.push_back((claim, secrets));
        while lent.bytes > MOST_BYTES {
            lent.remove(0);
        }
    }

    pub(crate) fn get(&self, namespace: &str, claim: Token) -> Option<Secrets> {
        self.0
            .get(namespace)?
            .claims
            .iter()
            .rfind(|(token, _)| *token == claim)
            .map(|(_, it)| it.clone())
    }

    pub(crate) fn forget(&mut self, namespace: &str, claim: Token) {
        let Some(lent) = self.0.get_mut(namespace) else { return };
        lent.claims.iter().rposition(|(token, _)| *token == claim).inspect(|at| lent.remove(*at));
    }
}

impl Lent {
    fn remove(&mut self, at: usize) {
        self.bytes -=
            self.claims.remove(at).map_or(self.bytes, |(_, it)| BYTES_PER_CLAIM + it.bytes());
    }
}
