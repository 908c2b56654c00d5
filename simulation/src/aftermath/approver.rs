//! A person who approves or denies what they read a while ago.

use idem::{Event, Record, State};

use super::model::Wording;
use super::stage::Stage;

pub struct Approval {
    /// The arguments as the person read them.
    pub wording: Wording,
    /// How many requests the provider had had by then.
    pub after_entries: usize,
}

pub async fn decide(stage: &Stage) {
    if !stage.plot.needs_approval() {
        return;
    }
    for reading in 0_u64.. {
        let mut waiting = stage.world.records().await;
        waiting.retain(|record| record.state() == State::AwaitingApproval);
        stage.world.pause(100..20_000).await;
        for record in &waiting {
            match stage.plot.has_refusals && stage.one_in(3) {
                true => deny(stage, record).await,
                false => approve(stage, record, &format!("reading {reading}")).await,
            }
        }
    }
}

async fn deny(stage: &Stage, record: &Record) {
    let denied = stage.in_process(async |ledger, _| ledger.deny(record, "manager", "no").await);
    if let Some(Ok(_)) = denied.await {
        stage.world.count("denial");
    }
}

async fn approve(stage: &Stage, record: &Record, reason: &str) {
    let after_entries = stage.provider.lock().entries.len();
    let approval = Approval { wording: Wording::of(record), after_entries };
    // Noted first, since the episode may end while this process is stalled.
    stage.approvals.lock().push(approval);
    stage.in_process(async |ledger, _| ledger.approve(record, "manager", reason).await).await;
    // The reply may be lost, so the person looks whether it counted.
    let history = stage.world.operator.history(record.key()).await.unwrap();
    if history.iter().any(|it| it.event == Event::Approved && it.detail.as_deref() == Some(reason))
    {
        stage.world.count("approval");
    } else {
        stage.world.count("approval that did not count");
        stage.approvals.lock().pop();
    }
}
