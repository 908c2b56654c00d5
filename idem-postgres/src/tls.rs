//! TLS, with libpq's three degrees of trust.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use idem_core::store::StoreError;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::certificate::Verifier;
use crate::failure::misconfigured;

pub(crate) struct Tls {
    pub(crate) trust: Trust,
    /// The system's, unless set.
    pub(crate) roots: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    /// The minor versions of TLS 1 that may be used.
    pub(crate) versions: RangeInclusive<u8>,
    pub(crate) sends_name: bool,
}

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    Anyone,
    Issuer,

    IssuerAndName,
}

impl Tls {
    pub(crate) fn connector(&self) -> Result<MakeRustlsConnect, StoreError> {
        let unusable = |error: rustls::Error| {
            misconfigured(format!("TLS cannot be set up ({error}); check the certificates"))
                .with_source(error)
        };
        let (mut roots, mut own_roots) = (RootCertStore::empty(), Vec::new());
        match (self.trust, &self.roots) {
            (Trust::Anyone, _) => {}
            (_, Some(file)) => {
                own_roots = certificates(file)?;
                own_roots.iter().try_for_each(|root| roots.add(root.clone())).map_err(unusable)?;
            }
            (_, None) => drop(
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
            ),
        }
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier {
            trust: self.trust,
            roots,
            own_roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = [(2, &TLS12), (3, &TLS13)]
            .into_iter()
            .filter(|(minor, _)| self.versions.contains(minor));
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&Vec::from_iter(versions.map(|(_, version)| version)))
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key =
                    PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
                config.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable)?
            }
            _ => return Err(misconfigured("`sslcert` and `sslkey` go together; set both")),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let found = found.and_then(|all| {
        if all.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(all) }
    });
    found.map_err(|error| unreadable(file, error))
}

fn unreadable(file: &Path, error: rustls::pki_types::pem::Error) -> StoreError {
    misconfigured(format!("`{}` cannot be read as PEM ({error}); check the path", file.display()))
        .with_source(error)
}
