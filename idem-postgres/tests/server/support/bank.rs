//! A downstream service that takes no idempotency key, so every run of a tool shows.

use std::collections::BTreeMap;
use std::sync::Mutex;

use idem::{Error, Key, Ledger, Returned};

#[derive(Default)]
pub struct Bank {
    payments: Mutex<BTreeMap<String, usize>>,
}

pub fn key(order: &str) -> Key {
    Key::business("pay", order).unwrap()
}

impl Bank {
    /// The guarded tool.
    pub fn pay(&self, ledger: &Ledger, order: &str) -> Result<Returned<String>, Error> {
        self.pay_and(ledger, order, || ())
    }

    /// The same, doing `meanwhile` between the payment and the tool's return.
    pub fn pay_and(
        &self,
        ledger: &Ledger,
        order: &str,
        meanwhile: impl FnOnce(),
    ) -> Result<Returned<String>, Error> {
        let paid = ledger.call(key(order)).run_blocking(|| {
            *self.payments.lock().unwrap().entry(order.to_owned()).or_default() += 1;
            meanwhile();
            Ok::<_, Error>(format!("paid {order}"))
        })?;
        assert_eq!(paid.value, format!("paid {order}"));
        Ok(paid)
    }

    pub fn payments(&self) -> usize {
        self.payments.lock().unwrap().values().sum()
    }

    #[track_caller]
    pub fn assert_each_paid_once(&self, orders: usize) {
        let payments = self.payments.lock().unwrap();
        assert_eq!(payments.iter().find(|(_, count)| **count > 1), None);
        assert_eq!(payments.len(), orders);
    }
}
