//! Signing in and out.

use askama::Template;
use axum::Form;
use axum::extract::rejection::{FormRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use uuid::Uuid;

use super::address::redirect;
use super::refusal::Refusal;
use super::render;
use super::session::{Browser, SESSION, SIGN_IN, operator, proof};
use crate::state::AppState;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    proof: String,
    token: String,
    next: String,
}

impl Fields {
    /// Where to go once signed in, which is never another site.
    fn next(&self) -> &str {
        let is_ours = self.next.starts_with("ui/") || self.next.starts_with('?');
        if is_ours && self.next.bytes().all(|byte| byte.is_ascii_graphic()) {
            &self.next
        } else {
            ""
        }
    }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    proof: &'a str,
    next: &'a str,
    was_refused: bool,
}

pub(super) async fn show(
    browser: Browser,
    query: Result<Query<Fields>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(fields) = query?;
    // A form that is open in another tab stays good.
    let nonce = browser.cookie(SIGN_IN).and_then(|nonce| nonce.parse().ok());
    let nonce = nonce.unwrap_or_else(Uuid::new_v4).to_string();
    let page = SignIn { proof: &proof(&nonce), next: fields.next(), was_refused: false };
    Ok((browser.set_cookie(SIGN_IN, &nonce), render(StatusCode::OK, &page)).into_response())
}

pub(super) async fn submit(
    State(state): State<AppState>,
    browser: Browser,
    form: Result<Form<Fields>, FormRejection>,
) -> Result<Response, Refusal> {
    let Form(fields) = form?;
    browser.check_form(SIGN_IN, &fields.proof)?;
    let token = fields.token.trim();
    if operator(&state, token).await?.is_none() {
        let page = SignIn { proof: &fields.proof, next: fields.next(), was_refused: true };
        return Ok(render(StatusCode::FORBIDDEN, &page));
    }
    let cookie = browser.set_cookie(SESSION, &format!("{}.{token}", Uuid::new_v4()));
    Ok((cookie, redirect(fields.next())).into_response())
}

/// Needs no valid token, so that it works after a revocation and while the ledger is down.
pub(super) async fn sign_out(
    browser: Browser,
    form: Result<Form<Fields>, FormRejection>,
) -> Result<Response, Refusal> {
    browser.check_form(SESSION, &form?.proof)?;
    Ok((browser.set_cookie(SESSION, ""), redirect("ui/sign-in")).into_response())
}
