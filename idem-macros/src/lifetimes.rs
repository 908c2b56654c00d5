//! The lifetimes that a body cannot depend on, so that it may be given a shorter borrow.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::visit_mut::VisitMut;
use syn::{FnArg, Ident, Lifetime, Pat, PatIdent, ReceiverKind, Type, TypeReference};

use crate::parse::{Tool, async_trait};
use crate::types::bare;

/// The named lifetimes of a function that say no more than elided ones would.
pub(crate) struct Loose(Vec<Ident>);

impl Loose {
    pub(crate) fn of(tool: &Tool) -> Self {
        let signature = &tool.function.sig;
        let is_async_trait = async_trait::has_expanded(signature);
        let is_loose = |name: &Ident| {
            let bounds = &signature.generics.where_clause;
            let declarations = mentions(&signature.generics, name) + mentions(bounds, name);
            let borrows = signature.inputs.iter().filter(|input| only_borrows_for(input, name));
            declarations == 1
                && signature
                    .generics
                    .lifetimes()
                    .all(|it| it.lifetime.ident != *name || it.bounds.is_empty())
                && mentions(&signature.inputs, name) == borrows.count()
                && mentions(&signature.output, name) <= 1
                && mentions(&tool.function.block, name) == 0
        };
        let names = signature.generics.lifetimes().map(|parameter| &parameter.lifetime.ident);
        let names =
            names.filter(|name| (is_async_trait && async_trait::made_up(name)) || is_loose(name));
        Self(names.cloned().collect())
    }

    /// What `ty` refers to, if it is a shared reference that may be shortened.
    pub(crate) fn referent<'a>(&self, ty: &'a Type) -> Option<&'a Type> {
        let Type::Reference(TypeReference { lifetime, mutability: None, elem, .. }) = bare(ty)
        else {
            return None;
        };
        let is_loose = |named: &Lifetime| named.ident == "_" || self.0.contains(&named.ident);
        lifetime.as_ref().is_none_or(is_loose).then(|| bare(elem))
    }

    /// `ty`, with `'_` for each of these lifetimes.
    pub(crate) fn elide(&self, ty: &Type) -> Type {
        struct Elide<'a>(&'a [Ident]);

        impl VisitMut for Elide<'_> {
            fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
                if self.0.contains(&lifetime.ident) {
                    *lifetime = Lifetime::new("'_", lifetime.span());
                }
            }
        }

        let mut ty = ty.clone();
        Elide(&self.0).visit_type_mut(&mut ty);
        ty
    }
}

/// Whether `input` is `&'name self`, or a `&'name T` to which the body cannot assign.
fn only_borrows_for(input: &FnArg, name: &Ident) -> bool {
    let lifetime = match input {
        FnArg::Receiver(receiver) => match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, _) => lifetime,
            _ => return false,
        },
        FnArg::Typed(input) => match (&*input.pat, bare(&input.ty)) {
            (
                Pat::Ident(PatIdent { mutability: None, subpat: None, .. }),
                Type::Reference(reference),
            ) => &reference.lifetime,
            _ => return false,
        },
    };
    lifetime.as_ref().is_some_and(|lifetime| lifetime.ident == *name)
}

/// How often `'name` occurs. It reads tokens, so that it sees into a macro's arguments.
fn mentions(tokens: &impl ToTokens, name: &Ident) -> usize {
    let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
    let at = |(index, token): (usize, &TokenTree)| match (token, tokens.get(index + 1)) {
        (TokenTree::Group(group), _) => mentions(&group.stream(), name),
        (TokenTree::Punct(tick), Some(TokenTree::Ident(ident))) => {
            usize::from(tick.as_char() == '\'' && ident == name)
        }
        _ => 0,
    };
    tokens.iter().enumerate().map(at).sum()
}
