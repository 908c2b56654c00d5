//! Refused input.

use std::fmt;
use std::sync::Arc;

pub(crate) type Source = Arc<dyn std::error::Error + Send + Sync>;

/// Refused input. The message names the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    message: String,
    source: Option<Source>,
}

impl Invalid {
    #[doc(hidden)]
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), source: None }
    }

    #[doc(hidden)]
    pub fn caused_by(
        what: impl fmt::Display,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self { message: format!("{what}: {cause}"), source: Some(Arc::new(cause)) }
    }
}
