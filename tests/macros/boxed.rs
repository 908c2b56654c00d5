//! Plain functions that return a future, by hand or from `async_trait`.

use std::cell::Cell;
use std::future::ready;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use idem::{Error, Key, Run, idempotent};
use serde_json::json;

use crate::support::{
    Bank, Found, Paid, assert_guarded, assert_verified, attempt, ledger, refusal,
};

fn key(tool: &str) -> Result<Key, Error> {
    Key::step(tool, json!({"cents": 400}))
}

// These charge before they make their future, which a replay must not let them do.

#[idempotent]
fn pinned_box(
    #[idem(skip)] bank: &Bank,
    cents: u64,
) -> Pin<Box<dyn Future<Output = Paid> + Send + '_>> {
    if cents == 0 {
        return Box::pin(async { Ok(0) });
    }
    Box::pin(ready(bank.charge()))
}

#[idempotent]
fn box_future(#[idem(skip)] bank: &Bank, cents: u64) -> BoxFuture<'_, Paid> {
    ready(bank.charge()).boxed()
}

#[idempotent]
fn local_box_future(#[idem(skip)] bank: &Bank, cents: u64) -> LocalBoxFuture<'_, Paid> {
    let charged = Rc::new(Cell::new(bank.charge().ok()));
    async move { Ok(charged.get().unwrap()) }.boxed_local()
}

#[idempotent]
fn opaque(#[idem(skip)] bank: &Bank, cents: u64) -> impl Future<Output = Paid> + Send {
    let charged = bank.charge();
    async move { Ok(charged?.min(bank.charges())) }
}

#[tokio::test]
async fn the_body_is_evaluated_only_after_the_claim() {
    assert_guarded(key("pinned_box"), async |bank| pinned_box(bank, 400).await).await;
    assert_guarded(key("box_future"), async |bank| box_future(bank, 400).await).await;
    assert_guarded(key("local_box_future"), async |bank| local_box_future(bank, 400).await).await;
    assert_guarded(key("opaque"), async |bank| opaque(bank, 400).await).await;
}

#[tokio::test]
async fn the_outcome_is_the_futures_and_not_the_functions() {
    #[idempotent]
    fn fails_later<'a>(#[idem(skip)] bank: &'a mut Bank) -> BoxFuture<'a, Paid> {
        Box::pin(async {
            tokio::task::yield_now().await;
            *bank = Bank::default();
            bank.charge_and_lose_the_reply()
        })
    }

    let (step, mut bank) = (attempt(&ledger()), Bank::default());
    drop(step.scope_blocking(|| fails_later(&mut bank)));
    assert!(step.receipts().is_empty());
    assert_eq!(
        step.scope(fails_later(&mut bank)).await.unwrap_err().to_string(),
        "the reply was lost"
    );
    assert!(matches!(refusal(step.scope(fails_later(&mut bank)).await), Error::Unknown(_)));
}

#[derive(idem::Args)]
struct Request {
    #[idem(key)]
    order: &'static str,
}

struct Parameters<T>(T);

#[async_trait]
trait Shop: Sync {
    async fn destructures(&self, bank: &Bank, pair: (u8, u8), by: &(u8,), n: u8, _: u8) -> Paid;
    async fn flattens(self: Arc<Self>, bank: &Bank, request: Parameters<Request>) -> Paid;
    async fn recovers(&mut self, bank: Parameters<&Bank>, _: u8) -> Paid;

    async fn find(&self, bank: &Bank, first: &Run) -> Found {
        Ok(bank.find(first))
    }

    #[idempotent(name = "shop_provided")]
    async fn provided(&self, #[idem(skip)] bank: &Bank, cents: Cell<u64>) -> Paid {
        bank.charge()
    }
}

struct Corner;

#[async_trait]
impl Shop for Corner {
    #[idempotent]
    async fn destructures(
        &self,
        #[idem(skip)] bank: &Bank,
        (mut low, high): (u8, u8),
        &(by,): &(u8,),
        mut n: u8,
        #[idem(skip)] _: u8,
        #[cfg(not(test))] (absent,): (u8,),
    ) -> Paid {
        low += by;
        n += 1;
        assert_eq!((low, high, n), (4, 2, 5));
        bank.charge()
    }

    #[idempotent]
    async fn flattens(
        self: Arc<Self>,
        #[idem(skip)] bank: &Bank,
        #[idem(flatten)] Parameters(request): Parameters<Request>,
    ) -> Paid {
        assert_eq!(request.order, "O7");
        bank.charge()
    }

    #[idempotent(verify = Self::find)]
    async fn recovers(
        &mut self,
        #[idem(skip)] Parameters(bank): Parameters<&Bank>,
        #[idem(skip)] _: u8,
    ) -> Paid {
        *self = Self;
        bank.charge()
    }
}

#[tokio::test]
async fn async_trait_does_not_change_the_key() {
    let shop: &dyn Shop = &Corner;
    let spelled = Key::step("destructures", json!({"low": 1, "high": 2, "by": 3, "n": 4}));
    assert_guarded(spelled, async |bank| shop.destructures(bank, (1, 2), &(3,), 4, 0).await).await;
    assert_guarded(key("shop_provided"), async |bank| shop.provided(bank, 400.into()).await).await;
    assert_guarded(Key::business("flattens", "O7"), async |bank| {
        Arc::new(Corner).flattens(bank, Parameters(Request { order: "O7" })).await
    })
    .await;
}

#[tokio::test]
async fn async_trait_does_not_change_what_verify_gets() {
    assert_verified(async |bank| Corner.recovers(Parameters(bank), 0).await).await;
}

#[tokio::test]
async fn async_trait_need_not_be_send() {
    #[async_trait(?Send)]
    trait Local {
        async fn local(&self, cents: Rc<u64>) -> Paid;
    }

    #[async_trait(?Send)]
    impl Local for Bank {
        #[idempotent]
        async fn local(&self, cents: Rc<u64>) -> Paid {
            tokio::task::yield_now().await;
            assert_eq!(*cents, 400);
            self.charge()
        }
    }

    assert_guarded(key("local"), async |bank| bank.local(Rc::new(400)).await).await;
}
