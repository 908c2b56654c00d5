//! The name that keeps one server's records apart from another's.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use idem_core::text::quote;
use idem_core::{Error, Invalid};
use sha2::{Digest, Sha256};

use crate::config::is_server_name;

/// A server's identity. Its tools are recorded as `SERVER/TOOL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server(String);

impl Server {
    /// A name that someone chose.
    pub fn named(name: &str) -> Result<Self, Error> {
        if is_server_name(name) {
            return Ok(Self(name.to_owned()));
        }
        Err(Invalid::new(format!(
            "{} cannot name a server; use up to 64 letters, digits, dots, dashes and underscores",
            quote(name, 80)
        ))
        .into())
    }

    /// The program's name, and a hash of the whole command line, which may hold a secret.
    pub fn from_command(command: &[impl AsRef<OsStr>]) -> Self {
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let words = command.iter().map(|word| word.as_ref().as_encoded_bytes());
        Self::hashed(program.and_then(OsStr::to_str), words)
    }

    /// The URL's host, and a hash of the whole URL, which may hold a secret. It is hashed as written,
    /// since a later parser may normalise it differently.
    pub fn from_url(url: &str) -> Self {
        let parsed = url::Url::parse(url).ok();
        Self::hashed(parsed.as_ref().and_then(url::Url::host_str), [url.as_bytes()])
    }

    fn hashed<'a>(label: Option<&str>, words: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hash = Sha256::new();
        for word in words {
            hash.update((word.len() as u64).to_be_bytes());
            hash.update(word);
        }
        // Short enough that the whole name can be pinned in idem.toml.
        let label = label.filter(|label| label.len() <= 50 && is_server_name(label));
        Self(format!("{}-{}", label.unwrap_or("server"), hex::encode(&hash.finalize()[..6])))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
