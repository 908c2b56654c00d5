//! Finding calls by text, the closest matches first.

use std::sync::Arc;

use super::Ledger;
use crate::model::{Error, Fit, Record, State};
use crate::store::{Page, Query};

const FITS: [Fit; 3] = [Fit::Whole, Fit::Words, Fit::Part];

/// A cursor has the fit above this bit. Below it is the store's own, or 0 for the newest record.
const FIT_AT: u32 = 61;

impl Ledger {
    /// As [`Ledger::records`], in three runs that are each newest first: the records with a value that is
    /// [`Query::text`], those that have it as words in a longer value, and those that have it in a word.
    /// An index finds the first two. [Attached](State::Attached) records come only if they are asked for.
    pub async fn search(&self, mut query: Query) -> Result<Page<Arc<Record>>, Error> {
        query.without_links = !query.states.contains(&State::Attached);
        if query.text.is_none() {
            return self.records(query).await;
        }
        let (start, size) = (query.cursor.unwrap_or(0), query.page_size());
        let mut found = Page::new(None, 0.into());
        for (run, fit) in (0..).zip(FITS).filter(|(run, _)| *run >= start >> FIT_AT) {
            let room = size - found.items.len();
            query.cursor = Some(start.saturating_sub(run << FIT_AT)).filter(|row| *row > 0);
            (query.fit, query.limit) = (Some(fit), Some(room));
            let page = self.records(query.clone()).await?;
            found.now = page.now;
            for damage in page.damaged {
                found.damaged.extend((!found.damaged.contains(&damage)).then_some(damage));
            }
            // With no room left, it was asked only whether another page follows.
            let row = if room == 0 { None } else { page.cursor };
            found.cursor = Some(run << FIT_AT | row.unwrap_or(0));
            found.more = page.more || page.items.len() > room;
            found.items.extend(page.items.into_iter().take(room));
            if found.more {
                break;
            }
        }
        Ok(found)
    }
}
