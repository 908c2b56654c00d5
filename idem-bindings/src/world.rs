//! `idem::testing`, with the scenario, the work and the fakes in the host's language.

use std::panic::resume_unwind;

use idem::testing::Setup;
use idem_core::adapter::Ambient;
use serde::Deserialize;

use crate::ledger::Settings;
use crate::problem::{Problem, Result, Span, parse};
use crate::shapes::json;
use crate::task::{Ask, End, Ending, Port, Subject};
use crate::{Ledger, Scope, Task};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exploration {
    options: Settings,
    retry_after: Option<Vec<Span>>,
    faults_per_run: Option<std::num::NonZeroUsize>,
    only: Option<Vec<String>>,
}

/// See [`idem::testing::World`].
#[derive(Clone)]
pub struct World(idem::testing::World);

/// Has the host do its work, and gives the text of its error.
async fn work(port: Port, subject: Subject) -> std::result::Result<(), String> {
    let error = port.ask::<Option<String>>(Ask::Work, subject).await;
    error.unwrap_or_else(|problem| Some(problem.to_string())).map_or(Ok(()), Err)
}

fn in_attempt(ledger: &idem::Ledger) -> Subject {
    let scope = Scope {
        ambient: Ambient::capture(),
        ledger: Some(Ledger::around(ledger.clone())),
        ..Scope::outside()
    };
    Subject { scope: Some(scope), ..Subject::default() }
}

impl World {
    /// Starts an exploration. It ends with the faults of each run, or with the story of one that failed.
    pub fn explore(settings: &str) -> Result<Task> {
        let Exploration { options, retry_after, faults_per_run, only } = parse(settings)?;
        let setup = Setup::new().options(options.options());
        let setup = retry_after
            .into_iter()
            .fold(setup, |it, pauses| it.retry_after(pauses.iter().map(|it| it.0)));
        let setup =
            faults_per_run.into_iter().fold(setup, |it, faults| it.faults_per_run(faults.get()));
        let setup = only.into_iter().fold(setup, Setup::only);
        Ok(Task::new(|port| async move {
            let scenario = move |world: &idem::testing::World| {
                let work = work(
                    port.clone(),
                    Subject { world: Some(Self(world.clone())), ..Subject::default() },
                );
                async { work.await.unwrap_or_else(|message| resume_unwind(Box::new(message))) }
            };
            End::Value { value: json(&setup.explore(scenario).await) }.into()
        }))
    }

    /// Starts work that is tried again after an error or a death.
    pub fn deliver(&self) -> Task {
        let world = self.0.clone();
        Task::new(|port| async move {
            let _ = world
                .deliver(move |ledger: &idem::Ledger| work(port.clone(), in_attempt(ledger)))
                .await;
            End::Own.into()
        })
    }

    /// Starts a request to a fake.
    pub fn request(&self, name: String) -> Task {
        let world = self.0.clone();
        Task::new(|port| async move {
            let reply = world.request_async(&name, work(port, Subject::default())).await;
            Ending::from(reply.map_or_else(
                |lost| End::Error { error: Problem::of_kind("NoReply", lost) },
                |_| End::Own,
            ))
        })
    }

    /// Starts a jump of the clock by a duration such as `"24h"`, which is given as JSON.
    pub fn advance(&self, span: &str) -> Result<Task> {
        let (world, Span(span)) = (self.0.clone(), parse(span)?);
        Ok(Task::new(|_| async move {
            world.advance(span);
            End::Own.into()
        }))
    }

    /// Starts or ends an outage of the ledger.
    pub fn set_outage(&self, is_down: bool) {
        if is_down { self.0.take_ledger_down() } else { self.0.restore_ledger() }
    }

    /// The time, in milliseconds since 1970.
    pub fn now(&self) -> i64 {
        self.0.now().millis()
    }

    /// The ledger of the present process.
    pub fn ledger(&self) -> Ledger {
        Ledger::around(self.0.ledger())
    }
}
