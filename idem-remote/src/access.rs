//! The URL and the token. No error quotes either, since one may have been pasted for the other.

use idem_core::store::StoreError;
use reqwest::header::HeaderValue;
use url::{Host, Url};

use crate::failure::misconfigured;

pub(crate) fn address(text: &str) -> Result<Url, StoreError> {
    let url = Url::parse(text.trim()).map_err(|error| {
        misconfigured("the hosted ledger's URL does not parse; write it as `https://host:port`")
            .with_source(error)
    })?;
    if !(url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url))) {
        return Err(misconfigured(
            "a hosted ledger's URL must start with `https://`; `http://` is for loopback only, \
             since it sends the token in clear",
        ));
    }
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        return Err(misconfigured(
            "a hosted ledger's URL takes no user, password, query or fragment; \
             put the token in IDEM_TOKEN",
        ));
    }
    Ok(url)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

pub(crate) struct Token {
    pub(crate) namespace: String,
    pub(crate) header: HeaderValue,
}

impl Token {
    pub(crate) fn given_or_in_environment(given: Option<String>) -> Result<Self, StoreError> {
        let text = given.or_else(|| std::env::var("IDEM_TOKEN").ok()).ok_or_else(|| {
            misconfigured(
                "a hosted ledger needs a token; set IDEM_TOKEN to one from `idem token create`",
            )
        })?;
        Self::parse(text.trim()).ok_or_else(|| {
            misconfigured(
                "the hosted ledger's token is malformed; pass all that `idem token create` printed",
            )
        })
    }

    /// Reads `idem_<the namespace in hex>_<the secret>`.
    fn parse(text: &str) -> Option<Self> {
        let (namespace, secret) = text.strip_prefix("idem_")?.split_once('_')?;
        let namespace = String::from_utf8(hex::decode(namespace).ok()?).ok()?;
        let mut header = HeaderValue::from_str(&format!("Bearer {text}")).ok()?;
        header.set_sensitive(true);
        (!namespace.is_empty() && !secret.is_empty()).then_some(Self { namespace, header })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_only() {
        for url in ["http://localhost:1", "http://127.0.0.1", "http://[::1]/a", "https://a.test"] {
            assert!(address(url).is_ok(), "{url}");
        }
        for url in ["http://a.test", "http://localhost.a.test", "ftp://localhost", "https://"] {
            assert!(address(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_misplaced_or_malformed_token_is_refused_and_not_shown() {
        let urls = ["https://me:hush@a.test", "https://a.test?token=hush", "hush"];
        let tokens = ["hush", "idem_hush_00", "idem__hush", "idem_61_hush\nmore"];
        let refusals = urls.map(|url| address(url).err()).into_iter();
        let token = |text: &str| Token::given_or_in_environment(Some(text.into())).err();
        for error in refusals.chain(tokens.map(token)) {
            assert!(!format!("{:?}", error.unwrap()).contains("hush"));
        }
    }
}
