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
    /// The URL for Postgres's own programs: without the password, and without `schema`.
    pub(crate) public_url: String,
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
        // After a wrong separator it would be part of a name, which the server's errors quote.
        let location = base.rsplit('@').next().unwrap_or(base);
        let mut values = query.split('&').filter_map(|parameter| parameter.split_once('='));
        if location.contains("password=")
            || values.any(|(name, value)| name != "password" && value.contains("password="))
        {
            return Err(misconfigured(
                "the Postgres URL has `password=` out of place; put `?` before the first parameter and `&` between them",
            ));
        }

        // The driver knows none of these parameters, and only three of the modes.
        let (mut tls, mut mode, mut schema) = (Tls::default(), None, "idem".to_owned());
        let (mut others, mut wants_system_roots) = (Vec::new(), false);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "schema" => schema = value,
                "sslmode" => mode = Some(value),
                "sslrootcert" if value == "system" => wants_system_roots = true,
                "sslrootcert" => tls.roots = Some(PathBuf::from(value)),
                "sslcert" => tls.certificate = Some(PathBuf::from(value)),
                "sslkey" => tls.key = Some(PathBuf::from(value)),
                _ => others.push(parameter),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|error| not_valid(&error, query))?;

        let default_mode = if wants_system_roots { "verify-full" } else { "prefer" };
        let (encryption, trust) = match mode.as_deref().unwrap_or(default_mode) {
            "verify-full" => (SslMode::Require, Trust::IssuerAndName),
            _ if wants_system_roots => {
                return Err(misconfigured(
                    "`sslrootcert=system` checks nothing under this `sslmode`; use `verify-full`",
                ));
            }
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
        if !(1..=63).contains(&schema.len())
            || !schema.chars().all(is_plain)
            || schema.starts_with("pg_")
        {
            return Err(misconfigured(
                "`schema` must be 1 to 63 lower-case letters, digits and underscores, and not start with `pg_`",
            ));
        }
        Ok(Self { config, tls, schema, public_url: public_url(base, query) })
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

fn public_url(base: &str, query: &str) -> String {
    let mut url = match base.split_once('@') {
        Some((login, rest)) => {
            let scheme_and_user: Vec<_> = login.split(':').take(2).collect();
            format!("{}@{rest}", scheme_and_user.join(":"))
        }
        None => base.to_owned(),
    };
    let is_public = |parameter: &&str| {
        let name = percent_decode_str(parameter.split('=').next().unwrap_or_default());
        !matches!(&*name.decode_utf8_lossy(), "" | "password" | "schema")
    };
    for (at, parameter) in query.split('&').filter(is_public).enumerate() {
        url.extend([if at == 0 { "?" } else { "&" }, parameter]);
    }
    url
}

fn not_valid(error: &tokio_postgres::Error, query: &str) -> StoreError {
    // The driver names a parameter that it does not know, which could be the rest of a password.
    let cause = match std::error::Error::source(error) {
        Some(cause) if !query.contains("password=") => cause.to_string(),
        _ => "a parameter is unknown or wrong, or a password has `&` where %26 belongs".to_owned(),
    };
    misconfigured(format!(
        "the Postgres URL is not valid ({cause}); write it as `postgres://user:password@host/database`"
    ))
}
