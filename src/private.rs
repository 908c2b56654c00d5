//! What the expansions of `#[idempotent]` and `derive(Args)` call. It is not public API.
//!
//! Each trait here restates one bound of the call protocol, so that a type which misses it gets an
//! error that says what to write.

use std::convert::Infallible;
use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;

pub use idem_core::adapter::*;
use idem_core::{Arguments, Class, Error, Key, Receipt, Role, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::location::Location;

#[path = "resend.rs"]
pub mod resend;

/// A value that can be part of a key.
#[diagnostic::on_unimplemented(
    message = "idem cannot record an argument of type `{Self}`",
    label = "this is not `Serialize`",
    note = "derive `serde::Serialize` for it, or mark a client or a context `#[idem(skip)]`"
)]
pub trait Argument: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Argument for T {}

/// A `Result`, under any alias.
#[diagnostic::on_unimplemented(
    message = "an `#[idempotent]` function must return a `Result`, not `{Self}`",
    label = "idem needs an `Err` in which to refuse a call",
    note = "if this is a future, write `async fn`, or spell the type as `impl Future<Output = ..>`, \
            `Pin<Box<dyn Future<Output = ..>>>` or `BoxFuture`"
)]
pub trait ToolResult {
    /// The `Ok` type.
    type Value;
    /// The `Err` type.
    type Error;

    /// The identity.
    fn from_result(result: Result<Self::Value, Self::Error>) -> Self;

    /// The identity.
    fn as_result(&self) -> &Result<Self::Value, Self::Error>;
}

#[diagnostic::do_not_recommend]
impl<T, E> ToolResult for Result<T, E> {
    type Value = T;
    type Error = E;

    fn from_result(result: Self) -> Self {
        result
    }

    fn as_result(&self) -> &Self {
        self
    }
}

/// A value that can be stored and replayed.
#[diagnostic::on_unimplemented(
    message = "idem cannot store and replay a result of type `{Self}`",
    label = "the `Ok` type must be `Serialize + DeserializeOwned`",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, and let it own its data"
)]
pub trait Replayable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Replayable for T {}

/// An error that has a message to record.
#[diagnostic::on_unimplemented(
    message = "idem cannot record an error of type `{Self}`",
    label = "the `Err` type must be `Display`",
    note = "implement `std::fmt::Display` for it"
)]
pub trait Recordable: Display {}

#[diagnostic::do_not_recommend]
impl<E: Display> Recordable for E {}

/// An error that can be stored and replayed.
#[diagnostic::on_unimplemented(
    message = "`replay_errors` cannot store an error of type `{Self}`",
    label = "the `Err` type must be `Serialize + DeserializeOwned`",
    note = "derive both, with `#[serde(skip)]` on the variants that cannot be stored"
)]
pub trait ReplayableError: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<E: Serialize + DeserializeOwned> ReplayableError for E {}

/// An error that can carry one of idem's.
#[diagnostic::on_unimplemented(
    message = "idem cannot return its own errors as `{Self}`",
    label = "the `Err` type must be `From<idem::Error>`",
    note = "implement `From<idem::Error>` for it, or name a function that converts: \
            `#[idempotent(map_err = convert)]`"
)]
pub trait Refusal: From<Error> {}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> Refusal for E {}

/// What `verify` returns for a tool whose value is `T`.
#[diagnostic::on_unimplemented(
    message = "`verify` must return `Result<idem::Verdict<{T}>, _>`, not `{Self}`",
    label = "this function returns another type",
    note = "its error can be any `Display` type, and it is async only if the tool is"
)]
pub trait Verified<T> {
    /// Gives the verdict to the inquiry.
    fn answer(self, inquiry: Inquiry) -> Answering<T>;
}

#[diagnostic::do_not_recommend]
impl<T: Replayable, E: Display> Verified<T> for Result<Verdict<T>, E> {
    fn answer(self, inquiry: Inquiry) -> Answering<T> {
        inquiry.answer(self)
    }
}

/// A `derive(Args)` struct, or something that holds one.
pub trait HasRoles {}

macro_rules! has_roles_inside {
    ($($holder:ty),*) => {$(impl<T: HasRoles> HasRoles for $holder {})*};
}

has_roles_inside!(Box<T>, Arc<T>, Option<T>, Vec<T>, [T]);

impl<T: HasRoles + ?Sized> HasRoles for &T {}

impl<T: HasRoles + ?Sized> HasRoles for &mut T {}

/// Implemented by nothing.
#[diagnostic::on_unimplemented(
    message = "the roles on the fields of `{Self}` would have no effect",
    label = "this would be one argument, with no `key` inside it and any `secret` in clear",
    note = "write `#[idem(flatten)]` to use the roles, or `#[idem(plain)]` to do without them"
)]
pub trait Flattened {}

/// An argument that names no role. `check` does not compile if it has roles inside it; for any
/// other type, the call falls through to [`NoRoles::check`].
pub struct Unmarked<'a, T: ?Sized>(pub &'a T);

impl<T: HasRoles + ?Sized> Unmarked<'_, T> {
    /// Cannot be called.
    pub fn check(&self)
    where
        T: Flattened,
    {
    }
}

impl<T: ?Sized> Deref for Unmarked<'_, T> {
    type Target = NoRoles;

    fn deref(&self) -> &NoRoles {
        &NoRoles
    }
}

/// What an [`Unmarked`] argument of an ordinary type comes to.
pub struct NoRoles;

impl NoRoles {
    /// Does nothing.
    pub fn check(&self) {}
}

/// Adds a parameter or a field.
pub fn add(arguments: &mut Arguments, name: &str, role: Role, value: &(impl Argument + ?Sized)) {
    arguments.add(name, role, value);
}

/// Adds a `secret` parameter or field.
pub fn add_secret(
    arguments: &mut Arguments,
    name: &str,
    role: Role,
    value: &(impl Argument + ?Sized),
) {
    arguments.add_secret(name, role, value);
}

/// A type that has a value to leave out of the key.
#[diagnostic::on_unimplemented(
    message = "idem does not know the default of `{Self}`",
    label = "this is not `Default`",
    note = "give the value that calls had before this argument: `#[idem(default = value)]`"
)]
pub trait HasDefault: Default {}

#[diagnostic::do_not_recommend]
impl<T: Default> HasDefault for T {}

/// The default of a parameter's or a field's type.
pub fn default_like<T: HasDefault>(_: &T) -> T {
    T::default()
}

/// Starts a call of a function that returns `R`.
pub fn start<R: ToolResult<Value: Replayable>>(
    key: Result<Key, Error>,
    policy: Policy,
) -> impl Future<Output = Next<R::Value>> {
    begin(None, key, policy)
}

/// Goes on from what `verify` returned.
pub fn proceed<R: ToolResult<Value: Replayable>>(
    answering: Answering<R::Value>,
) -> impl Future<Output = Next<R::Value>> {
    answering.next()
}

/// The answer of a tool that has no `verify`.
pub fn cannot_tell<R: ToolResult<Value: Replayable>>(inquiry: Inquiry) -> Answering<R::Value> {
    inquiry.answer(Ok::<_, Infallible>(Verdict::CannotTell))
}

/// What the function returns for an earlier run's value.
pub fn replayed<R: ToolResult>(value: R::Value) -> R {
    R::from_result(Ok(value))
}

/// What the function returns when it may not run.
pub fn refused<R: ToolResult>(error: R::Error) -> R {
    R::from_result(Err(error))
}

/// The `map_err` of a tool that names none.
pub fn convert<R: ToolResult<Error: Refusal>>(error: Error) -> R::Error {
    error.into()
}

/// Evaluates the body of a function that returns a future. The bound makes the closure `FnOnce`,
/// so that the future may keep what the closure captured.
pub fn evaluate<F>(body: impl FnOnce() -> F) -> F {
    body()
}

/// Takes note of what the body returned.
pub fn returned<R: ToolResult<Value: Replayable, Error: Recordable>>(
    claim: &mut Claim,
    result: &R,
    classify: impl FnOnce(&R::Error) -> Class,
    classify_ok: impl FnOnce(&R::Value) -> Option<Class>,
) {
    claim.returned(result.as_result(), classify, classify_ok);
}

/// Stores the body's error, for `replay_errors`.
pub fn keep_error<R: ToolResult<Error: ReplayableError>>(claim: &mut Claim, result: &R) {
    result.as_result().as_ref().err().inspect(|error| claim.keep_error(error));
}

/// The error that `replay_errors` has stored, if `error` stands for one.
pub fn typed<R: ToolResult<Error: ReplayableError>>(error: &Error) -> Option<R::Error> {
    error.typed()
}

/// Records how the body ended. See [`Claim::conclude`].
pub fn conclude<R: ToolResult<Value: Replayable>>(
    claim: &mut Claim,
) -> impl Future<Output = (Receipt, Option<Result<R::Value, Error>>)> {
    claim.conclude()
}
