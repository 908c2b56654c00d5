//! Who is asking, and whether they may.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use idem_core::Ledger;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Semaphore};

use crate::problem::Problem;
use crate::state::AppState;
pub(crate) use crate::tokens::Role;
use crate::tokens::{Hash, Stored, Tokens, hash};

/// How long a token is trusted before the store is asked again whether it is revoked.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// Each made-up token costs a read, so only this many are looked up at once.
const LOOKUPS: usize = 2;

/// Reads take turns, so behind a stalled store their queue would grow without end.
const PATIENCE: Duration = Duration::from_secs(10);

/// The holder of a valid token.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    /// In the token's namespace.
    pub(crate) ledger: Ledger,
    pub(crate) namespace: String,
    pub(crate) role: Role,
    /// What was checked: `token ID`, or `user NAME` on a local page.
    pub(crate) credential: String,
}

impl Caller {
    /// Who the history says decided on a record. Only the credential is checked.
    pub(crate) fn signed(&self, name: &str) -> String {
        match name.trim() {
            "" => self.credential.clone(),
            name => format!("{name} ({})", self.credential),
        }
    }

    pub(crate) fn require(&self, role: Role) -> Result<(), Problem> {
        if self.role == role || self.role == Role::Operator {
            return Ok(());
        }
        let detail = format!("an {} token may not do this; use an {role} token", self.role);
        Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail))
    }
}

impl FromRequestParts<AppState> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        // Left by the API's middleware, which has already spent from the token's rate.
        if let Some(caller) = parts.extensions.remove() {
            return Ok(caller);
        }
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                state.authenticate(token.trim()).await
            }
            _ => Err(unauthorized("there is no token; send `Authorization: Bearer TOKEN`")),
        }
    }
}

fn unauthorized(detail: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}

/// Checks tokens. It remembers only those that the store holds, so strangers cannot fill it.
pub(crate) struct Gate {
    tokens: Tokens,
    rate: NonZeroU32,
    known: RwLock<HashMap<Hash, Arc<Known>>>,
    lookups: Semaphore,
}

pub(crate) struct Known {
    pub(crate) token: Stored,
    rate: DefaultDirectRateLimiter,
    /// Held while the store is asked, so that a token's requests share one read.
    standing: Mutex<Standing>,
}

#[derive(Clone, Copy)]
enum Standing {
    TrustedUntil(Instant),
    Revoked,
}

impl Gate {
    pub(crate) fn new(tokens: Tokens, rate: NonZeroU32) -> Self {
        Self { tokens, rate, known: RwLock::default(), lookups: Semaphore::new(LOOKUPS) }
    }

    /// Checks `token`, and spends one request from its rate.
    pub(crate) async fn admit(&self, token: &str) -> Result<Arc<Known>, Problem> {
        let known = tokio::time::timeout(PATIENCE, self.check(token)).await.map_err(|_| {
            let detail = "the token could not be checked in time; send the request again";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail)
        })??;
        if known.rate.check().is_err() {
            let detail =
                format!("this token is over its {} requests a second; slow down", self.rate);
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail));
        }
        Ok(known)
    }

    async fn check(&self, token: &str) -> Result<Arc<Known>, Problem> {
        match self.recognise(hash(token)).await? {
            Some(known) if !self.is_revoked(&known).await? => Ok(known),
            _ => Err(unauthorized("the token is unknown or revoked; ask for a new one")),
        }
    }

    async fn recognise(&self, hash: Hash) -> Result<Option<Arc<Known>>, Problem> {
        let remembered = self.known.read().get(&hash).cloned();
        if remembered.is_some() {
            return Ok(remembered);
        }
        let _turn = self.lookups.acquire().await;
        let Some(token) = self.tokens.find(&hash).await? else { return Ok(None) };
        let known = Known {
            token,
            rate: RateLimiter::direct(Quota::per_second(self.rate)),
            standing: Mutex::new(Standing::TrustedUntil(Instant::now())),
        };
        Ok(Some(Arc::clone(self.known.write().entry(hash).or_insert(Arc::new(known)))))
    }

    async fn is_revoked(&self, known: &Known) -> Result<bool, Problem> {
        let arrived = Instant::now();
        let mut standing = known.standing.lock().await;
        if matches!(*standing, Standing::TrustedUntil(until) if until <= arrived) {
            let until = Instant::now() + TRUSTED_FOR;
            let revoked = self.tokens.is_revoked(&known.token).await?;
            *standing = if revoked { Standing::Revoked } else { Standing::TrustedUntil(until) };
        }
        Ok(matches!(*standing, Standing::Revoked))
    }
}
