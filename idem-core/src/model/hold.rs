//! A hold, and its words for the model.

use std::fmt;
use std::sync::Arc;

use super::{Delivery, Record, State};
use crate::base::Timestamp;
use crate::base::text::duration;

/// The detail of [`Error::Held`](crate::Error::Held).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hold {
    /// The earlier calls that the text shows: five at most, and [abridged](Record::is_abridged) if
    /// they are large.
    pub records: Vec<Arc<Record>>,
    /// More calls stand in the way. The next hold shows them.
    pub has_more: bool,
    /// Only the host can let the call through: the tool has `replan = "block"`, or it was called
    /// from inside another tool.
    pub blocked: bool,
    /// When the call was held, on the ledger's clock.
    pub at: Timestamp,
    /// One of the records is another turn's, whose step was never acknowledged.
    pub(crate) lacks_receipt: bool,
}

impl Hold {
    pub(crate) fn new(
        records: Vec<Arc<Record>>,
        has_more: bool,
        blocked: bool,
        at: Timestamp,
        turn: Option<&str>,
    ) -> Self {
        let lacks_receipt = records.iter().any(|record| {
            record.life.delivery() == Some(Delivery::Awaited)
                && record.origin.turn.as_deref() != turn
        });
        Self { records, has_more, blocked, at, lacks_receipt }
    }

    /// Whether one of its records is in `state`.
    #[doc(hidden)]
    pub fn shows(&self, state: State) -> bool {
        self.records.iter().any(|record| record.state() == state)
    }
}

/// Written for the model, since acknowledging a hold tells idem that the model has read this.
impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let earlier = self.records.iter().map(|record| match record.state() {
            State::Pending => record.to_string(),
            _ => format!("{record} ({} ago)", duration(record.age(self.at))),
        });
        let more =
            self.has_more.then(|| "and there are more, which the next hold shows".to_owned());
        let earlier = earlier.chain(more).collect::<Vec<_>>().join("; ");
        write!(
            f,
            "This call was held and did not run, because it may repeat an earlier one. Earlier, {earlier}. "
        )?;
        f.write_str(if self.blocked {
            "Do not call it again; tell the user what has happened, since only a person can approve another."
        } else if self.shows(State::Unknown) {
            "Running this could do it twice, so do not reword or work around a call whose outcome is \
             unconfirmed, and tell the user that a person has to check; only if a separate action is \
             really wanted, make this call again and it will run."
        } else if self.shows(State::Pending) {
            "Running this could do it twice, so do not reword or work around a call that is still running; \
             only if a separate action is really wanted, make this call again and it will run."
        } else {
            "If that covers the request, do not call it again; if a separate action is really wanted, \
             make this call again and it will run."
        })?;
        if self.lacks_receipt {
            f.write_str(" (For the developer: acknowledge each step once its results are in the transcript, the last one too.)")?;
        }
        Ok(())
    }
}
