//! Items that are handed on as they came.

use serde_json::value::RawValue;

use crate::stream::draft::{Draft, MAX_CALLS, within};
use crate::stream::incomplete::Incomplete;

/// The finished items of one sort, kept in case the final `output` leaves them out.
#[derive(Default)]
pub struct Verbatim(Vec<Box<RawValue>>);

impl Verbatim {
    /// An item that is reported twice is still one.
    pub fn push(&mut self, item: &RawValue, draft: &mut Draft) -> Result<(), Incomplete> {
        if self.0.iter().all(|known| known.get() != item.get()) {
            within(self.0.len() + 1, MAX_CALLS, "items")?;
            draft.count(item.get())?;
            self.0.push(item.to_owned());
        }
        Ok(())
    }

    /// The items that the final `output` has `listed`, unless more were streamed.
    pub fn take(&mut self, listed: &[&RawValue], draft: &mut Draft) -> Vec<Box<RawValue>> {
        let streamed = std::mem::take(&mut self.0);
        streamed.iter().for_each(|item| draft.uncount(item.get()));
        if streamed.len() > listed.len() {
            return streamed;
        }
        listed.iter().map(|&item| item.to_owned()).collect()
    }
}
