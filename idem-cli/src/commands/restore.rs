//! `idem restore`

use std::path::{Path, PathBuf};

use idem::__private::Location as Place;
use idem::{Ledger, Restored, Timestamp};
use serde_json::json;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location, not_own, operators_options, sqlite};
use crate::output::Output;
use crate::parse;

#[derive(clap::Args)]
#[command(
    after_help = "With no argument, it says whether the ledger is marked, and exits with 1 if so."
)]
pub struct Restore {
    /// The file that `idem backup` wrote. Stop the ledger's workers first
    #[arg(value_name = "BACKUP", group = "what")]
    backup: Option<PathBuf>,

    /// Only mark a ledger that was restored in another way, as with pg_restore
    #[arg(long, group = "what")]
    mark: bool,

    /// A time up to which the backup has every call, so that provider keys can cover later ones
    #[arg(long, value_name = "TIME", requires = "mark", conflicts_with_all = ["backup", "lift"], value_parser = parse::moment)]
    taken_at: Option<Timestamp>,

    /// Take the mark off, once no call that the ledger has forgotten can be retried
    #[arg(long, group = "what")]
    lift: bool,
}

impl Restore {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let mut kept = None;
        if let Some(backup) = &self.backup {
            kept = put_back(backup, location).await?;
        }
        if self.mark || self.lift {
            location.require_own()?;
        }
        let mark = match (self.mark, self.lift) {
            (true, _) => Some(location.open(Access::Write)?.mark_restored(self.taken_at).await?),
            (_, true) => {
                let lifted = location.open(Access::Write)?.lift_restored().await?;
                lifted.ok_or_else(|| Exit::NotFound.because("the ledger has no mark to lift"))?;
                None
            }
            // A backup that was copied into place gets its mark only when it is opened for writing.
            _ => location.open(Access::Write)?.restored().await?,
        };
        if out.wants_json() {
            let times = mark.map(|it| json!({"taken_at": it.taken_at.map(|at| at.to_string()), "marked_at": it.marked_at.to_string()}));
            out.json(&json!({ "restored": times, "replaced": kept.map(|it| it.to_string_lossy().into_owned()) }))?;
        } else {
            kept.iter().try_for_each(|it| {
                out.line(format!("The file that was replaced is kept as {}.", it.display()))
            })?;
            describe(mark).into_iter().try_for_each(|line| out.line(line))?;
        }
        match mark.filter(|_| !self.mark && self.backup.is_none()) {
            Some(_) => Err(Exit::Threshold.because("the ledger is marked as restored")),
            None => Ok(()),
        }
    }
}

/// Returns where the file that it has replaced is kept.
async fn put_back(backup: &Path, location: &Location) -> Result<Option<PathBuf>> {
    let ledger = match location.place()? {
        Place::File(ledger) => ledger,
        Place::Postgres(_) => {
            let advice =
                "restore a Postgres ledger with pg_restore, and then run `idem restore --mark`";
            return Err(Exit::Usage.because(advice));
        }
        other => return Err(not_own(&other)),
    };
    if !matches!(Place::of(backup), Ok(Place::File(_))) {
        return Err(Exit::Usage.because("a backup is a local file; pass its path"));
    }
    let damaged = Ledger::new(sqlite(backup, Access::Read)?, operators_options())?.verify().await?;
    if !damaged.is_empty() {
        let message = "the backup has damage, so nothing was changed; use an older one:";
        return Err(Exit::Damaged.because(message).with(damaged.iter().map(ToString::to_string)));
    }
    Ok(sqlite(backup, Access::Read)?.restore_to(ledger)?)
}

fn describe(mark: Option<Restored>) -> Vec<String> {
    let Some(Restored { taken_at, marked_at, .. }) = mark else {
        return vec![
            "The ledger is not marked as restored, so a call that it has no record of runs."
                .to_owned(),
        ];
    };
    let from = taken_at.map_or_else(|| "its backup".to_owned(), |at| at.to_string());
    vec![
        format!("The ledger is marked as restored: it may lack calls between {from} and {marked_at}."),
        "A call that it has no record of is refused, unless its `verify` or provider key covers it.".to_owned(),
        "Once none of those calls can be retried, run: idem restore --lift".to_owned(),
    ]
}
