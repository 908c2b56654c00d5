//! The roles in `#[idem(..)]`, on a parameter or a field.

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Error, Expr, Ident, LitStr, Meta, Result};

use super::{Entry, Given, check_not_blank, entries};

const ROLES: &str = "plain, key, ignore, skip, flatten, secret, default and rename";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plain,
    Key,
    Ignore,
    Skip,
    Flatten,
}

#[derive(Default)]
pub(crate) struct Roles {
    pub(crate) explicit: Option<Given<Role>>,
    pub(crate) secret: Option<Given<()>>,
    /// With its value, unless that is the type's own default.
    pub(crate) default: Option<Given<Option<Expr>>>,
    pub(crate) rename: Option<Given<LitStr>>,
}

impl Roles {
    pub(super) fn parse(attributes: &[Attribute]) -> Result<Self> {
        let mut roles = Self::default();
        idem_entries(attributes, |entry| roles.read(&entry))?;
        Ok(roles)
    }

    pub(crate) fn role(&self) -> Role {
        self.explicit.as_ref().map_or(Role::Plain, |given| given.value)
    }

    /// Whether the value is an argument itself, with a name.
    pub(crate) fn is_named(&self) -> bool {
        !matches!(self.role(), Role::Skip | Role::Flatten)
    }

    /// The name in keys and records of the value that Rust calls `ident`, if it has one.
    pub(crate) fn name(&self, ident: Option<&Ident>) -> Option<LitStr> {
        match &self.rename {
            Some(rename) => Some(rename.value.clone()),
            None => ident.map(|ident| LitStr::new(&ident.unraw().to_string(), ident.span())),
        }
    }

    fn read(&mut self, entry: &Entry) -> Result<()> {
        let role = match entry.word.to_string().as_str() {
            "plain" => Role::Plain,
            "key" => Role::Key,
            "ignore" => Role::Ignore,
            "skip" => Role::Skip,
            "flatten" => Role::Flatten,
            "secret" => return entry.set(&mut self.secret, entry.flag()?),
            "default" if entry.is_over() => return entry.set(&mut self.default, None),
            "default" => return entry.set(&mut self.default, Some(entry.value("\"EUR\"")?)),
            "rename" => {
                let name = entry.value("\"name\"")?;
                check_not_blank(&name)?;
                return entry.set(&mut self.rename, name);
            }
            other => {
                return Err(entry.error(format!("unknown role `{other}`; the roles are {ROLES}")));
            }
        };
        entry.flag()?;
        match &self.explicit {
            Some(first) if first.value != role => Err(entry
                .error(format!("`{}` contradicts `{}`; keep one of them", entry.word, first.word))),
            _ => entry.set(&mut self.explicit, role),
        }
    }
}

pub(super) fn is_idem(attribute: &Attribute) -> bool {
    attribute.path().is_ident("idem")
}

/// Reads the entries of every `#[idem(..)]` among `attributes`.
pub(super) fn idem_entries(
    attributes: &[Attribute],
    mut read: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    attributes.iter().filter(|attribute| is_idem(attribute)).try_for_each(|attribute| {
        match &attribute.meta {
            Meta::List(list) if !list.tokens.is_empty() => {
                list.parse_args_with(|input: ParseStream| entries(input, &mut read))
            }
            _ => Err(Error::new_spanned(attribute, "expected a role, as in `#[idem(key)]`")),
        }
    })
}
