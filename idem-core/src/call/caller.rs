//! A call from the moment its key is known to its receipt.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::field::{Empty, display};

use super::current::{Current, outside_a_tool};
use super::detached::Detached;
use crate::engine::Engine;
use crate::error::{Error, Invalid};
use crate::json::{Json, excerpt};
use crate::key::{Form, Key, KeyId, Recipe, Secrets, Token};
use crate::ledger::Ledger;
use crate::limits::{MAX_NAME_BYTES, check_name, clip};
use crate::machine::{Begin, Command, Note, Noted, Op};
use crate::policy::Policy;
use crate::receipt::{Outcome, Receipt};
use crate::record::{Origin, Record, Stored};
use crate::scope::{Collector, Scope};
use crate::telemetry::ToolLabel;
use crate::turn::{Seat, Step};

pub(super) struct Caller {
    pub(super) ledger: Ledger,
    pub(super) origin: Arc<Origin>,
    /// All that stays the same each time the store is asked.
    pub(super) begin: Begin,
    pub(super) key: KeyId,
    pub(super) seat: Option<Seat>,
    pub(super) step: Option<Step>,
    pub(super) parent: Option<Current>,
    /// The tool that is running, even if this call has a scope of its own and so no parent.
    pub(super) outer: Option<Current>,
    collector: Option<Collector>,
    pub(super) secrets: Secrets,
    pub(super) span: tracing::Span,
    pub(super) label: ToolLabel,
    started: Instant,
    pub(super) has_receipt: bool,
    has_reserved_part: bool,
    /// Set if the tool runs in another process.
    pub(super) detached: Option<Detached>,
}

impl Caller {
    /// Fits `key` into the ambient scope. `ledger` overrides the scope's.
    pub(super) fn new(
        ledger: Option<Ledger>,
        key: Key,
        mut policy: Policy,
        label: ToolLabel,
    ) -> Result<Self, Error> {
        let scope = Scope::ambient();
        let ledger = ledger.or_else(|| scope.ledger.clone()).or_else(Ledger::global);
        let is_ours = |other: &Ledger| ledger.as_ref().is_some_and(|ledger| ledger.is(other));
        let step = scope.step.clone();
        let parent = scope.parent().filter(|parent| is_ours(&parent.0.ledger)).cloned();
        policy.reports_delivery |=
            parent.is_none() && step.as_ref().is_some_and(Step::reports_delivery);
        let call_id = scope.call_id.as_deref().map(|id| check_name("call id", id)).transpose()?;
        let again =
            scope.again.as_deref().filter(|_| matches!(key.form, Form::Business | Form::Once(_)));
        let again = again.map(|label| check_name("label of `again`", label)).transpose()?;

        let mut seat = None;
        let recipe = match (key.standalone(), &key.form) {
            (Some(recipe), _) => recipe,
            (None, Form::Part) => part_of(parent.as_ref(), &key.tool)?,
            (None, form) => {
                let own_step = step.as_ref().filter(|step| is_ours(step.ledger()));
                let numbering = parent.as_ref().map(Current::body).or(own_step);
                let within = if *form == Form::Step { numbering } else { own_step };
                seat = numbering.zip(within).and_then(|(numbering, within)| {
                    let within = [within.turn().conversation(), within.turn().id()];
                    let within = parent.as_ref().and_then(Current::first_turn).unwrap_or(within);
                    Seat::take(numbering, &key, call_id, again, within)
                });
                seat.as_ref().ok_or_else(|| no_turn(&key.tool, step.is_some()))?.recipe.clone()
            }
        };

        seat.iter_mut().for_each(|seat| seat.replan = policy.replan);

        let ledger = ledger.ok_or(Error::NoLedger)?;
        let engine = ledger.engine();
        engine.options.check_policy(&policy)?;
        engine.start();
        let origin = origin(engine, &scope, &recipe);
        let Key { mut tool, mut payload, business_value, .. } = key;
        scope.current.iter().for_each(|tool| tool.learn(&payload.secrets));
        if let Some(parent) = &parent {
            payload.secrets.extend(&parent.0.secrets);
            if matches!(recipe, Recipe::Part { .. }) {
                tool = clip(&format!("{}/{tool}", parent.0.record.tool), 2 * MAX_NAME_BYTES);
            }
        }
        let begin = Begin {
            token: Token::random(),
            tool,
            recipe,
            again: again.map(str::to_owned),
            arguments: Stored {
                shown: Json::from_text(payload.shown)?,
                fingerprint: payload.fingerprint,
                keys: payload.keys,
                ignored: payload.ignored,
                secret: payload.secret,
                business_value: business_value.map(Json::from_text).transpose()?,
            },
            parent: parent.as_ref().map(Current::key),
            lease: engine.options.lease,
            settle: policy.settle.unwrap_or(engine.options.settle),
            retention: engine.options.retention,
            policy,
            sight: None,
            informed: Vec::new(),
            answer: None,
        };
        let key = begin.key(&ledger.namespace);
        let span = tracing::info_span!(
            target: "idem",
            "idem.call",
            tool = begin.tool,
            key = display(key),
            conversation = origin.conversation,
            turn = origin.turn,
            outcome = Empty,
        );
        let (started, secrets) = (engine.now(), payload.secrets);
        Ok(Self {
            ledger,
            origin,
            begin,
            key,
            seat,
            step,
            parent,
            outer: scope.current.clone(),
            secrets,
            span,
            label,
            started,
            collector: scope.collector.clone(),
            has_receipt: false,
            has_reserved_part: false,
            detached: None,
        })
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.ledger.engine()
    }

    pub(super) fn command(&self, op: Op) -> Command {
        self.ledger.command(&self.origin, op)
    }

    /// Whether returning an outcome from this call counts as delivering it.
    pub(super) fn delivers(&self) -> bool {
        !self.begin.policy.reports_delivery
    }

    /// What is left of `wait`.
    pub(super) fn patience(&self) -> Duration {
        let wait = self.begin.policy.wait.unwrap_or(self.engine().options.wait);
        let left = wait.saturating_sub(self.engine().now() - self.started);
        let may_wait = || self.detached.as_ref().is_none_or(|detached| (detached.may_wait)());
        if left.is_zero() || may_wait() { left } else { Duration::ZERO }
    }

    pub(super) fn note(&self, record: &Record, what: Noted, detail: Option<String>) {
        let note = Note { what, origin: Arc::clone(&self.origin), detail, count: 1 };
        self.engine().note(&self.ledger.namespace, record.key, note);
    }

    /// Marks a part as having succeeded in this run of its parent, and fails if it already had.
    pub(super) fn finish_part(&self) -> Result<(), Error> {
        match (&self.begin.recipe, &self.parent) {
            (Recipe::Part { label, .. }, Some(parent))
                if !parent.0.finished_parts.lock().insert(label.clone()) =>
            {
                Err(repeated_part(label))
            }
            _ => Ok(()),
        }
    }

    /// Marks it before its success is written, or another part with this label could replay that as
    /// its own. A call that is then cancelled gives the label back, for its retry.
    pub(super) fn reserve_part(&mut self) {
        self.has_reserved_part = self.finish_part().is_ok();
    }

    pub(super) fn refuse(&mut self, error: Error) -> Receipt {
        let record = error.record().filter(|_| !matches!(error, Error::Held(_))).cloned();
        self.end(Outcome::of(&error), record, Some(error))
    }

    /// Leaves the call's receipt everywhere that it is expected.
    pub(super) fn end(
        &mut self,
        outcome: Outcome,
        record: Option<Arc<Record>>,
        error: Option<Error>,
    ) -> Receipt {
        self.has_receipt = true;
        let is_settled = record.as_ref().is_some_and(|record| !record.state.is_unresolved());
        if let Some(parent) = self.parent.as_ref().filter(|_| is_settled || outcome == Outcome::Ran)
        {
            parent.0.open_parts.lock().remove(&self.key);
        }
        let receipt = Receipt {
            tool: self.begin.tool.clone(),
            key: self.key,
            outcome,
            origin: Arc::clone(&self.origin),
            parent: self.begin.parent,
            record,
            error,
            can_recover: self.begin.policy.can_recover(),
            elapsed: self.engine().now() - self.started,
        };
        self.label.count(outcome, receipt.elapsed);
        self.span.record("outcome", outcome.as_str());
        if outcome.is_suppressed() {
            let (tool, key, outcome) = (&receipt.tool, display(self.key), outcome.as_str());
            tracing::info!(target: "idem", parent: &self.span, tool, key, outcome, "duplicate suppressed");
        }
        self.engine().observe(|observer| observer.receipt(&receipt));
        if let Some(collector) = &self.collector {
            collector.lock().push(receipt.clone());
        }
        if let Some(step) = &self.step {
            step.keep(receipt.clone());
        }
        receipt
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if self.has_receipt {
            return;
        }
        if let (Recipe::Part { label, .. }, Some(parent), true) =
            (&self.begin.recipe, &self.parent, self.has_reserved_part)
        {
            parent.0.finished_parts.lock().remove(label);
        }
        self.end(Outcome::Dropped, None, None);
    }
}

fn origin(engine: &Engine, scope: &Scope, recipe: &Recipe) -> Arc<Origin> {
    let mut origin = match (scope.parent(), &scope.step) {
        (Some(parent), _) => Arc::clone(&parent.0.origin),
        (None, Some(step)) => Arc::new(Origin {
            conversation: Some(step.turn().conversation().to_owned()),
            turn: Some(step.turn().id().to_owned()),
            attempt: step.turn().attempt().map(str::to_owned),
            call_id: scope.call_id.clone(),
            worker: engine.origin.worker.clone(),
        }),
        (None, None) if scope.call_id.is_none() => Arc::clone(&engine.origin),
        (None, None) => {
            Arc::new(Origin { call_id: scope.call_id.clone(), ..(*engine.origin).clone() })
        }
    };
    if let Recipe::Numbered { conversation, .. } = recipe
        && origin.conversation.as_deref() != Some(conversation)
    {
        let origin = Arc::make_mut(&mut origin);
        (origin.conversation, origin.turn) = (Some(conversation.to_string()), None);
    }
    origin
}

fn part_of(parent: Option<&Current>, label: &str) -> Result<Recipe, Error> {
    let parent = parent.ok_or_else(|| outside_a_tool("idem::part"))?;
    if parent.0.finished_parts.lock().contains(label) {
        return Err(repeated_part(label));
    }
    Ok(Recipe::Part { parent: parent.key(), label: label.to_owned() })
}

fn repeated_part(label: &str) -> Error {
    Error::Invalid(Invalid::new(format!(
        "the part `{}` already succeeded in this run, so this one did not run; \
         give each effect its own label, such as \"charge-1\" and \"charge-2\"",
        excerpt(label, 80)
    )))
}

fn no_turn(tool: &str, is_in_another_ledgers_step: bool) -> Error {
    if !is_in_another_ledgers_step {
        return Error::NoTurn(tool.to_owned());
    }
    Error::Invalid(Invalid::new(format!(
        "`{}` was called on one ledger or namespace inside a step of another; \
         start the turn on the ledger that the call uses",
        excerpt(tool, 80)
    )))
}
