//! The stream boundary, on streams written here.

mod anthropic;
mod bedrock;
mod chat;
mod dispatch;
mod framing;
mod gemini;
mod imitators;
mod limits;
mod marker;
mod ollama;
mod responses;
mod wire;
