//! The toolbox as its users meet it. Effects are counted in a fake bank, never in the ledger.

mod afterwards;
mod arguments;
mod check;
mod classifiers;
mod dispatch;
mod envelope;
mod guarded;
mod killed;
mod notices;
mod outage;
mod registration;
mod retries;
mod stories;
mod support;
mod transcripts;
