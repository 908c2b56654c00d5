//! What a tool declares, and the key of each of its calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use idem::{Arguments, Call, Current, Key, OnUnknown, Once, Replan, Role};
use idem_core::adapter::KeyShape;
use serde::Deserialize;

use crate::Ledger;
use crate::problem::{Problem, Result, Span, parse, raw};
use crate::undoing::{self, Unvouched};

/// JSON text by the name of its parameter.
pub(crate) type Members = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Declaration {
    /// For a part, its label.
    name: String,
    /// What tells its function from another. A part has none.
    site: Option<String>,
    key: BTreeSet<String>,
    ignore: BTreeSet<String>,
    secret: BTreeSet<String>,
    skip: BTreeSet<String>,
    rename: BTreeMap<String, String>,
    default: Members,
    once: Option<Within>,
    undoes: Option<String>,
    verify: bool,
    before: bool,
    settle: Option<Span>,
    provider_dedupes: Option<Span>,
    safe_to_repeat: bool,
    resumable: bool,
    on_unknown: Option<OnUnknown>,
    replan: Option<Replan>,
    wait: Option<Span>,
    timeout: Option<Span>,
    #[serde(skip)]
    key_shape: KeyShape,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Within {
    Turn,
    Conversation,
}

/// A guarded function, or a part.
#[derive(Clone)]
pub struct Tool(Arc<Declaration>);

impl Tool {
    /// Reads a declaration, and refuses one that contradicts itself.
    pub fn new(declaration: &str) -> Result<Self> {
        let mut it: Declaration = parse(declaration)?;
        let (has_key, spans) = (!it.key.is_empty(), [it.provider_dedupes, it.timeout]);
        let is_recorded = |name: &String| {
            it.key.contains(name) || it.ignore.contains(name) || it.secret.contains(name)
        };
        let contradictions = [
            (
                !it.key.is_disjoint(&it.ignore),
                "an argument is both a `key` and ignored; keep one of the two",
            ),
            (
                it.skip.iter().any(is_recorded),
                "an argument has `skip` and another role; keep one of the two",
            ),
            (
                has_key && (it.once.is_some() || it.replan.is_some()),
                "a tool with a `key` already runs once for that key; remove `once` and `replan`, or the `key`",
            ),
            (
                !has_key && it.undoes.is_some(),
                "`undoes` finds the other tool's call by its business key; name the same `key` here",
            ),
            (
                it.undoes.as_ref() == Some(&it.name),
                "it undoes itself; name the tool whose effect it takes back",
            ),
            (
                it.on_unknown.is_some() && (it.safe_to_repeat || it.resumable),
                "its call in doubt always runs again, so the model has nothing to decide; remove one of the options",
            ),
            (
                spans.iter().flatten().any(|span| span.0.is_zero()),
                "a window or a timeout is zero; lengthen it",
            ),
        ];
        if let Some((_, fix)) = contradictions.iter().find(|(is_found, _)| *is_found) {
            return Err(Problem::invalid(format!("`{}` is refused: {fix}", it.name)));
        }
        drop(Key::part(&it.name)?);
        for name in &it.key {
            let (stored, default) = (it.rename.get(name).unwrap_or(name), it.default.get(name));
            it.key_shape.add(stored, it.secret.contains(name), default.map(String::as_str));
        }
        if it.site.is_some() {
            undoing::declare(&it.name, it.key_shape.clone());
        }
        Ok(Self(Arc::new(it)))
    }

    /// Present if it undoes a tool that this process does not know to have the same key.
    pub(crate) fn unvouched(&self, members: &Members) -> Result<Option<Unvouched>> {
        let Some(undone) = &self.0.undoes else { return Ok(None) };
        let misfit = undoing::misfit(self.name(), &self.0.key_shape, undone);
        let unvouched = |misfit| Ok(Unvouched { undone: self.key_as(undone, members)?, misfit });
        misfit.map(unvouched).transpose()
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn is_part(&self) -> bool {
        self.0.site.is_none()
    }

    pub(crate) fn has_verify(&self) -> bool {
        self.0.verify
    }

    pub(crate) fn has_before(&self) -> bool {
        self.0.before
    }

    /// Takes its name on `ledger`, unless another function has it.
    pub(crate) fn take_name(&self, ledger: &Ledger) -> Result<()> {
        let Declaration { name, site: Some(site), .. } = &*self.0 else { return Ok(()) };
        if ledger.shared.sites.lock().entry(name.clone()).or_insert_with(|| site.clone()) == site {
            return Ok(());
        }
        let fix = format!(
            "two functions use the tool name `{name}` on this ledger, and each would replay the other's \
             results, so the second did not run; give one another `name`"
        );
        Err(Problem::of_kind("NameClash", fix))
    }

    pub(crate) fn key(&self, members: &Members) -> Result<Key> {
        if self.is_part() { Ok(Key::part(self.name())?) } else { self.key_as(self.name(), members) }
    }

    /// The key that the call would have if its tool were called `tool`.
    fn key_as(&self, tool: &str, members: &Members) -> Result<Key> {
        let it = &*self.0;
        let omitted = it.key.iter().filter(|name| !members.contains_key(*name)).map(|name| {
            let fix = || format!("the key argument `{name}` is missing, so nothing ran; pass it");
            it.default.get_key_value(name).ok_or_else(|| Problem::invalid(fix()))
        });
        let mut arguments = Arguments::new();
        for member in omitted.chain(members.iter().map(Ok)) {
            let (name, json) = member?;
            let role = match (it.key.contains(name), it.ignore.contains(name)) {
                (true, _) => Role::Key,
                (_, true) => Role::Ignore,
                _ => Role::Plain,
            };
            let (stored, value) = (it.rename.get(name).unwrap_or(name), raw(json)?);
            match it.secret.contains(name) {
                true => arguments.add_secret(stored, role, &value),
                false => arguments.add(stored, role, &value),
            };
            if let Some(default) = it.default.get(name) {
                arguments.default_to(stored, &raw(default)?);
            }
        }
        let key = Key::from_args(tool, arguments)?;
        Ok(match it.once {
            Some(Within::Turn) => key.once(Once::Turn)?,
            Some(Within::Conversation) => key.once(Once::Conversation)?,
            None => key,
        })
    }

    /// The key that another call of the same response will have. `own` are this call's arguments, and
    /// `asked` what the model wrote for this call and for the other.
    ///
    /// There is none if they differ in something that the function does not take as it is.
    pub(crate) fn key_of_sibling(&self, own: &Members, asked: [&Members; 2]) -> Option<Key> {
        let (mut members, [ours, theirs]) = (own.clone(), asked);
        let counts =
            |name: &&String| !self.0.ignore.contains(*name) && !self.0.skip.contains(*name);
        for name in ours.keys().chain(theirs.keys()).filter(counts) {
            match (ours.get(name), theirs.get(name)) {
                (ours, theirs) if ours == theirs => None,
                (Some(_), _) if !own.contains_key(name) => return None,
                (_, Some(theirs)) => members.insert(name.clone(), theirs.clone()),
                (_, None) => members.remove(name),
            };
        }
        self.key(&members).ok()
    }

    /// The arguments that the running call must take from its first run, by parameter.
    pub(crate) fn fixed_arguments(&self) -> BTreeMap<String, Option<String>> {
        let current = idem::current().ok().filter(Current::has_fixed_arguments);
        let parameter = |stored: String| {
            self.0
                .rename
                .iter()
                .find(|(_, it)| **it == stored)
                .map_or(stored, |(name, _)| name.clone())
        };
        let fixed = current.iter().flat_map(Current::ignored_arguments);
        let fixed =
            fixed.map(|(name, json)| (parameter(name), json.map(|it| it.as_str().to_owned())));
        fixed
            .filter(|(name, _)| self.0.ignore.contains(name) && !self.0.secret.contains(name))
            .collect()
    }

    /// `call` with every option that needs no function of the host's.
    pub(crate) fn configure<'a, T, E>(&self, call: Call<'a, T, E>) -> Call<'a, T, E> {
        let it = &*self.0;
        let span = |span: Option<Span>| span.into_iter().map(|Span(span)| span);
        let call = span(it.settle).fold(call, Call::settle);
        let call = span(it.provider_dedupes).fold(call, Call::provider_dedupes);
        let call = span(it.wait).fold(call, Call::wait);
        let call = span(it.timeout).fold(call, Call::timeout);
        let call = it.undoes.iter().fold(call, Call::undoes);
        let call = if it.safe_to_repeat { call.safe_to_repeat() } else { call };
        let call = if it.resumable { call.resumable() } else { call };
        call.on_unknown(it.on_unknown.unwrap_or_default()).replan(it.replan.unwrap_or_default())
    }
}
