//! A call's arguments: as its key compares them, and as its server is sent them.

use idem_core::adapter::{Roles, check_json};
use idem_core::{Current, Invalid};
use serde_json::value::RawValue;

use super::PASS;
use crate::config::Contract;
use crate::schema::Schema;
use crate::tree::{Tree, path_of};

/// What an argument is called, less its case and its dashes, if a model makes up a new one each time.
const IDEMPOTENCY_KEYS: [&str; 4] =
    ["idempotencykey", "xidempotencykey", "idempotencytoken", "idempotencyid"];
/// As long as a provider key, and of the same form.
const SAMPLE_KEY: &str = "00000000-0000-4000-8000-000000000000";

pub(super) struct Arguments {
    sent: Tree,
    is_respelt: bool,
    compared: Tree,
    /// What release 0.1 made the key of, if that is anything else.
    pub(super) as_written: Option<Box<RawValue>>,
    pub(super) pass: Option<String>,
    pub(super) roles: Roles,
    /// The idempotency key that is filled in where it is missing.
    fillable: Option<String>,
}

pub(super) fn is_idempotency_key(name: &str) -> bool {
    IDEMPOTENCY_KEYS.contains(&name.replace(['_', '-'], "").to_lowercase().as_str())
}

impl Arguments {
    pub(super) fn read(contract: &Contract, json: Option<&RawValue>) -> Result<Self, Invalid> {
        let json = json.filter(|json| json.get() != "null");
        json.map(check_json).transpose()?;
        let mut sent = json.map_or(Tree::Object(Default::default()), Tree::of);
        let (mut roles, top) = (contract.roles(), contract.schema().map(Schema::top));
        let pass = (!contract.has_own_passes()).then(|| sent.take(&path_of(PASS))).flatten();
        let written = sent.clone();
        let is_respelt = top.as_ref().is_some_and(|top| top.respell(&mut sent));
        let mut compared = sent.clone();
        let has_nulls = top.as_ref().is_some_and(|top| top.drop_nulls(&mut compared));

        let listed = top.iter().flat_map(|top| top.fields()).map(str::to_owned);
        let mut made_up: Vec<_> = listed.collect();
        if let Tree::Object(members) = &sent {
            made_up.extend(members.keys().cloned());
        }
        let has_role =
            |name| [&roles.key, &roles.ignore, &roles.secret].iter().any(|it| it.contains(name));
        let made_up = made_up
            .iter()
            .filter(|name| (is_idempotency_key(name) || *name == PASS) && !has_role(*name));
        let made_up: Vec<_> = made_up.cloned().collect();
        let takes_a_key = |name: &&String| {
            let Some(top) = top.as_ref().filter(|top| top.fields().contains(name.as_str())) else {
                return false;
            };
            let is_too_short = |most: u64| most < SAMPLE_KEY.len() as u64;
            let field = top.field(name);
            let fits = !field.keyword("maxLength").filter_map(|it| it.as_u64()).any(is_too_short);
            *name != PASS && field.allows("string") && fits
        };
        let fillable = made_up.iter().find(takes_a_key).cloned();
        let differs =
            is_respelt || has_nulls || made_up.iter().any(|name| sent.get(name).is_some());
        roles.ignore.extend(made_up);

        let pointers = pointers(&roles);
        lift(&mut compared, &pointers);
        pointers
            .iter()
            .map(|it| path_of(it))
            .for_each(|path| compared.prune(&path[..path.len() - 1]));
        Ok(Self {
            is_respelt: is_respelt || pass.is_some(),
            as_written: (differs && pointers.is_empty()).then(|| written.raw()),
            pass: pass.and_then(|pass| pass.as_string()),
            sent,
            compared,
            roles,
            fillable,
        })
    }

    /// What a pointer gives a role is a member of its own here, named by that pointer.
    pub(super) fn compared(&self) -> Box<RawValue> {
        self.compared.raw()
    }

    /// The idempotency key that the model has made up, if a provider key could take its place.
    pub(super) fn given_key(&self) -> Option<String> {
        self.sent.get(self.fillable.as_ref()?)?.as_string()
    }

    pub(super) fn drop_given_key(&mut self) {
        for arguments in [&mut self.sent, &mut self.compared] {
            arguments.take(self.fillable.as_slice());
        }
    }

    /// Refuses arguments that the tool's schema does.
    pub(super) fn check(&self, contract: &Contract) -> Result<(), Invalid> {
        let mut sent = self.sent.clone();
        self.fill(&mut sent, || SAMPLE_KEY.to_owned());
        contract.schema().and_then(|schema| schema.faults(&sent.raw())).map_or(Ok(()), |faults| {
            Err(Invalid::new(format!(
                "its arguments do not fit the tool's schema ({faults}); correct them"
            )))
        })
    }

    /// What to send for the run `current`, unless that is what the client wrote.
    pub(super) fn to_send(&self, current: &Current) -> Option<Box<RawValue>> {
        let first =
            if current.has_fixed_arguments() { current.ignored_arguments() } else { Vec::new() };
        if first.is_empty() && !self.is_respelt && self.fillable.is_none() {
            return None;
        }
        let (mut sent, pointers) = (self.sent.clone(), pointers(&self.roles));
        lift(&mut sent, &pointers);
        for (name, value) in first.iter().filter(|(name, _)| name != PASS) {
            let name = std::slice::from_ref(name);
            match value.as_ref().and_then(|json| serde_json::from_str(json.as_str()).ok()) {
                Some(json) => sent.put(name, Tree::of(json)),
                None => drop(sent.take(name)),
            }
        }
        for pointer in pointers.iter().rev() {
            let value = sent.take(std::slice::from_ref(pointer));
            value.into_iter().for_each(|value| sent.put(&path_of(pointer), value));
        }
        self.fill(&mut sent, || current.provider_key());
        Some(sent.raw())
    }

    fn fill(&self, arguments: &mut Tree, key: impl FnOnce() -> String) {
        let is_blank =
            |it: &Tree| it.is_null() || it.as_string().is_some_and(|it| it.trim().is_empty());
        if let Some(name) =
            self.fillable.as_ref().filter(|name| arguments.get(name).is_none_or(is_blank))
        {
            arguments.put(std::slice::from_ref(name), Tree::text(&key()));
        }
    }
}

/// The fields that are pointers, with the inner ones first.
fn pointers(Roles { key, ignore, secret }: &Roles) -> Vec<String> {
    let all = [key, ignore, secret].into_iter().flatten().filter(|field| field.starts_with('/'));
    std::collections::BTreeSet::from_iter(all.cloned()).into_iter().rev().collect()
}

fn lift(arguments: &mut Tree, pointers: &[String]) {
    for pointer in pointers {
        let value = arguments.take(&path_of(pointer));
        value.into_iter().for_each(|value| arguments.put(std::slice::from_ref(pointer), value));
    }
}
