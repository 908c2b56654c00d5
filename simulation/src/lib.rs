//! Drives every host through seeded episodes of faults, in simulated time, against a provider
//! that keeps the true count. `simulation/README.md` has the model.

pub mod aftermath;
mod agent;
mod answer;
mod episode;
mod errand;
mod fault;
mod host;
mod http_client;
mod lineup;
mod link;
mod model;
mod operator;
mod oracle;
mod provider;
mod queue;
mod repeats;
mod sabotage;
mod task;
mod tool;
mod world;

use std::ops::Range;

pub use episode::{Report, Trial, check, measure};
pub use fault::Fault;
pub use host::Host;
pub use model::Model;
pub use oracle::Errors;
pub use sabotage::Sabotage;
pub use tool::Protection;
pub use world::{Tally, Weather};

/// The seeds in `IDEM_SEEDS`, or else `default`.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("IDEM_SEEDS") else { return default };
    let parse = |(first, end): (&str, &str)| Some(first.parse().ok()?..end.parse().ok()?);
    range.split_once("..").and_then(parse).expect("IDEM_SEEDS is a range such as 0..1000")
}

/// The host in `IDEM_HOST`, if that is set.
pub fn chosen_host() -> Option<Host> {
    let name = std::env::var("IDEM_HOST").ok()?;
    let host = Host::ALL.into_iter().find(|host| format!("{host:?}").eq_ignore_ascii_case(&name));
    Some(host.unwrap_or_else(|| panic!("IDEM_HOST is one of {:?}", Host::ALL)))
}
