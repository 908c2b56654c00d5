//! Questions about a type as it is spelled.

use syn::visit::{self, Visit};
use syn::{GenericArgument, Generics, PathArguments, PathSegment, Type};

/// `ty` without parentheses, or the invisible ones that `macro_rules!` adds.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}

/// What `ty` refers to, behind any number of references.
pub(crate) fn referent(ty: &Type) -> &Type {
    match bare(ty) {
        Type::Reference(reference) => referent(&reference.elem),
        other => other,
    }
}

/// The last segment of a path type, if it is `name`.
pub(crate) fn named<'a>(ty: &'a Type, name: &str) -> Option<&'a PathSegment> {
    let Type::Path(path) = bare(ty) else { return None };
    path.path.segments.last().filter(|segment| segment.ident == name)
}

pub(crate) fn generic_arguments(segment: &PathSegment) -> impl Iterator<Item = &GenericArgument> {
    let list = match &segment.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    };
    list.into_iter().flatten()
}

/// The `T` of `wrapper<T>`.
pub(crate) fn wrapped<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    match generic_arguments(named(ty, wrapper)?).next()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

pub(crate) fn find_trait_object(ty: &Type) -> Option<&Type> {
    find(ty, |ty| matches!(ty, Type::TraitObject(_)))
}

pub(crate) fn find_impl_trait(ty: &Type) -> Option<&Type> {
    find(ty, |ty| matches!(ty, Type::ImplTrait(_)))
}

pub(crate) fn find_mut_reference(ty: &Type) -> Option<&Type> {
    find(ty, |ty| matches!(ty, Type::Reference(reference) if reference.mutability.is_some()))
}

/// Whether `ty` depends on a type parameter of `generics`.
pub(crate) fn is_generic(ty: &Type, generics: &Generics) -> bool {
    let is_parameter = |ty: &Type| {
        let Type::Path(path) = ty else { return false };
        let first = path.path.segments.first().map(|segment| &segment.ident);
        generics.type_params().any(|parameter| first == Some(&parameter.ident))
    };
    find(ty, is_parameter).is_some()
}

/// The first type within `ty`, itself included, that passes `test`.
fn find(ty: &Type, test: impl Fn(&Type) -> bool) -> Option<&Type> {
    struct Within<'a>(Vec<&'a Type>);

    impl<'a> Visit<'a> for Within<'a> {
        fn visit_type(&mut self, ty: &'a Type) {
            self.0.push(ty);
            visit::visit_type(self, ty);
        }
    }

    let mut within = Within(Vec::new());
    within.visit_type(ty);
    within.0.into_iter().find(|ty| test(ty))
}
