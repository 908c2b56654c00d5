//! `idem backup`

use std::path::PathBuf;

use idem::__private::Location as Place;
use idem::Ledger;
use idem::store::PostgresStore;
use serde_json::json;

use crate::damage;
use crate::exit::{Exit, Result};
use crate::location::{Access, Location, not_own, operators_options, sqlite};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Backup {
    /// The new file; one that exists is never overwritten
    #[arg(value_name = "PATH")]
    to: PathBuf,
}

impl Backup {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let path = self.to.to_string_lossy();
        if path.contains("://") {
            return Err(Exit::Usage.because("a backup is a local file; pass a path, not a URL"));
        }
        match location.place()? {
            Place::File(ledger) => sqlite(ledger, Access::Read)?.backup(&self.to)?,
            Place::Postgres(url) => {
                let mut words = vec!["pg_dump".to_owned(), "--format=custom".to_owned()];
                words.extend(PostgresStore::builder(url).pg_dump_arguments()?);
                words.push(format!("--file={path}"));
                let command = shlex::try_join(words.iter().map(String::as_str)).ok();
                let advice =
                    "a Postgres ledger is copied with pg_dump, which asks for the password; run:";
                return Err(Exit::Usage.because(advice).with(command));
            }
            other => return Err(not_own(&other)),
        }
        // The copy is what will be restored, and reading it does not load the ledger in use.
        let copy = Ledger::new(sqlite(&self.to, Access::Read)?, operators_options())?;
        let damaged = copy.verify().await?;
        let printed = if out.wants_json() {
            out.json(&json!({ "path": path, "damaged": damage::shapes(&damaged) }))
        } else {
            out.line(format!("Copied the ledger, with every namespace, to {path}."))
        };
        if damaged.is_empty() {
            return printed;
        }
        let message = "the copy has damage; keep an older backup too, and run `idem verify`:";
        Err(Exit::Damaged.because(message).with(damaged.iter().map(ToString::to_string)))
    }
}
