//! Keys: the identity of an intent.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::Error;
use crate::base::{
    Args, Arguments, Digest, Identity, Invalid, KeyId, Payload, REDACTED, Recipe, canonical,
    check_business_value, check_name,
};
/// What a call means to do. Calls with one key run once; the rest get the first one's result.
///
/// ```
/// # use idem_core as idem;
/// use idem::Key;
/// use serde_json::json;
///
/// // One invoice per customer and month, whoever asks.
/// let invoice = Key::business("create_invoice", "customer_123:2026-06")?;
///
/// // The order of members and the spelling of numbers do not count.
/// assert_eq!(
///     Key::derive("conversation-42", 7, "restock", json!({"sku": "A", "qty": 2}))?,
///     Key::derive("conversation-42", 7, "restock", json!({"qty": 2.0, "sku": "A"}))?,
/// );
/// # Ok::<(), idem_core::Error>(())
/// ```
///
/// Every constructor fails with [`Error::Invalid`] on a blank name, on a value past a
/// [limit](crate::limits), and on NaN, infinity or a duplicate member.
#[derive(Clone)]
#[must_use]
pub struct Key {
    /// For a part, its label as it is shown.
    pub(crate) tool: String,
    /// For a part, its label as it goes into its key.
    pub(crate) label: Option<String>,
    pub(crate) form: Form,
    /// The hash of the business value, or else of the plain arguments.
    pub(crate) identity: Digest,
    /// See [`Identity::respellings`].
    pub(crate) respellings: Vec<Digest>,
    pub(crate) payload: Payload,
    /// The canonical value of a business key that is not among the arguments.
    pub(crate) business_value: Option<String>,
    /// The id of the salt, once that has gone into one of its hashes.
    pub(crate) keyed_with: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Business,
    Numbered { conversation: Arc<str>, step: u64 },
    Step,
    Once(Once),
    Part,
}

/// The scope in which one set of arguments runs once, however often the model asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Once {
    /// Once in a turn.
    Turn,
    /// Once in a conversation.
    Conversation,
}

impl Key {
    /// A business key: one run of `tool` for `value`, from any conversation or process.
    ///
    /// A null, empty or blank value is refused; `0` and `false` are keys.
    pub fn business(tool: impl AsRef<str>, value: impl Serialize) -> Result<Self, Error> {
        let value = canonical::encode(&value, 0)
            .map_err(|fault| Invalid::caused_by("the business key is refused", fault))?;
        check_business_value("the business key", &value)?;
        let key =
            Self::of_business(tool.as_ref(), Identity::of(&value), Arguments::new().seal()?.1)?;
        Ok(Self { business_value: Some(value), ..key })
    }

    /// A step key, numbered by the [`Step`](crate::Step) in whose scope it runs.
    pub fn step(tool: impl AsRef<str>, arguments: impl Serialize) -> Result<Self, Error> {
        Self::new(tool.as_ref(), Form::Step, Payload::plain(&arguments)?)
    }

    /// A step key for a host that numbers its own steps. `step` must be the same on a retry, and
    /// another for a real repeat. This key knows no turn, so a reworded retry is not held.
    pub fn derive(
        conversation: impl AsRef<str>,
        step: u64,
        tool: impl AsRef<str>,
        arguments: impl Serialize,
    ) -> Result<Self, Error> {
        let conversation = check_name("conversation id", conversation.as_ref())?.into();
        Self::new(tool.as_ref(), Form::Numbered { conversation, step }, Payload::plain(&arguments)?)
    }

    /// The key that `#[idempotent]` derives: a business key if any argument has [`Role::Key`](crate::base::Role::Key), and
    /// a step key otherwise.
    pub fn from_args(tool: impl AsRef<str>, args: impl Args) -> Result<Self, Error> {
        let mut arguments = Arguments::new();
        args.add_to(&mut arguments);
        Self::from_arguments(tool.as_ref(), arguments)
    }

    pub(crate) fn from_arguments(tool: &str, arguments: Arguments) -> Result<Self, Error> {
        match arguments.seal()? {
            (None, payload) => Self::new(tool, Form::Step, payload),
            (Some(identity), payload) => Self::of_business(tool, identity, payload),
        }
    }

    /// The key of one effect inside the running tool. See [`part`](crate::part).
    pub fn part(label: impl AsRef<str>) -> Result<Self, Error> {
        let label = check_name("part's label", label.as_ref())?;
        Self::new(label, Form::Part, Arguments::new().seal()?.1)
    }

    /// Binds arguments to a business key or a part: a retry that brings others gets
    /// [`Error::Conflict`]. Other keys are made of their arguments, and refuse this.
    pub fn with_args(self, arguments: impl Serialize) -> Result<Self, Error> {
        if self.business_value.is_none() && self.form != Form::Part {
            let fix = "this key already has its arguments; \
                       `with_args` follows `Key::business` or `Key::part`";
            return Err(Invalid::new(fix).into());
        }
        Ok(Self { payload: Payload::plain(&arguments)?, ..self })
    }

    /// Turns a step key into a business key that is made of the arguments, within `scope`.
    pub fn once(self, scope: Once) -> Result<Self, Error> {
        if self.form != Form::Step {
            let fix = "`once` applies to a step key; remove it, or remove the key argument";
            return Err(Invalid::new(fix).into());
        }
        Ok(Self { form: Form::Once(scope), ..self })
    }

    fn of_business(tool: &str, identity: Identity, payload: Payload) -> Result<Self, Error> {
        let Identity { hash: identity, respellings } = identity;
        Ok(Self { identity, respellings, ..Self::new(tool, Form::Business, payload)? })
    }

    fn new(tool: &str, form: Form, payload: Payload) -> Result<Self, Error> {
        let tool = check_name("tool name", tool)?.to_owned();
        let (respellings, business_value, keyed_with) = Default::default();
        let label = (form == Form::Part).then(|| tool.clone());
        Ok(Self {
            tool,
            label,
            form,
            identity: payload.fingerprint,
            respellings,
            payload,
            business_value,
            keyed_with,
        })
    }

    /// The recipe of a key that needs no scope.
    pub(crate) fn standalone(&self) -> Option<Recipe> {
        match self.form {
            Form::Business => Some(Recipe::Business { value: self.identity }),
            Form::Numbered { ref conversation, step } => Some(Recipe::Numbered {
                conversation: Arc::clone(conversation),
                step,
                arguments: self.identity,
            }),
            Form::Step | Form::Once(_) | Form::Part => None,
        }
    }
}

/// Keys are equal when they name one intent, whatever payload they carry.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        (&self.tool, &self.form, self.identity) == (&other.tool, &other.form, other.identity)
    }
}

impl Eq for Key {}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.tool, &self.form, self.identity).hash(state);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tool, form, identity, payload, .. } = self;
        // Without a ledger's salt, the hash of a PIN is the PIN.
        let identity: &dyn fmt::Debug =
            if payload.secret.is_empty() { identity } else { &REDACTED };
        f.debug_tuple("Key").field(tool).field(form).field(identity).finish()
    }
}

impl std::str::FromStr for KeyId {
    type Err = Error;

    fn from_str(digits: &str) -> Result<Self, Error> {
        let bytes = hex::FromHex::from_hex(digits)
            .map_err(|error| Invalid::caused_by("a key is 64 hex digits", error))?;
        Ok(Self(Digest(bytes)))
    }
}
