//! `idem backup`

use std::path::PathBuf;

use serde_json::json;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Backup {
    /// The new file; one that exists is never overwritten
    #[arg(value_name = "PATH")]
    to: PathBuf,
}

impl Backup {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let path = self.to.to_string_lossy();
        if path.contains("://") {
            return Err(Exit::Usage.because("a backup is a local file; pass a path, not a URL"));
        }
        location.sqlite(Access::Read)?.backup(&self.to)?;
        if out.wants_json() {
            return out.json(&json!({ "path": path }));
        }
        out.line(format!("Copied the ledger, with every namespace, to {path}."))
    }
}
