//! Whether a function blocks or makes a future, and the `Result` that it ends in.

use syn::spanned::Spanned;
use syn::{
    Error, GenericArgument, Result, ReturnType, Signature, Type, TypeParamBound,
    parse_quote_spanned,
};

use crate::types::{bare, generic_arguments, named, wrapped};

pub(crate) enum Shape {
    Blocking,
    Async,
    /// A plain function that returns `impl Future`.
    Opaque,
    /// A plain function that returns this pinned box.
    Boxed(Box<Type>),
}

impl Shape {
    /// The shape, and the type of the result. A future under an unknown alias reads as blocking,
    /// and then fails to compile because it is not a `Result`.
    pub(super) fn of(signature: &Signature) -> Result<(Self, Type)> {
        let ReturnType::Type(_, declared) = &signature.output else {
            let fix = "an `#[idempotent]` function must return a `Result`; \
                       add one such as `-> Result<(), idem::Error>`";
            return Err(Error::new(signature.ident.span(), fix));
        };
        let boxed = || Self::Boxed(declared.clone());
        Ok(if signature.asyncness.is_some() {
            (Self::Async, (**declared).clone())
        } else if let Some(output) = future_output(declared) {
            (Self::Opaque, output.clone())
        } else if let Some(output) = pinned_box(declared).and_then(future_output) {
            (boxed(), output.clone())
        } else if named(declared, "BoxFuture").or(named(declared, "LocalBoxFuture")).is_some() {
            // Crates define these aliases with differing parameters.
            let span = declared.span();
            (boxed(), parse_quote_spanned!(span=> <#declared as ::core::future::Future>::Output))
        } else {
            (Self::Blocking, (**declared).clone())
        })
    }
}

/// The `T` of `Pin<Box<T>>`.
fn pinned_box(ty: &Type) -> Option<&Type> {
    wrapped(wrapped(ty, "Pin")?, "Box")
}

/// The `T` of `impl Future<Output = T>` or `dyn Future<Output = T>`.
fn future_output(ty: &Type) -> Option<&Type> {
    let bounds = match bare(ty) {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        _ => return None,
    };
    let future = bounds.iter().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last().filter(|s| s.ident == "Future"),
        _ => None,
    })?;
    generic_arguments(future).find_map(|argument| match argument {
        GenericArgument::AssocType(output) if output.ident == "Output" => Some(&output.ty),
        _ => None,
    })
}
