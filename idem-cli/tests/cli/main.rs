//! Runs the real `idem` program on ledgers that the library wrote.

mod audit;
mod looking;
mod output;
#[cfg(unix)]
mod postgres;
mod removing;
mod resolve;
#[cfg(unix)]
mod runbook;
mod stats;
mod support;
mod usage;
