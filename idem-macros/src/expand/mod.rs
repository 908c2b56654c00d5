//! Emits the code. It decides nothing: it hands arguments and options to idem, and obeys the answer.

mod args;
mod callback;
mod guard;
mod key;
mod resend;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Path};

use crate::parse::{Role, Roles};
pub(crate) use args::args;
pub(crate) use guard::tool;

/// As `quote!`, for code whose variables the user's code can neither see nor shadow.
macro_rules! hygienic {
    ($($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*)
    };
}
use hygienic;

/// The span for hygienic code whose errors belong at `tokens`. Lints still take it as generated.
fn at(tokens: &impl ToTokens) -> Span {
    Span::mixed_site().located_at(tokens.span())
}

/// The statement that adds `value`, a reference to what Rust calls `ident`, to `__arguments`.
fn add(idem: &Path, roles: &Roles, ident: Option<&Ident>, value: &TokenStream) -> TokenStream {
    let span = at(value);
    let role = match roles.role() {
        Role::Skip => return TokenStream::new(),
        Role::Flatten => return quote_spanned!(span=> #idem::Args::add_to(#value, __arguments);),
        Role::Plain => hygienic!(Plain),
        Role::Key => hygienic!(Key),
        Role::Ignore => hygienic!(Ignore),
    };
    let add = if roles.secret.is_some() { hygienic!(add_secret) } else { hygienic!(add) };
    let name = roles.name(ident);
    let check = roles
        .explicit
        .is_none()
        .then(|| quote_spanned!(span=> #idem::__private::Unmarked(#value).check();));
    let default = roles.default.as_ref().map(|default| match &default.value {
    Some(given) => quote_spanned!(span=> __arguments.default_to(#name, &(#given));),
    None => quote_spanned!(span=> __arguments.default_to(#name, &#idem::__private::default_like(#value));),
});
    quote_spanned!(span=> {
        #check
        #idem::__private::#add(__arguments, #name, #idem::Role::#role, #value);
        #default
    })
}
