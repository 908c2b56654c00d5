//! Taking back the parts of a call that has failed for good.

use std::pin::Pin;

use super::current::Current;
use crate::base::{Invalid, KeyId, excerpt};
use crate::model::{Error, Record};

/// Runs one compensation as a part, and gives the text of its error.
pub(super) type Compensating = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// The compensation of a part that is done.
pub(super) struct Compensation {
    pub(super) part: KeyId,
    pub(super) start: Box<dyn FnOnce() -> Compensating + Send>,
}

/// The tool that is running, if its parts can be compensated.
pub(super) fn parent_for(label: &str, parent: Option<&Current>) -> Result<Current, Error> {
    parent.filter(|parent| parent.0.is_resumable).cloned().ok_or_else(|| {
        Invalid::new(format!(
            "`{}` names a compensation, and did not run; call it in a tool that declares `resumable`, \
             so that a retry can finish the compensations after a crash",
            excerpt(label, 80)
        ))
        .into()
    })
}

impl Current {
    /// Notes how to take `part` back. A result that another call's run has left is not this one's to undo.
    pub(super) fn compensate_with(
        &self,
        part: &Record,
        start: Box<dyn FnOnce() -> Compensating + Send>,
    ) {
        let mut compensations = self.0.compensations.lock();
        if part.parent == Some(self.key()) && compensations.iter().all(|it| it.part != part.key) {
            compensations.push(Compensation { part: part.key, start });
        }
    }

    /// Runs the compensations, the latest part's first. One that fails stops the rest, which may
    /// depend on it.
    pub(super) async fn compensate(&self, compensations: Vec<Compensation>) -> Result<(), String> {
        for Compensation { start, .. } in compensations.into_iter().rev() {
            self.scope(start()).await?;
        }
        Ok(())
    }
}
