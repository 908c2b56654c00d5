//! A gateway before a hosted ledger refuses large bodies.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use idem::store::{MemoryStore, RemoteStore, StoreErrorKind};
use idem::{Error, Key, Ledger, State};
use idem_server::Role;
use serde_json::Value;

use crate::support::host::Host;
use crate::support::{Result, assert_mentions, finish, options, until};

const LIMIT: usize = 16 << 10;

struct Shop {
    host: Host,
    store: Weak<RemoteStore>,
    ledger: Ledger,
    effects: AtomicUsize,
}

impl Shop {
    fn open() -> Result<Self> {
        let host = Host::confined(MemoryStore::new());
        host.limit_bodies(LIMIT);
        let store = host.client(&host.token("acme", Role::Agent)).timeout(Duration::from_secs(60));
        let store = Arc::new(store.open()?);
        let ledger = Ledger::new(Arc::clone(&store), options().wait(Duration::ZERO))?;
        Ok(Self { host, store: Arc::downgrade(&store), ledger, effects: AtomicUsize::new(0) })
    }

    /// A call with arguments and a result of the given sizes.
    async fn order(&self, id: usize, arguments: usize, result: usize) -> Result<String, Error> {
        let key = Key::business("order", id)?.with_args("a".repeat(arguments))?;
        let ordered = self.ledger.call(key).run(async || {
            self.effects.fetch_add(1, SeqCst);
            Ok::<_, Error>("r".repeat(result))
        });
        Ok(ordered.await?.value)
    }

    fn has_had_a_shared_request_refused(&self) -> bool {
        self.host.oversized().iter().any(|body| {
            let batch: Value = serde_json::from_str(body).unwrap();
            body.contains(&"a".repeat(LIMIT)) && batch["commands"].as_array().unwrap().len() > 1
        })
    }
}

#[test]
fn a_result_that_is_too_large_is_returned_and_its_outcome_is_recorded_without_it() -> Result<()> {
    let shop = Shop::open()?;
    finish(async {
        assert_eq!(shop.order(1, 1, LIMIT).await?.len(), LIMIT);
        shop.ledger.flush().await;
        let retry = shop.order(1, 1, LIMIT).await.map(|result| result.len());
        assert_matches!(retry, Err(Error::ResultUnavailable(lost)) if lost.record.state() == State::Done);
        assert_eq!(shop.effects.load(SeqCst), 1);

        // A write that still waits keeps the store open.
        drop(shop.ledger);
        until(async || shop.store.strong_count() == 0 || shop.host.oversized().len() > 1).await;
        assert_eq!(shop.host.oversized().len(), 1);
        Ok(())
    })
}

#[test]
fn a_command_that_is_too_large_is_denied_and_its_neighbours_are_not() -> Result<()> {
    const CALLS: usize = 40;
    let shop = Shop::open()?;
    finish(async {
        let mut rounds = 0;
        // Which commands share a request is up to the scheduler.
        while !shop.has_had_a_shared_request_refused() {
            let size = |call| if call == CALLS / 2 { LIMIT } else { LIMIT / 8 };
            let calls = (0..CALLS).map(|call| shop.order(rounds * CALLS + call, size(call), 1));
            let mut answers = join_all(calls).await;
            let large = answers.remove(CALLS / 2);
            assert_matches!(large, Err(Error::Store(error))
                if error.kind() == StoreErrorKind::Denied && !error.may_have_committed());
            assert_mentions(large.unwrap_err(), &["413", "smaller", "gateway"]);
            for small in answers {
                assert_eq!(small?, "r");
            }
            rounds += 1;
            assert_eq!(shop.effects.load(SeqCst), rounds * (CALLS - 1));
        }
        Ok(())
    })
}
