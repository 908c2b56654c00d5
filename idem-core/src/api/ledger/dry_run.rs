//! Counts what a purge would remove, by putting each expired record to the sweep itself and
//! dropping the writes that it decides on.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Ledger;
use crate::base::{KeyId, Timestamp};
use crate::machine::{Answer, Op, Removed, View};
use crate::model::{Error, Place, Record, StoreError, Tag};
use crate::runtime::unexpected_reply;
use crate::store::Query;

impl Ledger {
    /// What [`Ledger::purge`] would do now. It writes nothing and reads every record, and calls
    /// `progress` with the running total after each page.
    pub async fn purge_dry_run(&self, mut progress: impl FnMut(Removed)) -> Result<Removed, Error> {
        let mut query = Query { all_namespaces: true, limit: Some(usize::MAX), ..Query::default() };
        query.outlines = true;
        let mut total = Removed::default();
        let mut pages = self.pages(query);
        while let Some(page) = pages.next().await? {
            for record in page.items {
                if record.expires_at.is_some_and(|expires_at| expires_at <= page.now) {
                    total += self.rehearse_sweep(record, page.now).await?;
                }
            }
            progress(total);
        }
        Ok(total)
    }

    async fn rehearse_sweep(&self, due: Arc<Record>, now: Timestamp) -> Result<Removed, Error> {
        let ledger = self.in_namespace(&due.namespace)?;
        let sweep = ledger.command(&self.engine().origin, Op::Sweep);
        let fetched = BTreeMap::from([(due.key, Some(Arc::clone(&due)))]);
        let mut view = Rehearsal { now, due, fetched, wanted: None };
        loop {
            let decision = sweep.decide(&mut view)?;
            match (view.wanted.take(), decision.reply.0) {
                (Some(key), _) => match ledger.outline(key).await {
                    // The sweep keeps what a damaged record may need.
                    Err(Error::Store(error)) if error.is_unreadable_row() => {
                        return Ok(Removed { kept: 1, ..Removed::default() });
                    }
                    found => view.fetched.insert(key, found?),
                },
                (None, Answer::Removed { removed, .. }) => return Ok(removed),
                (None, _) => return Err(unexpected_reply().into()),
            };
        }
    }
}

/// A ledger in which one record is due. A view cannot wait, so this one notes a record that it
/// lacks, and the sweep is decided again once that is fetched.
struct Rehearsal {
    now: Timestamp,
    due: Arc<Record>,
    fetched: BTreeMap<KeyId, Option<Arc<Record>>>,
    wanted: Option<KeyId>,
}

type Records = Result<Vec<Arc<Record>>, StoreError>;

impl View for Rehearsal {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        if !self.fetched.contains_key(&key) {
            self.wanted = Some(key);
        }
        Ok(self.fetched.get(&key).cloned().flatten())
    }

    fn placed(&mut self, _: RangeInclusive<Place>, _: usize) -> Records {
        Ok(Vec::new())
    }

    fn watched(&mut self, _: Tag) -> Records {
        Ok(Vec::new())
    }

    fn due(&mut self, _: usize) -> Records {
        Ok(vec![Arc::clone(&self.due)])
    }
}
