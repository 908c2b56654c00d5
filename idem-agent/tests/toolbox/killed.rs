//! A worker is killed in its first call of a `Tool::idempotent`, and the task is delivered again.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use idem::agent::{Request, Status, Tool, ToolCall, Toolbox};
use idem::{Options, Run, Verdict, idempotent};
use serde_json::{Value, json};

const ORDERS: &str = "TOOLBOX_WORKER";
const SENT: &str = "the mail is sent";

/// The mail service is a file, with a line for each mail.
async fn send(folder: PathBuf) -> anyhow::Result<usize> {
    let outbox = std::fs::File::options().create(true).append(true).open(folder.join("outbox"));
    outbox?.write_all(b"mail\n")?;
    if std::env::var_os(ORDERS).is_some() {
        println!("{SENT}");
        // Until the parent kills it, or dies itself.
        std::io::stdin().lines().next();
        std::process::exit(1);
    }
    Ok(mails(&folder))
}

fn mails(folder: &Path) -> usize {
    std::fs::read_to_string(folder.join("outbox")).unwrap_or_default().lines().count()
}

#[idempotent(verify = find)]
async fn send_guarded(#[idem(skip)] folder: &Path) -> anyhow::Result<usize> {
    send(folder.to_owned()).await
}

async fn find(folder: &Path, _: &Run) -> anyhow::Result<Verdict<usize>> {
    Ok(Verdict::Happened(mails(folder)))
}

async fn deliver(folder: &Path, has_attribute: bool, in_envelope: bool) -> Status {
    let options = Options::new().lease(Duration::from_secs(2));
    let ledger = idem::open_with(folder.join("ledger.db"), options).unwrap();
    let folder = folder.to_owned();
    let tool = Tool::idempotent("send", move |_: Value| {
        let folder = folder.clone();
        async move { if has_attribute { send_guarded(&folder).await } else { send(folder).await } }
    });
    let toolbox = Toolbox::new(&ledger).register(tool).unwrap();
    if in_envelope {
        let request = json!({"request_id": "r", "operation": "send", "idempotency_key": "k"});
        return toolbox.handle(&serde_json::from_value::<Request>(request).unwrap()).await.status;
    }
    let step = ledger.turn("conversation", "turn").unwrap().step();
    toolbox.dispatch(&step, &[ToolCall::new("call_1", "send", "{}")]).await[0].status
}

#[tokio::test]
async fn its_redelivery_sends_nothing_with_the_attribute_or_without() {
    if let Ok(orders) = std::env::var(ORDERS) {
        let (folder, has_attribute, in_envelope): (PathBuf, _, _) =
            serde_json::from_str(&orders).unwrap();
        let status = deliver(&folder, has_attribute, in_envelope).await;
        panic!("the worker was not killed, and got {status:?}");
    }
    for in_envelope in [false, true] {
        for (has_attribute, status) in [(false, Status::Unknown), (true, Status::Replayed)] {
            let folder = tempfile::tempdir().unwrap();
            let mut worker = Command::new(std::env::current_exe().unwrap())
                .args(["killed::", "--nocapture"])
                .env(ORDERS, json!([folder.path(), has_attribute, in_envelope]).to_string())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut said = BufReader::new(worker.stdout.take().unwrap()).lines();
            let has_sent = said.any(|line| line.unwrap().ends_with(SENT));
            worker.kill().unwrap();
            assert!(!worker.wait().unwrap().success() && has_sent);

            assert_eq!(deliver(folder.path(), has_attribute, in_envelope).await, status);
            assert_eq!(mails(folder.path()), 1);
        }
    }
}
