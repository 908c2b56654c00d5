//! The guarded function: the call protocol, with the user's body inside it.
//!
//! The protocol is driven inline so that `verify` can borrow what the body later takes, with no
//! closure between them to keep the future from being `Send`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Expr, Ident, Stmt};

use super::callback::{apply, call, call_with_parameters, lent};
use super::key::{key, policy};
use super::{at, hygienic, resend};
use crate::parse::{Given, Role, Shape, Tool};
use crate::types::find_impl_trait;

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
    let before = before(tool);
    let conclude =
        wait(tool, &helper(tool, "conclude", &quote_spanned!(at(result)=> &mut __claim)));
    let mut error = apply(options.map_err.as_ref(), "__error")
        .unwrap_or_else(|| helper(tool, "convert", &hygienic!(__error)));
    let keep_error = options.replay_errors.as_ref().map(|_| {
        let typed = helper(tool, "typed", &hygienic!(&__error));
        error = hygienic!(match #typed {
            ::core::option::Option::Some(__typed) => __typed,
            ::core::option::Option::None => #error,
        });
        let keep = helper(tool, "keep_error", &hygienic!(&mut __claim, &__result));
        hygienic!(#keep;)
    });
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
        #before
        let __result = #run;
        #returned;
        #keep_error
        match #conclude.1 {
            ::core::option::Option::None => __result,
            ::core::option::Option::Some(::core::result::Result::Ok(__value)) => #replayed,
            ::core::option::Option::Some(::core::result::Result::Err(__error)) => #refused,
        }
    }
}

/// Returns early unless the precondition holds.
fn before(tool: &Tool) -> Option<TokenStream> {
    let check = call_with_parameters(tool, &tool.options.before.as_ref()?.value);
    let check = match tool.shape {
        Shape::Blocking => check,
        _ => quote_spanned!(at(&check)=> #check.await),
    };
    let checked = wait(tool, &quote_spanned!(at(&check)=> __claim.before(async { #check })));
    let settle = wait(tool, &hygienic!(__claim.settle()));
    let refused = helper(tool, "refused", &quote_spanned!(at(&check)=> __error));
    Some(hygienic! {
        if let ::core::result::Result::Err(__error) = #checked {
            #settle;
            return #refused;
        }
    })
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
    let lent = lent(tool, |role| role == Role::Skip);
    let ask = |verify: &Given<_>| call(&verify.value, &hygienic!(#(#lent,)* __inquiry.first()));
    let Some(mut verdict) = tool.options.verify.as_ref().map(ask) else {
        return helper(tool, "cannot_tell", &hygienic!(__inquiry));
    };
    let span = at(&verdict);
    if !matches!(tool.shape, Shape::Blocking) {
        verdict = quote_spanned!(span=> #verdict.await);
    }
    let idem = moved_to(span, idem);
    quote_spanned!(span=> #idem::__private::Verified::answer(#verdict, __inquiry))
}
