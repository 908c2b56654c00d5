//! Tokens, kept as records in a reserved namespace, so that servers share them and backups hold them.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use idem_core::store::TOKENS_NAMESPACE;
use idem_core::store::{Store, StoreError};
use idem_core::{Error, Invalid, Key, Ledger, Options, Query, Record};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const CREATION: &str = "create_token";
const REVOCATION: &str = "revoke_token";

const FOR_EVER: Duration = Duration::from_hours(1000 * 365 * 24);

/// A token's id is this much of its hash.
const ID_BYTES: usize = 8;

pub(crate) type Hash = [u8; 32];

pub(crate) fn hash(token: &str) -> Hash {
    Sha256::digest(token).into()
}

/// What a token may do in its namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Makes calls.
    Agent,
    /// Also searches the ledger and resolves records.
    Operator,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Agent => "agent",
            Self::Operator => "operator",
        })
    }
}

/// What is known of a token. None of it is secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Grant {
    /// The first 16 hex digits of the token's SHA-256.
    pub id: String,
    /// The only namespace that it reaches.
    pub namespace: String,
    /// What it may do there.
    pub role: Role,
    /// Whom or what it is for.
    pub label: Option<String>,
    /// Whether it has been revoked.
    pub revoked: bool,
}

/// The result of a token's creation.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(with = "hex")]
    sha256: Hash,
    pub(crate) namespace: String,
    pub(crate) role: Role,
    label: Option<String>,
}

impl Stored {
    fn of(record: &Record) -> Result<Option<Self>, Error> {
        let decoded = record.result().map(idem_core::Json::decode).transpose();
        Ok(decoded
            .map_err(|why| StoreError::damaged("a token does not decode").with_source(why))?)
    }

    pub(crate) fn id(&self) -> String {
        hex::encode(&self.sha256[..ID_BYTES])
    }

    fn revocation(&self) -> Result<Key, Error> {
        Key::business(REVOCATION, self.id())
    }

    fn grant(self, revoked: bool) -> Grant {
        let id = self.id();
        Grant { id, namespace: self.namespace, role: self.role, label: self.label, revoked }
    }
}

/// The tokens of one store. Clones are cheap.
///
/// ```
/// use idem_core::store::MemoryStore;
/// use idem_server::{Role, Tokens};
///
/// # idem_core::blocking::block_on(async {
/// let tokens = Tokens::new(MemoryStore::new())?;
/// let (secret, grant) = tokens.create("acme", Role::Operator, Some("on call")).await?;
/// assert!(secret.starts_with("idem_"));
///
/// tokens.revoke(&grant.id).await?;
/// assert!(tokens.list().await?[0].revoked);
/// # Ok::<(), idem_core::Error>(())
/// # }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Tokens {
    ledger: Ledger,
}

impl Tokens {
    /// The tokens that `store` holds.
    pub fn new(store: impl Store) -> Result<Self, Error> {
        let options = Options::new().retention(FOR_EVER).sweep_every(None).gauges_every(None);
        Ok(Self { ledger: Ledger::new(store, options)?.namespace(TOKENS_NAMESPACE)? })
    }

    /// Makes a token, and returns its text with its grant. Only its hash is stored.
    pub async fn create(
        &self,
        namespace: &str,
        role: Role,
        label: Option<&str>,
    ) -> Result<(String, Grant), Error> {
        idem_core::adapter::in_namespace(&self.ledger, namespace)?;
        if namespace == TOKENS_NAMESPACE {
            let fix = format!("the namespace `{TOKENS_NAMESPACE}` is reserved; choose another");
            return Err(Invalid::new(fix).into());
        }
        let token = format!("idem_{}_{}", hex::encode(namespace), random_hex()?);
        let stored = Stored {
            sha256: hash(&token),
            namespace: namespace.to_owned(),
            role,
            label: label.map(str::to_owned),
        };
        let (id, result) = (stored.id(), stored.clone());
        let creation = self.ledger.call(Key::business(CREATION, &id)?);
        creation.run(async move || Ok::<_, Error>(result)).await?;
        // A call returns its value even if that was not recorded, and here the record is the effect.
        if self.created(&id).await?.is_none() {
            let fix = "the token could not be stored; check the ledger, and create another";
            let kind = idem_core::store::StoreErrorKind::Unavailable;
            return Err(StoreError::new(kind, fix).into());
        }
        Ok((token, stored.grant(false)))
    }

    /// Every token, revoked ones included, newest first.
    pub async fn list(&self) -> Result<Vec<Grant>, Error> {
        let (query, mut revocations, mut grants) = (Query::default(), HashSet::new(), vec![]);
        let mut pages = self.ledger.pages(query);
        while let Some(page) = pages.next().await? {
            // Newest first, so a revocation comes before its token.
            for record in &page.items {
                if record.tool() == REVOCATION {
                    revocations.insert(record.key());
                } else if let Some(stored) = Stored::of(record)? {
                    let revoked = revocations.contains(&self.ledger.key_id(&stored.revocation()?)?);
                    grants.push(stored.grant(revoked));
                }
            }
        }
        Ok(grants)
    }

    /// Revokes the token with this [`Grant::id`], if there is one. Every server refuses it within a
    /// second. Revoking it again changes nothing.
    pub async fn revoke(&self, id: &str) -> Result<Option<Grant>, Error> {
        let Some(stored) = self.created(id).await? else { return Ok(None) };
        if !self.is_revoked(&stored).await? {
            self.ledger.call(stored.revocation()?).run(async || Ok::<_, Error>(())).await?;
        }
        Ok(Some(stored.grant(true)))
    }

    /// The token with this hash, revoked or not.
    pub(crate) async fn find(&self, hash: &Hash) -> Result<Option<Stored>, Error> {
        let stored = self.created(&hex::encode(&hash[..ID_BYTES])).await?;
        Ok(stored.filter(|stored| stored.sha256 == *hash))
    }

    /// A revocation counts in any state, so one that was cut short still holds.
    pub(crate) async fn is_revoked(&self, stored: &Stored) -> Result<bool, Error> {
        Ok(self.ledger.record(self.ledger.key_id(&stored.revocation()?)?).await?.is_some())
    }

    async fn created(&self, id: &str) -> Result<Option<Stored>, Error> {
        let record = self.ledger.record(self.ledger.key_id(&Key::business(CREATION, id)?)?).await?;
        record.map_or(Ok(None), |record| Stored::of(&record))
    }
}

fn random_hex() -> Result<String, Invalid> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Invalid::caused_by("the system gave no random bytes", error))?;
    Ok(hex::encode(bytes))
}
