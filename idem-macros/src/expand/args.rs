//! The implementation of `Args` for a struct.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::parse_quote;

use super::{add, at, hygienic, resend};
use crate::parse::{Role, Struct};
use crate::types::{is_generic, referent};

pub(crate) fn args(Struct { item, idem, fields }: &Struct) -> TokenStream {
    let mut generics = item.generics.clone();
    for field in fields.iter().filter(|field| is_generic(&field.item.ty, &item.generics)) {
        // Bounds on `&'a T` and on `&'b T` would be ambiguous.
        let ty = referent(&field.item.ty);
        let bound = match field.roles.role() {
            Role::Skip => continue,
            Role::Flatten => parse_quote!(#ty: #idem::Args),
            _ => parse_quote!(#ty: #idem::__private::serde::Serialize),
        };
        generics.make_where_clause().predicates.push(bound);
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let name = &item.ident;
    let adds = fields.iter().map(|field| {
        let member = &field.member;
        let value = quote_spanned!(at(member)=> &self.#member);
        add(idem, &field.roles, field.item.ident.as_ref(), &value)
    });
    let restored = fields.iter().filter(|field| resend::is_restored(&field.roles));
    let restores = restored.map(|field| {
        let member = &field.member;
        resend::in_place(idem, &field.roles, field.item.ident.as_ref(), &hygienic!(self.#member))
    });
    let keys = fields.iter().filter(|field| field.roles.role() == Role::Key);
    let keys = keys.filter_map(|field| field.roles.name(field.item.ident.as_ref()));
    let key_names = fields.iter().all(|field| field.roles.role() != Role::Flatten).then(|| hygienic! {
        fn key_names() -> ::core::option::Option<::std::vec::Vec<&'static str>> where Self: ::core::marker::Sized {
            ::core::option::Option::Some(::std::vec![#(#keys),*])
        }
    });
    let resend = hygienic!(#idem::__private::resend);
    hygienic! {
        #[automatically_derived]
        impl #parameters #idem::Args for #name #arguments #bounds {
            fn add_to(&self, __arguments: &mut #idem::Arguments) {
                #(#adds)*
            }

            #key_names
        }

        #[automatically_derived]
        impl #parameters #resend::Restore<#resend::Fields> for #name #arguments #bounds {
            fn restore(&mut self, __first: &#resend::First, _: &str) -> bool {
                false #(| #restores)*
            }
        }

        #[automatically_derived]
        impl #parameters #idem::__private::HasRoles for #name #arguments #bounds {}
    }
}
