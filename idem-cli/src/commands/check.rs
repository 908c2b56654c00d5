//! `idem check`

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use idem_mcp::Config;
use idem_mcp::config::{ListedTool, starter};
use idem_mcp::proxy::survey;
use serde_json::json;

use super::upstream::{ServerOptions, order_to_stop, warn_on_standard_error};
use crate::exit::{Exit, Result};
use crate::output::{Cell, Output};
use crate::parse;

#[derive(clap::Args)]
pub struct Check {
    /// Write a starting idem.toml, at --config if given; one that exists is never overwritten
    #[arg(long)]
    init: bool,

    /// How long the server gets for each reply
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, default_value = "1m")]
    timeout: Duration,

    #[command(flatten)]
    server: ServerOptions,
}

impl Check {
    pub async fn run(self, out: &mut Output) -> Result {
        warn_on_standard_error();
        if !self.init {
            let config = self.server.config()?;
            return report(&config, &self.tools().await?, out);
        }
        let tools = self.tools().await?;
        let path = self.server.config.as_deref().unwrap_or(Path::new("idem.toml"));
        let shown = path.display();
        let written =
            File::create_new(path).and_then(|mut file| file.write_all(starter(&tools).as_bytes()));
        written.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Exit::Refused.because(format!("{shown} exists; name a new file with `--config`"))
            }
            _ => Exit::Broken.because(format!("{shown} could not be written: {error}")),
        })?;
        report(&Config::load(path)?, &tools, out)?;
        out.note(&format!("Wrote {shown}; pass it to `idem mcp` with `--config`."))
    }

    async fn tools(&self) -> Result<Vec<ListedTool>> {
        let entries = survey(&self.server.upstream(), self.timeout, order_to_stop()?).await?;
        serde_json::from_value(entries.into()).map_err(|error| {
            Exit::Broken.because(format!("the server lists a malformed tool: {error}"))
        })
    }
}

fn report(config: &Config, tools: &[ListedTool], out: &mut Output) -> Result {
    let (mut contracts, mut problems) = (Vec::new(), Vec::new());
    for tool in tools {
        let name = tool.name();
        match config.contract(tool) {
            Ok(contract) => {
                if contract.is_write() && !config.has_entry(name) {
                    problems.push(format!("`{name}` is a write with no entry; add one"));
                }
                problems
                    .extend(config.check_lookup(&contract, tools).err().map(|it| it.to_string()));
                contracts.push(contract);
            }
            Err(mistake) => problems.push(mistake.to_string()),
        }
    }
    let strays = config.tools().filter(|name| tools.iter().all(|tool| tool.name() != *name));
    problems.extend(
        strays.map(|name| format!("`{name}` has an entry and no tool; rename or remove it")),
    );

    let printed = if out.wants_json() {
        let tools = contracts.iter().map(|contract| {
            let (name, is_write) = (contract.tool(), contract.is_write());
            json!({ "name": name, "write": is_write, "contract": contract.to_string() })
        });
        out.json(&json!({ "tools": tools.collect::<Vec<_>>(), "problems": problems }))
    } else {
        let mut rows = vec![Cell::headings(&["TOOL", "CONTRACT"])];
        rows.extend(contracts.iter().map(|it| vec![it.tool().into(), it.to_string().into()]));
        out.table(&rows)
    };
    // A closed pipe is a success, and must not hide a failed check.
    if problems.is_empty() {
        return printed;
    }
    let summary = "the config does not match the server's tools (`--init` writes a starting one):";
    Err(Exit::Threshold.because(summary).with(problems))
}
