//! The mark that keeps a restored ledger from repeating the calls that it has forgotten.

use super::Ledger;
use crate::base::Timestamp;
use crate::machine::{Answer, Mark, Op};
use crate::model::{Error, Restored, Settings};
use crate::runtime::unexpected_reply;

impl Ledger {
    /// Says that the store, with every namespace in it, was put back from a backup that has every call up
    /// to `taken_at`. Until [`Ledger::lift_restored`], a call of which it has no run is refused as
    /// retryable, unless its `verify` or its provider key can tell that it has happened.
    pub async fn mark_restored(&self, taken_at: Option<Timestamp>) -> Result<Restored, Error> {
        self.mark(Mark::Set { taken_at }).await?.ok_or_else(|| unexpected_reply().into())
    }

    /// Takes the mark off, and returns it if there was one. A forgotten call then runs again.
    pub async fn lift_restored(&self) -> Result<Option<Restored>, Error> {
        self.mark(Mark::Lift).await
    }

    /// The mark, if it has one.
    pub async fn restored(&self) -> Result<Option<Restored>, Error> {
        self.mark(Mark::Read).await
    }

    async fn mark(&self, mark: Mark) -> Result<Option<Restored>, Error> {
        match self.operate(Op::Mark(mark)).await? {
            Answer::Settings(Some(Settings::Restored(mark))) => Ok(Some(mark)),
            Answer::Settings(None) => Ok(None),
            _ => Err(unexpected_reply().into()),
        }
    }
}
