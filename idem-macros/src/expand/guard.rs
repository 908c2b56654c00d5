//! The guarded function: the call protocol, with the user's body inside it.
//!
//! The protocol is driven inline so that `verify` can borrow what the body later takes, with no
//! closure between them to keep the future from being `Send`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Expr, ExprPath, Ident, Pat, PatIdent, ReceiverKind, Stmt, Type};

use super::key::{key, policy};
use super::{at, hygienic, resend};
use crate::parse::{Given, Role, Shape, Tool};
use crate::types::{bare, find_impl_trait};

pub(crate) fn tool(tool: &Tool) -> TokenStream {
    let protocol = protocol(tool);
    let body = match tool.shape {
        Shape::Blocking | Shape::Async => protocol,
        // Clippy would have a body that is only an async block rewritten as an `async fn`.
        Shape::Opaque => hygienic!(::core::convert::identity(async move { #protocol })),
        Shape::Boxed(_) => hygienic!(::std::boxed::Box::pin(async move { #protocol })),
    };
    let mut function = tool.function.clone();
    function.block.stmts = vec![Stmt::Expr(Expr::Verbatim(body), None)];
    function.into_token_stream()
}

fn protocol(tool: &Tool) -> TokenStream {
    let Tool { idem, options, hoisted, result, .. } = tool;
    let private = hygienic!(#idem::__private);
    let (key, policy, answer, run) = (key(tool), policy(tool), answer(tool), run(tool));
    let rebind = resend::rebind(tool);
    let start = wait(tool, &helper(tool, "start", &hygienic!(__key, #policy)));
    let proceed = wait(tool, &helper(tool, "proceed", &quote_spanned!(at(result)=> __answering)));
    let settle = wait(tool, &hygienic!(__claim.settle()));
    let error = apply(options.map_err.as_ref(), "__error")
        .unwrap_or_else(|| helper(tool, "convert", &hygienic!(__error)));
    let replayed = helper(tool, "replayed", &hygienic!(__value));
    let refused = helper(tool, "refused", &error);
    let class = apply(options.classify.as_ref(), "__error")
        .unwrap_or_else(|| hygienic!(#idem::Class::Unknown));
    let class_of_ok = apply(options.classify_ok.as_ref(), "__value")
        .unwrap_or_else(|| hygienic!(::core::option::Option::None));
    let outcome = quote_spanned! {at(result)=>
        &mut __claim, &__result, |__error| #class, |__value| #class_of_ok
    };
    let returned = helper(tool, "returned", &outcome);
    quote_spanned! {at(result)=>
        #(#hoisted)*
        #[allow(clippy::used_underscore_binding)]
        let mut __claim = {
            let __key = #key;
            let mut __next = #start;
            loop {
                match __next {
                    #private::Next::Run(__claim) => break __claim,
                    #private::Next::Replay(__value, _) => return #replayed,
                    #private::Next::Refuse(__error, _) => return #refused,
                    #private::Next::Verify(__inquiry) => {
                        let __answering = #answer;
                        __next = #proceed;
                    }
                }
            }
        };
        #rebind
        let __result = #run;
        #returned;
        #settle;
        __result
    }
}

/// Calls a function of `__private` that is generic over the result, so that its errors land there.
fn helper(Tool { idem, result, .. }: &Tool, name: &str, arguments: &TokenStream) -> TokenStream {
    let span = at(result);
    let (idem, name) = (moved_to(span, idem), Ident::new(name, span));
    quote_spanned!(span=> #idem::__private::#name::<#result>(#arguments))
}

/// `tokens`, shown at `span`. Each still resolves as it did.
fn moved_to(span: Span, tokens: &impl ToTokens) -> TokenStream {
    let moved = tokens.to_token_stream().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(span));
        token
    });
    moved.collect()
}

/// Waits for one of the protocol's futures.
fn wait(Tool { idem, shape, result, .. }: &Tool, future: &TokenStream) -> TokenStream {
    let span = at(result);
    match shape {
        Shape::Blocking => {
            let idem = moved_to(span, idem);
            quote_spanned!(span=> #idem::blocking::block_on(#future))
        }
        _ => quote_spanned!(span=> #future.await),
    }
}

/// Runs the user's body in the claim's scope. Its `return` and `?` leave only the body.
fn run(tool: &Tool) -> TokenStream {
    let Tool { idem, function, shape, result, .. } = tool;
    let body = &function.block;
    let future = match shape {
        Shape::Blocking => return hygienic!(__claim.scope_blocking(move || -> #result #body)),
        // An async block cannot declare its type, so a `return` that is never taken does.
        Shape::Async => hygienic! {
            if let ::core::option::Option::Some(__never) = ::core::option::Option::None::<#result> {
                return __never;
            }
            #[allow(clippy::diverging_sub_expression)]
            let __result: #result = #body;
            #[allow(unreachable_code)]
            __result
        },
        Shape::Boxed(declared) if find_impl_trait(declared).is_none() => {
            let declared = resend::inner_future(tool, declared);
            hygienic!(#idem::__private::evaluate(move || -> #declared #body).await)
        }
        Shape::Boxed(_) | Shape::Opaque => {
            hygienic!(#idem::__private::evaluate(move || -> _ #body).await)
        }
    };
    hygienic!(__claim.scope(async move { #future }).await)
}

/// Answers `__inquiry` with what `verify` finds.
fn answer(tool: &Tool) -> TokenStream {
    let idem = &tool.idem;
    let lent = lent_to_verify(tool);
    let verify = tool.options.verify.as_ref();
    let Some(mut verdict) = call(verify, &hygienic!(#(#lent,)* __inquiry.first())) else {
        return helper(tool, "cannot_tell", &hygienic!(__inquiry));
    };
    let span = at(&verdict);
    if !matches!(tool.shape, Shape::Blocking) {
        verdict = quote_spanned!(span=> #verdict.await);
    }
    let idem = moved_to(span, idem);
    quote_spanned!(span=> #idem::__private::Verified::answer(#verdict, __inquiry))
}

/// `self` and the `skip` arguments, borrowed.
fn lent_to_verify(tool: &Tool) -> Vec<TokenStream> {
    let mut lent = Vec::new();
    if let Some(receiver) = tool.function.sig.receiver() {
        let this = Ident::from(receiver.self_token);
        lent.push(match &receiver.kind {
            ReceiverKind::Reference(_, _, mutability) => hygienic!(&#mutability *#this),
            ReceiverKind::Typed(_, ty) => lend(&this, Some(ty)),
            _ => lend(&this, None),
        });
    }
    for parameter in tool.parameters.iter().filter(|p| p.roles.role() == Role::Skip) {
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

/// As [`call`], with one of the expansion's variables.
fn apply(option: Option<&Given<ExprPath>>, variable: &str) -> Option<TokenStream> {
    call(option, &Ident::new(variable, at(&option?.value)).into_token_stream())
}

/// Calls the function that an option names, if it was given.
fn call(option: Option<&Given<ExprPath>>, arguments: &TokenStream) -> Option<TokenStream> {
    let mut function = option?.value.clone();
    if function.path.get_ident().is_some() {
        // A parameter of the same name must not shadow the function.
        let ident = &mut function.path.segments[0].ident;
        ident.set_span(ident.span().resolved_at(Span::mixed_site()));
    }
    Some(quote_spanned!(at(&function)=> #function(#arguments)))
}
