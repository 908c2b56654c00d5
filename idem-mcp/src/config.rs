//! idem.toml, and the contract that it gives each tool. Only [`Config`] and its error are public API.

mod contract;
mod entry;
mod listed;
mod lookup;
mod starter;
mod undoing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use idem_core::text::{excerpt, quote};
use idem_core::{Error, Invalid};
use serde::Deserialize;
use toml::Spanned;

pub use contract::Contract;
use entry::{Entry, Repeats};
pub(crate) use entry::{Errors, Rejection};
pub use listed::ListedTool;
pub(crate) use lookup::{Lookup, PROVIDER_KEY, placeholders};
pub use starter::starter;

/// The contents of an idem.toml. The default has no entries, so each tool follows its hints.
///
/// ```
/// let config: idem_mcp::Config = r#"
///     [tools.refund]
///     key = "order"
///     ignore = ["reason"]
/// "#.parse()?;
///
/// let mistake = "[tools.refund]\nkeys = 'order'".parse::<idem_mcp::Config>().unwrap_err();
/// assert!(mistake.to_string().starts_with("idem.toml, line 2"));
/// # Ok::<(), idem_mcp::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    source: Source,
    server: Option<String>,
    repeats: Option<Repeats>,
    tools: BTreeMap<Spanned<String>, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    server: Option<Spanned<String>>,
    repeats: Option<Repeats>,
    #[serde(default)]
    tools: BTreeMap<Spanned<String>, Entry>,
}

impl Config {
    /// Reads the file at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let text = fs::read_to_string(path)
            .map_err(|source| ConfigError::Unreadable { path: path.to_owned(), source })?;
        Self::parse(path.display().to_string(), &text)
    }

    fn parse(name: String, text: &str) -> Result<Self, ConfigError> {
        let source = Source { name, text: text.trim_start_matches('\u{feff}').to_owned() };
        let File { server, repeats, tools } = toml::from_str(&source.text).map_err(|error| {
            source.mistake(error.span().map_or(0, |span| span.start), error.message())
        })?;
        if let Some(server) = server.as_ref().filter(|name| !is_server_name(name.get_ref())) {
            let fix = "`server` takes up to 64 letters, digits, dots, dashes and underscores";
            return Err(source.mistake(server.span().start, fix));
        }
        for (name, entry) in &tools {
            entry.check().map_err(|fix| source.mistake(name.span().start, fix))?;
        }
        for (name, entry) in &tools {
            undoing::check(name.get_ref(), entry, &tools)
                .map_err(|(offset, fix)| source.mistake(offset, fix))?;
        }
        Ok(Self { source, server: server.map(Spanned::into_inner), repeats, tools })
    }

    /// The name that `server = "…"` pins.
    pub(crate) fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// The tools that have an entry, in order of name.
    #[doc(hidden)]
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.tools.keys().map(|name| name.get_ref().as_str())
    }

    /// Whether there is a `[tools.NAME]` for `tool`.
    #[doc(hidden)]
    pub fn has_entry(&self, tool: &str) -> bool {
        self.tools.contains_key(tool)
    }

    /// The contract of a tool that the server lists. Fails if its entry gives a role to a field
    /// that its `inputSchema` lacks.
    #[doc(hidden)]
    pub fn contract(&self, tool: &ListedTool) -> Result<Contract, ConfigError> {
        for fields in self.tools.get(tool.name()).into_iter().flat_map(Entry::fields) {
            for field in &fields.get_ref().0 {
                tool.check_field(field)
                    .map_err(|fix| self.source.mistake(fields.span().start, fix))?;
            }
        }
        let contract = Contract::new(tool.name(), Some(tool), self);
        let quoted = contract.lookup().into_iter().flat_map(Lookup::fields);
        for field in quoted.filter(|field| field != PROVIDER_KEY) {
            tool.check_field(&field)
                .map_err(|fix| self.mistake_in(tool.name(), format!("in `verify`, {fix}")))?;
        }
        Ok(contract)
    }

    /// Fails if the tool that `contract` verifies with is not a read among `tools`.
    #[doc(hidden)]
    pub fn check_lookup(
        &self,
        contract: &Contract,
        tools: &[ListedTool],
    ) -> Result<(), ConfigError> {
        let Some(Lookup { tool: name, .. }) = contract.lookup() else { return Ok(()) };
        let fault = match tools.iter().find(|tool| tool.name() == name) {
            Some(tool) if !Contract::new(name, Some(tool), self).is_write() => return Ok(()),
            Some(_) => "a write; if it changes nothing, give it `kind = \"read\"`",
            None => "not one of the server's tools; correct the name",
        };
        Err(self.mistake_in(
            contract.tool(),
            format!("`verify` names {}, which is {fault}", quote(name, 80)),
        ))
    }

    /// The contract of a tool that the server does not list: a write, unless its entry says not.
    #[doc(hidden)]
    pub fn unlisted(&self, tool: &str) -> Contract {
        Contract::new(tool, None, self)
    }

    /// An error at the head of `tool`'s entry.
    pub(crate) fn mistake_in(&self, tool: &str, problem: impl fmt::Display) -> ConfigError {
        let offset = self.tools.get_key_value(tool).map_or(0, |(name, _)| name.span().start);
        self.source.mistake(offset, problem)
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse("idem.toml".to_owned(), text)
    }
}

pub(crate) fn is_server_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

/// Kept so that a mistake which only the server's tools reveal can name its line too.
#[derive(Clone, Debug, Default)]
struct Source {
    name: String,
    text: String,
}

impl Source {
    fn mistake(&self, offset: usize, problem: impl fmt::Display) -> ConfigError {
        let above = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        ConfigError::Mistake {
            file: self.name.clone(),
            line: above + 1,
            text: excerpt(self.text.lines().nth(above).unwrap_or_default().trim(), 160),
            problem: problem.to_string().replace(char::is_control, " "),
        }
    }
}

/// Why an idem.toml cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The file is missing, closed to this user, or not UTF-8.
    #[error("{} cannot be read; check the path, and that the file is UTF-8 text", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The path as it was given.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Something in the file is wrong.
    #[error("{file}, line {line} ({text}): {problem}")]
    #[non_exhaustive]
    Mistake {
        /// The file's name.
        file: String,
        /// Counted from 1.
        line: usize,
        /// The start of that line.
        text: String,
        /// What is wrong, and what would be right.
        problem: String,
    },
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Invalid::caused_by("the config is refused", error).into()
    }
}
