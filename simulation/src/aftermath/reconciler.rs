//! A worker that asks the provider about calls in doubt, and is restarted when it dies.

use std::sync::Arc;

use idem::Ledger;

use super::errand::{Errand, PARTS, verify};
use super::host::toolbox;
use super::plot::{Act, Topic};
use super::stage::Stage;
use crate::host::Host;

pub async fn reconcile(stage: &Arc<Stage>) {
    if !stage.plot.reconciles {
        return;
    }
    loop {
        let passes = stage.in_process(async |ledger, _| {
            register(stage, &ledger);
            loop {
                stage.world.pause(1000..60_000).await;
                if ledger.reconcile().await.is_ok_and(|pass| pass.settled > 0) {
                    stage.world.count("reconciled");
                }
            }
        });
        passes.await;
    }
}

fn register(stage: &Arc<Stage>, ledger: &Ledger) {
    let plot = &stage.plot;
    let tools: Vec<String> = match plot.topic {
        Topic::Checkouts => {
            PARTS.iter().map(|(_, label)| format!("{}/{label}", plot.tool(Act::Ship))).collect()
        }
        _ if plot.host == Host::Toolbox && plot.verifies => {
            let errand = Errand::of_nobody(stage);
            toolbox::toolbox(ledger, &errand, plot.release).reconciling().unwrap();
            return;
        }
        _ => plot.acts().into_iter().map(|act| plot.tool(act).to_owned()).collect(),
    };
    for tool in tools {
        let stage = Arc::clone(stage);
        ledger.verifier(tool, move |run| verify(Arc::clone(&stage), run.provider_key())).unwrap();
    }
}
