//! Whether a function blocks or makes a future, and the `Result` that it ends in.

use syn::spanned::Spanned;
use syn::{
    Error, GenericArgument, PathArguments, PathSegment, Result, ReturnType, Signature, Type,
    TypeParamBound, parse_quote_spanned,
};

use crate::types::bare;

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

/// The last segment of a path type, if it is `name`.
fn named<'a>(ty: &'a Type, name: &str) -> Option<&'a PathSegment> {
    let Type::Path(path) = bare(ty) else { return None };
    path.path.segments.last().filter(|segment| segment.ident == name)
}

fn generic_arguments(segment: &PathSegment) -> impl Iterator<Item = &GenericArgument> {
    let list = match &segment.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    };
    list.into_iter().flatten()
}

/// The `T` of `Pin<Box<T>>`.
fn pinned_box(ty: &Type) -> Option<&Type> {
    ["Pin", "Box"].into_iter().try_fold(ty, |ty, wrapper| {
        match generic_arguments(named(ty, wrapper)?).next()? {
            GenericArgument::Type(inner) => Some(inner),
            _ => None,
        }
    })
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
