//! A key without its secrets: placeholders in its payload, and keyed hashes in its names.

use super::{Bound, Form, Key};
use crate::base::{
    Cipher, Digest, Invalid, MAX_JSON_BYTES, MAX_NAME_BYTES, Payload, Secrets, clip,
};

/// A call as it is recorded.
pub(crate) struct Hidden {
    pub(crate) key: Key,
    /// The same under the plain hashes of format 1, if those differ.
    pub(crate) former: Option<Key>,
}

impl Key {
    /// Whether it cannot be recorded without its ledger's salt, inside a call that has the secrets `outer`.
    pub(crate) fn needs_salt(&self, outer: Option<&Secrets>) -> bool {
        let has_secrets = !self.payload.secret.is_empty() || outer.is_some_and(|it| !it.is_empty());
        has_secrets && self.payload.secrets.salt.is_none()
    }

    /// Takes its secrets for arguments whose roles only a call inside it knows. That call stores them as
    /// its own roles say.
    #[doc(hidden)]
    pub fn presuming_secrets(mut self) -> Self {
        self.payload.secrets.only_presume();
        self
    }

    /// `secrets` are its own and those of the calls around it, with the salt.
    pub(crate) fn hidden(mut self, secrets: Secrets) -> Result<Hidden, Invalid> {
        let Payload { shown, keys, ignored, secret, .. } = &self.payload;
        let shown = secrets.blank_arguments(
            shown,
            &Vec::from_iter([keys, ignored, secret].into_iter().flatten()),
        )?;
        if shown.len() > MAX_JSON_BYTES {
            let fix = "the arguments are too large once their secrets are blanked; send less";
            return Err(Invalid::new(fix));
        }
        // Other callers must find a business key without knowing this call's secrets, so only its roles count.
        let is_own_affair = matches!(self.form, Form::Step | Form::Part);
        let is_secret =
            self.payload.has_secret_plain || (is_own_affair && self.binds_other_than(&shown));
        let has_secret_identity =
            if self.form == Form::Business { self.payload.has_secret_key } else { is_secret };
        self.payload.shown = shown;
        self.business_value =
            self.business_value.map(|it| secrets.blank_arguments(&it, &[])).transpose()?;
        let label =
            (self.form == Form::Part).then(|| secrets.blank_name(&self.tool)).transpose()?;
        let label = label.filter(|label| *label != self.tool);

        let salt =
            secrets.salt.clone().filter(|_| is_secret || has_secret_identity || label.is_some());
        self.payload.secrets = secrets;
        let Some(salt) = salt else { return Ok(Hidden { key: self, former: None }) };
        let former = Some(self.clone());
        let keyed = |hash, is_secret| if is_secret { Self::keyed(hash, &salt) } else { hash };
        self.identity = keyed(self.identity, has_secret_identity);
        self.payload.fingerprint = keyed(self.payload.fingerprint, is_secret);
        if let Some(label) = label {
            // Cut short, two labels would still have to differ.
            let whole = salt.mac("label", &[label.as_bytes()]);
            self.tool = match label.len() > MAX_NAME_BYTES {
                true => format!("{}{whole:.16?}", clip(&label, MAX_NAME_BYTES - 16)),
                false => label,
            };
        }
        self.keyed_with = Some(salt.id());
        Ok(Hidden { key: self, former })
    }

    pub(crate) fn keyed(hash: Digest, salt: &Cipher) -> Digest {
        salt.mac("secret", &[&hash.0])
    }

    /// Whether the arguments in its fingerprint are other ones in `shown`.
    fn binds_other_than(&self, shown: &str) -> bool {
        let bound = |json| Bound::of(json, |name| self.payload.ignored.contains(name), &[]).members;
        shown != self.payload.shown
            && bound(shown).is_none_or(|it| Some(it) != bound(&self.payload.shown))
    }
}
