//! What `verify` is lent, and when it is believed.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use idem::testing::Fault;
use idem::{Error, Run, Verdict, idempotent};

use crate::support::{Bank, Found, Paid, PayError, assert_verified, attempt, ledger, refusal};

#[tokio::test]
async fn it_gets_the_skipped_arguments_in_order_and_then_the_run() {
    #[idempotent(verify = find)]
    async fn lends(
        #[idem(skip)] bank: &Bank,
        cents: u64,
        #[idem(skip)] region: String,
        #[idem(skip)] _: u8,
        #[cfg(not(test))]
        #[idem(skip)]
        absent: u8,
        #[idem(skip)] (tries,): (u8,),
    ) -> Paid {
        drop(region);
        bank.charge()
    }

    async fn find(bank: &Bank, region: &str, tries: &u8, first: &Run) -> Found {
        tokio::task::yield_now().await;
        assert_eq!((region, *tries, first.arg::<u64>("cents")?), ("eu", 3, 400));
        Ok(bank.find(first))
    }

    assert_verified(async |bank| lends(bank, 400, "eu".into(), 0, (3,)).await).await;
}

#[tokio::test]
async fn it_can_change_a_mut_argument_that_the_body_then_gets() {
    #[idempotent(verify = find, settle = "0s")]
    async fn logs(#[idem(skip)] log: &mut Cell<Vec<&str>>) -> Paid {
        log.get_mut().push("run");
        Err(PayError::Lost)
    }

    async fn find(log: &mut Cell<Vec<&str>>, _: &Run) -> Found {
        tokio::task::yield_now().await;
        log.get_mut().push("verify");
        Ok(Verdict::DidNot)
    }

    let log = tokio::spawn(attempt(&ledger()).scope(async {
        let mut log = Cell::default();
        for _ in 0..2 {
            assert!(matches!(logs(&mut log).await, Err(PayError::Lost)));
        }
        log.take()
    }));
    assert_eq!(log.await.unwrap(), ["run", "verify", "run"]);
}

struct Client<'a>(&'a Bank);

fn look_up(client: &Client<'_>, first: &Run) -> Found {
    first.arg::<u64>("cents").map(|_| client.0.find(first)).map_err(PayError::Idem)
}

impl Client<'_> {
    async fn find(&self, first: &Run) -> Found {
        tokio::task::yield_now().await;
        look_up(self, first)
    }

    #[idempotent(verify = Self::find)]
    async fn verified_by_method(&self, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent(verify = look_up)]
    fn verified_by_function(&mut self, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent(verify = Self::find)]
    async fn verified_by_value(self, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent(verify = Self::find)]
    async fn verified_when_shared(self: Arc<Self>, cents: u64) -> Paid {
        self.0.charge()
    }
}

#[tokio::test]
async fn on_a_method_it_gets_self() {
    assert_verified(async |bank| Client(bank).verified_by_method(400).await).await;
    assert_verified(async |bank| Client(bank).verified_by_function(400)).await;
    assert_verified(async |bank| Client(bank).verified_by_value(400).await).await;
    assert_verified(async |bank| Arc::new(Client(bank)).verified_when_shared(400).await).await;
}

#[tokio::test]
async fn its_error_means_cannot_tell_and_need_not_be_send() {
    #[idempotent(verify = find, settle = "0s")]
    async fn unsure(#[idem(skip)] bank: Arc<Bank>) -> Paid {
        bank.charge_and_lose_the_reply()
    }

    async fn find(_: &Bank, _: &Run) -> Result<Verdict<usize>, Box<dyn std::error::Error>> {
        tokio::task::yield_now().await;
        Err("the search is down".into())
    }

    let (step, bank) = (attempt(&ledger()), Arc::new(Bank::default()));
    let call = async || tokio::spawn(step.scope(unsure(bank.clone()))).await.unwrap();
    assert!(matches!(call().await, Err(PayError::Lost)));
    assert!(matches!(refusal(call().await), Error::Unknown(_)));
    assert_eq!(bank.charges(), 1);
}

#[test]
fn did_not_is_believed_only_after_settle() {
    #[idempotent(verify = find, settle = "1h 30m", wait = "0s")]
    fn settles(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    #[expect(clippy::unnecessary_wraps, reason = "`verify` returns a `Result`")]
    fn find(bank: &Bank, first: &Run) -> Found {
        Ok(bank.find(first))
    }

    let bank = Bank::default();
    bank.world.inject("charge", Fault::LoseRequest);
    attempt(&bank.world.ledger()).scope_blocking(|| {
        assert!(matches!(settles(&bank), Err(PayError::Lost)));
        bank.world.advance(Duration::from_mins(89));
        assert!(matches!(refusal(settles(&bank)), Error::Unknown(_)));
        bank.world.advance(Duration::from_mins(2));
        assert_eq!(settles(&bank).unwrap(), 1);
    });
    assert_eq!(bank.charges(), 1);
}
