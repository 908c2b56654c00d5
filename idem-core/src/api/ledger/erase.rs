//! Erasing what the ledger has under one business key.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Ledger;
use crate::base::{Digest, Invalid, KeyId, Kind, Recipe};
use crate::machine::{ERASED_AT_ONCE, Op, Removed};
use crate::model::{Error, Event, Form, Key, StoreError};
use crate::store::{HistoryQuery, Query};

/// For each record, those that are erased with it.
type Belongings = BTreeMap<KeyId, Vec<KeyId>>;

impl Ledger {
    /// Erases the arguments, results and history of a business key: its every round and repeat, and the
    /// calls inside them. It reads every record of the namespace.
    ///
    /// A call that had an effect keeps a tombstone, so it does not run again. Unresolved records stay and
    /// are counted as [`Removed::kept`]: resolve them and erase again.
    ///
    /// ```
    /// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
    /// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
    /// # idem::blocking::block_on(async {
    /// let key = Key::business("welcome_email", "ada@example.com")?;
    /// let send = || ledger.call(key.clone()).run(async || Ok::<_, idem::Error>(1001));
    /// send().await?;
    /// assert_eq!(ledger.erase_key(&key).await?.tombstoned, 1);
    /// assert!(matches!(send().await, Err(idem::Error::ResultUnavailable(_))));
    /// # Ok::<(), idem::Error>(()) })?;
    /// # Ok::<(), idem::Error>(())
    /// ```
    pub async fn erase_key(&self, key: &Key) -> Result<Removed, Error> {
        if key.form != Form::Business {
            let fix = "only a business key can be erased by itself; erase the conversation of any other call";
            return Err(Invalid::new(fix).into());
        }
        self.erase_identity(key.identity, Some(&key.tool)).await
    }

    /// As [`Ledger::erase_key`], for every tool whose business key is `value`. A key of several arguments
    /// is an object with a member for each.
    pub async fn erase_business_value(&self, value: impl Serialize) -> Result<Removed, Error> {
        self.erase_identity(Key::business("any", value)?.identity, None).await
    }

    async fn erase_identity(&self, plain: Digest, tool: Option<&str>) -> Result<Removed, Error> {
        let salt = self.engine().ask_for_salt(&self.namespace, None).await?;
        let identities =
            Vec::from_iter([plain].into_iter().chain(salt.map(|it| Key::keyed(plain, &it))));
        let (tools, mut belongings) = self.business_tools().await?;
        let tools = tools.iter().filter(|it| tool.is_none_or(|tool| tool == *it));
        let mut keys = Vec::new();
        for tool in tools {
            keys.extend(
                identities
                    .iter()
                    .map(|&value| Recipe::Business { value }.id(&self.namespace, tool)),
            );
        }
        keys.extend(self.repeats_of(&keys).await?);
        let mut at = 0;
        while let Some(key) = keys.get(at) {
            keys.extend(belongings.remove(key).unwrap_or_default());
            at += 1;
        }
        // The innermost first, so that whatever an interruption leaves can still be found.
        let mut seen = BTreeSet::new();
        let keys = Vec::from_iter(keys.into_iter().rev().filter(|key| seen.insert(*key)));
        let mut removed = Removed::default();
        for keys in keys.chunks(ERASED_AT_ONCE) {
            removed += self.remove(|_| Op::EraseRecords { keys: keys.to_vec() }, |_| ()).await?;
        }
        self.operate(Op::Scrub).await.map(|_| removed)
    }

    /// The tools that have business keys, and what belongs to which record.
    async fn business_tools(&self) -> Result<(BTreeSet<String>, Belongings), Error> {
        let query =
            Query { pins: true, outlines: true, limit: Some(usize::MAX), ..Query::default() };
        let (mut tools, mut belongings) = (BTreeSet::new(), Belongings::new());
        let mut pages = self.pages(query);
        while let Some(page) = pages.next().await? {
            // It may be one of those to erase.
            page.damaged.first().map_or(Ok(()), |damage| Err(StoreError::damaged(damage)))?;
            for record in page.items {
                let root = record.round.id.map(|round| round.root);
                for owner in [root, record.parent, record.attached_to()].into_iter().flatten() {
                    belongings.entry(owner).or_default().push(record.key);
                }
                if record.kind == Kind::Business && !tools.contains(&record.tool) {
                    tools.insert(record.tool.clone());
                }
            }
        }
        Ok((tools, belongings))
    }

    /// The records that `again` has made of `keys`. Only their histories say so.
    async fn repeats_of(&self, keys: &[KeyId]) -> Result<Vec<KeyId>, Error> {
        let query = HistoryQuery { limit: Some(usize::MAX), ..HistoryQuery::default() };
        let mut repeats = Vec::new();
        let mut pages = self.pages(query);
        while let Some(page) = pages.next().await? {
            for entry in page.items.iter().filter(|entry| entry.event == Event::RunAgain) {
                let label = entry.detail.as_deref().and_then(|it| it.rsplit_once(" (repeats "));
                let is_repeat = label
                    .is_some_and(|(label, _)| keys.iter().any(|key| key.again(label) == entry.key));
                repeats.extend(is_repeat.then_some(entry.key));
            }
        }
        Ok(repeats)
    }
}
