//! A secret key, for HMAC-SHA-256 and AES-256-GCM-SIV.

use std::fmt;

use aes_gcm_siv::aead::{Aead, Payload};
use aes_gcm_siv::{Aes256GcmSiv, KeyInit};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::Digest;

type Nonce = [u8; 12];

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Cipher(Digest);

impl Cipher {
    pub(crate) fn random() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map(|()| Self(Digest(bytes)))
    }

    /// From text that is itself random.
    pub(crate) fn of_text(text: &str) -> Self {
        Self(Digest::of_fields("encryption-key", &[text.as_bytes()]))
    }

    /// A name that gives nothing away. It is never 0, which stands for no key.
    pub(crate) fn id(&self) -> u32 {
        u32::from_be_bytes(self.mac("id", &[]).prefix()).max(1)
    }

    /// The keyed form of [`Digest::of_fields`].
    pub(crate) fn mac(&self, kind: &str, fields: &[&[u8]]) -> Digest {
        // HMAC pads its key with zeros, and so this is the constructor that cannot fail.
        let mut block = [0; 64];
        block[..32].copy_from_slice(&self.0.0);
        let mac =
            Hmac::<Sha256>::new(&block.into()).chain_update(Digest::of_fields(kind, fields).0);
        Digest(mac.finalize().into_bytes().into())
    }

    pub(crate) fn derive(&self, kind: &str, fields: &[&[u8]]) -> Self {
        Self(self.mac(kind, fields))
    }

    /// `text` as URL-safe base64 that only this key opens, and only with the same `context`.
    pub(crate) fn seal(&self, text: &str, context: &str) -> String {
        let nonce: Nonce = Digest::of_fields("nonce", &[uuid::Uuid::new_v4().as_bytes()]).prefix();
        URL_SAFE_NO_PAD.encode([&nonce[..], &self.encrypt(nonce, text, context)].concat())
    }

    pub(crate) fn open(&self, sealed: &str, context: &str) -> Option<String> {
        let bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk()?;
        self.decrypt(*nonce, rest, context)
    }

    /// As [`Self::seal`], where equal texts must stay equal. With a fixed nonce, that is all that SIV gives away.
    pub(crate) fn seal_alike(&self, text: &str) -> String {
        URL_SAFE_NO_PAD.encode(self.encrypt(Nonce::default(), text, ""))
    }

    pub(crate) fn open_alike(&self, sealed: &str) -> Option<String> {
        self.decrypt(Nonce::default(), &URL_SAFE_NO_PAD.decode(sealed).ok()?, "")
    }

    fn encrypt(&self, nonce: Nonce, text: &str, context: &str) -> Vec<u8> {
        let payload = Payload { msg: text.as_bytes(), aad: context.as_bytes() };
        // It fails only past 64 GiB, and nothing opens what is then left.
        self.aead().encrypt(&nonce.into(), payload).unwrap_or_default()
    }

    fn decrypt(&self, nonce: Nonce, sealed: &[u8], context: &str) -> Option<String> {
        let payload = Payload { msg: sealed, aad: context.as_bytes() };
        String::from_utf8(self.aead().decrypt(&nonce.into(), payload).ok()?).ok()
    }

    fn aead(&self) -> Aes256GcmSiv {
        Aes256GcmSiv::new(&self.mac("aead", &[]).0.into())
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cipher({:08x})", self.id())
    }
}
