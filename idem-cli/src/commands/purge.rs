//! `idem purge`

use std::time::{Duration, Instant};

use idem::Removed;
use serde::Serialize;

use crate::exit::Result;
use crate::location::{Access, Location};
use crate::output::{Output, json, tell, words};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Purge {
    /// Count what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Purged {
    dry_run: bool,
    #[serde(flatten)]
    removed: json::Removed,
}

impl Purge {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        location.require_own()?;
        let removed = if self.dry_run {
            location.open(Access::Read)?.purge_dry_run(progress()).await?
        } else {
            location.open(Access::Write)?.purge(progress()).await?
        };
        if out.wants_json() {
            return out
                .json(&Purged { dry_run: self.dry_run, removed: json::Removed::of(removed) });
        }
        out.line(if self.dry_run {
            "Nothing was changed. Across all namespaces, a purge would leave:"
        } else {
            "Purged the expired records of all namespaces:"
        })?;
        print_removed(removed, "kept, because another record needs them", out)
    }
}

/// Reports the first batch that finds anything, and then once a second.
fn progress() -> impl FnMut(Removed) {
    let mut reported: Option<Instant> = None;
    move |so_far| {
        let expired = so_far.deleted + so_far.tombstoned + so_far.kept;
        if expired > 0 && reported.is_none_or(|at| at.elapsed() >= PROGRESS_EVERY) {
            tell(&format!("{} so far", words::count(expired, "expired record")));
            reported = Some(Instant::now());
        }
    }
}

pub fn print_removed(removed: Removed, why_kept: &str, out: &mut Output) -> Result {
    out.table(&[
        vec![removed.deleted.into(), "deleted".into()],
        vec![
            removed.tombstoned.into(),
            "cut down to a tombstone, which still stops a repeat".into(),
        ],
        vec![removed.kept.into(), why_kept.into()],
    ])
}
