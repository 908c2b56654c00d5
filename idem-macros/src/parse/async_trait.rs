//! Recovers the parameters that `async_trait` has moved out of a signature.
//!
//! It expands first, calls a destructured parameter `__arg1`, and binds each pattern inside its boxed
//! block. Keys are made of the names that the user wrote, so those statements run before the guard.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Block, Error, Expr, Ident, Local, Pat, Result, Signature, Stmt, Token, parse_quote};

pub(crate) fn has_expanded(signature: &Signature) -> bool {
    signature.generics.lifetimes().any(|parameter| parameter.lifetime.ident == "async_trait")
}

/// Whether `async_trait` gave this name, to its future's lifetime or to one that was elided.
pub(crate) fn made_up(lifetime: &Ident) -> bool {
    lifetime == "async_trait" || is_numbered(lifetime, "life")
}

/// The pattern that the user wrote for a parameter. If a statement of `body` binds it, that
/// statement moves to `hoisted`.
pub(super) fn written_pattern(
    pattern: &Pat,
    body: &mut Block,
    hoisted: &mut Vec<Stmt>,
) -> Result<Pat> {
    let Some(name) = name_of(pattern) else { return Ok(pattern.clone()) };
    if !is_numbered(name, "__arg") {
        // Left in the body, `let x = x;` would warn of an argument that only the key uses.
        hoisted.extend(take(body, |local| name_of(&local.pat) == Some(name)).map(Stmt::Local));
        return Ok(pattern.clone());
    }
    let Some(local) = take(body, |local| reads(local, name)) else {
        let fix = "this parameter's own name is hidden, so its key would not be stable; \
                   give it a plain name and destructure it in the body";
        return Err(Error::new(name.span(), fix));
    };
    let written = if name_of(&local.pat) == Some(name) {
        let wildcard = Token![_](name.span());
        parse_quote!(#wildcard)
    } else {
        local.pat.clone()
    };
    hoisted.push(Stmt::Local(local));
    Ok(written)
}

fn name_of(pattern: &Pat) -> Option<&Ident> {
    let Pat::Ident(binding) = pattern else { return None };
    Some(&binding.ident)
}

fn is_numbered(name: &Ident, prefix: &str) -> bool {
    name.to_string().strip_prefix(prefix).is_some_and(|index| index.parse::<usize>().is_ok())
}

/// Takes out the first `let` in `Box::pin(async move { .. })` that passes `test`.
fn take(body: &mut Block, test: impl Fn(&Local) -> bool) -> Option<Local> {
    let Stmt::Expr(Expr::Call(pin), None) = body.stmts.last_mut()? else { return None };
    let Expr::Async(future) = pin.args.first_mut()? else { return None };
    let passes = |statement: &mut Stmt| matches!(statement, Stmt::Local(local) if test(local));
    let Stmt::Local(local) = future.block.stmts.extract_if(.., passes).next()? else { return None };
    Some(local)
}

fn reads(local: &Local, name: &Ident) -> bool {
    local.init.as_ref().is_some_and(|init| contains(init.expr.to_token_stream(), name))
}

fn contains(tokens: TokenStream, wanted: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *wanted,
        TokenTree::Group(group) => contains(group.stream(), wanted),
        _ => false,
    })
}
