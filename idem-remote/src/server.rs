//! Requests to the server, and when to send one again.

use std::time::Duration;

use idem_core::Timestamp;
use idem_core::store::StoreError;
use idem_core::store::wire::{FORMAT, Outcome, Question};
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, StatusCode, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use url::Url;

use crate::access::is_loopback;
use crate::failure::{broken, garbled, misconfigured, refused, silent, too_large, unencodable};

/// The route of batches.
pub(crate) const COMMANDS: &str = "commands";

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// With their pauses, these take an eighth of a second.
const QUICK_TRIES: u32 = 6;
/// A search may read the whole ledger, so a query gets this many timeouts.
const TIMEOUTS_PER_QUERY: u32 = 6;

pub(crate) struct Server {
    /// Its scheme, host and port, for messages.
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    routes: String,
    client: Client,
    /// The server's latest word on the time, and when that arrived.
    clock: Mutex<Option<(Timestamp, Instant)>>,
}

impl Server {
    pub(crate) fn new(
        url: Url,
        authorization: HeaderValue,
        roots: &[Vec<u8>],
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let json = HeaderValue::from_static("application/json");
        let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization), (CONTENT_TYPE, json)]);
        let mut client = Client::builder()
            .default_headers(headers)
            .user_agent(concat!("idem-remote/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(timeout * 2 / 5);
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        client = match url.scheme() {
            // The system's certificates are then not read, so there need be none.
            "http" => client.tls_certs_only([]),
            _ => client.tls_certs_merge(certificates(roots)?),
        };
        let client = client.build().map_err(|error| {
            misconfigured("TLS cannot be set up; install the system's root certificates")
                .with_source(error)
        })?;
        Ok(Self {
            name: url.origin().ascii_serialization(),
            routes: format!("{}/v1/store", url.as_str().trim_end_matches('/')),
            timeout,
            client,
            clock: Mutex::default(),
        })
    }

    pub(crate) fn heard_the_time(&self, now: Timestamp) {
        *self.clock.lock() = Some((now, Instant::now()));
    }

    /// A time that the server's clock will have reached by `moment`. Until the server has told the
    /// time it is long past, so the first batch only finds that out.
    pub(crate) fn time_by(&self, moment: Instant) -> Timestamp {
        Timestamp::from(self.clock.lock().map_or(0, |(then, heard_at)| {
            let since = i64::try_from((moment - heard_at).as_millis()).unwrap_or_default();
            then.millis().saturating_add(since)
        }))
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        route: &str,
        query: impl Serialize,
    ) -> Result<T, StoreError> {
        let body = serde_json::to_vec(&Question { format: FORMAT, query }).map_err(unencodable)?;
        let patience = self.timeout * TIMEOUTS_PER_QUERY;
        let mut tries = Tries::until(Instant::now() + self.timeout);
        loop {
            match self.post::<Outcome<T>>(route, body.clone(), patience).await {
                Ok(outcome) => return outcome.into(),
                Err(error) if tries.are_quick(&error) && tries.pause().await => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// One try. The reply must start within `patience`, and may then take as long as it keeps coming.
    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: Vec<u8>,
        patience: Duration,
    ) -> Result<T, StoreError> {
        let bytes = body.len();
        let request = self.client.post(format!("{}/{route}", self.routes)).body(body);
        let mut response = self.within(patience, request.send()).await?;
        if response.status() == StatusCode::PAYLOAD_TOO_LARGE && route == COMMANDS {
            return Err(too_large(&self.name, bytes));
        }
        if response.status() != StatusCode::OK {
            return Err(refused(&self.name, response.status()));
        }
        let mut reply = Vec::new();
        while let Some(chunk) = self.within(self.timeout, response.chunk()).await? {
            reply.extend_from_slice(&chunk);
        }
        serde_json::from_slice(&reply).map_err(|error| garbled(&self.name).with_source(error))
    }

    async fn within<T>(
        &self,
        span: Duration,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, StoreError> {
        let stepped = timeout(span, step).await.map_err(|_| silent(&self.name))?;
        stepped.map_err(|error| broken(&self.name, error))
    }
}

fn certificates(bundles: &[Vec<u8>]) -> Result<Vec<Certificate>, StoreError> {
    let unusable = || misconfigured("the root certificates do not parse; pass them as PEM");
    let mut all = Vec::new();
    for pem in bundles {
        match Certificate::from_pem_bundle(pem) {
            Ok(found) if found.is_empty() => return Err(unusable()),
            Ok(found) => all.extend(found),
            Err(error) => return Err(unusable().with_source(error)),
        }
    }
    Ok(all)
}

/// The tries of one request.
pub(crate) struct Tries {
    pauses: u32,
    deadline: Instant,
}

impl Tries {
    pub(crate) fn until(deadline: Instant) -> Self {
        Self { pauses: 0, deadline }
    }

    /// Whether `error` may have passed in a moment, and the quick tries are not used up.
    pub(crate) fn are_quick(&self, error: &StoreError) -> bool {
        error.is_retryable() && self.pauses + 1 < QUICK_TRIES
    }

    /// Waits for the next try, and says whether there is time for it.
    pub(crate) async fn pause(&mut self) -> bool {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.saturating_pow(self.pauses));
        self.pauses += 1;
        tokio::time::sleep_until(self.deadline.min(Instant::now() + pause)).await;
        Instant::now() < self.deadline
    }
}
