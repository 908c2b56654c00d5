//! `idem approve` and `idem deny`

use std::sync::Arc;

use idem::{Ledger, Obstacle, Record};

use crate::decision::{Decision, refusal, report};
use crate::exit::Result;
use crate::location::Location;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Approval {
    #[command(flatten)]
    decision: Decision,

    /// The number that `show` gave with the arguments that you read; other arguments have another
    #[arg(long, value_name = "N")]
    request: u32,
}

impl Approval {
    pub async fn approve(self, location: &Location, out: &mut Output) -> Result {
        let (ledger, record, by) = self.open(location).await?;
        let record = ledger.approve(&record, &by, &self.decision.reason).await?;
        report(&record, "Approved", &format!(", by {by}"), out)
    }

    pub async fn deny(self, location: &Location, out: &mut Output) -> Result {
        let (ledger, record, by) = self.open(location).await?;
        let record = ledger.deny(&record, &by, &self.decision.reason).await?;
        report(&record, "Denied", &format!(", by {by}"), out)
    }

    /// The ledger refuses any change from here on, and a record that awaits no approval.
    async fn open(&self, location: &Location) -> Result<(Ledger, Arc<Record>, String)> {
        let (ledger, record, by) = self.decision.open(location).await?;
        if record.approval_request().is_some_and(|open| open != self.request) {
            return Err(refusal(&record, &Obstacle::OtherArguments.to_string()));
        }
        Ok((ledger, record, by))
    }
}
