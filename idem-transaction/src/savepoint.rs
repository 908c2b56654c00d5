//! Undoes a call that does not reach its end, whether or not its caller then commits.

use crate::drivers::Driver;
use crate::error::Error;

pub(crate) struct Savepoint<'a, X: Driver> {
    pub(crate) transaction: &'a mut X,
    /// Its name, for as long as a drop has to roll back to it.
    open: Option<String>,
}

impl<'a, X: Driver> Savepoint<'a, X> {
    pub(crate) async fn open(transaction: &'a mut X) -> Result<Self, Error> {
        let name = transaction.open_savepoint().await?;
        Ok(Self { transaction, open: Some(name) })
    }

    pub(crate) async fn keep(mut self) -> Result<(), Error> {
        self.transaction.release_savepoint(&mut self.open).await
    }

    /// A rollback fails only if the whole transaction has ended, and the first error says more.
    pub(crate) async fn undo(mut self) {
        if let Some(name) = self.open.take() {
            self.transaction.start_undo(&name);
            let _ = self.transaction.finish_undo(&name).await;
        }
    }
}

/// For a panic or a cancellation.
impl<X: Driver> Drop for Savepoint<'_, X> {
    fn drop(&mut self) {
        if let Some(name) = &self.open {
            self.transaction.start_undo(name);
        }
    }
}
