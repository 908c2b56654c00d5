//! `idem rekey`

use std::time::{Duration, Instant};

use serde_json::json;

use crate::exit::Result;
use crate::location::{Access, Location};
use crate::output::{Output, tell, words};

#[derive(clap::Args)]
#[command(after_help = "It reads IDEM_ENCRYPTION_KEY: one key, or `new,old` to change it.")]
pub struct Rekey {}

impl Rekey {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let mut reported = Instant::now();
        let progress = |so_far| {
            if reported.elapsed() >= Duration::from_secs(1) {
                tell(&format!("{} so far", words::count(so_far, "record")));
                reported = Instant::now();
            }
        };
        let rewritten = location.open(Access::Write)?.rekey(progress).await?;
        let namespace = location.namespace();
        if out.wants_json() {
            return out.json(&json!({ "namespace": namespace, "rewritten": rewritten }));
        }
        out.line(format!(
            "Encrypted {} of the namespace `{namespace}` under the first key. Each other namespace needs its own run.",
            words::count(rewritten, "record"),
        ))
    }
}
