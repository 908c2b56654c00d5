//! A server's settings, with the reason for each default.

use std::num::NonZeroU32;
use std::time::Duration;

use idem_core::Options;
use idem_core::limits::{MAX_DEPTH, MAX_JSON_BYTES};

use crate::tls::Tls;

/// The settings of a [`Server`](crate::Server).
///
/// ```
/// use std::time::Duration;
///
/// let mut config = idem_server::Config::default();
/// config.options = config.options.lease(Duration::from_secs(30));
/// config.limits.body_bytes = 1 << 20;
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The sweep, and the lease and retention of calls through `/v1/calls`. A Rust client brings
    /// its own lease and retention.
    pub options: Options,
    /// The bounds on requests.
    pub limits: Limits,
    /// With none, the server speaks plain HTTP.
    pub tls: Option<Tls>,
}

/// The bounds on requests. Each server keeps its own count.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most bytes in a body: 33 MiB, which fits the largest arguments and result together.
    pub body_bytes: usize,
    /// The deepest that a body may nest: 120, which leaves room around the deepest arguments.
    pub depth: usize,
    /// How many of one namespace's requests may wait for another caller at once: 256.
    pub waiting: usize,
    /// Requests a second for each token, which may all come at once: 10,000.
    pub rate: NonZeroU32,
    /// The time for a TLS handshake, and for the next request's headers: 30 seconds.
    pub header_time: Duration,
    /// The time for a body to arrive: 60 seconds.
    pub body_time: Duration,
    /// How long requests may carry on after shutdown begins: 20 seconds, which is inside the 30
    /// that Kubernetes allows.
    pub shutdown_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 2 * MAX_JSON_BYTES + (1 << 20),
            depth: MAX_DEPTH + 20,
            waiting: 256,
            rate: const { NonZeroU32::new(10_000).unwrap() },
            header_time: Duration::from_secs(30),
            body_time: Duration::from_secs(60),
            shutdown_time: Duration::from_secs(20),
        }
    }
}
