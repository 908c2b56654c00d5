//! Looking into a ledger, and clearing a call in doubt.

use std::sync::Arc;

use serde::Serialize;

use super::Ledger;
use crate::api::{Scope, blocking};
use crate::base::{Invalid, Json, KeyId, MAX_MESSAGE_BYTES, Recipe, Token, check_name, clip};
use crate::machine::{Answer, Ending, MAX_LINKS, Op, Removed, Ruling};
use crate::model::{Entry, Error, Failure, Key, Partial, Record, Unresolvable};
use crate::runtime::unexpected_reply;
use crate::store::{HistoryQuery, Page, Query, Store};

/// What an operator found out about a call in doubt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Resolution {
    /// It happened. Retries get this result, or else [`Error::ResultUnavailable`].
    Done(Option<Json>),
    /// It failed for good. Retries get [`Error::Failed`], with the reason as its message.
    Failed,
    /// Nothing happened, and nothing can still land. The next call runs.
    NotApplied,
    /// The provider refused it, as with [`Class::Rejected`](crate::Class::Rejected).
    Rejected,
    /// Some of it happened, and no more can land. Retries get [`Error::Partly`].
    Partly(Partial),
}

impl Resolution {
    /// It happened, and `result` is what the tool would have returned.
    pub fn done(result: impl Serialize) -> Result<Self, Error> {
        Ok(Self::Done(Some(Json::encode(&result)?)))
    }

    pub(in crate::api) fn ending(self, whole: &Record, reason: &str) -> Result<Ending, Invalid> {
        let failure = Failure::new(reason);
        Ok(match self {
            Self::Done(Some(result)) => Ending::Done(result),
            Self::Done(None) => Ending::DoneWithoutResult,
            Self::Failed => Ending::Failed(failure),
            Self::NotApplied => Ending::NotApplied(failure),
            Self::Rejected => Ending::Rejected(failure),
            Self::Partly(partial) => Ending::Partly(partial.report_on(whole)?),
        })
    }
}

impl Ledger {
    /// The name of the record that a business key or a [`Key::derive`] has in this namespace.
    /// Other keys depend on their scope: take theirs from a [`Receipt`](crate::Receipt).
    ///
    /// For a key argument that is secret, this asks the store, and blocks meanwhile.
    pub fn key_id(&self, key: &Key) -> Result<KeyId, Error> {
        blocking::block_on(self.find_key_id(key))
    }

    async fn find_key_id(&self, key: &Key) -> Result<KeyId, Error> {
        let hidden = match key.payload.has_secret_key {
            true => Some(self.hide(&Scope::default(), key.clone(), None).await?),
            false => None,
        };
        let recipe = hidden
            .as_ref()
            .unwrap_or(key)
            .standalone()
            .ok_or_else(|| Error::NoTurn(key.tool.clone()))?;
        Ok(recipe.id(&self.namespace, &key.tool))
    }

    /// The record with this key. One whose lease has lapsed reads as unknown.
    pub async fn record(&self, key: KeyId) -> Result<Option<Arc<Record>>, Error> {
        self.read(key, false).await
    }

    /// The record that answers a new call with this business key: its latest [round](Record::round).
    /// [`Ledger::key_id`] names the first.
    pub async fn latest(&self, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        // Looking must not make a salt, and without one no key is keyed.
        if key.payload.has_secret_key
            && self.engine().ask_for_salt(&self.namespace, None).await?.is_none()
        {
            return self
                .latest_of(Recipe::Business { value: key.identity }.id(&self.namespace, &key.tool))
                .await;
        }
        self.latest_of(self.find_key_id(key).await?).await
    }

    /// As [`Ledger::latest`], from the name of any round's record.
    pub async fn latest_of(&self, key: KeyId) -> Result<Option<Arc<Record>>, Error> {
        let Some(id) = self.outline(key).await?.map(|record| record.round_id()) else {
            return Ok(None);
        };
        let standing = self.outline(id.root).await?.map_or(id.number, |first| first.round.standing);
        self.record(id.numbered(standing).key()).await
    }

    /// As [`Ledger::record`], and [abridged](Record::is_abridged) if the record is large.
    pub async fn outline(&self, key: KeyId) -> Result<Option<Arc<Record>>, Error> {
        self.read(key, true).await
    }

    async fn read(&self, key: KeyId, is_outline: bool) -> Result<Option<Arc<Record>>, Error> {
        self.flush().await;
        match self.operate(Op::Read { key, is_outline }).await? {
            Answer::Record(record) => Ok(record),
            _ => Err(unexpected_reply().into()),
        }
    }

    /// A page of records, newest first.
    pub async fn records(&self, mut query: Query) -> Result<Page<Arc<Record>>, Error> {
        self.flush().await;
        query.namespace = self.namespace.to_string();
        let page = self.engine().store.records(query).await?;
        self.engine().warn_of(&page.damaged);
        Ok(page)
    }

    /// A page of history, oldest first.
    pub async fn entries(&self, mut query: HistoryQuery) -> Result<Page<Entry>, Error> {
        self.flush().await;
        query.namespace = self.namespace.to_string();
        let page = self.engine().store.history(query).await?;
        self.engine().warn_of(&page.damaged);
        Ok(page)
    }

    /// The whole history of one record, oldest first.
    pub async fn history(&self, key: KeyId) -> Result<Vec<Entry>, Error> {
        let query = HistoryQuery { key: Some(key), ..HistoryQuery::default() };
        let mut entries = Vec::new();
        let mut pages = self.pages(query);
        while let Some(page) = pages.next().await? {
            entries.extend(page.items);
        }
        Ok(entries)
    }

    /// Settles a call in doubt on an operator's word, and keeps who said so and why.
    ///
    /// `record` is the record as the operator saw it. This fails with [`Error::Unresolvable`] if it
    /// has run again or settled since, or if a live worker holds it.
    ///
    /// ```
    /// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
    /// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
    /// # idem::blocking::block_on(async {
    /// let key = Key::business("refund", "O7")?;
    /// let refund = || ledger.call(key.clone()).run(async || Err::<u64, String>("timed out".into()));
    /// assert!(refund().await.is_err());
    ///
    /// let record = ledger.record(ledger.key_id(&key)?).await?.expect("it was claimed");
    /// let found = idem::Resolution::done(1001)?;
    /// ledger.resolve(&record, found, "on-call", "the provider lists the refund").await?;
    /// assert_eq!(refund().await?.value, 1001);
    /// # Ok::<(), String>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn resolve(
        &self,
        record: &Record,
        resolution: Resolution,
        by: impl AsRef<str>,
        reason: impl AsRef<str>,
    ) -> Result<Arc<Record>, Error> {
        let needs_payloads = record.is_abridged() && matches!(resolution, Resolution::Partly(_));
        let whole = if needs_payloads { self.record(record.key).await? } else { None };
        self.rule((record.key, Token::random()), by.as_ref(), reason.as_ref(), |reason| {
            let ending = resolution.ending(whole.as_deref().unwrap_or(record), reason)?;
            Ok(Ruling::Resolve { ending, runs: record.runs() })
        })
        .await
    }

    /// Lets a call that [awaits approval](Error::AwaitingApproval) run once, with the arguments that
    /// `record` shows. It runs when it is next made: idem starts no tool.
    ///
    /// This fails with [`Error::Unresolvable`] if the record has since been decided, or asks for
    /// other arguments.
    pub async fn approve(
        &self,
        record: &Record,
        by: impl AsRef<str>,
        reason: impl AsRef<str>,
    ) -> Result<Arc<Record>, Error> {
        let request = record.approval.requests;
        self.rule((record.key, Token::random()), by.as_ref(), reason.as_ref(), |_| {
            Ok(Ruling::Approve { request })
        })
        .await
    }

    /// Rejects a call that awaits approval, with the code `denied`. It fails as [`Ledger::approve`] does.
    pub async fn deny(
        &self,
        record: &Record,
        by: impl AsRef<str>,
        reason: impl AsRef<str>,
    ) -> Result<Arc<Record>, Error> {
        let request = record.approval.requests;
        self.rule((record.key, Token::random()), by.as_ref(), reason.as_ref(), |_| {
            Ok(Ruling::Deny { request })
        })
        .await
    }

    /// Lets a business key that is done, partly done or failed run again: its next call opens a new
    /// round. `record` must be its [latest](Ledger::latest).
    pub async fn reopen(
        &self,
        record: &Record,
        by: impl AsRef<str>,
        reason: impl AsRef<str>,
    ) -> Result<Arc<Record>, Error> {
        self.rule((record.key, Token::random()), by.as_ref(), reason.as_ref(), |_| {
            Ok(Ruling::Reopen)
        })
        .await
    }

    /// A ruling that has landed under `token` succeeds again, and changes nothing.
    pub(in crate::api) async fn rule(
        &self,
        (key, token): (KeyId, Token),
        by: &str,
        reason: &str,
        ruling: impl FnOnce(&str) -> Result<Ruling, Invalid>,
    ) -> Result<Arc<Record>, Error> {
        let by = check_name("operator's name", by)?.to_owned();
        let reason = clip(reason.trim(), MAX_MESSAGE_BYTES);
        if reason.is_empty() {
            return Err(Invalid::new("the reason is blank; say what you checked").into());
        }
        let ruling = ruling(&reason)?;
        self.flush().await;
        match self.operate(Op::Rule { key, token, ruling, by, reason }).await? {
            Answer::Record(Some(record)) => Ok(record),
            Answer::Unresolvable(record, reason) => {
                Err(Error::Unresolvable(Unresolvable { record, reason }))
            }
            Answer::Record(None) => Err(Invalid::new(format!(
                "there is no record {key:.12} in this ledger's namespace; \
                 use `ledger.namespace(record.namespace())`"
            ))
            .into()),
            _ => Err(unexpected_reply().into()),
        }
    }

    /// Sweeps every namespace's expired records now, and calls `progress` with the running total
    /// after each batch. An open ledger does this by itself.
    pub async fn purge(&self, progress: impl FnMut(Removed)) -> Result<Removed, Error> {
        self.remove(|_| Op::Sweep, progress).await
    }

    /// Erases a conversation: its records with their arguments, results and history. A redelivered
    /// turn of it would then run again. Business keys keep a tombstone, and unresolved records stay
    /// and are counted as [`Removed::kept`]: resolve them and erase again.
    pub async fn erase(&self, conversation: impl AsRef<str>) -> Result<Removed, Error> {
        let conversation = check_name("conversation id", conversation.as_ref())?;
        let erase = |after| Op::Erase { conversation: conversation.to_owned(), after };
        let removed = self.remove(erase, |_| ()).await?;
        self.operate(Op::Scrub).await.map(|_| removed)
    }

    pub(super) async fn remove(
        &self,
        batch_after: impl Fn(Option<Vec<u8>>) -> Op,
        mut progress: impl FnMut(Removed),
    ) -> Result<Removed, Error> {
        self.flush().await;
        let (mut total, mut after) = (Removed::default(), None);
        loop {
            let Answer::Removed { removed: batch, next, damaged } =
                self.operate(batch_after(after)).await?
            else {
                return Err(unexpected_reply().into());
            };
            total += batch;
            progress(total);
            after = next;
            if after.is_none() {
                self.engine().warn_of(&damaged);
                return Ok(total);
            }
        }
    }

    pub(crate) async fn operate(&self, op: Op) -> Result<Answer, Error> {
        let engine = self.engine();
        Ok(engine.store.apply(self.command(&engine.origin, op)).await?.0)
    }
}

/// The record at the end of `record`'s attachments, with `fetch` for each one on the way.
pub(crate) async fn follow_links<E, F: Future<Output = Result<Option<Arc<Record>>, E>>>(
    mut record: Option<Arc<Record>>,
    fetch: impl Fn(KeyId) -> F,
) -> Result<Option<Arc<Record>>, E> {
    for _ in 0..MAX_LINKS {
        let Some(target) = record.as_ref().and_then(|link| link.attached_to()) else { break };
        record = fetch(target).await?;
    }
    Ok(record)
}
