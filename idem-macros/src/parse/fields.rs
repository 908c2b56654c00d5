//! A struct under `derive(Args)`.

use syn::{Data, DeriveInput, Error, Member, Path, Result};

use super::roles::idem_entries;
use super::{Roles, idem_path};

pub(crate) struct Struct<'a> {
    pub(crate) item: &'a DeriveInput,
    pub(crate) idem: Path,
    pub(crate) fields: Vec<Field<'a>>,
}

pub(crate) struct Field<'a> {
    pub(crate) item: &'a syn::Field,
    pub(crate) member: Member,
    pub(crate) roles: Roles,
}

impl<'a> Struct<'a> {
    pub(crate) fn parse(item: &'a DeriveInput) -> Result<Self> {
        let idem = Self::idem(item)?;
        let Data::Struct(data) = &item.data else {
            let fix = "`Args` is for structs; derive `Serialize` and pass this as one argument";
            return Err(Error::new(item.ident.span(), fix));
        };
        let fields = data.fields.iter().zip(data.fields.members());
        let fields = fields
            .map(|(item, member)| Ok(Field { item, member, roles: Roles::parse(&item.attrs)? }))
            .collect::<Result<_>>()?;
        Ok(Self { item, idem, fields })
    }

    /// The path to idem, from the struct's own attributes.
    pub(crate) fn idem(item: &DeriveInput) -> Result<Path> {
        let mut krate = None;
        idem_entries(&item.attrs, |entry| {
            if entry.word != "crate" {
                return Err(entry.error("a struct takes only `crate = path`; roles go on fields"));
            }
            entry.set(&mut krate, entry.value("path::to::idem")?)
        })?;
        Ok(idem_path(krate.as_ref()))
    }
}
