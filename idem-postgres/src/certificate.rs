//! Checks a server's certificate as libpq does. That takes more than the web's rules allow: version 1, a
//! certificate that is its own root, and a host in the common name.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, Version};

use crate::tls::Trust;

#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) trust: Trust,
    pub(crate) roots: RootCertStore,
    /// Those of `sslrootcert`. A public authority gets none of the leniency.
    pub(crate) own_roots: Vec<CertificateDer<'static>>,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_issuer(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let certificate = parse(der)?;
        let is_root = self.own_roots.contains(der);
        if !is_root && certificate.tbs_certificate.version != Version::V1 {
            let parsed = ParsedCertificate::try_from(der)?;
            return verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            );
        }
        let signed =
            certificate.tbs_certificate.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let has_signed = |root: Certificate| {
            root.tbs_certificate.subject == certificate.tbs_certificate.issuer
                && is_signed_by(
                    &root,
                    self.algorithms.all,
                    &signed,
                    certificate.signature.raw_bytes(),
                )
        };
        if !is_root && !self.own_roots.iter().flat_map(parse).any(has_signed) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let validity = certificate.tbs_certificate.validity;
        let [from, until] =
            [validity.not_before, validity.not_after].map(|it| it.to_unix_duration().as_secs());
        match now.as_secs() {
            now if now < from => Err(CertificateError::NotValidYet.into()),
            now if now > until => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    fn check_name(&self, der: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
        let certificate = parse(der)?.tbs_certificate;
        if self.own_roots.is_empty() || !matches!(certificate.get::<SubjectAltName>(), Ok(None)) {
            return verify_server_name(&ParsedCertificate::try_from(der)?, name);
        }
        let (host, mut parts) =
            (name.to_str().to_lowercase(), certificate.subject.0.iter().flat_map(|it| it.0.iter()));
        let common = parts
            .find(|part| part.oid == COMMON_NAME)
            .map(|part| part.value.value().to_ascii_lowercase());
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        match [Some(host), wildcard].into_iter().flatten().any(|it| Some(it.into_bytes()) == common)
        {
            true => Ok(()),
            false => Err(CertificateError::NotValidForName.into()),
        }
    }
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Ok(Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?)
}

fn is_signed_by(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes();
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust != Trust::Anyone {
            self.check_issuer(certificate, chain, now)?;
        }
        if self.trust == Trust::IssuerAndName {
            self.check_name(certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms =
            self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        match is_signed_by(
            &parse(certificate)?,
            algorithms.map_or(&[], |it| it.1),
            message,
            signed.signature(),
        ) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
