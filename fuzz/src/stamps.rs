//! Stamps, as a transcript that anyone may have edited brings them back.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use idem_core::store::MemoryStore;
use idem_core::{Error, Key, Ledger, Options, Stamp, blocking};
use sha2::{Digest, Sha256};

/// `body` with a sound checksum, which no fuzzer would find.
fn sealed(body: &[u8]) -> String {
    let mut hash = Sha256::new();
    for field in [b"idem/1".as_slice(), b"stamp", body] {
        hash.update(u32::try_from(field.len()).unwrap().to_be_bytes());
        hash.update(field);
    }
    format!("idem1.{}", URL_SAFE_NO_PAD.encode([body, &hash.finalize()[..4]].concat()))
}

/// Whatever the stamps, a new call runs, its retry does not, and its own stamp lets a repeat run.
pub fn stamp(input: &[u8]) {
    let options = Options::new().sweep_every(None).gauges_every(None);
    let ledger = Ledger::new(MemoryStore::new(), options).unwrap();
    let mut charges = 0;
    let mut charge = |stamps: &[String]| -> Option<Stamp> {
        let step = ledger.step_after("conversation-42", "message-7", stamps).unwrap();
        let tool = || {
            charges += 1;
            Ok::<_, Error>(())
        };
        let result =
            step.call_blocking("call_1", || blocking::run(Key::step("charge", 4000)?, tool));
        assert!(matches!(result, Ok(()) | Err(Error::Held(_))), "{result:?}");
        step.stamp("call_1")
    };
    let given = [sealed(input), String::from_utf8_lossy(input).into_owned()];
    charge(&given);
    let own = charge(&given).unwrap();
    charge(&[own.to_string()]);
    assert_eq!(charges, 2);
}
