//! Encryption, as a store around the store. Payloads are encrypted on their way in and decrypted on their
//! way out, so neither the machine nor a database nor a hosted ledger ever needs a key.

mod envelope;
mod keys;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Command, Count, CountQuery, HistoryQuery, Page, Query, Reply, Store, StoreFuture};
use crate::machine::{Answer, Op};
use crate::model::{Damage, Entry, Keyring, Payloads, Record, Refusal, Settings, StoreError};
use keys::Change;
pub(crate) use keys::Keys;

const MOST_TRIES: u32 = 8;
const SEARCHED_AT_ONCE: usize = 500;

#[derive(Clone)]
pub(crate) struct Sealing {
    store: Arc<dyn Store>,
    pub(crate) keys: Arc<Keys>,
    reader: Reader,
}

/// Who gets the replies, which decides what becomes of a payload that these keys do not open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    /// Has no key, and is shown that it is encrypted, or has the wrong one, and is refused.
    Owner,
    /// Serves tenants who may have keys of their own, and shows that it is encrypted.
    Host,
    /// Is another process, which may have the key.
    Client,
}

/// How much a reply's payloads matter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// They come with an answer that must get through.
    None,
    ToShow,
    ToAct,
}

/// By namespace, for one reply.
type Fetched = BTreeMap<String, Result<Option<Arc<Keyring>>, StoreError>>;

impl Sealing {
    pub(crate) fn new(store: Arc<dyn Store>, keys: Keys, reader: Reader) -> Self {
        Self { store, keys: Arc::new(keys), reader }
    }

    pub(crate) fn for_clients(&self) -> Self {
        Self { reader: Reader::Client, ..self.clone() }
    }

    /// Gives the namespace a new key for its payloads, under the user's first.
    pub(crate) async fn renew(&self, namespace: &str) -> Result<(), StoreError> {
        self.keys.fetch(&*self.store, namespace, Change::Renew).await.map(drop)
    }

    fn send(&self, mut command: Command, keyring: Option<&Keyring>) -> StoreFuture<Reply> {
        command.op.visit(&mut |slot| slot.seal(keyring, &command.namespace));
        command.sealed_with = keyring.and_then(|it| it.keys.last()).map_or(0, |key| key.id());
        self.store.apply(command)
    }

    /// Only a call turns encryption on, so that looking at a ledger with a key in the environment does not.
    async fn send_with_fresh_keys(&self, command: Command) -> Result<Reply, StoreError> {
        let is_call = matches!(command.op, Op::Begin(_) | Op::Salt(Some(_)));
        let change = if is_call { Change::Encrypt } else { Change::None };
        for tries in 1..=MOST_TRIES {
            let keyring = self.keys.fetch(&*self.store, &command.namespace, change).await?;
            if let Op::Salt(_) = command.op {
                return Ok(Reply(Answer::Settings(
                    keyring.map(|it| Settings::Vault(it.in_clear())),
                )));
            }
            match self.send(command.clone(), keyring.as_deref()).await {
                // The key has changed once more since it was fetched.
                Err(error)
                    if error.refusal() == Some(Refusal::EncryptionKey) && tries < MOST_TRIES => {}
                reply => return reply,
            }
        }
        Err(super::unexpected_reply())
    }

    /// Sends it at once if it can, since callers count on the order of their commands.
    fn send_sealed(&self, mut command: Command) -> StoreFuture<Reply> {
        if !self.keys.cover(&command.namespace) {
            return self.send(command, None);
        }
        let mut needs_keys =
            matches!(command.op, Op::Salt(_) | Op::Check { .. } | Op::Confirm { .. });
        command.op.visit(&mut |_| needs_keys = true);
        if !needs_keys {
            return self.store.apply(command);
        }
        let known =
            self.keys.known(&command.namespace).filter(|_| !matches!(command.op, Op::Salt(_)));
        let (this, sent) =
            (self.clone(), known.map(|keyring| self.send(command.clone(), Some(&keyring))));
        Box::pin(async move {
            if let Some(sent) = sent {
                match sent.await {
                    Err(error) if error.refusal() == Some(Refusal::EncryptionKey) => {}
                    reply => return reply,
                }
            }
            this.send_with_fresh_keys(command).await
        })
    }

    async fn open(
        &self,
        item: &mut impl Payloads,
        namespace: &str,
        need: Need,
        fetched: &mut Fetched,
    ) -> Result<(), StoreError> {
        let mut ids = BTreeSet::new();
        item.visit(&mut |slot| ids.extend(slot.ciphertext().map(|(id, _)| id)));
        if ids.is_empty() {
            return Ok(());
        }
        let has_keys = self.keys.cover(namespace);
        let has_all = |it: &Arc<Keyring>| {
            ids.iter().all(|id| it.keys.iter().rev().any(|key| key.id() == *id))
        };
        let keyring = match (self.keys.known(namespace).filter(has_all), fetched.get(namespace)) {
            (Some(known), _) => Ok(Some(known)),
            (None, Some(fetched)) => fetched.clone(),
            (None, None) if !has_keys => Err(crate::model::locked(namespace, false)),
            (None, None) => {
                let keyring = self.keys.fetch(&*self.store, namespace, Change::None).await;
                fetched.entry(namespace.to_owned()).or_insert(keyring).clone()
            }
        };
        let mut is_whole = true;
        item.visit(&mut |mut slot| {
            let keyring = keyring.as_ref().ok().and_then(Option::as_deref);
            if keyring.and_then(|it| slot.open(it, namespace)).is_none()
                && slot.ciphertext().is_some()
            {
                is_whole = false;
                if self.reader != Reader::Client {
                    slot.withhold();
                }
            }
        });
        let is_refused = match (self.reader, need) {
            (Reader::Client, _) | (_, Need::None) => false,
            (reader, Need::ToShow) => reader == Reader::Owner && has_keys && keyring.is_err(),
            (_, Need::ToAct) => true,
        };
        match is_whole || !is_refused {
            true => Ok(()),
            false => Err(keyring
                .err()
                .unwrap_or_else(|| StoreError::damaged("a payload does not decrypt"))),
        }
    }

    async fn opened<T: Payloads>(
        &self,
        mut page: Page<T>,
        all_namespaces: bool,
        namespace_of: fn(&T) -> &str,
    ) -> Result<Page<T>, StoreError> {
        let (mut fetched, need) =
            (Fetched::new(), if all_namespaces { Need::None } else { Need::ToShow });
        for item in &mut page.items {
            let namespace = namespace_of(item).to_owned();
            self.open(item, &namespace, need, &mut fetched).await?;
        }
        Ok(page)
    }

    async fn page(&self, query: Query) -> Result<Page<Arc<Record>>, StoreError> {
        let all_namespaces = query.all_namespaces;
        self.opened(self.store.records(query).await?, all_namespaces, |it| &it.namespace).await
    }

    /// A store cannot search what it cannot read, and finding nothing would be a wrong answer.
    async fn search(&self, query: Query) -> Result<Page<Arc<Record>>, StoreError> {
        let is_encrypted = match query.all_namespaces {
            true => self.keys.cover(""),
            false => {
                let keyring = self.keys.fetch(&*self.store, &query.namespace, Change::None).await?;
                keyring.is_some_and(|it| !it.keys.is_empty())
            }
        };
        if !is_encrypted {
            return self.page(query).await;
        }
        let (mut found, mut effort) = (Page::new(query.cursor, 0.into()), 0);
        loop {
            let (cursor, limit) = (found.cursor, Some(SEARCHED_AT_ONCE));
            let any =
                Query { text: None, fit: None, outlines: false, cursor, limit, ..query.clone() };
            let mut page = self.page(any.clone()).await?;
            let mut matches =
                page.items.iter().enumerate().filter(|(_, it)| query.finds_text_in(it));
            if let Some((first_too_many, _)) = matches.nth(query.page_size() - found.items.len()) {
                // Only the store knows the cursor that stops ahead of it.
                page = self.page(Query { limit: Some(first_too_many), ..any }).await?;
            }
            effort += SEARCHED_AT_ONCE;
            found.items.extend(page.items.into_iter().filter(|record| query.finds_text_in(record)));
            found.damaged.extend(page.damaged);
            (found.more, found.cursor, found.now) = (page.more, page.cursor, page.now);
            if !found.more || query.is_full(&found) || query.is_spent(effort) {
                return Ok(found);
            }
        }
    }
}

impl Store for Sealing {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        if command.sealed_with != 0 {
            // A client has encrypted it, and will decrypt the reply.
            return self.store.apply(command);
        }
        let need = match command.op {
            Op::Begin(_) | Op::Check { .. } => Need::ToAct,
            Op::Read { .. } => Need::ToShow,
            _ => Need::None,
        };
        let (this, namespace) = (self.clone(), Arc::clone(&command.namespace));
        let sent = self.send_sealed(command);
        Box::pin(async move {
            let mut reply = sent.await?;
            let opened = this.open(&mut reply.0, &namespace, need, &mut Fetched::new()).await;
            opened.map(|()| reply).map_err(StoreError::after_commit_began)
        })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        let this = self.clone();
        Box::pin(async move {
            if query.text.is_some() { this.search(query).await } else { this.page(query).await }
        })
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        let (this, all_namespaces, page) =
            (self.clone(), query.all_namespaces, self.store.history(query));
        Box::pin(async move { this.opened(page.await?, all_namespaces, |it| &it.namespace).await })
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.store.counts(query)
    }

    fn default_namespace(&self) -> Option<&str> {
        self.store.default_namespace()
    }

    fn check(&self) -> StoreFuture<Vec<Damage>> {
        self.store.check()
    }
}
