//! Names the damaged rows that a subcommand goes past, and keeps its answer from passing for whole.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use idem::{Damage, KeyId, Observer, Receipt, Warning};
use serde::Serialize;

use crate::exit::{Exit, Result, Stop};
use crate::output::{escape, tell, words};

/// The rows that have been named so far.
#[derive(Default)]
pub struct PassedOver(Mutex<HashSet<Damage>>);

impl PassedOver {
    /// At once, since `audit --follow` may never end.
    pub fn name(&self, damage: &Damage) {
        if self.named().insert(damage.clone()) {
            tell(&escape(&format!("idem: passed over {damage}")));
        }
    }

    /// Neither success nor "not found" can be trusted if a row was left out.
    pub fn qualify(&self, outcome: Result) -> Result {
        let count = self.named().len() as u64;
        match outcome {
            Ok(()) | Err(Stop::Failed { exit: Exit::NotFound, .. }) if count > 0 => {
                let rows = words::count(count, "row");
                Err(Exit::Damaged.because(format!(
                    "{rows} could not be read, so this may be incomplete; run `idem verify`"
                )))
            }
            outcome => outcome,
        }
    }

    fn named(&self) -> MutexGuard<'_, HashSet<Damage>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for PassedOver {
    fn receipt(&self, _: &Receipt) {}

    fn warning(&self, warning: &Warning) {
        if let Warning::Damaged { damage, .. } = warning {
            self.name(damage);
        }
    }
}

/// What `--json` promises of a damaged row.
#[derive(Serialize)]
pub struct Shape<'a> {
    key: Option<KeyId>,
    place: &'a str,
    problem: &'a str,
}

pub fn shapes(damaged: &[Damage]) -> Vec<Shape<'_>> {
    damaged.iter().map(|it| Shape { key: it.key, place: &it.place, problem: &it.problem }).collect()
}
