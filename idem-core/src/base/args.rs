//! Argument roles: what names an intent, what must match on a retry, and what may be stored.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::canonical::{self, Fault, Writer};
use super::{Digest, Invalid, REDACTED, Secrets, check_name, excerpt, respellings};

/// A set of named arguments, each with a role. Derive it, or build an [`Arguments`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not give its fields roles",
    note = "add `#[derive(idem::Args)]` to the type, or remove `#[idem(flatten)]`"
)]
pub trait Args {
    /// Adds each argument to `arguments`.
    fn add_to(&self, arguments: &mut Arguments);

    /// The names of its key arguments, if its type alone says which they are.
    #[doc(hidden)]
    fn key_names() -> Option<Vec<&'static str>>
    where
        Self: Sized,
    {
        None
    }
}

macro_rules! args_behind {
    ($($pointer:ty),*) => {$(
        impl<T: Args + ?Sized> Args for $pointer {
            fn add_to(&self, arguments: &mut Arguments) {
                T::add_to(self, arguments);
            }
        }
    )*};
}

args_behind!(&T, &mut T, Box<T>, std::sync::Arc<T>);

/// The part that an argument plays in a call's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Part of the key. Beside a [`Role::Key`] argument it is not, and must match on a retry.
    Plain,
    /// Part of a business key.
    Key,
    /// Stored, but free to differ on a retry: free text, or ids that the model makes up.
    Ignore,
}

/// Arguments with roles, put together at run time for [`Key::from_args`](crate::Key::from_args).
///
/// ```
/// # use idem_core as idem;
/// use idem::{Arguments, Key, Role};
///
/// let mut arguments = Arguments::new();
/// arguments.add("order", Role::Key, "O7").add("cents", Role::Plain, &400);
/// arguments.add("reason", Role::Ignore, "arrived broken");
/// let key = Key::from_args("refund", arguments)?;
/// # Ok::<(), idem_core::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Arguments {
    pub(super) fields: Vec<Field>,
    /// The first refusal, kept until a key is made.
    refusal: Option<Invalid>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) secret: bool,
    default: Option<String>,
    canonical: String,
}

impl Field {
    /// One that has its default is stored, and takes no part in a hash.
    fn is_default(&self) -> bool {
        self.default.as_ref() == Some(&self.canonical)
    }
}

/// The hash of a business key's value.
pub(crate) struct Identity {
    pub(crate) hash: Digest,
    /// What it would be with `12` for `"12"`, or the reverse.
    pub(crate) respellings: Vec<Digest>,
}

impl Identity {
    pub(crate) fn of(canonical: &str) -> Self {
        let respellings = respellings(&[canonical]).map(|it| Digest::of(&it.concat())).collect();
        Self { hash: Digest::of(canonical), respellings }
    }

    /// Absent if each of the `keys` has its default.
    fn of_arguments(keys: &[&Field]) -> Result<Option<Self>, Invalid> {
        let values = Vec::from_iter(keys.iter().map(|field| field.canonical.as_str()));
        let respelt = respellings(&values).filter_map(|values| {
            let respell = |(&field, canonical): (&&Field, _)| Field { canonical, ..field.clone() };
            hash_of_key(&Vec::from_iter(keys.iter().zip(values).map(respell))).ok()?
        });
        let hash = hash_of_key(keys.iter().copied())?;
        Ok(hash.map(|hash| Self { hash, respellings: respelt.collect() }))
    }
}

fn hash_of_key<'a>(keys: impl IntoIterator<Item = &'a Field>) -> Result<Option<Digest>, Invalid> {
    Ok(match Vec::from_iter(keys.into_iter().filter(|field| !field.is_default())).as_slice() {
        [] => None,
        [lone] => Some(Digest::of(&lone.canonical)),
        several => Some(Digest::of(&object(several.iter().copied(), false)?)),
    })
}

impl Arguments {
    /// No arguments yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an argument. One that has no canonical form is refused when the key is made.
    pub fn add(&mut self, name: &str, role: Role, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.push(name, role, false, canonical::encode(value, 1))
    }

    /// Adds an argument that is never stored in clear.
    pub fn add_secret(
        &mut self,
        name: &str,
        role: Role,
        value: &(impl Serialize + ?Sized),
    ) -> &mut Self {
        let canonical = canonical::encode(value, 1).map_err(|fault| match fault {
            // These two could quote the secret.
            Fault::Custom(_) => Fault::Custom(REDACTED.to_owned()),
            Fault::DuplicateMember(_) => Fault::DuplicateMember(REDACTED.to_owned()),
            other => other,
        });
        self.push(name, role, true, canonical)
    }

    /// Leaves the argument `name`, which has been added, out of the key if it equals `default`. An
    /// argument that a deploy adds in this way does not change the keys of earlier calls.
    pub fn default_to(&mut self, name: &str, default: &(impl Serialize + ?Sized)) -> &mut Self {
        let default = canonical::encode(default, 1).ok();
        for field in self.fields.iter_mut().filter(|field| field.name == name) {
            field.default.clone_from(&default);
        }
        self
    }

    fn push(
        &mut self,
        name: &str,
        role: Role,
        secret: bool,
        canonical: Result<String, Fault>,
    ) -> &mut Self {
        match canonical {
            Ok(canonical) => self.fields.push(Field {
                name: name.to_owned(),
                role,
                secret,
                default: None,
                canonical,
            }),
            Err(fault) => {
                let what = format!("the argument `{}` is refused", excerpt(name, 80));
                self.refuse(Invalid::caused_by(what, fault));
            }
        }
        self
    }

    pub(super) fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    pub(super) fn refuse(&mut self, refusal: Invalid) {
        self.refusal.get_or_insert(refusal);
    }

    /// The hash of the key arguments if there are any, and the payload.
    pub(crate) fn seal(self) -> Result<(Option<Identity>, Payload), Invalid> {
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let mut fields = self.fields;
        fields.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let with_role =
            |role| fields.iter().filter(move |field| field.role == role && !field.is_default());
        let names = |test: fn(&Field) -> bool| {
            fields.iter().filter(|field| test(field)).map(|field| field.name.clone()).collect()
        };
        for field in with_role(Role::Key) {
            check_name("name of a key argument", &field.name)?;
            let what = format_args!("the key argument `{}`", excerpt(&field.name, 80));
            check_business_value(what, &field.canonical)?;
        }
        let keys = Vec::from_iter(fields.iter().filter(|field| field.role == Role::Key));
        let business = Identity::of_arguments(&keys)?;
        if business.is_none() && !keys.is_empty() {
            return Err(Invalid::new(
                "every key argument has its default, so unrelated calls would share one record; take `default` off one of them",
            ));
        }
        let bound_secrets =
            || fields.iter().filter(|field| field.secret && field.role != Role::Ignore);
        let payload = Payload {
            shown: object(fields.iter(), true)?,
            fingerprint: Digest::of(&object(with_role(Role::Plain), false)?),
            keys: names(|field| field.role == Role::Key && !field.is_default()),
            ignored: names(|field| field.role == Role::Ignore),
            secret: names(|field| field.secret),
            secrets: Secrets::of(fields.iter().filter(|it| it.secret).map(|it| &*it.canonical)),
            secrets_hash: Some(object(bound_secrets(), false)?)
                .filter(|_| bound_secrets().next().is_some())
                .map(|it| Digest::of(&it)),
            has_secret_key: with_role(Role::Key).any(|field| field.secret),
            has_secret_plain: with_role(Role::Plain).any(|field| field.secret),
        };
        Ok((business, payload))
    }
}

impl Args for Arguments {
    fn add_to(&self, arguments: &mut Arguments) {
        arguments.fields.extend_from_slice(&self.fields);
        arguments.refusal = arguments.refusal.take().or_else(|| self.refusal.clone());
    }
}

impl fmt::Debug for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.fields.iter().map(|field| (&field.name, field.role))).finish()
    }
}

fn object<'a>(fields: impl Iterator<Item = &'a Field>, redact: bool) -> Result<String, Invalid> {
    let write = || {
        let mut writer = Writer::at_depth(0);
        let open = writer.open("{")?;
        for field in fields {
            writer.name(open, &field.name)?;
            if redact && field.secret {
                writer.string(REDACTED)?;
            } else {
                writer.raw(&field.canonical)?;
            }
        }
        writer.close_object(open)?;
        Ok(writer.finish())
    };
    write().map_err(refuse_list)
}

fn refuse_list(fault: Fault) -> Invalid {
    Invalid::caused_by("the list of arguments is refused", fault)
}

/// Refuses a business key with nothing in it, which unrelated calls would share.
pub(crate) fn check_business_value(
    what: impl fmt::Display,
    canonical: &str,
) -> Result<(), Invalid> {
    let Ok(value) = serde_json::from_str(canonical) else { return Ok(()) };
    if leaves(&value).iter().all(|leaf| leaf.trim().is_empty()) {
        return Err(Invalid::new(format!(
            "{what} is null, empty or blank, so unrelated calls would share one record; \
             pass the id of the thing that is acted on"
        )));
    }
    Ok(())
}

/// The text of every string, number and boolean in a value.
fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Bool(_) | Value::Number(_) => vec![value.to_string()],
        Value::Array(elements) => elements.iter().flat_map(leaves).collect(),
        Value::Object(members) => members.values().flat_map(leaves).collect(),
    }
}

/// A call's arguments, ready for the ledger.
#[derive(Clone)]
pub(crate) struct Payload {
    /// Canonical text of all that is stored, secrets redacted.
    pub(crate) shown: String,
    /// The hash of the plain arguments.
    pub(crate) fingerprint: Digest,
    pub(crate) keys: Vec<String>,
    pub(crate) ignored: Vec<String>,
    pub(crate) secret: Vec<String>,
    pub(crate) secrets: Secrets,
    /// The hash of the secret arguments that are not ignored.
    pub(crate) secrets_hash: Option<Digest>,
    /// Whether a secret has gone into the hash of the key arguments, and into the fingerprint.
    pub(crate) has_secret_key: bool,
    pub(crate) has_secret_plain: bool,
}

impl Payload {
    /// A payload in which everything is plain.
    pub(crate) fn plain(arguments: &(impl Serialize + ?Sized)) -> Result<Self, Invalid> {
        let shown = canonical::encode(arguments, 0).map_err(refuse_list)?;
        Ok(Self {
            fingerprint: Digest::of(&shown),
            shown,
            keys: Vec::new(),
            ignored: Vec::new(),
            secret: Vec::new(),
            secrets: Secrets::default(),
            secrets_hash: None,
            has_secret_key: false,
            has_secret_plain: false,
        })
    }
}
