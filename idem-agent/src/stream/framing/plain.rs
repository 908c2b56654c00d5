//! A body that came in place of a stream.

use serde_json::Value;

use crate::stream::incomplete::Incomplete;

const MAX_KEPT_BYTES: usize = 64 << 10;

/// The start of a body that may turn out not to be a stream.
#[derive(Default)]
pub struct PlainBody(Vec<u8>);

impl PlainBody {
    pub fn keep(&mut self, more: &[u8]) {
        self.0.extend(more.iter().take(MAX_KEPT_BYTES - self.0.len()));
    }

    /// What the body is instead, unless it could be the start of a stream.
    pub fn explain(&self) -> Option<Incomplete> {
        let text = String::from_utf8_lossy(&self.0);
        let text = text.trim_start_matches('\u{feff}').trim();
        let Ok(json) = serde_json::from_str::<Value>(text) else {
            let is_page = text.starts_with('<');
            return is_page
                .then(|| Incomplete::malformed("the body is a web page, not an event stream"));
        };
        let mut places = ["/error", "/0/error", "/message", "/Message", "/detail"].iter();
        if places.any(|place| json.pointer(place).is_some_and(|error| !error.is_null())) {
            return Some(Incomplete::provider(text));
        }
        Some(Incomplete::malformed("the body is one JSON value, not an event stream"))
    }
}
