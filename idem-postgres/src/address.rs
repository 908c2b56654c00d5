//! Reads a connection URL. No error from here quotes it, since it may hold a password.

use std::path::PathBuf;

use idem_core::store::StoreError;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::failure::misconfigured;
use crate::tls::{Tls, Trust};

pub(crate) struct Address {
    pub(crate) config: Config,
    pub(crate) tls: Tls,
    /// Safe to splice into SQL between double quotes.
    pub(crate) schema: String,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, StoreError> {
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(misconfigured("the Postgres URL must start with `postgres://`"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // The driver would take a piece of such a password for the host, and name it in its errors.
        if base.matches('@').count() > 1 || query.contains('@') {
            return Err(misconfigured(
                "the Postgres URL is ambiguous; in a password or a parameter, write `@` as %40 and `?` as %3F",
            ));
        }

        // The driver knows none of these parameters, and only three of the modes.
        let (mut tls, mut mode, mut schema) = (Tls::default(), None, "idem".to_owned());
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "schema" => schema = value,
                "sslmode" => mode = Some(value),
                "sslrootcert" if value == "system" => {
                    mode = mode.or(Some("verify-full".to_owned()))
                }
                "sslrootcert" => tls.roots = Some(PathBuf::from(value)),
                "sslcert" => tls.certificate = Some(PathBuf::from(value)),
                "sslkey" => tls.key = Some(PathBuf::from(value)),
                _ => others.push(parameter),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|error: tokio_postgres::Error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            misconfigured(format!("the Postgres URL is not valid ({cause}); write it as `postgres://user:password@host/database`"))
        })?;

        let (encryption, trust) = match mode.as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, Trust::Anyone),
            "allow" | "prefer" => (SslMode::Prefer, Trust::Anyone),
            "require" if tls.roots.is_none() => (SslMode::Require, Trust::Anyone),
            "require" | "verify-ca" if tls.roots.is_some() => (SslMode::Require, Trust::Issuer),
            // Anyone can get a certificate for some name from a public authority.
            "verify-ca" => {
                return Err(misconfigured(
                    "`sslmode=verify-ca` needs `sslrootcert`; set it, or use `verify-full`",
                ));
            }
            "verify-full" => (SslMode::Require, Trust::IssuerAndName),
            _ => {
                return Err(misconfigured(
                    "`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        tls.trust = trust;
        config.ssl_mode(encryption);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("idem");
        }

        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if !(1..=63).contains(&schema.len()) || !schema.chars().all(is_plain) {
            return Err(misconfigured(
                "`schema` must be 1 to 63 lower-case letters, digits and underscores",
            ));
        }
        Ok(Self { config, tls, schema })
    }

    /// The server and the schema, for messages.
    pub(crate) fn name(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        format!("`{}` on {host}:{}", self.schema, self.config.get_ports().first().unwrap_or(&5432))
    }
}
