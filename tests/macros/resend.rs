//! A re-send has the first run's `ignore` arguments wherever they can be restored, and compiles
//! wherever they cannot.

use std::borrow::Cow;
use std::fmt::{self, Debug, Display};
use std::marker::PhantomData;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use idem::{Args, Class, idempotent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{Paid, PayError, attempt, ledger};

/// Keeps what it is sent, and loses its first reply.
#[derive(Default)]
struct Provider(Mutex<Vec<String>>);

impl Provider {
    fn send(&self, request: impl Debug) -> Paid {
        // `provider_dedupes` sends again only a run that has read its key.
        let _ = idem::current()?.provider_key();
        let mut received = self.0.lock().unwrap();
        received.push(format!("{request:?}"));
        if received.len() == 1 { Err(PayError::Lost) } else { Ok(received.len()) }
    }
}

/// What the provider receives from a call that is worded `"a"`, and its retry that is worded `"b"`.
async fn received<E: Debug>(
    call: impl AsyncFn(&Provider, &'static str) -> Result<usize, E>,
) -> [String; 2] {
    let (ledger, provider) = (ledger(), Provider::default());
    assert!(attempt(&ledger).scope(call(&provider, "a")).await.is_err());
    assert_eq!(attempt(&ledger).scope(call(&provider, "b")).await.unwrap(), 2);
    provider.0.into_inner().unwrap().try_into().unwrap()
}

async fn assert_restored(call: impl AsyncFn(&Provider, &'static str) -> Paid) {
    let [first, second] = received(call).await;
    assert!(first.contains("\"a"), "{first}");
    assert_eq!(second, first);
}

async fn assert_kept<E: Debug>(call: impl AsyncFn(&Provider, &'static str) -> Result<usize, E>) {
    let [first, second] = received(call).await;
    assert!(second.contains("\"b"), "{second}");
    assert_eq!(second, first.replace("\"a", "\"b"));
}

fn send<F: Send>(future: F) -> F {
    future
}

#[derive(Debug, Serialize, Deserialize)]
struct Note(String);

#[derive(Debug, Serialize)]
struct WriteOnly(String);

#[derive(Debug, Serialize, Deserialize)]
struct Borrowing<'a>(&'a str);

#[derive(Debug, Serialize, Deserialize)]
struct SyncOnly(String, PhantomData<MutexGuard<'static, ()>>);

type Label = &'static str;

/// Checks a parameter of each type, in a future that has to be `Send`.
macro_rules! check_types {
    ($assert:ident, $word:ident: $($ty:ty = $value:expr,)*) => {$({
        #[idempotent(name = stringify!($ty), provider_dedupes = "1h")]
        async fn tool(#[idem(skip)] to: &Provider, #[idem(ignore)] memo: $ty) -> Paid {
            tokio::task::yield_now().await;
            to.send(memo)
        }
        Box::pin($assert(async |to, $word| send(tool(to, $value)).await)).await;
    })*};
}

#[tokio::test]
async fn owned_and_borrowed_values_are_restored() {
    check_types! { assert_restored, word:
        String = word.to_owned(),
        Note = Note(word.to_owned()),
        Cow<'_, str> = word.into(),
        (String, u128, f32) = (word.to_owned(), u128::MAX, 1.0),
        &str = &format!("{word}\n\"é"),
        &Path = Path::new(word),
        &Note = &Note(word.to_owned()),
        &[Note] = &[Note(word.to_owned())],
        &[&str] = &[word, "\\"],
        Vec<&str> = vec![word],
        Option<&str> = Some(word).filter(|word| *word == "a"),
        Option<&[String]> = Some(&[word.to_owned()]),
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_restored_is_kept() {
    check_types! { assert_kept, word:
        WriteOnly = WriteOnly(word.to_owned()),
        &WriteOnly = &WriteOnly(word.to_owned()),
        &SyncOnly = &SyncOnly(word.to_owned(), PhantomData),
        Borrowing<'_> = Borrowing(word),
        &Borrowing<'_> = &Borrowing(word),
        &'static str = word,
        Label = word,
        &[Label] = &[word],
        Option<Label> = Some(word),
        &mut String = &mut word.to_owned(),
    }
}

#[tokio::test]
async fn roles_patterns_and_generics_are_respected() {
    #[idempotent(safe_to_repeat)]
    fn bound_variously<T: Serialize + DeserializeOwned + Debug>(
        #[idem(skip)] to: &Provider,
        #[idem(ignore, rename = "why")] mut reason: String,
        #[idem(ignore)] mut memo: &str,
        #[idem(ignore)] (left, _right): (Rc<str>, u8),
        #[idem(ignore)] absent: Option<&str>,
        #[idem(ignore)] generic: T,
        #[cfg(any())]
        #[idem(ignore)]
        gone: &str,
    ) -> Paid {
        reason.push('!');
        memo = memo.trim();
        to.send((reason, memo, left, absent, generic))
    }

    #[idempotent(safe_to_repeat)]
    fn unrestored<'de, T: Serialize + Deserialize<'de> + Debug>(
        #[idem(skip)] to: &Provider,
        #[idem(ignore, secret)] token: &str,
        #[idem(ignore)] opaque: impl Serialize + Debug,
        #[idem(ignore)] borrowing: T,
        #[idem(ignore)] (inside,): (&str,),
    ) -> Paid {
        to.send((token, opaque, borrowing, inside))
    }

    assert_restored(async |to, word| {
        let absent = (word == "b").then_some(word);
        bound_variously(to, word.into(), word, (word.into(), 0), absent, Note(word.into()))
    })
    .await;
    assert_kept(async |to, word| unrestored(to, word, word, word, (word,))).await;
}

#[async_trait]
trait Boxing {
    async fn by_async_trait(&self, memo: &str, reason: String) -> Paid;
}

#[async_trait]
impl Boxing for Provider {
    #[idempotent(safe_to_repeat)]
    async fn by_async_trait(
        &self,
        #[idem(ignore)] memo: &str,
        #[idem(ignore)] mut reason: String,
    ) -> Paid {
        reason.push('!');
        self.send((memo, reason))
    }
}

#[tokio::test]
async fn every_shape_of_function_restores_a_borrow() {
    #[idempotent(safe_to_repeat)]
    fn by_box_future<'a>(
        #[idem(skip)] to: &'a Provider,
        #[idem(ignore)] memo: &'a str,
    ) -> BoxFuture<'a, Paid> {
        Box::pin(async move { to.send(memo) })
    }

    #[idempotent(safe_to_repeat)]
    fn by_impl_future(
        #[idem(skip)] to: &Provider,
        #[idem(ignore)] memo: &str,
    ) -> impl Future<Output = Paid> + Send {
        async move { to.send(memo) }
    }

    assert_restored(async |to, word| by_box_future(to, word).await).await;
    assert_restored(async |to, word| by_impl_future(to, word).await).await;
    assert_restored(async |to, word| to.by_async_trait(word, word.into()).await).await;
}

#[derive(Debug)]
struct Quoting<'a>(&'a str);

impl Display for Quoting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl From<idem::Error> for Quoting<'_> {
    fn from(_: idem::Error) -> Self {
        Self("refused")
    }
}

#[tokio::test]
async fn a_borrow_that_may_outlive_the_body_is_kept() {
    #[idempotent(safe_to_repeat)]
    fn stores_its_memo<'a>(
        #[idem(skip)] to: &Provider,
        #[idem(skip)] log: &mut Vec<&'a str>,
        #[idem(ignore)] memo: &'a str,
    ) -> Paid {
        log.push(memo);
        to.send(memo)
    }

    #[allow(mismatched_lifetime_syntaxes, reason = "the macro cannot see this lifetime")]
    #[idempotent(safe_to_repeat)]
    fn quotes(#[idem(ignore)] memo: &str) -> Result<usize, Quoting> {
        Err(Quoting(memo))
    }

    #[idempotent(safe_to_repeat)]
    async fn names_its_lifetime<'a>(
        #[idem(skip)] to: &Provider,
        #[idem(ignore)] memo: &'a str,
    ) -> Result<usize, Quoting<'a>> {
        to.send(memo).map_err(|_| Quoting(memo))
    }

    #[idempotent(safe_to_repeat)]
    fn outlives<'a, 'b: 'a>(
        #[idem(skip)] to: &'a Provider,
        #[idem(ignore)] memo: &'b str,
    ) -> BoxFuture<'a, Paid> {
        Box::pin(async move { to.send(memo) })
    }

    assert_kept(async |to, word| outlives(to, word).await).await;
    assert_kept(async |to, word| stores_its_memo(to, &mut Vec::new(), word)).await;
    assert_kept(async |to, word| names_its_lifetime(to, word).await).await;
    let ledger = ledger();
    let quoted = |word| attempt(&ledger).scope_blocking(|| quotes(word)).unwrap_err().0;
    assert_eq!(["a", "b"].map(quoted), ["a", "b"]);
}

#[derive(Args, Clone, Debug)]
struct Order {
    cents: u64,
    #[idem(ignore, rename = "why")]
    reason: String,
    #[idem(flatten)]
    wording: Box<Wording>,
}

#[derive(Args, Clone, Debug)]
struct Wording(#[idem(ignore, rename = "memo")] Option<String>);

fn order(word: &str) -> Order {
    Order { cents: 400, reason: word.into(), wording: Box::new(Wording(Some(word.into()))) }
}

#[tokio::test]
async fn flattened_fields_are_restored() {
    struct Parameters<T>(T);

    #[derive(Args, Debug)]
    struct Unrestored<'a, T> {
        #[idem(ignore)]
        borrowed: &'a str,
        #[idem(ignore)]
        generic: T,
        #[idem(ignore, secret)]
        token: String,
    }

    macro_rules! tools {
        ($($name:ident($binding:ident in $pattern:pat, $ty:ty);)*) => {$(
            #[idempotent(safe_to_repeat)]
            async fn $name(#[idem(skip)] to: &Provider, #[idem(flatten)] $pattern: $ty) -> Paid {
                to.send($binding)
            }
        )*};
    }

    tools! {
        in_a_wrapper(it in Parameters(it), Parameters<Order>);
        in_an_arc(it in it, Arc<Order>);
        unrestored_fields(it in it, Unrestored<'_, String>);
    }

    #[idempotent(safe_to_repeat)]
    async fn behind_a_reference(
        #[idem(skip)] to: &Provider,
        #[idem(flatten)] order: &Order,
    ) -> Paid {
        to.send(order)
    }

    assert_restored(async |to, word| send(in_a_wrapper(to, Parameters(order(word)))).await).await;
    assert_restored(async |to, word| send(in_an_arc(to, order(word).into())).await).await;
    assert_restored(async |to, word| send(behind_a_reference(to, &order(word))).await).await;
    assert_kept(async |to, word| {
        unrestored_fields(
            to,
            Unrestored { borrowed: word, generic: word.into(), token: word.into() },
        )
        .await
    })
    .await;
}

#[tokio::test]
async fn an_unchanged_value_keeps_what_it_does_not_serialise() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Traced(u8, #[serde(skip)] String);

    #[idempotent(safe_to_repeat)]
    fn traced(#[idem(skip)] to: &Provider, #[idem(ignore)] memo: Traced) -> Paid {
        to.send(memo.1)
    }

    assert_kept(async |to, word| traced(to, Traced(1, word.into()))).await;
}

#[tokio::test]
async fn a_run_after_one_that_was_not_applied_has_its_own_wording() {
    #[idempotent(provider_dedupes = "1h", classify = never_arrived)]
    fn never_applied(#[idem(skip)] to: &Provider, #[idem(ignore)] memo: &str) -> Paid {
        to.send(memo)
    }

    fn never_arrived(_: &PayError) -> Class {
        Class::NotApplied
    }

    assert_kept(async |to, word| never_applied(to, word)).await;
}
