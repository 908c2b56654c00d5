//! The expansion depends on nothing that its user has named, and works inside other macros.

use idem::{Class, Key, Run, idempotent};
use serde_json::json;

use crate::support::{Bank, Found, Paid, PayError, assert_guarded, assert_verified};

#[tokio::test]
async fn parameters_may_use_the_expansions_names() {
    #[idempotent(classify = sort)]
    async fn shadows(
        #[idem(skip)] __claim: &Bank,
        __arguments: u8,
        __result: u8,
        sort: u8,
    ) -> Paid {
        assert_eq!((__arguments, __result, sort), (1, 2, 3));
        __claim.charge()
    }

    fn sort(_: &PayError) -> Class {
        Class::Failed
    }

    let key = Key::step("shadows", json!({"__arguments": 1, "__result": 2, "sort": 3}));
    assert_guarded(key, async |bank| shadows(bank, 1, 2, 3).await).await;
}

#[no_implicit_prelude]
mod bare {
    use ::idem as renamed;

    #[derive(renamed::Args)]
    #[idem(crate = renamed)]
    pub struct Order {
        pub cents: u64,
    }

    #[renamed::idempotent(crate = renamed, wait = "1s", once = "turn")]
    pub async fn without_a_prelude(
        #[idem(skip)] bank: &super::Bank,
        #[idem(flatten)] order: Order,
    ) -> super::Paid {
        bank.charge()
    }
}

#[tokio::test]
async fn it_needs_no_prelude() {
    let key = Key::step("without_a_prelude", json!({"cents": 400})).unwrap().once(idem::Once::Turn);
    let call = async |bank: &Bank| bare::without_a_prelude(bank, bare::Order { cents: 400 }).await;
    assert_guarded(key, call).await;
}

macro_rules! tool {
    ($function:ident($pattern:pat, $ty:ty) -> $output:ty, $name:expr, $wait:literal) => {
        #[idempotent(name = $name, wait = $wait)]
        fn $function(#[idem(skip)] bank: &Bank, $pattern: $ty) -> $output {
            Box::pin(async move { bank.charge() })
        }
    };
}

type BoxFuture<'a> = std::pin::Pin<Box<dyn Future<Output = Paid> + 'a>>;

tool!(first(cents, u64) -> BoxFuture<'_>, "generated", "1s");
tool!(second((cents,), (u64,)) -> BoxFuture<'_>, concat!("generated", "_too"), "2s");

#[tokio::test]
async fn each_expansion_of_a_macro_is_a_tool_of_its_own() {
    let key = |tool| Key::step(tool, json!({"cents": 400}));
    assert_guarded(key("generated"), async |bank| first(bank, 400).await).await;
    assert_guarded(key("generated_too"), async |bank| second(bank, (400,)).await).await;
}

macro_rules! method {
    ($verify:path, $($function:tt)*) => {
        #[idempotent(verify = $verify)]
        $($function)*
    };
}

impl Bank {
    async fn search(&self, first: &Run) -> Found {
        tokio::task::yield_now().await;
        Ok(self.find(first))
    }

    method!(
        Self::search,
        async fn written_outside(&self) -> Paid {
            self.charge()
        }
    );
}

#[tokio::test]
async fn the_attribute_and_self_may_come_from_different_macros() {
    assert_verified(async |bank| bank.written_outside().await).await;
}
