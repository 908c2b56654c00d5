//! A call from the moment its key is known to its receipt.

use std::sync::Arc;
use std::time::Duration;

use tracing::field::{Empty, display};

use super::current::{Current, outside_a_tool};
use crate::api::{Collector, Ledger, Scope, Step};
use crate::base::{
    Invalid, Json, MAX_NAME_BYTES, Recipe, Secrets, Token, check_name, clip, excerpt,
};
use crate::machine::Begin;
use crate::model::{Error, Form, Key, Origin, Outcome, Policy, Receipt, Record, State, Stored};
use crate::protocol;
use crate::runtime::{Driver, Engine, ToolLabel};

pub(in crate::api) struct Caller {
    pub(super) ledger: Ledger,
    pub(in crate::api) driver: Driver,
    /// The call as it was first put.
    pub(super) begin: Begin,
    pub(super) step: Option<Step>,
    pub(super) parent: Option<Current>,
    /// The tool that is running, even if this call has a scope of its own and so no parent.
    pub(super) outer: Option<Current>,
    collector: Option<Collector>,
    pub(in crate::api) secrets: Secrets,
    pub(super) span: tracing::Span,
    pub(super) label: ToolLabel,
    pub(in crate::api) has_receipt: bool,
    has_reserved_part: bool,
}

/// What a receipt says besides the outcome.
#[derive(Default)]
pub(super) struct Details {
    pub(super) record: Option<Arc<Record>>,
    pub(super) error: Option<Error>,
    pub(super) age: Option<Duration>,
    pub(super) recovered: Option<Duration>,
}

impl Caller {
    /// Fits `key`, which has had its secrets hidden, into `scope`. `ledger` overrides the scope's, and `finish` has the last word on
    /// what the store is asked.
    pub(in crate::api) fn new(
        scope: &Scope,
        ledger: Option<Ledger>,
        (key, mut policy): (Key, Policy),
        label: ToolLabel,
        finish: impl FnOnce(&mut Begin),
    ) -> Result<Self, Error> {
        let ledger = ledger.or_else(|| scope.ledger.clone()).map_or_else(Ledger::global, Ok);
        let is_ours = |other: &Ledger| ledger.as_ref().is_ok_and(|ledger| ledger.is(other));
        let step = scope.step.clone();
        let parent = scope.parent().filter(|parent| is_ours(&parent.0.ledger)).cloned();
        policy.reports_delivery |= parent.is_none() && step.as_ref().is_some_and(Step::is_relayed);
        let call_id = scope.call_id.as_deref().map(|id| check_name("call id", id)).transpose()?;
        let again =
            scope.again.as_deref().filter(|_| matches!(key.form, Form::Business | Form::Once(_)));
        let again = again.map(|label| check_name("label of `again`", label)).transpose()?;
        if parent.as_ref().is_some_and(Current::has_ended) {
            return Err(left_behind(&key.tool));
        }

        policy.undoes.iter().try_for_each(|undone| check_undoes(&key, undone))?;
        let (recipe, mut seat, stage) = match (key.standalone(), &key.form) {
            (Some(recipe), form) => {
                let own_step =
                    step.as_ref().filter(|it| is_ours(it.ledger()) && !it.turn().0.is_made_up);
                let stage = parent.as_ref().map(Current::body).or(own_step).map(Step::stage);
                let stage = stage.filter(|_| *form == Form::Business);
                (
                    recipe,
                    stage.and_then(|it| it.seat(&key, call_id, again, ["", ""])),
                    stage.cloned(),
                )
            }
            (None, Form::Part) => (part_of(parent.as_ref(), &key)?, None, None),
            (None, form) => {
                let own_step = step.as_ref().filter(|step| is_ours(step.ledger()));
                let numbering = parent.as_ref().map(Current::body).or(own_step);
                let within = if *form == Form::Step { numbering } else { own_step };
                let seated = numbering.zip(within).and_then(|(numbering, within)| {
                    let within = [within.turn().conversation(), within.turn().id()];
                    let within = parent.as_ref().and_then(Current::first_turn).unwrap_or(within);
                    Some((numbering.stage().seat(&key, call_id, again, within)?, numbering.stage()))
                });
                let (seat, stage) = seated.ok_or_else(|| no_turn(&key.tool, step.is_some()))?;
                (seat.recipe.clone(), Some(seat), Some(Arc::clone(stage)))
            }
        };
        let ledger = ledger?;
        let engine = ledger.engine();
        let options = &engine.options;
        options.check_policy(&policy)?;
        engine.start();

        let origin = origin(engine, scope, &recipe);
        let Key { mut tool, respellings, payload, business_value, keyed_with, .. } = key;
        scope.current.iter().for_each(|tool| tool.learn(&payload.secrets));
        if let Some(parent) = parent.as_ref().filter(|_| matches!(recipe, Recipe::Part { .. })) {
            tool = clip(&format!("{}/{tool}", parent.0.record.tool), 2 * MAX_NAME_BYTES);
        }
        let (wait, timeout) =
            (policy.wait.unwrap_or(options.wait), policy.timeout.unwrap_or(options.timeout));
        let mut begin = Begin {
            token: Token::random(),
            tool,
            recipe,
            again: again.map(str::to_owned),
            arguments: Stored {
                keys: payload.keys,
                ignored: payload.ignored,
                secret: payload.secret,
                secrets_hash: payload.secrets_hash,
                business_value: business_value.map(Json::from_text).transpose()?,
                ..Stored::plain(Json::from_text(payload.shown)?, payload.fingerprint)
            },
            parent: parent.as_ref().and_then(Current::as_parent),
            lease: options.lease,
            settle: policy.settle.unwrap_or(options.settle_time()),
            retention: options.retention,
            window: options.retry_window,
            respellings: if policy.undoes.is_some() { respellings } else { Vec::new() },
            policy,
            sight: None,
            compensates: None,
            is_compensable: false,
            keyed_with,
            is_provisional: false,
            awaited: None,
            answer: None,
            verifies_rivals: true,
        };
        finish(&mut begin);
        let key = begin.key(&ledger.namespace);
        if let (Some(seat), Some(stage), Some(root)) =
            (&mut seat, &stage, begin.undone_key(&ledger.namespace))
        {
            stage.with(|step| step.aim(seat, root));
        }
        let span = tracing::info_span!(
            target: "idem",
            "idem.call",
            tool = begin.tool,
            key = display(key),
            conversation = origin.conversation,
            turn = origin.turn,
            otel.name = format_args!("execute_tool {}", begin.tool),
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = begin.tool,
            gen_ai.tool.call.id = origin.call_id,
            gen_ai.conversation.id = origin.conversation,
            outcome = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        );
        let call = protocol::Call::new(key, begin.clone(), seat, wait);
        let mut driver = Driver::new(engine, &ledger.namespace, origin, call);
        (driver.stage, driver.timeout) = (stage, timeout);
        Ok(Self {
            ledger,
            driver,
            begin,
            step,
            parent,
            outer: scope.current.clone(),
            collector: scope.collector.clone(),
            secrets: payload.secrets,
            span,
            label,
            has_receipt: false,
            has_reserved_part: false,
        })
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.ledger.engine()
    }

    /// Marks a part as having succeeded in this run of its parent, and fails if it already had.
    pub(super) fn finish_part(&self) -> Result<(), Error> {
        match (&self.begin.recipe, &self.parent) {
            (Recipe::Part { label, .. }, Some(parent))
                if !self.has_reserved_part
                    && !parent.0.finished_parts.lock().insert(label.clone()) =>
            {
                Err(repeated_part(&self.begin.tool))
            }
            _ => Ok(()),
        }
    }

    /// Marks it before its success is written, or another part with this label could replay that as
    /// its own. A call that is then cancelled gives the label back, for its retry.
    pub(super) fn reserve_part(&mut self) {
        self.has_reserved_part = self.finish_part().is_ok();
    }

    /// Whether a part that ends so would end so on every retry of its parent, and keep it from unwinding.
    fn needs_a_person(&self, outcome: Outcome, record: &Record, error: Option<&Error>) -> bool {
        match (outcome, record.state()) {
            (Outcome::ResultUnavailable, _) => true,
            (Outcome::Unknown, _) => !error.is_some_and(Error::is_retryable),
            (Outcome::Errored, State::Unknown) => !self.begin.policy.can_recover(),
            (_, State::Failed) => self.begin.compensates.is_some(),
            _ => false,
        }
    }

    /// Leaves the call's receipt everywhere that it is expected.
    pub(super) fn end(&mut self, outcome: Outcome, details: Details) -> Receipt {
        let (Details { record, error, age, recovered }, key) = (details, self.driver.call.key());
        self.has_receipt = true;
        if let Some(parent) = &self.parent {
            *parent.0.refused_part.lock() =
                record.clone().filter(|_| matches!(outcome, Outcome::Rejected | Outcome::Failed));
            if let Some(record) = &record
                && self.needs_a_person(outcome, record, error.as_ref())
            {
                parent.0.stuck_part.get_or_init(|| Arc::clone(record));
            }
            if outcome == Outcome::Ran
                || record.as_ref().is_some_and(|it| !it.state().is_unresolved())
            {
                parent.0.open_parts.lock().remove(&key);
            }
            if let Recipe::Part { label, .. } = &self.begin.recipe
                && self.has_reserved_part
                && !matches!(outcome, Outcome::Ran | Outcome::Replayed)
            {
                parent.0.finished_parts.lock().remove(label);
            }
        }
        let receipt = Receipt {
            tool: self.begin.tool.clone(),
            key,
            outcome,
            origin: Arc::clone(&self.driver.origin),
            parent: self.begin.parent.map(|parent| parent.key),
            record,
            error,
            can_recover: self.begin.policy.can_recover(),
            age,
            recovered,
            elapsed: self.driver.elapsed(),
        };
        self.label.count(outcome, receipt.elapsed);
        self.span.record("outcome", outcome.as_str());
        if !matches!(outcome, Outcome::Ran | Outcome::Replayed) {
            self.span.record("error.type", outcome.as_str()).record("otel.status_code", "error");
        }
        if outcome.is_suppressed() {
            let (tool, key, outcome) = (&receipt.tool, display(key), outcome.as_str());
            tracing::info!(target: "idem", parent: &self.span, tool, key, outcome, "duplicate suppressed");
        }
        self.engine().observe(|observer| observer.receipt(&receipt));
        self.collector.iter().for_each(|collector| collector.keep(&receipt));
        self.step.iter().for_each(|step| step.keep(receipt.clone()));
        receipt
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if !self.has_receipt {
            self.end(Outcome::Dropped, Details::default());
        }
    }
}

fn check_undoes(key: &Key, undone: &str) -> Result<(), Invalid> {
    let fix = match check_name("tool that is undone", undone)? {
        _ if key.form != Form::Business => {
            "it has no business key; give it the key of the tool that it undoes"
        }
        undone if undone == key.tool => "it names itself; name the tool whose effect it takes back",
        _ => return Ok(()),
    };
    Err(Invalid::new(format!(
        "`{}` declares `undoes`, and did not run, because {fix}",
        excerpt(&key.tool, 80)
    )))
}

pub(super) fn left_behind(tool: &str) -> Error {
    Error::Invalid(Invalid::new(format!(
        "`{}` did not run, because the run of the tool that started it has ended; \
         wait for each part before the tool returns",
        excerpt(tool, 80)
    )))
}

fn origin(engine: &Engine, scope: &Scope, recipe: &Recipe) -> Arc<Origin> {
    let mut origin = match (scope.parent(), &scope.step) {
        (Some(parent), _) => Arc::clone(&parent.0.origin),
        (None, Some(step)) => Arc::new(Origin {
            conversation: Some(step.turn().conversation().to_owned()),
            turn: Some(step.turn().id().to_owned()),
            lane: step.turn().lane_path().map(str::to_owned),
            attempt: Some(step.turn().name().to_owned()),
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
        (origin.conversation, origin.turn, origin.lane) =
            (Some(conversation.to_string()), None, None);
    }
    origin
}

fn part_of(parent: Option<&Current>, key: &Key) -> Result<Recipe, Error> {
    let label = key.label.as_ref().unwrap_or(&key.tool);
    let parent = parent.ok_or_else(|| outside_a_tool("idem::part"))?;
    if parent.0.finished_parts.lock().contains(label) {
        return Err(repeated_part(&key.tool));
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
