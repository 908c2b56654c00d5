//! Taking a provider's own word, as from a webhook, for what became of a call.

use std::sync::Arc;

use super::{Ledger, Resolution};
use crate::base::{Invalid, Token, quote};
use crate::machine::{Answer, Op};
use crate::model::{Error, Record, StoreError, Unresolvable, Warning};
use crate::runtime::unexpected_reply;
use crate::store::Query;

impl Ledger {
    /// Settles the call that sent `provider_key`, on its provider's word, and returns its record.
    /// Saying the same again changes nothing, so a webhook may be delivered any number of times.
    ///
    /// "Done" settles a record in any other state, even while its run is under way, and outranks an
    /// error that the run reports later. If another provider key of the same call has run as well, it
    /// raises [`Warning::Duplicate`]. Any other word counts only for a run that has ended in doubt, or
    /// once it does.
    ///
    /// A key that this namespace never gave out is [`Error::Invalid`].
    ///
    /// ```
    /// # use idem_core::{self as idem, Key, Ledger, Options, Resolution, store::MemoryStore};
    /// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
    /// # idem::blocking::block_on(async {
    /// let (key, mut sent) = (Key::business("payout", "P7")?, String::new());
    /// let timed_out = ledger.call(key.clone()).run(async || {
    ///     sent = idem::current()?.provider_key();
    ///     Err::<u64, String>("timed out".into())
    /// });
    /// assert!(timed_out.await.is_err());
    ///
    /// ledger.confirm(&sent, Resolution::done(1001)?).await?;
    /// assert_eq!(ledger.call(key).run(async || Ok::<u64, String>(1002)).await?.value, 1001);
    /// # Ok::<(), String>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn confirm(
        &self,
        provider_key: impl AsRef<str>,
        resolution: Resolution,
    ) -> Result<Arc<Record>, Error> {
        let given = provider_key.as_ref();
        let unknown = || {
            Invalid::new(format!(
                "no call in the namespace {} has sent the provider key {}; pass what \
                 `provider_key()` gave the tool, on the ledger and namespace that made the call",
                quote(&self.namespace, 80),
                quote(given, 80)
            ))
        };
        let provider_key = uuid::Uuid::try_parse(given.trim()).map_err(|_| unknown())?.to_string();
        let page =
            self.records(Query { key: Some(provider_key.clone()), ..Query::default() }).await?;
        let sender = page.items.iter().find_map(|it| Some((it, it.generation_of(&provider_key)?)));
        let Some((record, generation)) = sender else {
            // A row that cannot be read may be the one, and the provider should then try again.
            let damaged = page.damaged.first().map(StoreError::damaged);
            return Err(damaged.map_or_else(|| unknown().into(), Error::Store));
        };
        let (key, ending) = (record.key, resolution.ending(record, "the provider said so")?);
        let token = Token::random();
        match self.operate(Op::Confirm { key, token, generation, ending }).await? {
            Answer::Record(Some(record)) => {
                if record.is_duplicated_by(token) {
                    self.engine().warn(&Warning::Duplicate { key });
                }
                Ok(record)
            }
            Answer::Unresolvable(record, reason) => {
                Err(Error::Unresolvable(Unresolvable { record, reason }))
            }
            Answer::Record(None) => Err(unknown().into()),
            _ => Err(unexpected_reply().into()),
        }
    }
}
