//! Free functions of every shape derive the key that their arguments spell.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use idem::{Error, Key, idempotent};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::support::{Bank, Paid, PayError, assert_guarded, attempt, ledger, refusal};

#[tokio::test]
async fn plain_arguments_make_a_step_key() {
    #[idempotent]
    async fn plain(#[idem(skip)] bank: &Bank, who: &str, items: &[u8], r#type: String) -> Paid {
        bank.charge()
    }

    let key = Key::step("plain", json!({"who": "c1", "items": [1, 2], "type": "card"}));
    assert_guarded(key, async |bank| plain(bank, "c1", &[1, 2], "card".into()).await).await;
}

#[tokio::test]
async fn a_raw_function_name_loses_its_prefix() {
    #[idempotent]
    async fn r#move(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    assert_guarded(Key::step("move", json!({})), async |bank| r#move(bank).await).await;
}

#[idempotent]
fn blocking(#[idem(skip)] bank: &Bank, cents: u64) -> Paid {
    bank.charge()
}

#[test]
fn a_sync_function_needs_no_runtime() {
    let (ledger, bank) = (ledger(), Bank::default());
    for _ in 0..2 {
        assert_eq!(attempt(&ledger).scope_blocking(|| blocking(&bank, 400)).unwrap(), 1);
    }
    assert_eq!(bank.charges(), 1);
}

#[tokio::test]
async fn a_sync_function_works_inside_a_runtime() {
    let key = Key::step("blocking", json!({"cents": 400}));
    assert_guarded(key, async |bank| blocking(bank, 400)).await;
}

#[test]
fn without_a_ledger_or_a_turn_the_body_does_not_run() {
    #[idempotent]
    fn keyed(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> Paid {
        bank.charge()
    }

    let bank = Bank::default();
    assert!(matches!(refusal(keyed(&bank, "O7")), Error::NoLedger));
    assert!(matches!(refusal(blocking(&bank, 400)), Error::NoTurn(_)));
    assert!(matches!(refusal(ledger().scope_blocking(|| blocking(&bank, 400))), Error::NoTurn(_)));
    assert_eq!(bank.charges(), 0);
}

#[tokio::test]
async fn patterns_contribute_their_bindings() {
    struct Point {
        x: u8,
        y: u8,
    }

    #[idempotent]
    async fn patterns(
        #[idem(skip)] bank: &Bank,
        (from, _): (&str, u8),
        Point { x, y: height }: Point,
        &[first, ..]: &[u8; 2],
        (Ok(either) | Err(either)): Result<u8, u8>,
        mut cents: u64,
        #[idem(skip)] _: Rc<()>,
    ) -> Paid {
        cents += 1;
        assert_eq!(cents, 401);
        bank.charge()
    }

    let arguments =
        json!({"from": "a", "x": 1, "height": 2, "first": 3, "either": 5, "cents": 400});
    assert_guarded(Key::step("patterns", arguments), async |bank| {
        patterns(bank, ("a", 0), Point { x: 1, y: 2 }, &[3, 4], Err(5), 400, Rc::new(())).await
    })
    .await;
}

#[tokio::test]
async fn generics_and_impl_trait_count_by_value() {
    #[idempotent]
    async fn generic<A, T>(
        #[idem(skip)] charge: impl FnOnce() -> Result<T, PayError>,
        who: impl Serialize,
        items: &[A],
    ) -> Result<T, PayError>
    where
        A: Serialize,
        T: Serialize + DeserializeOwned,
    {
        charge()
    }

    let key = || Key::step("generic", json!({"who": "c1", "items": [1]}));
    assert_guarded(key(), async |bank| generic(|| bank.charge(), "c1", &[1_u8]).await).await;
    assert_guarded(key(), async |bank| generic(|| bank.charge(), Box::new("c1"), &[1.0]).await)
        .await;
}

#[tokio::test]
async fn a_parameter_that_is_configured_out_is_not_in_the_key() {
    #[idempotent]
    async fn configured(
        #[idem(skip)] bank: &Bank,
        #[cfg(test)] cents: u64,
        #[cfg(not(test))] cents: f64,
        #[cfg(not(test))]
        #[idem(key)]
        order: &str,
    ) -> Paid {
        bank.charge()
    }

    let key = Key::step("configured", json!({"cents": 400}));
    assert_guarded(key, async |bank| configured(bank, 400).await).await;
}

#[tokio::test]
async fn an_early_return_is_recorded() {
    #[idempotent]
    async fn early(#[idem(skip)] bank: &Bank, cents: u64) -> Paid {
        if cents > 0 {
            return bank.charge();
        }
        Ok(0)
    }

    #[idempotent]
    fn early_sync(#[idem(skip)] bank: &Bank, cents: u64) -> Paid {
        if cents > 0 {
            return bank.charge();
        }
        Ok(0)
    }

    let key = |tool| Key::step(tool, json!({"cents": 400}));
    assert_guarded(key("early"), async |bank| early(bank, 400).await).await;
    assert_guarded(key("early_sync"), async |bank| early_sync(bank, 400)).await;
}

#[tokio::test]
async fn a_question_mark_returns_the_tools_own_error_and_leaves_doubt() {
    #[idempotent]
    async fn questioned(#[idem(skip)] bank: &Bank) -> anyhow::Result<usize> {
        let number = bank.charge_and_lose_the_reply()?;
        Ok(number + 1)
    }

    let (step, bank) = (attempt(&ledger()), Bank::default());
    let first = step.scope(questioned(&bank)).await.unwrap_err();
    assert!(matches!(first.downcast_ref(), Some(PayError::Lost)));
    let retry = step.scope(questioned(&bank)).await.unwrap_err();
    assert!(matches!(retry.downcast_ref(), Some(Error::Unknown(_))));
    assert_eq!(bank.charges(), 1);
}

#[tokio::test]
async fn the_usual_error_types_carry_a_refusal() {
    #[idempotent]
    async fn as_io() -> io::Result<()> {
        Err(io::ErrorKind::TimedOut.into())
    }

    #[idempotent]
    async fn as_string() -> Result<(), String> {
        Err("timed out")?
    }

    #[idempotent]
    async fn as_box() -> Result<(), Box<dyn std::error::Error>> {
        Err(Box::new(io::Error::other("timed out")))
    }

    async fn check<E: Display>(tool: impl AsyncFn() -> Result<(), E>) {
        let step = attempt(&ledger());
        assert_eq!(step.scope(tool()).await.unwrap_err().to_string(), "timed out");
        assert!(step.scope(tool()).await.unwrap_err().to_string().contains("may or may not"));
    }

    check(as_io).await;
    check(as_string).await;
    check(as_box).await;
}

#[tokio::test]
async fn a_panic_leaves_doubt() {
    #[idempotent]
    async fn panics() -> Paid {
        panic!("the tool broke")
    }

    let step = attempt(&ledger());
    assert!(tokio::spawn(step.scope(panics())).await.unwrap_err().is_panic());
    assert!(matches!(refusal(step.scope(panics()).await), Error::Unknown(_)));
}

#[tokio::test]
async fn a_tool_spawns_though_its_types_are_not_sync() {
    #[idempotent]
    async fn cells(#[idem(skip)] bank: Arc<Bank>, cents: Cell<u64>) -> anyhow::Result<Cell<usize>> {
        tokio::task::yield_now().await;
        cents.set(0);
        Ok(Cell::new(bank.charge()?))
    }

    let (step, bank) = (attempt(&ledger()), Arc::new(Bank::default()));
    let tasks = [(); 2].map(|()| tokio::spawn(step.scope(cells(bank.clone(), Cell::new(400)))));
    for task in tasks {
        assert_eq!(task.await.unwrap().unwrap().get(), 1);
    }
    assert_eq!(bank.charges(), 1);
}

#[tokio::test]
async fn an_unused_argument_lives_through_the_body() {
    #[idempotent]
    async fn holds(#[idem(skip)] _permit: Rc<()>, #[idem(skip)] seen: &Rc<()>) -> Paid {
        Ok(Rc::strong_count(seen))
    }

    let permit = Rc::new(());
    assert_eq!(attempt(&ledger()).scope(holds(permit.clone(), &permit)).await.unwrap(), 2);
}

#[tokio::test]
async fn a_second_function_with_one_name_does_not_run() {
    #[idempotent]
    async fn twin(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    #[idempotent(name = "twin")]
    async fn other(#[idem(skip)] bank: &Bank) -> Paid {
        bank.charge()
    }

    let (step, bank) = (attempt(&ledger()), Bank::default());
    assert_eq!(step.scope(twin(&bank)).await.unwrap(), 1);
    let clash = refusal(step.scope(other(&bank)).await);
    assert!(matches!(clash, Error::NameClash(_)));
    assert!(clash.to_string().contains(&format!("macros::functions::other ({}:", file!())));
    assert_eq!(bank.charges(), 1);
}
