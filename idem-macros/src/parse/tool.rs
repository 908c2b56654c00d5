//! A function under `#[idempotent]`.

use proc_macro2::{Span, TokenStream};
use syn::visit::{self, Visit};
use syn::{
    Attribute, Error, FnArg, Ident, ImplItemFn, Pat, PatIdent, Path, Result, Stmt, TraitItemFn,
    Type,
};

use super::roles::is_idem;
use super::{Options, Roles, Shape, async_trait, idem_path};

pub(crate) struct Tool {
    pub(crate) options: Options,
    pub(crate) idem: Path,
    /// The function, without its `#[idem(..)]` attributes and without `hoisted`.
    pub(crate) function: ImplItemFn,
    /// The statements with which `async_trait` binds the parameters' patterns.
    pub(crate) hoisted: Vec<Stmt>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) shape: Shape,
    /// The `Result` that the function, or its future, returns.
    pub(crate) result: Type,
}

/// A parameter other than `self`.
pub(crate) struct Parameter {
    pub(crate) roles: Roles,
    pub(crate) cfgs: Vec<Attribute>,
    pub(crate) pattern: Pat,
    /// The names that the pattern binds, in order.
    pub(crate) bindings: Vec<Ident>,
    pub(crate) ty: Type,
}

impl Tool {
    pub(crate) fn parse(options: TokenStream, item: TokenStream) -> Result<Self> {
        let options: Options = syn::parse2(options)?;
        let mut function = function(item)?;
        refuse_roles(
            &function.attrs,
            "options go in `#[idempotent(..)]`, and roles on parameters",
        )?;
        let (mut parameters, mut hoisted) = (Vec::new(), Vec::new());
        let is_async_trait = async_trait::has_expanded(&function.sig);
        for input in &mut function.sig.inputs {
            let input = match input {
                FnArg::Typed(input) => input,
                FnArg::Receiver(receiver) => {
                    refuse_roles(&receiver.attrs, "`self` is always skipped; remove this")?;
                    continue;
                }
            };
            let roles = Roles::parse(&input.attrs)?;
            input.attrs.retain(|attribute| !is_idem(attribute));
            let cfgs = input.attrs.iter().filter(|a| a.path().is_ident("cfg")).cloned().collect();
            let pattern = if is_async_trait {
                async_trait::written_pattern(&input.pat, &mut function.block, &mut hoisted)?
            } else {
                (*input.pat).clone()
            };
            let bindings = bindings(&pattern)?;
            parameters.push(Parameter { roles, cfgs, pattern, bindings, ty: (*input.ty).clone() });
        }
        let (shape, result) = Shape::of(&function.sig)?;
        let idem = idem_path(options.krate.as_ref());
        Ok(Self { options, idem, function, hoisted, parameters, shape, result })
    }
}

/// Free functions and provided methods are also valid as methods of an `impl`.
fn function(item: TokenStream) -> Result<ImplItemFn> {
    syn::parse2(item.clone()).map_err(|error| match syn::parse2::<TraitItemFn>(item.clone()) {
        Ok(required) if required.default.is_none() => Error::new(
            required.sig.ident.span(),
            "this method has no body to guard; put `#[idempotent]` on each implementation",
        ),
        _ if item.into_iter().any(|token| token.to_string() == "fn") => error,
        _ => Error::new(Span::call_site(), "`#[idempotent]` goes on a function or a method"),
    })
}

fn refuse_roles(attributes: &[Attribute], fix: &str) -> Result<()> {
    let misplaced = attributes.iter().find(|attribute| is_idem(attribute));
    misplaced.map_or(Ok(()), |attribute| Err(Error::new_spanned(attribute, fix)))
}

fn bindings(pattern: &Pat) -> Result<Vec<Ident>> {
    struct Bindings(Result<Vec<Ident>>);

    impl Visit<'_> for Bindings {
        fn visit_pat_ident(&mut self, binding: &PatIdent) {
            // Each side of an or-pattern binds the same names.
            if let Ok(found) = &mut self.0
                && !found.contains(&binding.ident)
            {
                found.push(binding.ident.clone());
            }
            visit::visit_pat_ident(self, binding);
        }

        fn visit_macro(&mut self, hidden: &syn::Macro) {
            let fix = "idem cannot see the names that this macro binds; write the pattern out";
            self.0 = Err(Error::new_spanned(hidden, fix));
        }
    }

    let mut bindings = Bindings(Ok(Vec::new()));
    bindings.visit_pat(pattern);
    bindings.0
}
