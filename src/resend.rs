//! Gives a re-send the first run's `ignore` arguments, for the expansions of the macros.
//!
//! An argument need not be `Deserialize`. The methods of [`InPlace`] and [`Lent`] exist only for
//! the types that can be restored; for any other, a call falls through to [`Keep`].
//!
//! Method lookup is blind to lifetimes, so a bound that fails only on one is a compile error and
//! not a fall-through. Hence `Deserialize<'de>` for any `'de` here, and never `DeserializeOwned`.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use idem_core::adapter::serde::{Deserialize, Serialize};
use idem_core::{Current, Json, Key};

/// The first run's `ignore` arguments, if this run is a re-send.
pub struct First(Vec<(String, Option<Json>)>);

impl First {
    /// Those of a running call.
    pub fn of(call: &Current) -> Self {
        Self(if call.has_fixed_arguments() { call.ignored_arguments() } else { Vec::new() })
    }

    /// The first run's value of `name`, if it differs from `own` and can be rebuilt exactly.
    fn instead_of<'de, T>(&self, own: &impl Serialize, name: &str) -> Option<T>
    where
        T: Serialize + Deserialize<'de>,
    {
        let (_, stored) = self.0.iter().find(|(ignored, _)| ignored == name)?;
        let wanted = canonical(stored)?;
        // The call's own value may hold more than it serialises.
        if canonical(own)? == wanted {
            return None;
        }
        // A reader lends nothing, so it serves for any `'de`.
        let text = stored.as_ref().map_or("null", Json::as_str).as_bytes();
        let first = T::deserialize(&mut serde_json::Deserializer::from_reader(text)).ok()?;
        (canonical(&first)? == wanted).then_some(first)
    }
}

/// Equal for two values if the ledger would store the same for both.
fn canonical(value: &impl Serialize) -> Option<Key> {
    Key::step("argument", value).ok()
}

/// Marks an `ignore` argument.
pub struct Whole;

/// Marks an `ignore` argument that is spelled `&[&str]`.
pub struct Strings;

/// Marks a `flatten` argument.
pub struct Fields;

/// A value that can be overwritten with the first run's.
pub trait Restore<As> {
    /// Returns whether anything changed.
    fn restore(&mut self, first: &First, name: &str) -> bool;
}

impl<'de, T: Serialize + Deserialize<'de>> Restore<Whole> for T {
    fn restore(&mut self, first: &First, name: &str) -> bool {
        first.instead_of(self, name).map(|value| *self = value).is_some()
    }
}

impl<T: Restore<Fields> + ?Sized> Restore<Fields> for Box<T> {
    fn restore(&mut self, first: &First, name: &str) -> bool {
        T::restore(self, first, name)
    }
}

impl<T: Restore<Fields> + Clone> Restore<Fields> for Arc<T> {
    fn restore(&mut self, first: &First, _: &str) -> bool {
        restored_copy::<T>(self, first).map(|copy| *self = Self::new(copy)).is_some()
    }
}

fn restored_copy<T: Restore<Fields> + Clone>(own: &T, first: &First) -> Option<T> {
    let mut copy = (!first.0.is_empty()).then(|| own.clone())?;
    copy.restore(first, "").then_some(copy)
}

/// A borrowed value, in whose place the first run's can be lent from a slot.
pub trait Lend<'slot, As>: Sized {
    /// Lives as long as the body, so it must not cost a future its `Send`.
    type Slot: Default + Send + 'slot;

    /// The first run's value, if it is another.
    fn lend(&self, slot: &'slot mut Self::Slot, first: &First, name: &str) -> Option<Self>;
}

impl<'slot, 'de, T: Serialize + Send + ?Sized> Lend<'slot, Whole> for &'slot T
where
    Box<T>: Deserialize<'de>,
{
    type Slot = Option<Box<T>>;

    fn lend(&self, slot: &'slot mut Self::Slot, first: &First, name: &str) -> Option<Self> {
        *slot = first.instead_of(self, name);
        slot.as_deref()
    }
}

impl<'slot, 'de, T: Serialize + Send + ?Sized> Lend<'slot, Whole> for Option<&'slot T>
where
    Box<T>: Deserialize<'de>,
{
    type Slot = Option<Box<T>>;

    fn lend(&self, slot: &'slot mut Self::Slot, first: &First, name: &str) -> Option<Self> {
        *slot = first.instead_of(self, name)?;
        Some(slot.as_deref())
    }
}

impl<'slot, 'de, T: Serialize + Send + ?Sized> Lend<'slot, Whole> for Vec<&'slot T>
where
    Box<T>: Deserialize<'de>,
{
    type Slot = Vec<Box<T>>;

    fn lend(&self, slot: &'slot mut Self::Slot, first: &First, name: &str) -> Option<Self> {
        *slot = first.instead_of(self, name)?;
        Some(slot.iter().map(Box::as_ref).collect())
    }
}

impl<'slot> Lend<'slot, Strings> for &'slot [&'slot str] {
    type Slot = (Vec<String>, Vec<&'slot str>);

    fn lend(&self, slot: &'slot mut Self::Slot, first: &First, name: &str) -> Option<Self> {
        let (owned, borrowed) = slot;
        *owned = first.instead_of(self, name)?;
        borrowed.extend(owned.iter().map(String::as_str));
        Some(borrowed)
    }
}

impl<'slot, T: Restore<Fields> + Clone + Send> Lend<'slot, Fields> for &'slot T {
    type Slot = Option<T>;

    fn lend(&self, slot: &'slot mut Self::Slot, first: &First, _: &str) -> Option<Self> {
        *slot = restored_copy::<T>(self, first);
        slot.as_ref()
    }
}

/// `fn(&()) -> R`, where `R` has no elided lifetime. One that has, even hidden in an alias, may
/// borrow from an argument, and would outlive the slot.
pub trait BorrowsNothing {}

impl<R> BorrowsNothing for fn(&()) -> R {}

/// Restores an owned `T`.
pub struct InPlace<As, T: ?Sized>(PhantomData<(As, T)>);

/// The restorer for the type of `_value`.
pub fn in_place<As, T: ?Sized>(_value: &T) -> InPlace<As, T> {
    InPlace(PhantomData)
}

impl<As, T: Restore<As> + ?Sized> InPlace<As, T> {
    /// See [`Restore::restore`].
    pub fn restore(&self, value: &mut T, first: &First, name: &str) -> bool {
        value.restore(first, name)
    }
}

impl<As, T: ?Sized> Deref for InPlace<As, T> {
    type Target = Keep;

    fn deref(&self) -> &Keep {
        &Keep
    }
}

/// Restores a borrowed `T`, in a function whose result is that of `Signature`.
pub struct Lent<As, Signature, T>(PhantomData<(As, Signature, T)>);

/// The lender for the type of `_value`.
pub fn lent<As, Signature, T>(_value: &T) -> Lent<As, Signature, T> {
    Lent(PhantomData)
}

impl<'slot, As, Signature: BorrowsNothing, T: Lend<'slot, As>> Lent<As, Signature, T> {
    /// The first run's value, or else `own`.
    pub fn lend(&self, own: T, slot: &'slot mut T::Slot, first: &First, name: &str) -> T {
        own.lend(slot, first, name).unwrap_or(own)
    }
}

impl<As, Signature, T> Deref for Lent<As, Signature, T> {
    type Target = Keep;

    fn deref(&self) -> &Keep {
        &Keep
    }
}

/// Leaves a call its own value.
pub struct Keep;

impl Keep {
    /// Changes nothing.
    pub fn restore<T: ?Sized>(&self, _: &mut T, _: &First, _: &str) -> bool {
        false
    }

    /// Returns `own`.
    pub fn lend<T>(&self, own: T, _: &mut (), _: &First, _: &str) -> T {
        own
    }
}
