//! Who is signed in, and whether a form came from this page.
//!
//! The server keeps no sessions. The cookie holds the operator's token, so any server can check
//! it, and a revoked token ends its sessions.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::address::{link, redirect};
use super::refusal::Refusal;
use crate::auth::{Caller, Role};
use crate::state::AppState;

/// Holds a random value, a dot and the token.
pub(super) const SESSION: &str = "idem_session";
/// Holds a random value, to which the sign-in form is bound.
pub(super) const SIGN_IN: &str = "idem_sign_in";

/// The cookies of a request, and what its browser says of where it came from.
pub(super) struct Browser {
    headers: HeaderMap,
    host: Option<Authority>,
    is_secure: bool,
    /// The path beneath which a proxy says that it serves the page.
    prefix: Option<String>,
}

impl FromRequestParts<AppState> for Browser {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Response> {
        let headers = parts.headers.clone();
        let host = parts.uri.authority().cloned();
        let host = host.or_else(|| headers.get(header::HOST)?.to_str().ok()?.parse().ok());
        let is_local =
            matches!(host.as_ref().map(Authority::host), Some("localhost" | "127.0.0.1" | "[::1]"));
        // A proxy may end TLS without saying so. Only loopback is trusted with a cookie in clear.
        let is_secure = state.serves_tls
            || !is_local
            || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme != "http");
        let prefix = headers.get("x-forwarded-prefix").and_then(|it| it.to_str().ok());
        let is_path = |it: &&str| {
            it.starts_with('/') && it.bytes().all(|it| it.is_ascii_graphic() && it != b';')
        };
        let prefix = prefix.map(|it| it.trim_end_matches('/')).filter(is_path).map(str::to_owned);
        Ok(Self { headers, host, is_secure, prefix })
    }
}

impl Browser {
    /// `__Host-` stops a sibling domain from planting the cookie, and is only for the root of a host.
    fn full_name(&self, name: &str) -> String {
        match (self.is_secure, &self.prefix) {
            (true, None) => format!("__Host-{name}"),
            (true, Some(_)) => format!("__Secure-{name}"),
            (false, _) => name.to_owned(),
        }
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        let start = self.full_name(name) + "=";
        let lines = self.headers.get_all(header::COOKIE).iter();
        // Another program's cookie on this host need not be ASCII.
        let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        pairs
            .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(&start))
            .find(|value| !value.is_empty())
    }

    /// The header that sets a cookie until the browser closes. An empty value removes it.
    pub fn set_cookie(&self, name: &str, value: &str) -> [(HeaderName, String); 1] {
        let name = self.full_name(name);
        let secure = if self.is_secure { "; Secure" } else { "" };
        let expiry = if value.is_empty() { "; Max-Age=0" } else { "" };
        let path = self.prefix.as_deref().unwrap_or_default();
        let cookie =
            format!("{name}={value}; Path={path}/; HttpOnly; SameSite=Strict{secure}{expiry}");
        [(header::SET_COOKIE, cookie)]
    }

    /// Refuses a form unless it was posted from this origin, with the [`proof`] of this cookie.
    pub fn check_form(&self, cookie: &str, proof: &str) -> Result<(), Refusal> {
        self.check_proof(self.cookie(cookie), proof)
    }

    fn check_proof(&self, secret: Option<&str>, proof: &str) -> Result<(), Refusal> {
        let proven = secret.zip(hex::decode(proof).ok());
        let is_proven =
            proven.is_some_and(|(value, proof)| mac(value).verify_slice(&proof).is_ok());
        if is_proven && !self.is_cross_site() { Ok(()) } else { Err(Refusal::forged()) }
    }

    fn is_cross_site(&self) -> bool {
        if let Some(site) = self.headers.get("sec-fetch-site") {
            return site != "same-origin" && site != "none";
        }
        // Under `no-referrer` the page's own forms send `Origin: null`, so that proves nothing.
        self.headers.get(header::ORIGIN).filter(|origin| *origin != "null").is_some_and(|origin| {
            let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            host.zip(self.host.as_ref()).is_none_or(|((_, theirs), ours)| ours != theirs)
        })
    }
}

/// What a form carries to show that it was made for the holder of `cookie`.
pub(super) fn proof(cookie: &str) -> String {
    hex::encode(mac(cookie).finalize().into_bytes())
}

fn mac(cookie: &str) -> Hmac<Sha256> {
    let key = <Sha256 as sha2::Digest>::digest(cookie);
    let mut block = hmac::digest::Key::<Hmac<Sha256>>::default();
    block[..key.len()].copy_from_slice(&key);
    Hmac::new(&block).chain_update("a form of idem's operator page")
}

/// The operator whose token this is, or `None` if it is not an operator's valid token.
pub(super) async fn operator(state: &AppState, token: &str) -> Result<Option<Caller>, Refusal> {
    match state.authenticate(token).await {
        Ok(caller) => Ok(caller.require(Role::Operator).is_ok().then_some(caller)),
        Err(problem) => match problem.into_response().status() {
            StatusCode::UNAUTHORIZED => Ok(None),
            StatusCode::TOO_MANY_REQUESTS => Err(Refusal::too_fast()),
            _ => Err(Refusal::unavailable()),
        },
    }
}

/// A signed-in operator. Anyone else is sent to sign in, and then back.
pub(super) struct Session {
    pub caller: Caller,
    pub proof: String,
    /// The page is its owner's alone, so there is no signing in or out.
    pub is_owner: bool,
    browser: Browser,
    /// What `proof` is made from.
    secret: String,
}

impl Session {
    fn new(caller: Caller, secret: &str, is_owner: bool, browser: Browser) -> Self {
        Self { caller, proof: proof(secret), is_owner, browser, secret: secret.to_owned() }
    }

    pub fn check_form(&self, proof: &str) -> Result<(), Refusal> {
        self.browser.check_proof(Some(&self.secret), proof)
    }
}

impl FromRequestParts<AppState> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Response> {
        let browser = Browser::from_request_parts(parts, state).await?;
        if let Some((owner, secret)) = &state.owner {
            return Ok(Self::new(owner.clone(), secret, true, browser));
        }
        let cookie = browser.cookie(SESSION).unwrap_or_default().to_owned();
        if let Some((_, token)) = cookie.split_once('.')
            && let Some(caller) = operator(state, token).await.map_err(Refusal::into_response)?
        {
            return Ok(Self::new(caller, &cookie, false, browser));
        }
        let here = parts.uri.path_and_query().and_then(|here| here.as_str().strip_prefix('/'));
        Err(redirect(&link("ui/sign-in", &[("next", here.unwrap_or_default())])))
    }
}
