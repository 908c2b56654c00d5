//! `idem resolve`

use idem::{Record, State};

use crate::decision::{Decision, refusal, report, report_standing};
use crate::ending::Ending;
use crate::exit::Result;
use crate::location::Location;
use crate::output::{Output, words};

#[derive(clap::Args)]
pub struct Resolve {
    #[command(flatten)]
    ending: Ending,

    #[command(flatten)]
    decision: Decision,

    /// Refuse unless the record still has this many runs, as `show` said
    #[arg(long, value_name = "N")]
    if_runs: Option<u32>,
}

impl Resolve {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let (state, resolution) = self.ending.resolution()?;
        let (ledger, record, by) = self.decision.open(location).await?;
        if let Some(obstacle) = self.obstacle(&record) {
            return Err(refusal(&record, &obstacle));
        }
        let is_failure = state == State::Failed;
        let parts = if is_failure { Some(ledger.parts(&record).await?) } else { None };
        let record = ledger.resolve(&record, resolution, &by, &self.decision.reason).await?;
        report(&record, "Resolved", &format!(" as {}, by {by}", record.state()), out)?;
        if let Some(parts) = parts {
            report_standing(&parts, "These parts stand, and no retry takes them back", out)?;
        }
        Ok(())
    }

    /// How the record differs from the one that the operator looked into. The ledger refuses any
    /// change from here on, and a record that is live or settled.
    fn obstacle(&self, record: &Record) -> Option<String> {
        if record.approval_request().is_some() {
            return Some("it has not run; decide with `idem approve` or `idem deny`".to_owned());
        }
        if record.state() != State::Unknown {
            return None;
        }
        let (runs, provider_key, named) =
            (record.runs(), record.provider_key(), &self.decision.key);
        if let Some(seen) = self.if_runs.filter(|seen| *seen != runs) {
            let runs = words::count(runs.into(), "time");
            return Some(format!("it has run {runs}, not {seen}; check the provider again"));
        }
        (named.contains('-') && *named != provider_key)
            .then(|| format!("it has run again as {provider_key}; check the provider for that key"))
    }
}
