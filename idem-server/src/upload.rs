//! A request's body on its way in, within the server's limits.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::config::Limits;
use crate::problem::Problem;

pub(crate) struct Upload {
    /// Absent once it is read, or is not worth reading.
    rest: Option<Body>,
    bytes: Vec<u8>,
    limits: Limits,
    /// A tenant's refused bodies are discarded one at a time.
    discarding: Arc<Semaphore>,
}

impl Upload {
    pub(crate) fn new(body: Body, limits: &Limits, discarding: &Arc<Semaphore>) -> Self {
        Self {
            rest: Some(body),
            bytes: Vec::new(),
            limits: *limits,
            discarding: Arc::clone(discarding),
        }
    }

    /// Its length, if its sender has said so.
    pub(crate) fn declared(&self) -> Result<Option<usize>, Problem> {
        let declared = self.rest.as_ref().and_then(|body| body.size_hint().exact());
        declared
            .map(|bytes| self.within_limit(usize::try_from(bytes).unwrap_or(usize::MAX)))
            .transpose()
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it has ended within `most` bytes.
    pub(crate) async fn read_up_to(&mut self, most: usize) -> Result<bool, Problem> {
        self.bytes.reserve_exact(self.declared()?.unwrap_or(0));
        let time = self.limits.body_time;
        let read = async {
            while let Some(body) = self.rest.as_mut().filter(|_| self.bytes.len() <= most) {
                match next_chunk(body).await {
                    Some(Ok(chunk)) => {
                        self.within_limit(self.bytes.len() + chunk.len())?;
                        self.bytes.extend_from_slice(&chunk);
                    }
                    Some(Err(error)) => {
                        return Err(Problem::invalid(format!(
                            "the body could not be read: {error}"
                        )));
                    }
                    None => self.rest = None,
                }
            }
            Ok(self.rest.is_none())
        };
        timeout(time, read).await.unwrap_or_else(|_| {
            self.rest = None;
            Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "too_slow",
                format!("the body took over {time:?}; send it again"),
            ))
        })
    }

    pub(crate) fn finish(mut self) -> Body {
        std::mem::take(&mut self.bytes).into()
    }

    fn within_limit(&self, bytes: usize) -> Result<usize, Problem> {
        let most = self.limits.body_bytes;
        let too_large = || format!("the body is over the limit of {most} bytes; send less");
        (bytes <= most)
            .then_some(bytes)
            .ok_or_else(|| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", too_large()))
    }
}

/// Most clients read no answer before they have sent everything, and would see only a broken connection.
impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut body) = self.rest.take() else { return };
        let discarding = Arc::clone(&self.discarding);
        tokio::spawn(timeout(self.limits.body_time, async move {
            let _turn = discarding.acquire().await;
            while let Some(Ok(_)) = next_chunk(&mut body).await {}
        }));
    }
}

async fn next_chunk(body: &mut Body) -> Option<Result<Bytes, axum::Error>> {
    let frame = poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await?;
    Some(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
