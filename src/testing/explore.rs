//! Runs a scenario with each fault at each point, and says which one broke it.

use std::collections::VecDeque;

use idem_core::blocking::block_on;

use super::script::Script;
use super::{Setup, World, unwind};

/// Runs `scenario` with no fault, and then once for each [`Fault`](super::Fault) at each point that
/// it reached, in a new [`World`] each time. Returns the faults of each run.
///
/// A scenario makes its fakes, does its work in [`World::deliver`], and asserts what the fakes hold.
///
/// # Panics
///
/// At the first run that panics, with its faults, its story and the way to run it alone. Also if
/// the scenario makes no [request](World::request), or does not go the same way each time.
pub async fn explore(scenario: impl AsyncFnMut(&World)) -> Vec<Vec<String>> {
    Setup::new().explore(scenario).await
}

/// The blocking form of [`explore`](explore()).
pub fn explore_blocking(scenario: impl FnMut(&World)) -> Vec<Vec<String>> {
    Setup::new().explore_blocking(scenario)
}

impl Setup {
    /// As [`explore`](explore()), with these settings.
    pub async fn explore(&self, mut scenario: impl AsyncFnMut(&World)) -> Vec<Vec<String>> {
        let mut plans = VecDeque::from([self.only.clone().unwrap_or_default()]);
        let mut explored = Vec::new();
        // Breadth first, so that a failure has the fewest faults that cause one.
        while let Some(plan) = plans.pop_front() {
            let world = World::start(self, Script::planning(plan.clone()));
            let outcome = unwind::catch(async { scenario(&world).await }).await;
            let script = world.take_script();
            if let Err(panic) = outcome {
                panic!("{}", failure(&plan, &script, unwind::message_of(&*panic)));
            }
            assert_was_tested(&plan, &script);
            if self.only.is_none() && plan.len() < self.faults_per_run {
                let longer = |fault| plan.iter().cloned().chain([fault]).collect();
                plans.extend(script.further_faults().into_iter().map(longer));
            }
            explored.push(plan);
        }
        explored
    }

    /// The blocking form of [`Setup::explore`].
    pub fn explore_blocking(&self, mut scenario: impl FnMut(&World)) -> Vec<Vec<String>> {
        block_on(self.explore(async |world| scenario(world)))
    }
}

fn failure(plan: &[String], script: &Script, message: &str) -> String {
    let (causes, story) = (script.causes(), script.tell());
    if causes.is_empty() {
        return format!("the scenario fails with no fault:\n\n{message}\n\nThe run:\n{story}");
    }
    format!(
        "the scenario fails when {}:\n\n{message}\n\nThe run:\n{story}\n\n\
         To run it alone, explore with `Setup::new().only({plan:?})`.",
        causes.join("; and then ")
    )
}

/// A run that passes without meeting its faults has proved nothing.
fn assert_was_tested(plan: &[String], script: &Script) {
    let unmet = script.unmet();
    assert!(
        unmet.is_empty(),
        "the run never reached {unmet:?}; check the name, and that the scenario goes the same way \
         each time, with its fakes and its toolbox made inside it.\n\nThe run:\n{}",
        script.tell()
    );
    assert!(
        !plan.is_empty() || script.has_request(),
        "the scenario made no request, so no fault can meet an effect; pass your fake's requests \
         through `World::request`, and call the tool inside `World::deliver`"
    );
}
