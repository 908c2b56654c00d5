//! A fake as a user would write it, and a tool for it.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use idem::testing::World;
use idem::{Run, Verdict, idempotent};

/// Keeps the provider key of each charge. A charge's number is its place among them.
#[derive(Clone)]
pub struct Bank {
    pub world: World,
    keys: Arc<Mutex<Vec<String>>>,
}

impl Bank {
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), keys: Arc::default() }
    }

    /// Charges for every request.
    pub fn charge(&self) -> Result<usize> {
        let key = idem::current().map(|call| call.provider_key()).unwrap_or_default();
        Ok(self.world.request("charge", || self.book(key))?)
    }

    /// Charges once for each key.
    pub async fn charge_once(&self) -> Result<usize> {
        let key = idem::current()?.provider_key();
        let serve = async {
            tokio::task::yield_now().await;
            self.number_of(&key).unwrap_or_else(|| self.book(key))
        };
        Ok(self.world.request_async("charge", serve).await?)
    }

    pub fn find(&self, run: &Run) -> Result<Verdict<usize>> {
        let found = self.world.request("find", || self.number_of(&run.provider_key()))?;
        Ok(found.map_or(Verdict::DidNot, Verdict::Happened))
    }

    pub fn charges(&self) -> usize {
        self.keys.lock().unwrap().len()
    }

    fn book(&self, key: String) -> usize {
        let mut keys = self.keys.lock().unwrap();
        keys.push(key);
        keys.len()
    }

    fn number_of(&self, key: &str) -> Option<usize> {
        self.keys.lock().unwrap().iter().position(|used| used == key).map(|index| index + 1)
    }
}

#[idempotent(verify = Bank::find)]
pub fn pay_order(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Result<usize> {
    bank.charge()
}
