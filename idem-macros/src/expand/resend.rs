//! The statements that give a re-send the first run's `ignore` arguments.

use proc_macro2::TokenStream;
use syn::visit::{self, Visit};
use syn::{Ident, Pat, PatIdent, Path, Type};

use super::hygienic;
use crate::lifetimes::Loose;
use crate::parse::{Parameter, Role, Roles, Tool};
use crate::types::{find_trait_object, named, wrapped};

/// Binds each argument that has a first value again, between the claim and the body.
pub(super) fn rebind(tool: &Tool) -> TokenStream {
    let idem = &tool.idem;
    let restored = tool.parameters.iter().filter(|parameter| is_restored(&parameter.roles));
    let lets: Vec<_> = restored
        .flat_map(|parameter| parameter.bindings.iter().map(|name| binding(tool, parameter, name)))
        .collect();
    if lets.is_empty() {
        return TokenStream::new();
    }
    hygienic! {
        let __first = &#idem::__private::resend::First::of(__claim.current());
        #(#lets)*
    }
}

/// The type of the future that the body of a function makes. It may borrow from the function's
/// locals, and so not live as long as `declared` says.
pub(super) fn inner_future(tool: &Tool, declared: &Type) -> Type {
    let loose = Loose::of(tool);
    let lends = tool.parameters.iter().any(|parameter| lent_as(parameter, &loose).is_some());
    if lends { loose.elide(declared) } else { declared.clone() }
}

pub(super) fn is_restored(roles: &Roles) -> bool {
    matches!(roles.role(), Role::Ignore | Role::Flatten) && roles.secret.is_none()
}

/// Overwrites `place`, which Rust calls `ident`, from `__first`. It evaluates to whether it did.
pub(super) fn in_place(
    idem: &Path,
    roles: &Roles,
    ident: Option<&Ident>,
    place: &TokenStream,
) -> TokenStream {
    let (resend, marker) = (hygienic!(#idem::__private::resend), marker(roles));
    let name = roles.name(ident).map(|name| name.value()).unwrap_or_default();
    hygienic!(#resend::in_place::<#resend::#marker, _>(&#place).restore(&mut #place, __first, #name))
}

fn marker(roles: &Roles) -> TokenStream {
    if roles.role() == Role::Flatten { hygienic!(Fields) } else { hygienic!(Whole) }
}

fn binding(tool: &Tool, parameter: &Parameter, ident: &Ident) -> TokenStream {
    let Tool { idem, result, .. } = tool;
    let Parameter { roles, cfgs, .. } = parameter;
    let loose = Loose::of(tool);
    let (slot, value) = if let Some(marker) = lent_as(parameter, &loose) {
        let (resend, result) = (hygienic!(#idem::__private::resend), loose.elide(result));
        let name = roles.name(Some(ident));
        let lender = hygienic!(#resend::lent::<#resend::#marker, fn(&()) -> #result, _>(&#ident));
        (
            hygienic!(#(#cfgs)* let mut __slot = ::core::default::Default::default();),
            hygienic!(#lender.lend(#ident, &mut __slot, __first, #name)),
        )
    } else {
        let restore = in_place(idem, roles, Some(ident), &hygienic!(__value));
        let value = hygienic!({
            let mut __value = #ident;
            let _ = #restore;
            __value
        });
        (TokenStream::new(), value)
    };
    let mutability = is_mut(tool, parameter, ident).then(|| hygienic!(mut));
    // Both bindings count as used, so that neither warns where the parameter alone did not.
    let touch = hygienic!(let _ = &#mutability #ident;);
    let has_capitals = ident.to_string().contains(char::is_uppercase);
    let any_case = has_capitals.then(|| hygienic!(#[allow(non_snake_case)]));
    hygienic! {
        #slot
        #(#cfgs)*
        #any_case
        #[allow(clippy::used_underscore_binding)]
        let #mutability #ident = { #touch #value };
        #(#cfgs)*
        #[allow(clippy::used_underscore_binding)]
        #touch
    }
}

/// The marker under which a parameter is lent, if it is spelled as a borrow that may be shortened.
fn lent_as(Parameter { roles, pattern, ty, .. }: &Parameter, loose: &Loose) -> Option<TokenStream> {
    let is_whole = matches!(pattern, Pat::Ident(PatIdent { by_ref: None, subpat: None, .. }));
    // A boxed trait object has another lifetime than a borrowed one.
    if !is_restored(roles) || !is_whole || find_trait_object(ty).is_some() {
        return None;
    }
    let referent = loose.referent(wrapped(ty, "Option").or(wrapped(ty, "Vec")).unwrap_or(ty))?;
    let is_str = |element| loose.referent(element).is_some_and(|ty| named(ty, "str").is_some());
    Some(match referent {
        Type::Slice(slice) if is_str(&slice.elem) => hygienic!(Strings),
        _ => marker(roles),
    })
}

/// Whether `ident` is bound with `mut`, in its pattern or where `async_trait` binds it again.
fn is_mut(tool: &Tool, parameter: &Parameter, ident: &Ident) -> bool {
    struct IsMut<'a>(&'a Ident, bool);

    impl Visit<'_> for IsMut<'_> {
        fn visit_pat_ident(&mut self, binding: &PatIdent) {
            if binding.ident == *self.0 {
                self.1 = binding.mutability.is_some() && binding.by_ref.is_none();
            }
            visit::visit_pat_ident(self, binding);
        }
    }

    let mut is_mut = IsMut(ident, false);
    is_mut.visit_pat(&parameter.pattern);
    tool.hoisted.iter().for_each(|statement| is_mut.visit_stmt(statement));
    is_mut.1
}
