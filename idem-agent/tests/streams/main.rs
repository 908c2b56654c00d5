//! The stream boundary, on streams written here.

mod anthropic;
mod chat;
mod dispatch;
mod framing;
mod limits;
mod marker;
mod responses;
mod wire;
