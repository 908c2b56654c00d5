//! `idem confirm`

use idem::{Observer, Receipt, State, Warning};

use crate::decision::{refusal, report};
use crate::ending::Ending;
use crate::exit::Result;
use crate::location::{Access, Location, operators_options};
use crate::output::{Output, escape, tell};
use crate::{find, parse};

#[derive(clap::Args)]
pub struct Confirm {
    /// The whole key that the tool sent to its provider
    #[arg(value_parser = parse::provider_key)]
    provider_key: String,

    #[command(flatten)]
    ending: Ending,
}

/// Passes on the ledger's warning that another provider key of the call has run as well.
struct Alarm;

impl Observer for Alarm {
    fn receipt(&self, _: &Receipt) {}

    fn warning(&self, warning: &Warning) {
        tell(&escape(&format!("idem: {warning}")));
    }
}

impl Confirm {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let (said, resolution) = self.ending.resolution()?;
        let ledger = location.open_with(Access::Write, operators_options().observer(Alarm))?;
        find::record(&ledger, location, &self.provider_key, false).await?;
        let record = ledger.confirm(&self.provider_key, resolution).await?;
        let (state, latest) = (record.state(), record.provider_key());
        match state {
            _ if state == said => report(&record, "Confirmed", &format!(" as {state}"), out),
            _ if latest != self.provider_key => {
                let fix = format!("it has run again as {latest}; check the provider for that key");
                Err(refusal(&record, &fix))
            }
            _ if record.overtaken_run() == Some(State::NotApplied) => report(
                &record,
                "Noted on",
                ", which only an earlier provider key has made done",
                out,
            ),
            State::Pending => {
                let rest = ", where the provider's first word counts if the run ends in doubt";
                report(&record, "Noted on", rest, out)
            }
            _ => Err(refusal(&record, &format!("it is already {state}; read it with `idem show`"))),
        }
    }
}
