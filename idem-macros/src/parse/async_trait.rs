//! Recovers the patterns that `async_trait` has moved out of a signature.
//!
//! It expands first, calls such a parameter `__arg1`, and destructures that inside its boxed block.
//! Keys are made of the names that the user wrote, so those statements have to run before the guard.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Block, Error, Expr, Ident, Local, Pat, Result, Stmt, parse_quote};

/// The pattern that the user wrote for a parameter. If a statement of `body` binds it, that
/// statement moves to `hoisted`.
pub(super) fn written_pattern(
    pattern: &Pat,
    body: &mut Block,
    hoisted: &mut Vec<Stmt>,
) -> Result<Pat> {
    let Some(placeholder) = placeholder(pattern) else { return Ok(pattern.clone()) };
    let found = boxed_statements(body).and_then(|statements| {
        let (index, written) =
            statements.iter().enumerate().find_map(|(index, stmt)| match stmt {
                Stmt::Local(local) if reads(local, placeholder) => Some((index, local.pat.clone())),
                _ => None,
            })?;
        Some((statements.remove(index), written))
    });
    let Some((statement, written)) = found else {
        let fix = "this parameter's own name is hidden, so its key would not be stable; \
                   give it a plain name and destructure it in the body";
        return Err(Error::new(placeholder.span(), fix));
    };
    hoisted.push(statement);
    Ok(match self::placeholder(&written) {
        Some(wild) => {
            let underscore = syn::Token![_](wild.span());
            parse_quote!(#underscore)
        }
        None => written,
    })
}

fn placeholder(pattern: &Pat) -> Option<&Ident> {
    let Pat::Ident(binding) = pattern else { return None };
    binding.ident.to_string().strip_prefix("__arg")?.parse::<usize>().ok()?;
    Some(&binding.ident)
}

/// The statements inside `Box::pin(async move { .. })`.
fn boxed_statements(body: &mut Block) -> Option<&mut Vec<Stmt>> {
    let Stmt::Expr(Expr::Call(pin), None) = body.stmts.last_mut()? else { return None };
    let Expr::Async(future) = pin.args.first_mut()? else { return None };
    Some(&mut future.block.stmts)
}

fn reads(local: &Local, placeholder: &Ident) -> bool {
    local.init.as_ref().is_some_and(|init| contains(init.expr.to_token_stream(), placeholder))
}

fn contains(tokens: TokenStream, wanted: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *wanted,
        TokenTree::Group(group) => contains(group.stream(), wanted),
        _ => false,
    })
}
