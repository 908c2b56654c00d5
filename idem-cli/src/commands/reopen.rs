//! `idem reopen`

use crate::decision::{Decision, report, report_standing};
use crate::exit::Result;
use crate::location::Location;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Reopen {
    #[command(flatten)]
    decision: Decision,
}

impl Reopen {
    /// A key names one round, so the ledger refuses this if another has run since.
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let (ledger, record, by) = self.decision.open(location).await?;
        let parts = ledger.parts(&record).await?;
        let record = ledger.reopen(&record, &by, &self.decision.reason).await?;
        report(&record, "Reopened", &format!(", by {by}"), out)?;
        report_standing(
            &parts,
            "These parts were not taken back, and a new round repeats any that has no business key",
            out,
        )
    }
}
