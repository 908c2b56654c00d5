//! `idem verify`

use serde_json::json;

use crate::damage;
use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Output, words};

#[derive(clap::Args)]
pub struct Verify {}

impl Verify {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        location.require_own()?;
        let damaged = location.open(Access::Read)?.verify().await?;
        let printed = if out.wants_json() {
            out.json(&json!({ "damaged": damage::shapes(&damaged) }))
        } else if damaged.is_empty() {
            out.line("No damage was found, in any namespace.")
        } else {
            damaged.iter().try_for_each(|damage| out.line(damage.to_string()))
        };
        if damaged.is_empty() {
            return printed;
        }
        let erase = damaged.iter().any(|damage| damage.key.is_some()).then(|| {
            "`idem erase --damaged KEY` forgets a record, and its call then runs again: \
             ask the provider first"
                .to_owned()
        });
        let found = words::count(damaged.len() as u64, "problem");
        Err(Exit::Damaged.because(format!("found {found}")).with(erase))
    }
}
