//! A real rig agent on rig's mock model. Effects are counted at a fake bank.

mod declarations;
mod doubt;
mod idempotent;
mod resume;
mod retries;
mod stamps;
mod steps;
mod stored;
mod stories;
mod support;
