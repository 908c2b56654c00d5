//! A key without its secrets: placeholders in its payload, and keyed hashes in its names.

use super::{Bound, Form, Key};
use crate::base::{
    Cipher, Digest, Invalid, MAX_JSON_BYTES, MAX_NAME_BYTES, Payload, Secrets, clip,
};

/// A call as it is recorded.
pub(crate) struct Hidden {
    pub(crate) key: Key,
    /// Another name under which it may have been: with the plain hashes of format 1, or as it was keyed
    /// while an `ignore` secret had another value.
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
        let mut is_repeated = self.binds_other_than(&shown);
        self.payload.shown = shown;
        self.business_value =
            self.business_value.map(|it| secrets.blank_arguments(&it, &[])).transpose()?;
        if let Some(label) = &self.label {
            let blanked = secrets.blank_name(label)?;
            is_repeated |= blanked != *label;
            self.tool = clip(&blanked, MAX_NAME_BYTES);
        }
        let salt = secrets.salt.clone();
        self.payload.secrets = secrets;
        let Some(salt) = salt else { return Ok(Hidden { key: self, former: None }) };
        self.payload.secrets_hash = self.payload.secrets_hash.map(|hash| Self::keyed(hash, &salt));

        // Other callers must find a business key without knowing this call's secrets, so only its roles count.
        let is_own_affair = matches!(self.form, Form::Step | Form::Part);
        let Payload { has_secret_key, has_secret_plain, .. } = self.payload;
        let (mut keyed, has_secret_identity) = (
            self.clone(),
            if self.form == Form::Business { has_secret_key } else { has_secret_plain },
        );
        if has_secret_identity || is_own_affair {
            keyed.identity = Self::keyed(self.identity, &salt);
            keyed.respellings.iter_mut().for_each(|it| *it = Self::keyed(*it, &salt));
        }
        if has_secret_plain || is_own_affair {
            keyed.payload.fingerprint = Self::keyed(self.payload.fingerprint, &salt);
        }
        keyed.label =
            keyed.label.map(|label| format!("{:?}", Self::keyed(Digest::of(&label), &salt)));
        keyed.keyed_with = Some(salt.id());
        Ok(match has_secret_identity || has_secret_plain || (is_own_affair && is_repeated) {
            true => Hidden { key: keyed, former: Some(self) },
            false => Hidden { key: self, former: is_own_affair.then_some(keyed) },
        })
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
