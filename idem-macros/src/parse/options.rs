//! The options in `#[idempotent(..)]`.

use std::time::Duration;

use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, ExprPath, Ident, Lit, LitStr, Path, Result};

use super::{Entry, Given, check_not_blank, entries};

const OPTIONS: &str = "name, classify, classify_ok, verify, settle, provider_dedupes, \
    safe_to_repeat, resumable, on_unknown, replan, once, wait, timeout, undoes, approval, before, \
                       replay_errors, map_err and crate";

/// Each spelling of a value, with the variant of idem's enum that it stands for.
type Choices = [(&'static str, &'static str)];

const ON_UNKNOWN: &Choices = &[("refuse", "Refuse"), ("ask_model", "AskModel")];
const REPLAN: &Choices = &[("hold", "Hold"), ("block", "Block"), ("run", "Run")];
const ONCE: &Choices = &[("turn", "Turn"), ("conversation", "Conversation")];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<Given<Expr>>,
    pub(crate) classify: Option<Given<ExprPath>>,
    pub(crate) classify_ok: Option<Given<ExprPath>>,
    pub(crate) verify: Option<Given<ExprPath>>,
    pub(crate) undoes: Option<Given<Expr>>,
    /// With its predicate, unless every call needs one.
    pub(crate) approval: Option<Given<Option<ExprPath>>>,
    pub(crate) before: Option<Given<ExprPath>>,
    pub(crate) replay_errors: Option<Given<()>>,
    pub(crate) map_err: Option<Given<ExprPath>>,
    pub(crate) settle: Option<Given<Duration>>,
    pub(crate) provider_dedupes: Option<Given<Duration>>,
    pub(crate) wait: Option<Given<Duration>>,
    pub(crate) timeout: Option<Given<Duration>>,
    pub(crate) safe_to_repeat: Option<Given<()>>,
    pub(crate) resumable: Option<Given<()>>,
    pub(crate) on_unknown: Option<Given<Ident>>,
    pub(crate) replan: Option<Given<Ident>>,
    pub(crate) once: Option<Given<Ident>>,
    pub(crate) krate: Option<Given<Path>>,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        entries(input, |entry| options.read(&entry))?;
        Ok(options)
    }
}

impl Options {
    fn read(&mut self, entry: &Entry) -> Result<()> {
        let function = || entry.value("path::to::function");
        match entry.word.to_string().as_str() {
            "name" => entry.set(&mut self.name, name(entry)?),
            "classify" => entry.set(&mut self.classify, function()?),
            "classify_ok" => entry.set(&mut self.classify_ok, function()?),
            "verify" => entry.set(&mut self.verify, function()?),
            "undoes" => entry.set(&mut self.undoes, name(entry)?),
            "approval" if entry.is_over() => entry.set(&mut self.approval, None),
            "approval" => entry.set(&mut self.approval, Some(function()?)),
            "before" => entry.set(&mut self.before, function()?),
            "replay_errors" => entry.set(&mut self.replay_errors, entry.flag()?),
            "map_err" => entry.set(&mut self.map_err, function()?),
            "settle" => entry.set(&mut self.settle, duration(entry)?),
            "provider_dedupes" => entry.set(&mut self.provider_dedupes, duration(entry)?),
            "wait" => entry.set(&mut self.wait, duration(entry)?),
            "timeout" => entry.set(&mut self.timeout, duration(entry)?),
            "safe_to_repeat" => entry.set(&mut self.safe_to_repeat, entry.flag()?),
            "resumable" => entry.set(&mut self.resumable, entry.flag()?),
            "on_unknown" => entry.set(&mut self.on_unknown, variant(entry, ON_UNKNOWN)?),
            "replan" => entry.set(&mut self.replan, variant(entry, REPLAN)?),
            "once" => entry.set(&mut self.once, variant(entry, ONCE)?),
            "crate" => entry.set(&mut self.krate, entry.value("path::to::idem")?),
            role @ ("key" | "ignore" | "skip" | "secret" | "flatten" | "default") => Err(entry
                .error(format!("`{role}` is a role; write `#[idem({role})]` on the parameter"))),
            other => {
                Err(entry.error(format!("unknown option `{other}`; the options are {OPTIONS}")))
            }
        }
    }
}

fn name(entry: &Entry) -> Result<Expr> {
    let mut name = entry.value("\"refund\"")?;
    while let Expr::Group(group) = name {
        name = *group.expr;
    }
    match &name {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => check_not_blank(text)?,
        Expr::Path(_) | Expr::Macro(_) => {}
        _ => {
            let fix =
                format!("expected a string or a constant, as in `{} = \"refund\"`", entry.word);
            return Err(Error::new_spanned(name, fix));
        }
    }
    Ok(name)
}

fn duration(entry: &Entry) -> Result<Duration> {
    let text: LitStr = entry.value("\"30s\"")?;
    humantime::parse_duration(&text.value()).map_err(|_| {
        let fix = r#"this is not a duration; write one such as "500ms", "30s", "1h 30m" or "30d""#;
        Error::new(text.span(), fix)
    })
}

fn variant(entry: &Entry, choices: &Choices) -> Result<Ident> {
    let spellings: Vec<_> = choices.iter().map(|(spelling, _)| format!("{spelling:?}")).collect();
    let example = spellings.join(" | ");
    let text: LitStr = entry.value(&example)?;
    let chosen = choices.iter().find(|(spelling, _)| text.value() == *spelling);
    let (_, variant) = chosen.ok_or_else(|| entry.expected(text.span(), &example))?;
    Ok(Ident::new(variant, text.span()))
}
