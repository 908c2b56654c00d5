//! A tool with its types erased, so that one toolbox can hold many.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_core::adapter::Roles;
use idem_core::{Arguments, Class, Run, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::arguments::{field_names, typed};
use crate::tool::{Code, Contract, Tool};

#[derive(Clone)]
pub(crate) struct Registered {
    pub(crate) contract: Arc<Contract>,
    pub(crate) code: Arc<dyn Erased>,
    pub(crate) fields: &'static [&'static str],
}

impl<K, A, T, E> From<Tool<K, A, T, E>> for Registered
where
    A: DeserializeOwned + 'static,
    T: Serialize + 'static,
    E: Display + 'static,
{
    fn from(tool: Tool<K, A, T, E>) -> Self {
        Self {
            contract: Arc::new(tool.contract),
            code: Arc::new(tool.code),
            fields: field_names::<A>(),
        }
    }
}

/// What one run gave. A value that does not serialise is `Ok(None)`.
pub(crate) type Ran = Result<Option<Box<RawValue>>, Fault>;

pub(crate) struct Fault {
    pub(crate) class: Class,
    pub(crate) message: String,
    pub(crate) retry_after: Option<Duration>,
    /// The value, if the failure arrived inside `Ok`.
    pub(crate) value: Option<Box<RawValue>>,
}

impl Fault {
    pub(crate) fn new(class: Class, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), retry_after: None, value: None }
    }
}

pub(crate) trait Erased: Send + Sync {
    /// The arguments as the tool's type resolves them, with their roles.
    fn arguments(&self, roles: &Roles, json: &RawValue) -> Result<Arguments, String>;

    fn run(&self, json: &RawValue) -> Result<BoxFuture<'_, Ran>, String>;

    fn needs_approval(&self, json: &RawValue) -> Result<bool, String>;

    fn before(&self, json: &RawValue) -> BoxFuture<'_, Result<(), String>>;

    fn verify(&self, first: Run) -> BoxFuture<'_, Result<Verdict<Box<RawValue>>, String>>;
}

impl<A: DeserializeOwned, T: Serialize, E: Display> Erased for Code<A, T, E> {
    fn arguments(&self, roles: &Roles, json: &RawValue) -> Result<Arguments, String> {
        Ok((self.arguments)(roles, &typed(json)?))
    }

    fn run(&self, json: &RawValue) -> Result<BoxFuture<'_, Ran>, String> {
        let erase = |result: Result<T, E>| match result {
            Ok(value) => match ((self.classify_ok)(&value), to_raw_value(&value).ok()) {
                (None, json) => Ok(json),
                (Some(class), json) => {
                    let message = json
                        .as_ref()
                        .map_or("the result reports a failure", |json| json.get())
                        .to_owned();
                    Err(Fault { value: json, ..Fault::new(class, message) })
                }
            },
            Err(error) => Err(Fault {
                retry_after: (self.retry_after)(&error),
                ..Fault::new((self.classify)(&error), format!("{error:#}"))
            }),
        };
        Ok((self.run)(typed(json)?).map(erase).boxed())
    }

    fn needs_approval(&self, json: &RawValue) -> Result<bool, String> {
        self.needs_approval.as_ref().map_or(Ok(false), |is_needed| Ok(is_needed(&typed(json)?)))
    }

    fn before(&self, json: &RawValue) -> BoxFuture<'_, Result<(), String>> {
        match self.before.as_ref().map(|check| typed(json).map(check)) {
            Some(Ok(check)) => {
                check.map(|checked| checked.map_err(|error| format!("{error:#}"))).boxed()
            }
            Some(Err(unfit)) => std::future::ready(Err(unfit)).boxed(),
            None => std::future::ready(Ok(())).boxed(),
        }
    }

    fn verify(&self, first: Run) -> BoxFuture<'_, Result<Verdict<Box<RawValue>>, String>> {
        let Some(verify) = &self.verify else {
            return std::future::ready(Ok(Verdict::CannotTell)).boxed();
        };
        let erase = |verdict: Result<Verdict<T>, E>| {
            let verdict = verdict.map_err(|error| format!("{error:#}"))?;
            verdict.try_map(|value| to_raw_value(&value)).map_err(|error| error.to_string())
        };
        verify(first).map(erase).boxed()
    }
}
