//! Methods, with every receiver, in inherent impls and in traits.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use idem::{Error, Key, idempotent};
use serde_json::json;

use crate::support::{Bank, Paid, assert_guarded, attempt, ledger, refusal};

struct Till<'a>(&'a Bank);

impl Till<'_> {
    const NAME: &'static str = "till_constant";

    #[idempotent]
    async fn by_reference(&self, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent]
    fn by_mut_reference(&mut self, cents: u64) -> Paid {
        *self = Self(self.0);
        self.0.charge()
    }

    #[idempotent]
    async fn by_value(mut self, cents: u64) -> Paid {
        self = Self(self.0);
        self.0.charge()
    }

    #[idempotent]
    async fn boxed(self: Box<Self>, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent]
    fn counted(self: Rc<Self>, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent]
    async fn shared(self: Arc<Self>, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent]
    async fn pinned(self: Pin<&mut Self>, cents: u64) -> Paid {
        self.0.charge()
    }

    #[idempotent(name = Self::NAME)]
    async fn associated(#[idem(skip)] bank: &Bank, cents: u64) -> Paid {
        bank.charge()
    }
}

fn key(tool: &str) -> Result<Key, Error> {
    Key::step(tool, json!({"cents": 400}))
}

#[tokio::test]
async fn no_receiver_is_part_of_the_key() {
    assert_guarded(key("by_reference"), async |bank| Till(bank).by_reference(400).await).await;
    assert_guarded(key("by_mut_reference"), async |bank| Till(bank).by_mut_reference(400)).await;
    assert_guarded(key("by_value"), async |bank| Till(bank).by_value(400).await).await;
    assert_guarded(key("boxed"), async |bank| Box::new(Till(bank)).boxed(400).await).await;
    assert_guarded(key("counted"), async |bank| Rc::new(Till(bank)).counted(400)).await;
    assert_guarded(key("shared"), async |bank| Arc::new(Till(bank)).shared(400).await).await;
    assert_guarded(key("pinned"), async |bank| Pin::new(&mut Till(bank)).pinned(400).await).await;
}

#[tokio::test]
async fn the_name_can_be_an_associated_constant() {
    assert_guarded(key("till_constant"), async |bank| Till::associated(bank, 400).await).await;
}

trait Gateway {
    const NAME: &'static str;

    fn pay(&self, bank: &Bank, cents: u64) -> impl Future<Output = Paid> + Send;

    #[idempotent(name = Self::NAME)]
    async fn named_by_each(&self, #[idem(skip)] bank: &Bank, cents: u64) -> Paid {
        bank.charge()
    }

    #[idempotent]
    fn named_once(&self, #[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    #[idempotent]
    fn without_a_receiver() -> Paid {
        Ok(Self::NAME.len())
    }
}

struct Card;
struct Transfer;

impl Gateway for Card {
    const NAME: &'static str = "card";

    #[idempotent(name = "card_pay")]
    async fn pay(&self, #[idem(skip)] bank: &Bank, cents: u64) -> Paid {
        bank.charge()
    }
}

impl Gateway for Transfer {
    const NAME: &'static str = "transfer";

    #[idempotent(name = "transfer_pay")]
    async fn pay(&self, #[idem(skip)] bank: &Bank, cents: u64) -> Paid {
        bank.charge()
    }
}

#[tokio::test]
async fn trait_impls_and_provided_methods_are_guarded() {
    assert_guarded(key("card_pay"), async |bank| Card.pay(bank, 400).await).await;
    assert_guarded(key("transfer_pay"), async |bank| Transfer.pay(bank, 400).await).await;
    assert_guarded(key("card"), async |bank| Card.named_by_each(bank, 400).await).await;
    assert_guarded(key("transfer"), async |bank| Transfer.named_by_each(bank, 400).await).await;
}

#[test]
fn two_implementors_cannot_share_a_provided_tool_name() {
    let bank = Bank::default();
    attempt(&ledger()).scope_blocking(|| {
        assert_eq!(Card.named_once(&bank).unwrap(), 1);
        assert!(matches!(refusal(Transfer.named_once(&bank)), Error::NameClash(_)));
        assert_eq!(Card::without_a_receiver().unwrap(), 4);
        assert!(matches!(refusal(Transfer::without_a_receiver()), Error::NameClash(_)));
    });
}
