//! The handler in a process of its own, killed on either side of each request that it makes.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use axum::extract::State;
use axum::middleware::from_fn_with_state;
use futures_util::{StreamExt, TryStreamExt, stream};
use idem::Options;
use tokio::process::Command;
use tokio::sync::Notify;

use super::*;

/// For each of two messages: a load, a response, a charge, a save, a response and a save.
const MOMENTS: usize = 2 * 2 * 6;

/// Counts the moments before and after each request, and stops the handler for good at one of them.
struct Trap {
    at: usize,
    passed: AtomicUsize,
    sprung: Notify,
}

impl Trap {
    async fn pass(&self) {
        if self.passed.fetch_add(1, Ordering::SeqCst) == self.at {
            self.sprung.notify_one();
            std::future::pending::<()>().await;
        }
    }
}

async fn watch(
    State(trap): State<Arc<Trap>>,
    request: axum::extract::Request,
    next: Next,
) -> Response {
    trap.pass().await;
    let response = next.run(request).await;
    trap.pass().await;
    response
}

#[tokio::test]
#[ignore = "the other test runs it, as the handler's process"]
async fn worker() -> Result<()> {
    let (url, ledger, request): (String, String, Request) =
        serde_json::from_str(&std::env::var("AGENT_JOB")?)?;
    let options = Options::new().lease(Duration::from_secs(2)).settle(Duration::from_secs(2));
    let (ledger, services) = (idem::open_with(ledger, options)?, Services::at(url)?);
    let (toolbox, model) = (tools::toolbox(&ledger, &services)?, scripted(&services));
    Handler { toolbox, model, services }.handle(&request).await
}

/// Says whether the process was killed.
async fn deliver(
    services: &Services,
    trap: &Trap,
    ledger: &Path,
    request: &Request,
) -> Result<bool> {
    let mut child = Command::new(std::env::current_exe()?)
        .args(["--exact", "kills::worker", "--ignored"])
        .env("AGENT_JOB", serde_json::to_string(&(&services.url, ledger, request))?)
        .stdout(Stdio::null())
        .spawn()?;
    tokio::select! {
        status = child.wait() => ensure!(status?.success(), "the handler failed"),
        () = trap.sprung.notified() => return Ok(child.kill().await.map(|()| true)?),
    }
    Ok(false)
}

async fn story(at: usize, wordings: &'static [&str], keeps_id: bool) -> Result<()> {
    let trap = Arc::new(Trap { at, passed: 0.into(), sprung: Notify::new() });
    let fakes = services::routes().merge(scripted_model::routes(wordings));
    let (services, folder) = (
        Services::start(fakes.layer(from_fn_with_state(Arc::clone(&trap), watch))).await?,
        tempfile::tempdir()?,
    );
    let (ledger, mut kills) = (folder.path().join("ledger.db"), 0);
    for (id, text) in [("1", "Charge c1 $40."), ("2", "Do the same again.")] {
        let mut request =
            Request { conversation: "chat".into(), message_id: id.into(), text: text.into() };
        while deliver(&services, &trap, &ledger, &request).await? {
            kills += 1;
            request.message_id += if keeps_id { "" } else { "-again" };
        }
    }
    ensure!(kills == 1, "moment {at} never came");
    let charges = services.get::<Vec<Value>>("charges").await?.len();
    ensure!(
        charges == 2,
        "{charges} charges after a kill at {at}; {wordings:?}, same id: {keeps_id}"
    );
    Ok(())
}

#[tokio::test]
async fn each_message_makes_one_charge_wherever_its_handler_is_killed() -> Result<()> {
    let models: [&[&str]; 2] = [&["March rent"], &["March rent", "Rent for March"]];
    let retries = models.into_iter().flat_map(|wordings| [(wordings, true), (wordings, false)]);
    let stories = retries
        .flat_map(|(wordings, keeps_id)| (0..MOMENTS).map(move |at| story(at, wordings, keeps_id)));
    stream::iter(stories).buffer_unordered(8).try_collect().await
}
