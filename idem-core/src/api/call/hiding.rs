//! Takes the secrets out of a call's key before the call is made.

use std::sync::Arc;

use super::current::Current;
use crate::api::{Ledger, Scope};
use crate::base::Recipe;
use crate::machine::{Find, Op};
use crate::model::{Error, Form, Hidden, Key, Once, Origin};

/// `key` as its ledger records it. The step's other calls wait for it, and it for those that were announced.
pub(super) async fn hide_in(
    scope: &Scope,
    ledger: Option<&Ledger>,
    key: Key,
    undoes: Option<&str>,
) -> Result<Key, Error> {
    let step = scope.parent().map(Current::body).or(scope.step.as_ref());
    let needs_salt = key.needs_salt(scope.current.as_ref().map(Current::secrets));
    if !needs_salt && step.is_none_or(|step| !step.has_announced()) {
        return Ok(key);
    }
    let _expected = step.map(|step| step.stage().expect());
    if let Some(step) = step {
        Box::pin(step.seat_announced(scope)).await?;
    }
    let ledger = ledger.or(scope.ledger.as_ref()).cloned().map_or_else(Ledger::global, Ok)?;
    Box::pin(ledger.hide(scope, key, undoes)).await
}

impl Ledger {
    /// `key` with placeholders and keyed hashes. A call that is on record under its former
    /// name keeps that, and so does one that `undoes` such a call.
    pub(in crate::api) async fn hide(
        &self,
        scope: &Scope,
        key: Key,
        undoes: Option<&str>,
    ) -> Result<Key, Error> {
        let outer = scope.current.as_ref().map(Current::secrets);
        if !key.needs_salt(outer) {
            return Ok(key);
        }
        let mut secrets = key.payload.secrets.clone();
        secrets.salt = Some(self.engine().salt(&self.namespace).await?);
        outer.inspect(|outer| secrets.extend(outer));
        let Hidden { key, former } = key.hidden(secrets)?;
        let Some(former) = former else { return Ok(key) };
        let undone = undoes.filter(|_| key.identity != former.identity);
        let mut is_found = false;
        for tool in [&*former.tool].into_iter().chain(undone) {
            is_found = is_found || self.has_on_record(scope, &key, (tool, &former)).await?;
        }
        Ok(if is_found { former } else { key })
    }

    /// Whether a call of `tool` in `scope` would meet a record under `former`, which `key` has replaced.
    pub(in crate::api) async fn has_on_record(
        &self,
        scope: &Scope,
        key: &Key,
        (tool, former): (&str, &Key),
    ) -> Result<bool, Error> {
        let Some(recipe) = first_recipe(scope, former) else { return Ok(false) };
        let turn = scope.step.as_ref().map(|step| step.turn());
        let origin = Origin {
            conversation: turn.map(|turn| turn.conversation().to_owned()),
            lane: turn.and_then(|turn| turn.lane_path()).map(str::to_owned),
            ..Origin::default()
        };
        let find = Find {
            tool: tool.to_owned(),
            again: scope.again.clone().filter(|_| recipe.kind().is_business()),
            recipe,
            arguments: former.payload.fingerprint,
            is_same_key: key == former,
        };
        let command = self.command(&Arc::new(origin), Op::Find(Arc::new(find)));
        Ok(self.engine().change(command).await?.is_some())
    }
}

/// That of the first call with `key` in `scope`.
fn first_recipe(scope: &Scope, key: &Key) -> Option<Recipe> {
    let (parent, arguments) = (scope.parent(), key.identity);
    let within = || {
        let turn = scope.step.as_ref()?.turn();
        Some(
            parent
                .and_then(Current::first_turn)
                .unwrap_or([turn.conversation(), turn.id()])
                .map(str::to_owned),
        )
    };
    match (&key.form, parent.map(Current::key)) {
        (Form::Part, parent) => Some(Recipe::Part { parent: parent?, label: key.label.clone()? }),
        (Form::Step, Some(parent)) => Some(Recipe::Nested { parent, occurrence: 0, arguments }),
        (Form::Step, None) => within().map(|[conversation, turn]| {
            let lane =
                scope.step.as_ref().and_then(|step| step.turn().lane_path()).map(str::to_owned);
            Recipe::Step { conversation, turn, lane, occurrence: 0, arguments }
        }),
        (Form::Once(Once::Turn), _) => within().map(|[conversation, turn]| Recipe::OnceInTurn {
            conversation,
            turn,
            arguments,
        }),
        (Form::Once(Once::Conversation), _) => {
            within().map(|[conversation, _]| Recipe::OnceInConversation { conversation, arguments })
        }
        (Form::Business | Form::Numbered { .. }, _) => key.standalone(),
    }
}
