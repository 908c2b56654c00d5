//! Runs the real `idem mcp` and `idem check` between a scripted client and a scripted server.

mod approval;
mod check;
mod endings;
mod framing;
mod http;
mod listing;
mod outcomes;
mod relay;
mod remote;
#[path = "../cli/served.rs"]
mod served;
mod support;
mod tasks;
mod writes;
