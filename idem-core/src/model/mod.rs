//! What the ledger knows and says: keys, records, history, policies and errors.

mod conflict;
mod damage;
mod entry;
mod error;
mod format;
mod format_1;
mod hiding;
mod hold;
mod index;
mod key;
mod life;
mod outline;
mod partial;
mod payloads;
mod policy;
mod receipt;
mod record;
mod round;
mod settings;
mod store_error;
mod trail;

pub use conflict::{Bound, Conflict};
pub use damage::Damage;
pub use entry::{Entry, Event};
pub use error::{Doubt, Error, Obstacle, Unavailable, Unresolvable};
pub(crate) use format::noting_unknown;
pub(crate) use hiding::Hidden;
pub use hold::Hold;
pub use index::{Index, Place, Tag};
pub(crate) use index::{
    conversation_places, conversation_tag, place_after, starting_with, turn_places,
};
pub(crate) use key::Form;
pub use key::{Key, Once};
pub(crate) use life::INPUT_REQUIRED;
pub use life::State;
pub(crate) use life::{Delivery, LatestRun, Lease, Life, OpenQuestion, Permit, Runs};
pub use outline::{Bulk, Split};
pub(crate) use outline::{INLINE_BYTES, START_BYTES};
pub use partial::Partial;
pub(crate) use payloads::{Payloads, Slot, Visit};
pub use policy::{Class, OnUnknown, Policy, Replan, Verdict};
pub use receipt::{Observer, Outcome, Receipt, Warning};
pub use record::{Failure, Origin, Record};
pub(crate) use record::{Stored, Tally, Unwinding};
pub use round::Progress;
pub(crate) use round::{Round, RoundId, Undone};
pub use settings::Restored;
pub(crate) use settings::{Keyring, Settings, Vault, locked};
pub use store_error::{Refusal, StoreError, StoreErrorKind};
pub use trail::Stamp;
pub(crate) use trail::{Read, Short, Trail, short};
