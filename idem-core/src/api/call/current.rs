//! What a tool, and its `verify`, can learn of the call.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::compensation::Compensation;
use crate::api::scope::Entry;
use crate::api::{Ledger, Scope, Scoped, Step, Turn};
use crate::base::{Invalid, Json, KeyId, Secrets, Timestamp, excerpt, has_placeholder};
use crate::machine::Parent;
use crate::model::{Error, Origin, Record};
use crate::runtime::ToolLabel;

/// The call whose body is running. Fails outside a guarded tool, and in a task that one spawned.
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// let sent = ledger.call(Key::business("refund", "O7")?).run_blocking(|| {
///     let header = format!("Idempotency-Key: {}", idem::current()?.provider_key());
///     Ok::<_, idem::Error>(header)
/// })?;
/// assert!(sent.value.ends_with(&sent.receipt.record.unwrap().provider_key()));
/// # Ok::<(), idem::Error>(())
/// ```
pub fn current() -> Result<Current, Error> {
    Scope::ambient().current.clone().ok_or_else(|| outside_a_tool("idem::current"))
}

pub(super) fn outside_a_tool(function: &str) -> Error {
    Error::Invalid(Invalid::new(format!(
        "`{function}` was called outside a guarded tool; call it in the body of an `#[idempotent]` \
         function or of `idem::run`, and wrap a task that the body spawns in `idem::current()?.scope(..)`"
    )))
}

/// A running call, from [`current`].
#[derive(Clone)]
pub struct Current(pub(super) Arc<Running>);

pub(super) struct Running {
    pub(super) ledger: Ledger,
    pub(super) record: Arc<Record>,
    pub(super) first: Run,
    /// Once it has, no part starts.
    pub(super) has_ended: AtomicBool,
    pub(super) origin: Arc<Origin>,
    pub(super) step: Option<Step>,
    /// The tool in whose body this one runs, in whatever scope.
    pub(super) outer: Option<Current>,
    pub(super) secrets: Secrets,
    /// Those of the calls inside it, whose errors it may pass on.
    pub(super) inner_secrets: Mutex<Secrets>,
    pub(super) label: ToolLabel,
    /// This call's `ignore` arguments, which the first run may not all have had.
    pub(super) ignored: Vec<String>,
    pub(super) body: OnceLock<Step>,
    pub(super) is_resumable: bool,
    /// The record of its latest part, if that was answered with an earlier run's rejection or failure.
    pub(super) refused_part: Mutex<Option<Arc<Record>>>,
    /// The first of its parts at which every retry would stop, until a person has settled it.
    pub(super) stuck_part: OnceLock<Arc<Record>>,
    /// In the order in which their parts returned.
    pub(super) compensations: Mutex<Vec<Compensation>>,
    pub(super) finished_parts: Mutex<HashSet<String>>,
    /// The parts and nested calls that this run started, and that are running or in doubt.
    pub(super) open_parts: Mutex<HashSet<KeyId>>,
}

impl Current {
    /// The idempotency key to send to the provider: 36 characters, shaped as a UUID. It stays the
    /// same across crashes and doubt, and changes only after a run that was not applied.
    ///
    /// `provider_dedupes` does not send again a run that ended without having read it.
    pub fn provider_key(&self) -> String {
        self.0.first.provider_key()
    }

    /// The name of the call's record.
    pub fn key(&self) -> KeyId {
        self.0.record.key
    }

    /// The first run under this provider key, which is this one unless it is a re-send. Providers
    /// refuse changed parameters, so take `ignore` arguments from here.
    pub fn first_run(&self) -> Run {
        self.0.first.clone()
    }

    /// Whether an earlier run was made under this provider key, and fell into doubt.
    pub fn is_resend(&self) -> bool {
        self.0.record.permit().is_some()
    }

    /// Whether an earlier run may have taken effect, so that this one's failure proves nothing.
    #[doc(hidden)]
    pub fn follows_doubt(&self) -> bool {
        self.0.record.life.doubt().is_some()
    }

    /// Runs `future` as part of this call, for a task that the tool spawns.
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        Scoped::new(Entry::Spawned(self.clone()), future)
    }

    /// The blocking form of [`Current::scope`].
    pub fn scope_blocking<R>(&self, body: impl FnOnce() -> R) -> R {
        Entry::Spawned(self.clone()).enter(body)
    }

    /// Whether this run must use the record's `ignore` arguments and not its own call's, because a
    /// provider has seen those, or a person has approved them.
    #[doc(hidden)]
    pub fn has_fixed_arguments(&self) -> bool {
        self.is_resend() || self.0.record.is_approved()
    }

    /// The first run's value of each argument that is ignored, if it had one. Left out are those with a secret that this call lacks.
    #[doc(hidden)]
    pub fn ignored_arguments(&self) -> Vec<(String, Option<Json>)> {
        let first = &self.0.record.arguments;
        let mut values: BTreeMap<String, Json> =
            self.0.first.arguments.decode().unwrap_or_default();
        let names: BTreeSet<_> = first.ignored.iter().chain(&self.0.ignored).collect();
        let visible = names.into_iter().filter(|name| !first.secret.contains(name));
        let values = visible.map(|name| (name.clone(), values.remove(name)));
        values
            .filter(|(_, value)| !value.as_ref().is_some_and(|it| has_placeholder(it.as_str())))
            .collect()
    }

    /// Its own, and those of the calls around it.
    pub(in crate::api) fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.has_ended.load(Ordering::SeqCst)
    }

    pub(super) fn as_parent(&self) -> Option<Parent> {
        Some(Parent { key: self.key(), token: self.0.record.runs.latest?.token })
    }

    pub(in crate::api) fn inner_scope(&self) -> Scope {
        Scope {
            ledger: Some(self.0.ledger.clone()),
            step: self.0.step.clone(),
            current: Some(self.clone()),
            is_nested: true,
            ..Scope::default()
        }
    }

    /// The conversation and turn of its record, which stay the same when a later turn resumes it.
    pub(super) fn first_turn(&self) -> Option<[&str; 2]> {
        let Origin { conversation, turn, .. } = &self.0.record.origin;
        Some([conversation.as_deref()?, turn.as_deref()?])
    }

    pub(super) fn body(&self) -> &Step {
        let Running { body, ledger, step, .. } = &*self.0;
        body.get_or_init(|| {
            Turn::body_of(ledger.clone(), self.key(), step.as_ref().map(Step::turn))
        })
    }

    /// Keeps the secrets of a call inside this tool out of its errors, and out of its callers'.
    pub(in crate::api) fn learn(&self, secrets: &Secrets) {
        for tool in std::iter::successors(Some(self), |tool| tool.0.outer.as_ref()) {
            tool.0.inner_secrets.lock().extend(secrets);
        }
    }
}

impl fmt::Debug for Current {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Current").field(&self.key()).finish()
    }
}

/// The first run under a call's current provider key: the one that `verify` asks about.
#[derive(Clone)]
pub struct Run {
    pub(super) record: Arc<Record>,
    /// With the caller's secrets back where other arguments had them.
    arguments: Json,
    asked: Arc<Asked>,
}

/// What has been asked of a [`Run`].
#[derive(Debug, Default)]
struct Asked {
    provider_key: AtomicBool,
    arguments: AtomicBool,
}

impl Run {
    pub(in crate::api) fn of(record: Arc<Record>, secrets: &Secrets) -> Self {
        Self { arguments: secrets.restore(record.arguments()), record, asked: Arc::default() }
    }

    pub(super) fn has_given_provider_key(&self) -> bool {
        self.asked.provider_key.load(Ordering::SeqCst)
    }

    /// Whether anything that tells it from another run has been read.
    pub(super) fn was_identified(&self) -> bool {
        self.has_given_provider_key() || self.asked.arguments.load(Ordering::SeqCst)
    }

    /// The key that the run sent to its provider.
    pub fn provider_key(&self) -> String {
        self.record().provider_key()
    }

    /// One of its arguments, by name. Fails for a `secret` or `skip` one, which was not stored.
    pub fn arg<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        let what = || format!("the argument `{}` of {}", excerpt(name, 80), self.record.label());
        if self.record.arguments.secret.iter().any(|secret| secret == name) {
            return Err(Invalid::new(format!(
                "{} is secret and was not stored; do without it",
                what()
            ))
            .into());
        }
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(self.arguments().as_str()).unwrap_or_default();
        let Some(value) = members.get(name) else {
            let names = excerpt(&members.into_keys().collect::<Vec<_>>().join(", "), 200);
            return Err(
                Invalid::new(format!("{} was not stored; these were: {names}", what())).into()
            );
        };
        if has_placeholder(value.get()) {
            let fix =
                "had a secret in it that this caller lacks; look the run up by its provider key";
            return Err(Invalid::new(format!("{} {fix}", what())).into());
        }
        Ok(serde_json::from_str(value.get()).map_err(|error| {
            Invalid::caused_by(format_args!("{} has another type", what()), error)
        })?)
    }

    /// All its arguments, with `"[secret]"` for each secret one.
    pub fn arguments(&self) -> &Json {
        self.asked.arguments.store(true, Ordering::SeqCst);
        &self.arguments
    }

    /// When it started.
    pub fn started_at(&self) -> Timestamp {
        self.record.runs.first_at
    }

    /// The call's record.
    pub fn record(&self) -> &Record {
        self.asked.provider_key.store(true, Ordering::SeqCst);
        &self.record
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.record).finish()
    }
}
