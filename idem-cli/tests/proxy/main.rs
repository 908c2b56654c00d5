//! Runs the real `idem mcp` and `idem check` between a scripted client and a scripted server.

mod check;
mod endings;
mod framing;
mod http;
mod outcomes;
mod relay;
mod remote;
#[path = "../cli/served.rs"]
mod served;
mod support;
mod writes;
