//! The two things that a call brings to the ledger: its key and its policy.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Item, Path};

use super::callback::call_with_parameters;
use super::{add, at, hygienic};
use crate::parse::{Role, Tool};

pub(super) fn key(tool: &Tool) -> TokenStream {
    let Tool { idem, options, .. } = tool;
    let function = tool.function.sig.ident.unraw().to_string();
    let name = match &options.name {
        Some(name) => {
            let name = &name.value;
            quote_spanned!(at(name)=> const { #name })
        }
        None => hygienic!(#function),
    };
    let receiver =
        if uses_self(tool) { hygienic!(::core::any::type_name::<Self>()) } else { hygienic!("") };
    let once = match options.once.as_ref().map(|once| &once.value) {
        Some(scope) => hygienic!(::core::option::Option::Some(#idem::Once::#scope)),
        None => hygienic!(::core::option::Option::None),
    };
    let recorded = tool.parameters.iter().filter(|parameter| parameter.roles.role() != Role::Skip);
    let adds = recorded.flat_map(|parameter| {
        parameter.bindings.iter().map(|binding| {
            let cfgs = &parameter.cfgs;
            let value = quote_spanned!(at(binding)=> &#binding);
            let add = add(idem, &parameter.roles, Some(binding), &value);
            hygienic!(#(#cfgs)* #add)
        })
    });
    hygienic!({
        static __IDEM_SITE: #idem::__private::Site = #idem::__private::Site {
            function: ::core::concat!(
                ::core::module_path!(), "::", #function, " (", ::core::file!(), ":", ::core::line!(), ")"
            ),
        };
        let mut __all = #idem::Arguments::new();
        let __arguments = &mut __all;
        #(#adds)*
        #idem::__private::key(&__IDEM_SITE, #receiver, #name, __all, #once)
    })
}

pub(super) fn policy(tool @ Tool { idem, options, .. }: &Tool) -> TokenStream {
    let flags = [
        options.verify.as_ref().map(|verify| &verify.word),
        options.safe_to_repeat.as_ref().map(|flag| &flag.word),
        options.resumable.as_ref().map(|flag| &flag.word),
    ];
    let flags = flags.into_iter().flatten();
    let spans = [&options.settle, &options.provider_dedupes, &options.wait, &options.timeout];
    let spans = spans.into_iter().flatten().map(|span| {
        let (field, seconds, nanos) = (&span.word, span.value.as_secs(), span.value.subsec_nanos());
        let duration = hygienic!(::core::time::Duration::new(#seconds, #nanos));
        hygienic!(__policy.#field = ::core::option::Option::Some(#duration);)
    });
    let on_unknown = options.on_unknown.iter().map(|choice| &choice.value);
    let replan = options.replan.iter().map(|choice| &choice.value);
    let undoes = options.undoes.iter().map(|undone| &undone.value);
    let approval = options.approval.iter().map(|approval| match &approval.value {
        Some(predicate) => call_with_parameters(tool, predicate),
        None => hygienic!(true),
    });
    hygienic!({
        let mut __policy = <#idem::__private::Policy as ::core::default::Default>::default();
        #(__policy.#flags = true;)*
        #(#spans)*
        #(__policy.on_unknown = #idem::OnUnknown::#on_unknown;)*
        #(__policy.replan = #idem::Replan::#replan;)*
        #(__policy.undoes = ::core::option::Option::Some(::std::string::String::from(#undoes));)*
        #(__policy.needs_approval = #approval;)*
        __policy
    })
}

/// Whether the function is a method or names `Self`. If a trait provides it, it is then another
/// tool for each implementor.
fn uses_self(tool: &Tool) -> bool {
    struct UsesSelf(bool);

    impl Visit<'_> for UsesSelf {
        fn visit_path(&mut self, path: &Path) {
            self.0 |= path.segments.first().is_some_and(|first| first.ident == "Self");
            visit::visit_path(self, path);
        }

        // An item in the body has a `Self` of its own.
        fn visit_item(&mut self, _: &Item) {}
    }

    let mut uses_self = UsesSelf(tool.function.sig.receiver().is_some());
    uses_self.visit_impl_item_fn(&tool.function);
    uses_self.0
}
