//! What a world's clones, and the ledgers of its processes, have in common.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use idem_core::Ledger;
use idem_core::store::Store;
use idem_core::testing::Link;
use parking_lot::Mutex;

use super::connection::Connection;
use super::fault::{Fault, Kind, NoReply};
use super::life::Life;
use super::script::Script;
use super::time::Time;
use super::{Setup, TestClock};

pub(super) struct Shared {
    pub(super) link: Arc<Link>,
    pub(super) setup: Setup,
    pub(super) time: Time,
    pub(super) script: Mutex<Script>,
    process: Mutex<Option<Process>>,
    /// The state of `fastrand` inside attempts, from which a toolbox takes its jitter.
    dice: AtomicU64,
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) ledger: Ledger,
    pub(super) life: Arc<Life>,
}

impl Shared {
    pub(super) fn new(setup: &Setup, script: Script) -> Arc<Self> {
        let clock = TestClock::new();
        Arc::new(Self {
            link: Link::to((setup.store)(clock.clone())),
            setup: setup.clone(),
            time: Time::start(clock)
                .unwrap_or_else(|error| panic!("no thread for a world: {error}")),
            script: Mutex::new(script),
            process: Mutex::default(),
            dice: AtomicU64::default(),
        })
    }

    /// A dead process stays until its attempts have ended, so that they cannot act as its heir.
    pub(super) fn process(self: &Arc<Self>) -> Process {
        let mut process = self.process.lock();
        process.take_if(|process| process.life.is_over() && !process.life.is_in_attempt());
        process.get_or_insert_with(|| self.start_process()).clone()
    }

    pub(super) fn live_process(self: &Arc<Self>) -> Process {
        self.process.lock().take_if(|process| process.life.is_over());
        self.process()
    }

    fn start_process(self: &Arc<Self>) -> Process {
        let (life, world) = (Arc::<Life>::default(), Arc::downgrade(self));
        let namespace = self.link.default_namespace().map(str::to_owned);
        let store = Connection { world: world.clone(), life: Arc::clone(&life), namespace };
        let options = self.setup.options.clone().runtime(self.time.runtime.clone());
        let options =
            options.pace(move |span| world.upgrade().is_some_and(|it| it.time.pass(span)));
        Process {
            ledger: Ledger::new(store, options).unwrap_or_else(|error| panic!("{error}")),
            life,
        }
    }

    /// Keeps chance, and the budget of the test's own task, from changing how `future` goes.
    pub(super) async fn repeatably<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(tokio::task::coop::unconstrained(future));
        poll_fn(|cx| {
            let theirs = fastrand::get_seed();
            fastrand::seed(self.dice.load(Ordering::SeqCst));
            let poll = future.as_mut().poll(cx);
            self.dice.store(fastrand::get_seed(), Ordering::SeqCst);
            fastrand::seed(theirs);
            poll
        })
        .await
    }

    /// The way out to a point. Returns the fault that waits on the way back.
    pub(super) fn depart(
        &self,
        life: &Life,
        kind: Kind,
        name: &str,
    ) -> Result<Option<Fault>, NoReply> {
        life.go_on()?;
        let fault = self.script.lock().reach(kind, name, life.is_in_attempt());
        match fault {
            Some(Fault::LoseRequest) => return Err(NoReply),
            Some(Fault::DieBefore) => life.end(),
            _ => {}
        }
        life.go_on().map(|()| fault)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let unmet = self.script.get_mut().unmet();
        assert!(
            unmet.is_empty() || std::thread::panicking(),
            "the test never reached {unmet:?}; check the name, and that a death is inside an attempt"
        );
    }
}
