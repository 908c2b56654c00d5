//! What programs and adapters hold: the ledger, turns and steps, scopes, the builder and the
//! operator's queries. It turns their calls into the protocol's, and its conclusions into theirs.

pub mod adapter;
pub mod blocking;
mod call;
pub mod detached;
pub mod exchange;
mod ledger;
mod outside;
pub mod report;
mod scope;
mod step;
mod turn;

pub use call::{Call, Current, Returned, Run, call, current, part, run};
pub use ledger::{Counts, Ledger, Parts, Recap, Resolution, Stats, StatsQuery, ToolStats, init};
use scope::{Collector, Scope};
pub use scope::{Scoped, again, with_receipt};
pub use step::Step;
pub use turn::Turn;
