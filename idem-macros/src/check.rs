//! Refuses input that parses but contradicts itself, or would not give a stable key.

use std::collections::HashSet;
use std::fmt::Display;

use quote::ToTokens;
use syn::{Error, LitStr, Result};

use crate::parse::{Options, Parameter, Role, Roles, Struct, Tool};
use crate::types::{find_impl_trait, find_mut_reference};

pub(crate) fn tool(tool: &Tool) -> Result<()> {
    signature(tool)?;
    options(&tool.options)?;
    tool.parameters.iter().try_for_each(parameter)?;

    // Parameters under `cfg` may exclude each other. A clash among them is refused at run time.
    let certain = || tool.parameters.iter().filter(|parameter| parameter.cfgs.is_empty());
    if certain().any(|parameter| parameter.roles.role() == Role::Key) {
        for given in [&tool.options.once, &tool.options.replan].into_iter().flatten() {
            let word = &given.word;
            let fix = "a tool with a `key` argument already runs once for that key";
            refuse(Some(word), format!("{fix}; remove `{word}` or the `key` role"))?;
        }
    }
    let may_have_key =
        tool.parameters.iter().any(|it| matches!(it.roles.role(), Role::Key | Role::Flatten));
    refuse(
        tool.options.undoes.as_ref().filter(|_| !may_have_key).map(|undoes| &undoes.word),
        "`undoes` finds the other tool's call by its business key; mark the same argument `#[idem(key)]` here",
    )?;
    distinct(certain().filter(|parameter| parameter.roles.is_named()).flat_map(|parameter| {
        parameter.bindings.iter().filter_map(|binding| parameter.roles.name(Some(binding)))
    }))
}

pub(crate) fn fields(args: &Struct) -> Result<()> {
    args.fields.iter().try_for_each(|field| roles(&field.roles))?;
    let names = args.fields.iter().filter(|field| field.roles.is_named()).map(|field| {
        field.roles.name(field.item.ident.as_ref()).ok_or_else(|| {
            let fix =
                "this field has no name; add `#[idem(rename = \"name\")]`, `flatten` or `skip`";
            Error::new_spanned(&field.item.ty, fix)
        })
    });
    distinct(names.collect::<Result<Vec<_>>>()?)
}

/// Fails with `fix` at the `culprit`, if there is one.
fn refuse(culprit: Option<impl ToTokens>, fix: impl Display) -> Result<()> {
    culprit.map_or(Ok(()), |tokens| Err(Error::new_spanned(tokens, fix)))
}

fn signature(Tool { function, result, .. }: &Tool) -> Result<()> {
    let repeat = function.attrs.iter().find(|attribute| {
        attribute.path().segments.last().is_some_and(|last| last.ident == "idempotent")
    });
    refuse(repeat, "`#[idempotent]` is given twice; put all the options in one")?;
    refuse(function.sig.constness, "a `const fn` cannot reach a ledger; remove `const`")?;
    refuse(find_impl_trait(result), "a replay has to build a value of this type; write its name")
}

fn options(options: &Options) -> Result<()> {
    for given in [&options.provider_dedupes, &options.timeout].into_iter().flatten() {
        let word = &given.word;
        let fix = format!("`{word}` cannot be zero; lengthen it or remove it");
        refuse(given.value.is_zero().then_some(word), fix)?;
    }
    for given in [&options.safe_to_repeat, &options.resumable].into_iter().flatten() {
        refuse(
            options.on_unknown.as_ref().map(|on_unknown| &on_unknown.word),
            format!(
                "under `{}` a call in doubt always runs again; remove `on_unknown`",
                given.word
            ),
        )?;
    }
    Ok(())
}

fn parameter(Parameter { roles, pattern, bindings, ty, .. }: &Parameter) -> Result<()> {
    self::roles(roles)?;
    refuse(
        (bindings.is_empty() && roles.role() != Role::Skip).then_some(pattern),
        "this parameter has no name to be recorded under; name it, or mark it `#[idem(skip)]`",
    )?;
    refuse(
        roles.rename.as_ref().filter(|_| bindings.len() > 1).map(|rename| &rename.word),
        "this pattern binds several arguments; remove `rename`, and name each in the pattern",
    )?;
    refuse(
        find_mut_reference(ty).filter(|_| roles.explicit.is_none()),
        "a `&mut` parameter needs a role: `#[idem(skip)]` for a context, whose changes would give \
         each retry a new key, or `#[idem(plain)]` if its value is part of the request",
    )
}

fn roles(roles: &Roles) -> Result<()> {
    let Some(role) = roles.explicit.as_ref().filter(|_| !roles.is_named()) else { return Ok(()) };
    let fix = match role.value {
        Role::Flatten => "put it on the struct's fields",
        _ => "remove it, since nothing is recorded",
    };
    let secret = roles.secret.as_ref().map(|secret| &secret.word);
    let default = roles.default.as_ref().map(|default| &default.word);
    match secret.or(default).or(roles.rename.as_ref().map(|rename| &rename.word)) {
        Some(word) => {
            refuse(Some(word), format!("`{word}` does not go with `{}`; {fix}", role.word))
        }
        None => Ok(()),
    }
}

fn distinct(names: impl IntoIterator<Item = LitStr>) -> Result<()> {
    let mut seen = HashSet::new();
    refuse(
        names.into_iter().find(|name| !seen.insert(name.value())),
        "another argument has this name; give one of them another with `#[idem(rename = \"name\")]`",
    )
}
