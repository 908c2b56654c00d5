//! How often, and how soon, a tool is tried again.

use std::time::{Duration, SystemTime};

/// A tool's automatic retries. They apply to reads, to writes that were not applied, and to writes
/// in doubt whose tool declares a recovery. Each try of a write goes through the ledger.
///
/// ```
/// use std::time::Duration;
///
/// let patient = idem::agent::Retry::new().tries(5).timeout(Duration::from_secs(10));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    tries: u32,
    first_pause: Duration,
    longest_pause: Duration,
    pub(crate) budget: Duration,
    pub(crate) timeout: Option<Duration>,
}

impl Retry {
    /// Three tries within 30 seconds, pausing from 200 ms up to 5 s, with no timeout.
    pub const fn new() -> Self {
        Self {
            tries: 3,
            first_pause: Duration::from_millis(200),
            longest_pause: Duration::from_secs(5),
            budget: Duration::from_secs(30),
            timeout: None,
        }
    }

    /// One try.
    pub const fn never() -> Self {
        Self::new().tries(1)
    }

    /// The most tries, the first included.
    pub const fn tries(self, tries: u32) -> Self {
        Self { tries, ..self }
    }

    /// The pause doubles from `first` to `longest`, and a random half of it at most is left out.
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_pause: first, longest_pause: longest, ..self }
    }

    /// No try starts later than this after the first.
    pub const fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Cancels a try that takes longer. That leaves a write in doubt.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The pause before the next try, after `tried` of them, if there is to be one.
    pub(crate) fn pause(
        &self,
        tried: u32,
        elapsed: Duration,
        asked_for: Option<Duration>,
    ) -> Option<Duration> {
        let doubled =
            self.first_pause.saturating_mul(2_u32.saturating_pow(tried.saturating_sub(1)));
        let full = doubled.min(self.longest_pause);
        let pause =
            (full - full / 2000 * fastrand::u32(..=1000)).max(asked_for.unwrap_or_default());
        (tried < self.tries && elapsed.saturating_add(pause) <= self.budget).then_some(pause)
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads the value of a `Retry-After` header, which is a number of seconds or a date.
pub fn retry_after(header: &str) -> Option<Duration> {
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    let header = header.trim();
    header
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(header).ok().map(until))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn pauses_double_up_to_the_longest_with_jitter() {
        fastrand::seed(1);
        let retry = Retry::new().tries(u32::MAX).backoff(SECOND, 4 * SECOND);
        for (tried, full) in [(1, SECOND), (2, 2 * SECOND), (3, 4 * SECOND), (1000, 4 * SECOND)] {
            let pauses: Vec<_> =
                (0..50).map(|_| retry.pause(tried, Duration::ZERO, None).unwrap()).collect();
            assert!(pauses.iter().all(|pause| (full / 2..=full).contains(pause)), "{pauses:?}");
            assert!(pauses.iter().any(|pause| *pause != pauses[0]));
        }
    }

    #[test]
    fn retry_after_is_obeyed_or_ends_the_retries() {
        let retry = Retry::new();
        assert_eq!(retry.pause(1, Duration::ZERO, Some(20 * SECOND)), Some(20 * SECOND));
        assert_eq!(retry.pause(1, 15 * SECOND, Some(20 * SECOND)), None);
        assert_eq!(retry.pause(1, SECOND, Some(Duration::MAX)), None);
        assert_eq!(retry.pause(3, Duration::ZERO, None), None);
    }

    #[test]
    fn the_header_is_seconds_or_a_date() {
        assert_eq!(retry_after(" 120 "), Some(120 * SECOND));
        assert_eq!(retry_after("Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert!(retry_after("Fri, 31 Dec 9999 23:59:59 GMT").unwrap() > Duration::from_hours(24));
        assert_eq!(retry_after("soon"), None);
    }
}
