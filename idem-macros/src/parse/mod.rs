//! Reads the input. What is read keeps its tokens, so that later errors can point at them.

pub(crate) mod async_trait;
mod fields;
mod options;
mod roles;
mod shape;
mod tool;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitStr, Path, Result, Token, parse_quote};

pub(crate) use fields::Struct;
pub(crate) use options::Options;
pub(crate) use roles::{Role, Roles};
pub(crate) use shape::Shape;
pub(crate) use tool::{Parameter, Tool};

/// An option or a role that was given.
pub(crate) struct Given<T> {
    pub(crate) word: Ident,
    pub(crate) value: T,
}

/// The path to idem: the one that `crate = path` gives, or the usual one.
pub(crate) fn idem_path(given: Option<&Given<Path>>) -> Path {
    given.map_or_else(|| parse_quote!(::idem), |given| given.value.clone())
}

/// Calls `read` with the first word of each comma-separated entry, to parse the rest of it.
fn entries(input: ParseStream, mut read: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    while !input.is_empty() {
        let word = Ident::parse_any(input)
            .map_err(|error| Error::new(error.span(), "expected `word` or `word = value`"))?;
        read(Entry { word, input })?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(())
}

/// One `word` or `word = value`, read as far as the word.
struct Entry<'a> {
    word: Ident,
    input: ParseStream<'a>,
}

impl Entry<'_> {
    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(self.word.span(), message)
    }

    fn is_over(&self) -> bool {
        self.input.is_empty() || self.input.peek(Token![,])
    }

    fn flag(&self) -> Result<()> {
        if self.is_over() {
            return Ok(());
        }
        Err(self.input.error(format!("`{0}` takes no value; write `{0}` alone", self.word)))
    }

    /// Parses `= value`, where `example` shows a value that would do.
    fn value<T: Parse>(&self, example: &str) -> Result<T> {
        if self.input.parse::<Token![=]>().is_err() || self.is_over() {
            return Err(self.expected(self.word.span(), example));
        }
        let start = self.input.span();
        let value = self.input.parse().ok();
        // A word that follows lacks its comma, which is reported as such.
        value
            .filter(|_| self.is_over() || self.input.peek(Ident::peek_any))
            .ok_or_else(|| self.expected(start, example))
    }

    fn expected(&self, span: Span, example: &str) -> Error {
        Error::new(span, format!("expected `{} = {example}`", self.word))
    }

    /// Fills `slot`, which must be empty.
    fn set<T>(&self, slot: &mut Option<Given<T>>, value: T) -> Result<()> {
        match slot.replace(Given { word: self.word.clone(), value }) {
            Some(_) => Err(self.error(format!("`{}` is given twice; remove one", self.word))),
            None => Ok(()),
        }
    }
}

fn check_not_blank(name: &LitStr) -> Result<()> {
    if name.value().trim().is_empty() {
        return Err(Error::new(name.span(), "this name is blank; write one that will not change"));
    }
    Ok(())
}
