//! Arguments that arrive as JSON, and roles that are given to them by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Args, Arguments, Invalid, MAX_JSON_BYTES, Role, canonical, excerpt};

/// Each member of an object is a plain argument. Anything else is refused.
impl Args for Value {
    fn add_to(&self, arguments: &mut Arguments) {
        match self {
            Self::Object(members) => members.add_to(arguments),
            _ => arguments.refuse(not_an_object()),
        }
    }

    fn key_names() -> Option<Vec<&'static str>> {
        Some(Vec::new())
    }
}

/// Each member is a plain argument.
impl Args for serde_json::Map<String, Value> {
    fn add_to(&self, arguments: &mut Arguments) {
        for (name, value) in self {
            arguments.add(name, Role::Plain, value);
        }
    }
}

/// Each member of an object is a plain argument, with integers exact at any width.
impl Args for RawValue {
    fn add_to(&self, arguments: &mut Arguments) {
        if let Err(refusal) = check_json(self) {
            return arguments.refuse(refusal);
        }
        let Ok(members) = serde_json::from_str::<BTreeMap<String, &Self>>(self.get()) else {
            return arguments.refuse(not_an_object());
        };
        for (name, value) in members {
            arguments.add(&name, Role::Plain, value);
        }
    }
}

fn not_an_object() -> Invalid {
    Invalid::new("the arguments are not a JSON object; pass one with a member for each")
}

/// Refuses JSON that has a duplicate member or is past a limit, which serde_json would let through.
pub fn check_json(json: &RawValue) -> Result<(), Invalid> {
    let refuse = |fault| Invalid::caused_by("the JSON of the arguments is refused", fault);
    if json.get().len() > MAX_JSON_BYTES {
        return Err(refuse(canonical::Fault::TooLarge));
    }
    canonical::encode(json, 0).map(drop).map_err(refuse)
}

/// Roles for arguments whose type cannot carry them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roles {
    /// The arguments that make a business key. Each must be present.
    pub key: Vec<String>,
    /// The arguments that may differ on a retry.
    pub ignore: Vec<String>,
    /// The arguments that are never stored in clear.
    pub secret: Vec<String>,
}

impl Roles {
    /// `args`, with these roles on top of their own.
    pub fn apply(&self, args: &(impl Args + ?Sized)) -> Arguments {
        let mut arguments = Arguments::new();
        args.add_to(&mut arguments);
        for field in &mut arguments.fields {
            field.secret |= self.secret.contains(&field.name);
            if self.key.contains(&field.name) {
                field.role = Role::Key;
            } else if self.ignore.contains(&field.name) {
                field.role = Role::Ignore;
            }
        }
        if let Some(missing) =
            self.key.iter().find(|name| arguments.fields.iter().all(|field| field.name != **name))
        {
            let name = excerpt(missing, 80);
            arguments
                .refuse(Invalid::new(format!("the key argument `{name}` is missing; pass it")));
        }
        arguments
    }

    /// Refuses a role among `names` that no argument takes, since a misspelt secret would be stored.
    pub fn check_named<'a>(
        names: impl IntoIterator<Item = &'a String>,
        args: &(impl Args + ?Sized),
    ) -> Result<(), Invalid> {
        let mut names = names.into_iter().peekable();
        let mut arguments = Arguments::new();
        names.peek().inspect(|_| args.add_to(&mut arguments));
        match names.find(|name| arguments.fields.iter().all(|field| field.name != **name)) {
            Some(name) if !arguments.is_refused() => Err(Invalid::new(format!(
                "`{}` has a role, and the call has no such argument, so nothing was stored or run; \
                 correct the name, or send the argument as null",
                excerpt(name, 80)
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses roles that contradict each other.
    pub fn check(&self) -> Result<(), Invalid> {
        self.key.iter().find(|name| self.ignore.contains(name)).map_or(Ok(()), |both| {
            let name = excerpt(both, 80);
            Err(Invalid::new(format!("`{name}` is both a key and ignored; keep one of the two")))
        })
    }
}

impl Arguments {
    /// Whether they make a business key.
    #[doc(hidden)]
    pub fn has_key(&self) -> bool {
        self.fields.iter().any(|field| field.role == Role::Key)
    }

    /// The same arguments as the payload of the business key `value`, stored under `name`.
    #[doc(hidden)]
    #[must_use]
    pub fn keyed_by(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        for field in self.fields.iter_mut().filter(|field| field.role == Role::Key) {
            field.role = Role::Plain;
        }
        self.add(name, Role::Key, value);
        self
    }
}
