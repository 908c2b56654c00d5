//! A proxy that is about to be killed has no time to be patient.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long each step gets once a client that has left sends a signal too. Its SIGKILL is about two
/// seconds away.
const HASTE: Duration = Duration::from_millis(400);

/// Cuts the steps of the proxy's ending short, once there is no time for them.
#[derive(Clone, Default)]
pub struct Haste(watch::Sender<bool>);

impl Haste {
    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    /// The output of `future`, unless `span` passes first, or a shorter one in haste.
    pub async fn within<F: Future>(&self, span: Duration, future: F) -> Option<F::Output> {
        let hasty = async {
            let _ = self.0.subscribe().wait_for(|is_hasty| *is_hasty).await;
            sleep(HASTE).await;
        };
        tokio::select! {
            output = timeout(span, future) => output.ok(),
            () = hasty => None,
        }
    }
}
