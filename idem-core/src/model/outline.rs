//! A record without its large payloads, for work that does not need them.

use std::sync::Arc;

use super::{Life, Record, StoreError};
use crate::base::{Json, excerpt};

/// Arguments or a result of up to this many bytes stay in a record's outline.
pub(crate) const INLINE_BYTES: usize = 2048;
/// What an outline keeps of a larger one: more than a hold or a listing shows.
pub(crate) const START_BYTES: usize = 512;

/// A record as a store keeps it when it sets large payloads apart. See [`Record::split`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Split {
    /// The stored form of the record's outline, for [`Record::decode`].
    pub outline: String,
    /// Its arguments.
    pub arguments: Bulk,
    /// Its result.
    pub result: Bulk,
}

/// What becomes of one of the two payloads that a store keeps beside an outline.
#[derive(Clone, Debug)]
pub enum Bulk {
    /// There is none, or the outline has it whole: delete any that is stored.
    None,
    /// The record was read without it: leave what is stored.
    Unchanged,
    /// Store this.
    New(Json),
}

pub(super) fn is_large(json: &Json, is_cut: bool) -> bool {
    !is_cut && json.as_str().len() > INLINE_BYTES
}

impl Json {
    /// Itself, or its start if it is too large for an outline or an entry.
    pub(crate) fn inline(self) -> Self {
        if is_large(&self, false) { self.start(START_BYTES) } else { self }
    }
}

impl Record {
    /// Whether its arguments or its result, being large, are given only as a string that holds their
    /// start. Holds list records so; [`Ledger::record`](crate::Ledger::record) has them whole.
    pub fn is_abridged(&self) -> bool {
        self.payloads().any(|(_, is_cut)| is_cut)
    }

    /// For a store: the outline and the large payloads, to be kept apart.
    pub fn split(&self) -> Result<Split, StoreError> {
        let mut bulks = self.payloads().map(|(json, is_cut)| match is_cut {
            true => Bulk::Unchanged,
            false if is_large(json, is_cut) => Bulk::New(json.clone()),
            false => Bulk::None,
        });
        let [arguments, result] = std::array::from_fn(|_| bulks.next().unwrap_or(Bulk::None));
        let outline = self.cut().as_ref().unwrap_or(self).encode()?;
        Ok(Split { outline, arguments, result })
    }

    /// For a store: an outline made whole with the texts that [`Record::split`] set apart.
    pub fn join(
        mut self,
        arguments: Option<String>,
        result: Option<String>,
    ) -> Result<Self, StoreError> {
        let key = self.key;
        let lost =
            || StoreError::damaged(format_args!("a payload of record {key} is missing or broken"));
        for ((json, is_cut), text) in self.payloads_mut().zip([arguments, result]) {
            if std::mem::take(is_cut) {
                *json = Json::from_text(text.ok_or_else(lost)?).map_err(|_| lost())?;
            }
        }
        Ok(self)
    }

    /// The record without its large payloads.
    pub(crate) fn outline(self: &Arc<Self>) -> Arc<Self> {
        self.cut().map_or_else(|| Arc::clone(self), Arc::new)
    }

    /// The record, with what it lacks taken from an `earlier` whole copy.
    pub(crate) fn filled_from(self: Arc<Self>, earlier: &Self) -> Arc<Self> {
        if !self.is_abridged() {
            return self;
        }
        let mut record = Arc::unwrap_or_clone(self);
        for ((json, is_cut), (whole, was_cut)) in record.payloads_mut().zip(earlier.payloads()) {
            if *is_cut && !was_cut && whole.start(START_BYTES) == *json {
                (*json, *is_cut) = (whole.clone(), false);
            }
        }
        Arc::new(record)
    }

    /// The start of its arguments, as [`Json::excerpt`] gives it, whether or not they are abridged.
    #[doc(hidden)]
    pub fn arguments_excerpt(&self, max_bytes: usize) -> String {
        excerpt(&self.arguments_text(), max_bytes)
    }

    /// The text of its arguments, or the start of that.
    pub(crate) fn arguments_text(&self) -> std::borrow::Cow<'_, str> {
        text(&self.arguments.shown, self.arguments.is_cut)
    }

    pub(crate) fn result_excerpt(&self, max_bytes: usize) -> Option<String> {
        self.result_text().map(|text| excerpt(&text, max_bytes))
    }

    pub(crate) fn result_text(&self) -> Option<std::borrow::Cow<'_, str>> {
        self.payloads().nth(1).map(|(json, is_cut)| text(json, is_cut))
    }

    fn cut(&self) -> Option<Self> {
        self.payloads().any(|(json, is_cut)| is_large(json, is_cut)).then(|| {
            let mut outline = self.clone();
            for (json, is_cut) in outline.payloads_mut() {
                if is_large(json, *is_cut) {
                    (*json, *is_cut) = (json.start(START_BYTES), true);
                }
            }
            outline
        })
    }

    /// The arguments and then any result, each with whether it is cut.
    pub(super) fn payloads(&self) -> impl Iterator<Item = (&Json, bool)> {
        let result = match &self.life {
            Life::Done { result: Some(result), is_cut, .. }
            | Life::Partly { report: result, is_cut } => Some((result, *is_cut)),
            _ => None,
        };
        [(&self.arguments.shown, self.arguments.is_cut)].into_iter().chain(result)
    }

    fn payloads_mut(&mut self) -> impl Iterator<Item = (&mut Json, &mut bool)> {
        let result = match &mut self.life {
            Life::Done { result: Some(result), is_cut, .. }
            | Life::Partly { report: result, is_cut } => Some((result, is_cut)),
            _ => None,
        };
        [(&mut self.arguments.shown, &mut self.arguments.is_cut)].into_iter().chain(result)
    }
}

fn text(json: &Json, is_cut: bool) -> std::borrow::Cow<'_, str> {
    let start = is_cut.then(|| json.decode::<String>().ok()).flatten();
    start.map_or(json.as_str().into(), Into::into)
}
