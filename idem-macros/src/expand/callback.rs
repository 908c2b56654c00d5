//! Calls of the functions that options name.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{ExprPath, Ident, Pat, PatIdent, ReceiverKind, Type};

use super::{at, hygienic};
use crate::parse::{Given, Role, Tool};
use crate::types::bare;

/// Calls `function` with `self` and every parameter, borrowed.
pub(super) fn call_with_parameters(tool: &Tool, function: &ExprPath) -> TokenStream {
    let lent = lent(tool, |_| true);
    call(function, &hygienic!(#(#lent),*))
}

/// `self` and the parameters whose role `is_wanted`, borrowed.
pub(super) fn lent(tool: &Tool, is_wanted: impl Fn(Role) -> bool) -> Vec<TokenStream> {
    let mut lent = Vec::new();
    if let Some(receiver) = tool.function.sig.receiver() {
        let this = Ident::from(receiver.self_token);
        lent.push(match &receiver.kind {
            ReceiverKind::Reference(_, _, mutability) => hygienic!(&#mutability *#this),
            ReceiverKind::Typed(_, ty) => lend(&this, Some(ty)),
            _ => lend(&this, None),
        });
    }
    for parameter in tool.parameters.iter().filter(|p| is_wanted(p.roles.role())) {
        let cfgs = &parameter.cfgs;
        let is_whole =
            matches!(parameter.pattern, Pat::Ident(PatIdent { by_ref: None, subpat: None, .. }));
        for binding in &parameter.bindings {
            let borrowed = lend(binding, is_whole.then_some(&parameter.ty));
            lent.push(hygienic!(#(#cfgs)* #borrowed));
        }
    }
    lent
}

/// Reborrows a variable whose type is spelled as a reference, and borrows any other.
fn lend(variable: &Ident, ty: Option<&Type>) -> TokenStream {
    match ty.map(bare) {
        Some(Type::Reference(reference)) => {
            let mutability = reference.mutability;
            quote_spanned!(at(variable)=> &#mutability *#variable)
        }
        _ => quote_spanned!(at(variable)=> &#variable),
    }
}

/// Calls the function that an option names, if it was given, with one of the expansion's variables.
pub(super) fn apply(option: Option<&Given<ExprPath>>, variable: &str) -> Option<TokenStream> {
    let function = &option?.value;
    Some(call(function, &Ident::new(variable, at(function)).into_token_stream()))
}

pub(super) fn call(function: &ExprPath, arguments: &TokenStream) -> TokenStream {
    let mut function = function.clone();
    if function.path.get_ident().is_some() {
        // A parameter of the same name must not shadow the function.
        let ident = &mut function.path.segments[0].ident;
        ident.set_span(ident.span().resolved_at(Span::mixed_site()));
    }
    quote_spanned!(at(&function)=> #function(#arguments))
}
