//! Opening a ledger, and the handle that a host keeps.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use idem::__private::Location;
use idem::store::{RemoteStore, StoreError};
use idem::{Observer, Options, Receipt, Warning};
use idem_core::adapter::Timer;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::fork::Forkable;
use crate::frame::Responses;
use crate::problem::{Problem, Result, Span, parse, with_causes};
use crate::{Step, Turn};

/// How long an exit waits for each ledger's background writes.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// A host that makes no further call collects none.
const MAX_WARNINGS: usize = 100;

/// The ledgers of each process, since the child of a fork inherits the list.
static OPEN: Mutex<Vec<(u32, Weak<Shared>)>> = Mutex::new(Vec::new());

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    lease: Option<Span>,
    wait: Option<Span>,
    settle: Option<Span>,
    retry_window: Option<Span>,
    timeout: Option<Span>,
    retention: Option<Span>,
    worker: Option<String>,
    encryption_key: Option<String>,
    token: Option<String>,
}

impl Settings {
    pub(crate) fn options(&self) -> Options {
        type Setter = fn(Options, Duration) -> Options;
        let spans: [(_, Setter); 6] = [
            (self.lease, Options::lease),
            (self.wait, Options::wait),
            (self.settle, Options::settle),
            (self.retry_window, Options::retry_window),
            (self.timeout, Options::timeout),
            (self.retention, Options::retention),
        ];
        // Nothing in the other language could read a gauge.
        let mut options = Options::new().gauges_every(None);
        for (span, set) in spans {
            options = span.into_iter().fold(options, |options, Span(span)| set(options, span));
        }
        let options = self.worker.iter().fold(options, Options::worker);
        self.encryption_key.iter().fold(options, Options::encryption_key)
    }
}

/// Keeps warnings until a task can take them to the host's log.
#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Observer for Warnings {
    fn receipt(&self, _: &Receipt) {}

    fn warning(&self, warning: &Warning) {
        let mut warnings = self.0.lock();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(with_causes(warning));
        }
    }
}

/// What all the namespaces of an opened ledger share.
pub(crate) struct Shared {
    root: idem::Ledger,
    /// How to open it again, unless it is in memory.
    origin: Option<(PathBuf, Settings)>,
    warnings: Arc<Warnings>,
    /// The function that has each tool name.
    pub(crate) sites: Mutex<HashMap<String, String>>,
    pub(crate) responses: Mutex<Responses>,
}

/// One namespace of a store.
#[derive(Clone)]
pub struct Ledger {
    pub(crate) core: idem::Ledger,
    pub(crate) shared: Arc<Shared>,
    pub(crate) namespace: Option<String>,
}

impl Ledger {
    /// Opens a ledger, which may block.
    pub fn open(location: &Path, settings: &str) -> Result<Self> {
        Self::open_with(location, parse(settings)?)
    }

    fn open_with(location: &Path, settings: Settings) -> Result<Self> {
        let warnings = Arc::<Warnings>::default();
        let options = settings.options().observer(Arc::clone(&warnings));
        let refused = |error: StoreError| Problem::from(idem::Error::from(error));
        let (core, location) = match (Location::of(location).map_err(refused)?, &settings.token) {
            (Location::Hosted(url), Some(token)) => {
                let store = RemoteStore::builder(url).token(token).open().map_err(refused)?;
                (idem::Ledger::new(store, options)?, Some(location.to_owned()))
            }
            (_, Some(_)) => {
                return Err(Problem::invalid("only a hosted ledger takes a `token`; remove it"));
            }
            (Location::File(path), _) => {
                let path = std::path::absolute(path).map_err(Problem::invalid)?;
                (idem::Ledger::new(Forkable::open(&path).map_err(refused)?, options)?, Some(path))
            }
            (Location::Memory, _) => (idem::open_with(location, options)?, None),
            _ => (idem::open_with(location, options)?, Some(location.to_owned())),
        };
        let ledger = Self::sharing(core, location.map(|it| (it, settings)), warnings);
        let mut open = OPEN.lock();
        open.retain(|(_, shared)| shared.strong_count() > 0);
        open.push((std::process::id(), Arc::downgrade(&ledger.shared)));
        Ok(ledger)
    }

    pub(crate) fn around(core: idem::Ledger) -> Self {
        Self::sharing(core, None, Arc::default())
    }

    fn sharing(
        core: idem::Ledger,
        origin: Option<(PathBuf, Settings)>,
        warnings: Arc<Warnings>,
    ) -> Self {
        let (sites, responses) = Default::default();
        let shared = Arc::new(Shared { root: core.clone(), origin, warnings, sites, responses });
        Self { core, shared, namespace: None }
    }

    /// Opens the same store anew, for the child of a fork. It takes no lock of this ledger's.
    pub fn reopen(&self) -> Result<Self> {
        let fix =
            "a ledger in memory is not shared with the child of a fork, so nothing ran; use a file";
        let (location, settings) =
            self.shared.origin.clone().ok_or_else(|| Problem::invalid(fix))?;
        Self::open_with(&location, settings)
    }

    /// See [`idem::Ledger::namespace`].
    pub fn namespace(&self, name: &str) -> Result<Self> {
        Ok(Self {
            core: self.core.namespace(name)?,
            namespace: Some(name.to_owned()),
            ..self.clone()
        })
    }

    /// See [`idem::Ledger::turn`].
    pub fn turn(&self, conversation: &str, turn: &str) -> Result<Turn> {
        Ok(Turn { core: self.core.turn(conversation, turn)?, ledger: self.clone() })
    }

    /// See [`idem::Ledger::resume`].
    pub fn resume(&self, checkpoint: &str) -> Result<Turn> {
        Ok(Turn { core: self.core.resume(parse(checkpoint)?)?, ledger: self.clone() })
    }

    /// See [`idem::Ledger::step_after`].
    pub fn step_after(&self, conversation: &str, turn: &str, stamps: Vec<String>) -> Result<Step> {
        Ok(Step { core: self.core.step_after(conversation, turn, stamps)?, ledger: self.clone() })
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.warnings.0.lock())
    }
}

/// Waits briefly for the background writes of every ledger, as a process exits. Returns their warnings.
pub fn flush_all() -> Vec<String> {
    let is_ours = |(process, _): &&(u32, _)| *process == std::process::id();
    let open =
        Vec::from_iter(OPEN.lock().iter().filter(is_ours).filter_map(|(_, it)| it.upgrade()));
    let flush = |shared: &Arc<Shared>| {
        idem::blocking::block_on(
            Timer::start(&shared.root).within(CLOSING_TIME, shared.root.flush()),
        );
        std::mem::take(&mut *shared.warnings.0.lock())
    };
    open.iter().flat_map(flush).collect()
}
