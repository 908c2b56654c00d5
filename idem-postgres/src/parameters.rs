//! A connection string as libpq reads it: a URL or `name=value` pairs. No error from here quotes it,
//! since it may hold a password.

use std::collections::BTreeMap;

use idem_core::store::StoreError;
use percent_encoding::percent_decode_str;

use crate::failure::misconfigured;

/// By libpq's names. None is empty.
pub(crate) type Parameters = BTreeMap<String, String>;

/// The parameters, and the string for Postgres's own programs: without passwords, and without `schema`.
pub(crate) fn parse(text: &str) -> Result<(Parameters, String), StoreError> {
    let text = text.trim();
    let (mut parameters, public) = match text.split_once("://") {
        Some((scheme @ ("postgres" | "postgresql"), rest)) => of_url(scheme, rest)?,
        _ => {
            let pairs = of_pairs(text).filter(|it| !it.is_empty()).ok_or_else(|| {
                misconfigured(
                    "the Postgres URL must start with `postgres://`, or be `name=value` pairs",
                )
            })?;
            let public = as_pairs(pairs.iter().filter(|(name, _)| is_public(name)));
            (pairs, public)
        }
    };
    // After a wrong separator it would be part of a name, which the server's errors quote.
    if parameters.iter().any(|(name, value)| is_public(name) && value.contains("password=")) {
        return Err(misconfigured(
            "the Postgres URL has `password=` out of place; put `?` before the first parameter and `&` between them",
        ));
    }
    parameters.retain(|name, value| !value.is_empty() || name == "schema");
    Ok((parameters, public))
}

pub(crate) fn as_pairs<'a>(parameters: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let quote = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
    Vec::from_iter(parameters.map(|(name, value)| format!("{name}='{}'", quote(value)))).join(" ")
}

fn is_public(name: &str) -> bool {
    !matches!(name, "password" | "sslpassword" | "schema")
}

fn of_url(scheme: &str, rest: &str) -> Result<(Parameters, String), StoreError> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (login, rest) =
        rest.split_once('@').filter(|(login, _)| !login.contains(['/', '?'])).unwrap_or(("", rest));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let query = query.split('&').filter(|it| !it.is_empty());
    let query = Vec::from_iter(query.map(|it| (it, it.split_once('=').unwrap_or((it, "")))));
    let ((user, password), (hosts, database)) = (
        login.split_once(':').unwrap_or((login, "")),
        place.split_once('/').unwrap_or((place, "")),
    );
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).unzip();
    // A piece of such a password would pass for the host, and be named in errors.
    let has_odd_port = ports.iter().any(|port| !port.bytes().all(|digit| digit.is_ascii_digit()));
    if place.contains('@')
        || query
            .iter()
            .any(|(_, (name, value))| name.contains('@') || (has_odd_port && value.contains('@')))
    {
        return Err(misconfigured(
            "the Postgres URL is ambiguous; in a user's name or a password, write `@` as %40, `/` as %2F and `?` as %3F",
        ));
    }
    let ports =
        if ports.iter().all(|port| port.is_empty()) { String::new() } else { ports.join(",") };
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports),
        ("dbname", database),
    ];
    let all = parts.into_iter().chain(query.iter().map(|(_, pair)| *pair));
    let parameters = all.map(|(name, value)| (decode(name), decode(value))).collect();

    let mut public = format!("{scheme}://{user}{}{place}", if login.is_empty() { "" } else { "@" });
    for (at, (pair, _)) in
        query.iter().filter(|(_, (name, _))| is_public(&decode(name))).enumerate()
    {
        public.extend([if at == 0 { "?" } else { "&" }, pair]);
    }
    Ok((parameters, public))
}

fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|it| it.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

fn of_pairs(mut text: &str) -> Option<Parameters> {
    let mut parameters = Parameters::new();
    while !text.is_empty() {
        let (name, rest) = text.split_once('=')?;
        let (name, rest) = (name.trim_end(), rest.trim_start());
        name.bytes().all(|letter| letter.is_ascii_lowercase() || letter == b'_').then_some(())?;
        let (is_quoted, mut value) = (rest.starts_with('\''), String::new());
        let mut characters = rest[usize::from(is_quoted)..].chars();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                None if is_quoted => return None,
                _ => break,
            }
        }
        parameters.insert(name.to_owned(), value);
        text = characters.as_str().trim_start();
    }
    Some(parameters)
}
