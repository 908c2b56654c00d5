//! One call's whole life, and what an attempt has seen, with no I/O. `docs/design.md` explains it.
//!
//! A host feeds a [`Call`] each [`Event`], and does the [`Action`] that it gets back. Every value
//! here is `Clone + Hash`, so a model checker can walk them.

mod ask;
mod attempt;
mod call;
mod checkpoint;
mod numbering;
mod pass;
mod run;
mod stamped;
mod step;

pub(crate) use ask::STALL;
pub(crate) use attempt::{Attempt, Shown};
pub(crate) use call::{Action, Call, Conclusion, Event, Parting, Until, retry};
pub use checkpoint::Checkpoint;
pub(crate) use pass::Pass;
pub(crate) use run::Report;
pub(crate) use stamped::Evidence;
pub(crate) use step::{Seat, Sibling, Step, Subject};
