//! The server's certificate.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use idem_core::{Error, Invalid};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A certificate chain and its private key.
#[derive(Clone)]
pub struct Tls(pub(crate) Arc<ServerConfig>);

impl Tls {
    /// Reads a chain, with the server's own certificate first, and its unencrypted key.
    pub fn from_pem_files(chain: &Path, key: &Path) -> Result<Self, Error> {
        let unreadable = |what, path: &Path, error| {
            Invalid::caused_by(format!("{} is not a readable PEM {what}", path.display()), error)
        };
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect)
            .map_err(|error| unreadable("certificate chain", chain, error))?;
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| unreadable("private key", key, error))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key))
            .map_err(|error| {
                Invalid::caused_by("the certificate and the key are not a usable pair", error)
            })?;
        Ok(Self(Arc::new(config)))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
