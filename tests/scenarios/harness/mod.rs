//! `idem::testing`, as its users meet it.

mod bank;
mod catches;
mod deaths;
mod passes;
mod stores;
mod time;
