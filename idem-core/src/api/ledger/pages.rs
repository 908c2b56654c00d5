//! Reading all that a query finds, a page at a time.

use std::sync::Arc;

use super::Ledger;
use crate::model::{Entry, Error, Record};
use crate::store::{HistoryQuery, Page, Query};

/// The pages of a [`Query`] or a [`HistoryQuery`].
#[doc(hidden)]
#[derive(Debug)]
pub struct Pages<'a, Q> {
    ledger: &'a Ledger,
    /// For the next page, if there is one.
    query: Option<Q>,
}

impl Ledger {
    #[doc(hidden)]
    pub fn pages<Q>(&self, query: Q) -> Pages<'_, Q> {
        Pages { ledger: self, query: Some(query) }
    }
}

impl Pages<'_, Query> {
    pub async fn next(&mut self) -> Result<Option<Page<Arc<Record>>>, Error> {
        let Some(query) = self.query.take() else { return Ok(None) };
        let page = self.ledger.records(query.clone()).await?;
        self.query = page.more.then_some(Query { cursor: page.cursor, ..query });
        Ok(Some(page))
    }
}

impl Pages<'_, HistoryQuery> {
    pub async fn next(&mut self) -> Result<Option<Page<Entry>>, Error> {
        let Some(query) = self.query.take() else { return Ok(None) };
        let page = self.ledger.entries(query.clone()).await?;
        self.query = page.more.then_some(HistoryQuery { cursor: page.cursor, ..query });
        Ok(Some(page))
    }
}
