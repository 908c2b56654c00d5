//! Clearing many records in doubt at once, for the page and the command alike.

mod export;
mod plan;

use std::time::Duration;

use idem_core::report::decision::Seen;
use idem_core::report::words;
use idem_core::{Error, Ledger, Query, Record, State, Timestamp};

pub use export::{Columns, MAX_EXPORT_BYTES, Matched};
pub use plan::{ENDINGS, Item, Report, apply, ending, resolution};

const CALL_BYTES: usize = 240;

/// As long as `settle` is by default: until then, a request may still be in a gateway's queue.
const MAY_STILL_LAND: Duration = Duration::from_mins(5);

/// Why an operator's input cannot be used, and what to do about it.
pub type Advice = String;

/// A record in doubt, with no more of it than a list shows.
#[derive(Clone)]
pub struct Doubt {
    pub seen: Seen,
    pub tool: String,
    pub call: String,
    pub provider_key: String,
    pub since: Timestamp,
    /// Its request was sent so recently that it could yet take effect.
    pub may_still_land: bool,
    pub has_run_again: bool,
}

/// The records in doubt that a query selects.
pub struct Doubts {
    /// The longest in doubt first.
    pub all: Vec<Doubt>,
    pub damaged: usize,
    pub now: Timestamp,
}

/// Records that are to be resolved alike.
pub struct Group {
    /// What the provider's export says of them, if it has a column for that.
    pub status: Option<String>,
    /// What they may be resolved as.
    pub endings: &'static [State],
    /// Each with the JSON of its result, if there is one.
    pub records: Vec<(Doubt, Option<String>)>,
}

impl Doubt {
    fn of(record: &Record, now: Timestamp) -> Self {
        Self {
            seen: Seen::of(record),
            tool: record.tool().to_owned(),
            call: words::call(record, CALL_BYTES),
            provider_key: record.provider_key(),
            since: record.unknown_since().unwrap_or(record.changed_at()),
            may_still_land: record.age(now) < MAY_STILL_LAND,
            has_run_again: record.runs() > 1,
        }
    }
}

impl Doubts {
    pub async fn read(ledger: &Ledger, mut query: Query) -> Result<Self, Error> {
        (query.states, query.limit, query.outlines) =
            (vec![State::Unknown], Some(usize::MAX), true);
        let (mut all, mut damaged) = (Vec::new(), 0);
        loop {
            let page = ledger.records(query.clone()).await?;
            all.extend(page.items.iter().map(|record| Doubt::of(record, page.now)));
            damaged += page.damaged.len();
            if !page.more {
                all.reverse();
                all.sort_by_key(|doubt| doubt.since);
                return Ok(Self { all, damaged, now: page.now });
            }
            query.cursor = page.cursor;
        }
    }
}

impl Group {
    /// Those that an operator has picked.
    pub fn of(doubts: impl IntoIterator<Item = Doubt>) -> Self {
        Self {
            status: None,
            endings: &ENDINGS,
            records: doubts.into_iter().map(|doubt| (doubt, None)).collect(),
        }
    }

    /// What to bear in mind before saying that nothing happened to them.
    pub fn caution(&self) -> Option<String> {
        let among = |is_one: fn(&Doubt) -> bool, words: String| {
            let count = self.records.iter().filter(|(doubt, _)| is_one(doubt)).count();
            (count > 0)
                .then(|| format!("{count} {} {words}.", if count == 1 { "was" } else { "were" }))
        };
        let recent = format!(
            "sent in the last {}, and may still take effect",
            words::duration(MAY_STILL_LAND)
        );
        let repeated =
            "sent more than once, so what the provider said before the last time proves nothing";
        let cautions = [
            among(|it| it.may_still_land, recent),
            among(|it| it.has_run_again, repeated.to_owned()),
        ];
        let cautions = Vec::from_iter(cautions.into_iter().flatten()).join(" ");
        (!cautions.is_empty())
            .then(|| format!("{cautions} After not applied or rejected, retries run."))
    }
}
