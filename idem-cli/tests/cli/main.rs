//! Runs the real `idem` program on ledgers that the library wrote.

mod audit;
mod damage;
mod effects;
mod looking;
mod outage;
mod outcomes;
mod output;
#[cfg(unix)]
mod postgres;
mod remote;
mod removing;
mod resolve;
#[cfg(unix)]
mod restore;
mod runbook;
#[cfg(unix)]
mod serve;
mod served;
mod stats;
mod support;
#[cfg(unix)]
mod ui;
mod upgrade;
mod usage;
