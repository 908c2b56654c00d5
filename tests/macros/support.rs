//! A fake provider, and ways to call a tool as a host would.

use std::fmt::Debug;
use std::sync::Mutex;

use idem::{Error, Key, KeyId, Ledger, Options, Run, Step, Verdict};
use idem_core::store::MemoryStore;
use idem_core::testing::TestClock;

pub type Paid = Result<usize, PayError>;
pub type Found = Result<Verdict<usize>, PayError>;

#[derive(Debug, thiserror::Error)]
pub enum PayError {
    #[error("the reply was lost")]
    Lost,
    #[error("the card was declined")]
    Declined,
    #[error(transparent)]
    Idem(#[from] Error),
}

/// Keeps the provider key of each charge. A charge's number is its place among them.
#[derive(Default)]
pub struct Bank(Mutex<Vec<String>>);

impl Bank {
    pub fn charge(&self) -> Paid {
        let mut charges = self.0.lock().unwrap();
        charges.push(idem::current()?.provider_key());
        Ok(charges.len())
    }

    pub fn charge_and_lose_the_reply(&self) -> Paid {
        self.charge().and(Err(PayError::Lost))
    }

    pub fn find(&self, first: &Run) -> Verdict<usize> {
        let index = self.provider_keys().iter().position(|key| *key == first.provider_key());
        index.map_or(Verdict::DidNot, |index| Verdict::Happened(index + 1))
    }

    pub fn provider_keys(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub fn charges(&self) -> usize {
        self.provider_keys().len()
    }
}

pub fn ledger() -> Ledger {
    idem::open("memory:").unwrap()
}

pub fn ledger_on(clock: &TestClock) -> Ledger {
    Ledger::new(MemoryStore::with_clock(clock.clone()), Options::new()).unwrap()
}

/// The first step of a new attempt at the one turn that these tests share.
pub fn attempt(ledger: &Ledger) -> Step {
    ledger.turn("conversation", "turn").unwrap().step()
}

/// Why idem refused a call.
pub fn refusal<T: Debug>(result: Result<T, PayError>) -> Error {
    match result {
        Err(PayError::Idem(error)) => error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// Checks that the call charges once in two attempts, under `key`.
pub async fn assert_guarded(key: Result<Key, Error>, call: impl AsyncFn(&Bank) -> Paid) {
    let (ledger, bank, expected) = (ledger(), Bank::default(), id_of(key.unwrap()).await);
    for _ in 0..2 {
        let step = attempt(&ledger);
        assert_eq!(step.scope(call(&bank)).await.unwrap(), 1);
        assert_eq!(step.receipts()[0].key, expected);
    }
    assert_eq!(bank.charges(), 1);
}

/// Checks that the call loses its reply, and that its retry finds the charge and makes no other.
pub async fn assert_verified(call: impl AsyncFn(&Bank) -> Paid) {
    let (ledger, bank) = (ledger(), Bank::default());
    assert!(matches!(attempt(&ledger).scope(call(&bank)).await, Err(PayError::Lost)));
    assert_eq!(attempt(&ledger).scope(call(&bank)).await.unwrap(), 1);
    assert_eq!(bank.charges(), 1);
}

/// The name of the record that `idem::run` gives `key`.
async fn id_of(key: Key) -> KeyId {
    let name = idem::run(key, async || idem::current().map(|call| call.key()));
    attempt(&ledger()).scope(name).await.unwrap()
}
