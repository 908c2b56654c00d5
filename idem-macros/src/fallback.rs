//! What bad input expands to: the diagnostic, and enough beside it to spare follow-on errors.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::quote;
use syn::{DeriveInput, Error};

use crate::parse::{Struct, idem_path};

/// The item as written, less its `#[idem(..)]` attributes.
pub(crate) fn function(item: TokenStream, error: &Error) -> TokenStream {
    let mut tokens = error.to_compile_error();
    tokens.extend(without_roles(item));
    tokens
}

/// An implementation that adds nothing.
pub(crate) fn args(item: &DeriveInput, error: &Error) -> TokenStream {
    let idem = Struct::idem(item).unwrap_or_else(|_| idem_path(None));
    let error = error.to_compile_error();
    let stub = crate::expand::args(&Struct { item, idem, fields: Vec::new() });
    quote!(#error #stub)
}

/// Works on tokens, since the item may not parse. Braces are left alone: a body can hold other
/// tools, whose roles are their own.
fn without_roles(tokens: TokenStream) -> TokenStream {
    let mut kept = Vec::new();
    for token in tokens {
        match token {
            TokenTree::Group(group) if is_role(kept.last(), &group) => drop(kept.pop()),
            TokenTree::Group(group) if group.delimiter() != Delimiter::Brace => {
                let mut stripped = Group::new(group.delimiter(), without_roles(group.stream()));
                stripped.set_span(group.span());
                kept.push(stripped.into());
            }
            other => kept.push(other),
        }
    }
    kept.into_iter().collect()
}

fn is_role(previous: Option<&TokenTree>, group: &Group) -> bool {
    let mut words = group.stream().into_iter().map(|token| token.to_string());
    matches!(previous, Some(TokenTree::Punct(pound)) if pound.as_char() == '#')
        && words.next().is_some_and(|first| first == "idem")
        && words.next().is_none_or(|second| second != ":")
}
