//! What a connection string's parameters mean. No error from here quotes one, since it may be a password.

use std::path::PathBuf;
use std::time::Duration;

use idem_core::store::StoreError;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::defaults::fill_in;
use crate::failure::misconfigured;
use crate::parameters::{self, Parameters, as_pairs};
use crate::tls::{Tls, Trust};

/// These ask for nothing that idem needs or could get wrong. It always speaks UTF-8.
const WITHOUT_EFFECT: &str = "client_encoding sslcompression sslpassword krbsrvname gsslib gssdelegation \
                              min_protocol_version max_protocol_version sslkeylogfile";
/// These idem cannot honour, unless they have one of the values beside them.
const UNSUPPORTED: [(&str, &[&str]); 8] = [
    ("gssencmode", &["disable", "prefer"]),
    ("replication", &["0", "false", "off", "no"]),
    ("sslcertmode", &["allow"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("service", &[]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
];

pub(crate) struct Address {
    pub(crate) config: Config,
    pub(crate) tls: Tls,
    /// Safe to splice into SQL between double quotes.
    pub(crate) schema: String,
    /// The string for Postgres's own programs.
    pub(crate) public_url: String,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self, StoreError> {
        let (mut parameters, public_url) = parameters::parse(text)?;
        respell(&mut parameters);
        fill_in(&mut parameters)?;
        for (name, harmless) in UNSUPPORTED {
            if parameters.remove(name).is_some_and(|value| !harmless.contains(&&*value)) {
                return Err(misconfigured(format!(
                    "idem cannot do what the Postgres parameter `{name}` asks; take it out"
                )));
            }
        }
        WITHOUT_EFFECT.split(' ').for_each(|name| drop(parameters.remove(name)));
        let schema = parameters.remove("schema").unwrap_or_else(|| "idem".to_owned());
        let (encryption, tls) = encryption(&mut parameters)?;
        // The driver would read it as seconds.
        let user_timeout =
            parameters.remove("tcp_user_timeout").map(|millis| millis.parse()).transpose();
        let user_timeout = user_timeout
            .map_err(|_| misconfigured("`tcp_user_timeout` must be a number of milliseconds"))?;
        let mut config: Config =
            as_pairs(parameters.iter()).parse().map_err(|error| not_valid(&error, text))?;
        user_timeout
            .filter(|millis| *millis > 0)
            .map(|millis| config.tcp_user_timeout(Duration::from_millis(millis)));
        if config.get_hosts().is_empty() {
            config.host("/var/run/postgresql").host("/tmp");
        }
        let is_local = config.get_hosts().iter().all(|host| !matches!(host, Host::Tcp(_)));
        config.ssl_mode(if is_local { SslMode::Disable } else { encryption });

        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if !(1..=63).contains(&schema.len())
            || !schema.chars().all(is_plain)
            || schema.starts_with("pg_")
        {
            return Err(misconfigured(
                "`schema` must be 1 to 63 lower-case letters, digits and underscores, and not start with `pg_`",
            ));
        }
        Ok(Self { config, tls, schema, public_url })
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

/// Gives the parameters the names and values that the driver knows.
fn respell(parameters: &mut Parameters) {
    let wants_tls = [("ssl", "true"), ("requiressl", "1")]
        .map(|(name, yes)| parameters.remove(name).is_some_and(|it| it == yes));
    let implied = [
        ("sslmode", wants_tls.contains(&true).then(|| "require".to_owned())),
        ("keepalives_retries", parameters.remove("keepalives_count")),
        (
            "application_name",
            parameters.remove("fallback_application_name").or(Some("idem".to_owned())),
        ),
    ];
    for (name, value) in implied.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        parameters.entry(name.to_owned()).or_insert(value);
    }
    if let Some(wanted) = parameters.get_mut("target_session_attrs") {
        let same = [("primary", "read-write"), ("standby", "read-only"), ("prefer-standby", "any")];
        same.iter()
            .find(|(theirs, _)| theirs == wanted)
            .inspect(|(_, ours)| (*ours).clone_into(wanted));
    }
}

/// Takes out the parameters about TLS, of which the driver knows only three modes.
fn encryption(parameters: &mut Parameters) -> Result<(SslMode, Tls), StoreError> {
    let roots = parameters.remove("sslrootcert");
    let wants_system_roots = roots.as_deref() == Some("system");
    let roots = roots.filter(|_| !wants_system_roots).map(PathBuf::from);
    let default_mode = if wants_system_roots { "verify-full" } else { "prefer" };
    let (mode, trust) = match parameters.remove("sslmode").as_deref().unwrap_or(default_mode) {
        "verify-full" => (SslMode::Require, Trust::IssuerAndName),
        _ if wants_system_roots => {
            return Err(misconfigured(
                "`sslrootcert=system` checks nothing under this `sslmode`; use `verify-full`",
            ));
        }
        "disable" => (SslMode::Disable, Trust::Anyone),
        "allow" | "prefer" => (SslMode::Prefer, Trust::Anyone),
        "require" if roots.is_none() => (SslMode::Require, Trust::Anyone),
        "require" | "verify-ca" if roots.is_some() => (SslMode::Require, Trust::Issuer),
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
    let mut version = |name: &str, default| match parameters
        .remove(name)
        .map(|it| it.to_lowercase())
        .as_deref()
    {
        None => Ok(default),
        Some("tlsv1" | "tlsv1.1" | "tlsv1.2") => Ok(2),
        Some("tlsv1.3") => Ok(3),
        Some(_) => Err(misconfigured(format!("`{name}` must be TLSv1.2 or TLSv1.3"))),
    };
    let versions =
        version("ssl_min_protocol_version", 2)?..=version("ssl_max_protocol_version", 3)?;
    let [certificate, key] =
        ["sslcert", "sslkey"].map(|name| parameters.remove(name).map(PathBuf::from));
    let sends_name = parameters.remove("sslsni").is_none_or(|it| it != "0");
    Ok((mode, Tls { trust, roots, certificate, key, versions, sends_name }))
}

fn not_valid(error: &tokio_postgres::Error, text: &str) -> StoreError {
    // The driver names a parameter that it does not know, which could be the rest of a password.
    let cause = match std::error::Error::source(error) {
        Some(cause) if !text.replace(' ', "").contains("password=") => cause.to_string(),
        _ => "a parameter is unknown or wrong, or a password has `&` where %26 belongs".to_owned(),
    };
    misconfigured(format!(
        "the Postgres URL is not valid ({cause}); write it as `postgres://user:password@host/database`"
    ))
}
