//! A fake provider, and ways to call a tool as a host would.

use std::fmt::Debug;
use std::sync::Mutex;

use idem::testing::{Fault, World, explore};
use idem::{Error, Key, KeyId, Ledger, Run, Step, Verdict};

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
pub struct Bank {
    pub world: World,
    keys: Mutex<Vec<String>>,
}

impl Bank {
    pub fn charge(&self) -> Paid {
        let key = idem::current()?.provider_key();
        let book = || {
            let mut keys = self.keys.lock().unwrap();
            keys.push(key);
            keys.len()
        };
        self.world.request("charge", book).map_err(|_| PayError::Lost)
    }

    pub fn charge_and_lose_the_reply(&self) -> Paid {
        self.world.inject("charge", Fault::LoseReply);
        self.charge()
    }

    pub fn find(&self, first: &Run) -> Verdict<usize> {
        let index = self.provider_keys().iter().position(|key| *key == first.provider_key());
        index.map_or(Verdict::DidNot, |index| Verdict::Happened(index + 1))
    }

    pub fn provider_keys(&self) -> Vec<String> {
        self.keys.lock().unwrap().clone()
    }

    pub fn charges(&self) -> usize {
        self.provider_keys().len()
    }
}

pub fn ledger() -> Ledger {
    idem::open("memory:").unwrap()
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

/// Checks that the call charges once under every fault, at a bank that only `verify` can make safe.
pub async fn assert_verified(call: impl AsyncFn(&Bank) -> Paid) {
    let _runs = explore(async |world| {
        let bank = Bank { world: world.clone(), keys: Mutex::default() };
        let paid = world.deliver(async |ledger| attempt(ledger).scope(call(&bank)).await).await;
        assert_eq!((paid.unwrap(), bank.charges()), (1, 1));
    })
    .await;
}

/// The name of the record that `idem::run` gives `key`.
async fn id_of(key: Key) -> KeyId {
    let name = idem::run(key, async || idem::current().map(|call| call.key()));
    attempt(&ledger()).scope(name).await.unwrap()
}
