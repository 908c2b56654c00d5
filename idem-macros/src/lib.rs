//! The [`idempotent`] attribute and [`derive@Args`] of idem. Use them through `idem-rs`, which
//! re-exports both.

mod check;
mod expand;
mod fallback;
mod lifetimes;
mod parse;
mod types;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

use crate::parse::{Struct, Tool};

#[doc = include_str!("idempotent.md")]
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    Tool::parse(options.into(), item.clone().into())
        .and_then(|tool| check::tool(&tool).map(|()| expand::tool(&tool)))
        .unwrap_or_else(|error| fallback::function(item.into(), &error))
        .into()
}

#[doc = include_str!("args.md")]
#[proc_macro_derive(Args, attributes(idem))]
pub fn derive_args(item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as DeriveInput);
    Struct::parse(&item)
        .and_then(|args| check::fields(&args).map(|()| expand::args(&args)))
        .unwrap_or_else(|error| fallback::args(&item, &error))
        .into()
}
