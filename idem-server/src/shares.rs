//! Each tenant's share of the server's memory, threads and writer.
//!
//! Small requests are served side by side, up to a budget of bytes for each tenant. A large one has the
//! writer to itself for long, so those take turns, off the threads that serve everyone else, and their
//! tenant then rests in proportion while others have work.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Bytes, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::Instrument as _;

use crate::config::Limits;
use crate::problem::Problem;
use crate::upload::Upload;

/// The most bytes in a small request or reply, and in a tenant's small requests that are being served.
const SMALL_BYTES: usize = 256 << 10;
/// A request counts as at least this, so 64 of a tenant's are served at once.
const LEAST_BYTES: usize = 4 << 10;
/// A tenant's small requests, in any stage.
const SMALL_BYTES_IN_FLIGHT: usize = 16 << 20;
/// A tenant's large requests that may wait, unread, behind the one that is under way.
const LARGE_IN_LINE: usize = 8;
/// How long they wait, which leaves a client's 30 seconds enough for the work itself.
const LINE_TIME: Duration = Duration::from_secs(10);
/// How many tenants' large requests are in memory at once.
const LARGE_IN_MEMORY: usize = 4;
/// A tenant's large replies that its clients have yet to read.
const REPLY_BYTES_IN_FLIGHT: usize = 64 << 20;
/// So large work takes at most a quarter of the time.
const REST_FACTOR: u32 = 3;
const LONGEST_REST: Duration = Duration::from_secs(2);
/// For this long after its last request, a tenant counts as having work.
const ACTIVE_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Shares {
    tenants: Mutex<HashMap<String, (Arc<Tenant>, Instant)>>,
    large_in_memory: Semaphore,
    large_at_work: Arc<Semaphore>,
}

struct Tenant {
    small_in_flight: Arc<Semaphore>,
    small_at_work: Arc<Semaphore>,
    large_in_line: Semaphore,
    large_under_way: Arc<Semaphore>,
    replies: Arc<Semaphore>,
    discarding: Arc<Semaphore>,
    /// After a small request with a large reply, the next may be another.
    rests_until: Mutex<Instant>,
}

impl Tenant {
    async fn rested(&self) {
        let left = || self.rests_until.lock().checked_duration_since(Instant::now());
        while let Some(span) = left() {
            sleep(span).await;
        }
    }
}

/// A small request's share, which it gives up if it has to wait for another caller. A large one cannot wait.
#[derive(Clone, Default)]
pub(crate) struct Share(Option<Arc<Mutex<Option<OwnedSemaphorePermit>>>>);

impl Share {
    /// Whether the request may wait.
    pub(crate) fn step_aside(&self) -> bool {
        self.0.as_ref().map(|permit| permit.lock().take()).is_some()
    }
}

impl Shares {
    pub(crate) fn new() -> Self {
        let large_in_memory = Semaphore::new(LARGE_IN_MEMORY);
        Self {
            tenants: Mutex::default(),
            large_in_memory,
            large_at_work: Arc::new(Semaphore::new(1)),
        }
    }

    /// Reads the body and has `next` answer, within the share of `namespace`.
    pub(crate) async fn serve(
        &self,
        namespace: &str,
        limits: &Limits,
        request: Request,
        next: Next,
    ) -> Result<Response, Problem> {
        let (tenant, (mut head, body)) = (self.tenant(namespace), request.into_parts());
        let mut upload = Upload::new(body, limits, &tenant.discarding);
        let declared = upload.declared()?;
        let is_small = declared.is_none_or(|bytes| bytes <= SMALL_BYTES);
        let weight = if is_small { declared.unwrap_or(SMALL_BYTES) } else { 0 };
        let _in_flight =
            take(&tenant.small_in_flight, weight.max(LEAST_BYTES)).ok_or_else(|| {
                over_share(format!("{} MiB of requests under way", SMALL_BYTES_IN_FLIGHT >> 20))
            })?;
        let response = if is_small && upload.read_up_to(SMALL_BYTES).await? {
            let at_work = wait_for(&tenant.small_at_work, upload.len().max(LEAST_BYTES)).await;
            tenant.rested().await;
            let (at_work, started) = (Arc::new(Mutex::new(at_work)), Instant::now());
            head.extensions.insert(Share(Some(Arc::clone(&at_work))));
            let response = next.run(Request::from_parts(head, upload.finish())).await;
            // One that has waited has not spent its time on the reply.
            if at_work.lock().take().is_some() && size_of_reply(&response) > SMALL_BYTES {
                *tenant.rests_until.lock() =
                    Instant::now() + rest(self.has_others(namespace), started);
            }

            response
        } else {
            let busy = || {
                over_share(format!(
                    "{LARGE_IN_LINE} requests of over {} KiB waiting, or one for {LINE_TIME:?}",
                    SMALL_BYTES >> 10
                ))
            };
            let in_line = tenant.large_in_line.try_acquire().map_err(|_| busy())?;
            let turn = async {
                (wait_for(&tenant.large_under_way, 1).await, self.large_in_memory.acquire().await)
            };
            let (under_way, _in_memory) = timeout(LINE_TIME, turn).await.map_err(|_| busy())?;
            drop(in_line);
            upload.read_up_to(usize::MAX).await?;
            head.extensions.insert(Share::default());
            let at_work = wait_for(&self.large_at_work, 1).await;
            let served = next.run(Request::from_parts(head, upload.finish())).in_current_span();
            let (started, runtime, is_contended) =
                (Instant::now(), Handle::current(), self.has_others(namespace));
            // It keeps its turn to the end, even if its client leaves.
            let work = tokio::task::spawn_blocking(move || {
                let response = runtime.block_on(served);
                drop(at_work);
                runtime.spawn(hold_for(under_way, rest(is_contended, started)));
                response
            });
            work.await.map_err(|_| {
                Problem::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "internal",
                    "the request failed; see the server's log",
                )
            })?
        };
        counted(response, &tenant).await
    }

    fn tenant(&self, namespace: &str) -> Arc<Tenant> {
        let (mut tenants, now) = (self.tenants.lock(), Instant::now());
        let (tenant, last_seen) = tenants.entry(namespace.to_owned()).or_insert_with(|| {
            let tenant = Tenant {
                small_in_flight: Arc::new(Semaphore::new(SMALL_BYTES_IN_FLIGHT)),
                small_at_work: Arc::new(Semaphore::new(SMALL_BYTES)),
                large_in_line: Semaphore::new(LARGE_IN_LINE),
                large_under_way: Arc::new(Semaphore::new(1)),
                replies: Arc::new(Semaphore::new(REPLY_BYTES_IN_FLIGHT)),
                discarding: Arc::new(Semaphore::new(1)),
                rests_until: Mutex::new(now),
            };
            (Arc::new(tenant), now)
        });
        *last_seen = now;
        Arc::clone(tenant)
    }

    fn has_others(&self, namespace: &str) -> bool {
        self.tenants
            .lock()
            .iter()
            .any(|(other, (_, last_seen))| other != namespace && last_seen.elapsed() < ACTIVE_FOR)
    }
}

fn rest(is_contended: bool, started: Instant) -> Duration {
    if is_contended { (started.elapsed() * REST_FACTOR).min(LONGEST_REST) } else { Duration::ZERO }
}

fn take(budget: &Arc<Semaphore>, count: usize) -> Option<OwnedSemaphorePermit> {
    Arc::clone(budget).try_acquire_many_owned(u32::try_from(count).ok()?).ok()
}

async fn wait_for(budget: &Arc<Semaphore>, count: usize) -> Option<OwnedSemaphorePermit> {
    Arc::clone(budget).acquire_many_owned(u32::try_from(count).ok()?).await.ok()
}

async fn hold_for(_permit: Option<OwnedSemaphorePermit>, span: Duration) {
    sleep(span).await;
}

fn over_share(what: String) -> Problem {
    let detail = format!("this namespace already has {what}; send the request again later");
    Problem::new(StatusCode::TOO_MANY_REQUESTS, "over_share", detail)
}

fn size_of_reply(response: &Response) -> usize {
    usize::try_from(response.body().size_hint().lower()).unwrap_or(usize::MAX)
}

/// A large `response`, counted until its client has read it.
async fn counted(response: Response, tenant: &Tenant) -> Result<Response, Problem> {
    struct Counted {
        bytes: Bytes,
        _permit: OwnedSemaphorePermit,
    }

    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let size = size_of_reply(&response);
    if size <= SMALL_BYTES {
        return Ok(response);
    }
    // Not a 429, which says that nothing was done.
    let lost = || {
        let detail = format!(
            "this namespace has {} MiB of replies unread; send the request again",
            REPLY_BYTES_IN_FLIGHT >> 20
        );
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "over_share", detail)
    };
    let _permit = take(&tenant.replies, size.min(REPLY_BYTES_IN_FLIGHT)).ok_or_else(lost)?;
    let (head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(|_| lost())?;
    Ok(Response::from_parts(head, Bytes::from_owner(Counted { bytes, _permit }).into()))
}
