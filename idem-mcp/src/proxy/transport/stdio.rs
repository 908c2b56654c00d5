//! A server that is a child process.

use std::ffi::{OsStr, OsString};
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::{Ends, Event, Outgoing, PATIENCE, next};
use crate::proxy::Error;
use crate::proxy::frame::{Framer, MAX_MESSAGE_BYTES};
use crate::proxy::haste::Haste;

/// The proxy's own credentials, which the server has no need of. A ledger's URL may hold a password.
const WITHHELD: [&str; 4] = ["IDEM_LEDGER", "IDEM_TOKEN", "IDEM_HEADERS", "IDEM_ENCRYPTION_KEY"];

pub(super) fn start(
    program: &OsStr,
    arguments: &[OsString],
    Ends { outgoing, events, stop, haste }: Ends,
) -> Result<JoinHandle<()>, Error> {
    // On Windows `npx` is `npx.cmd`, which the standard library does not look for.
    let mut command = Command::new(which::which(program).unwrap_or_else(|_| program.into()));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    for variable in WITHHELD {
        command.env_remove(variable);
    }
    // `npx` and `uvx` run the server as a grandchild. A group of its own also keeps a terminal's
    // Ctrl-C from killing it in the middle of a write.
    #[cfg(unix)]
    command.process_group(0);
    let unstarted = |source| Error::Start { program: program.display().to_string(), source };
    let mut child = command.spawn().map_err(unstarted)?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (stdin, stdout) = pipes.ok_or_else(|| unstarted(std::io::ErrorKind::BrokenPipe.into()))?;

    let (close_stdin, closing) = oneshot::channel();
    tokio::spawn(write(stdin, outgoing, closing));
    let reader = tokio::spawn(read(stdout, events.clone()));
    Ok(tokio::spawn(async move {
        let group = child.id();
        tokio::select! {
            _ = stop => {}
            _ = child.wait() => {}
        }
        drop(close_stdin);
        haste.within(PATIENCE, child.wait()).await;
        terminate(&mut child, group, &haste).await;
        let _ = child.kill().await;
        // A process that left the group may still hold the pipe open.
        if haste.within(PATIENCE, reader).await.is_none() {
            let _ = events.try_send(Event::Closed("the server exited".to_owned()));
        }
    }))
}

async fn write(
    mut stdin: ChildStdin,
    mut outgoing: mpsc::Receiver<Outgoing>,
    mut closing: oneshot::Receiver<()>,
) -> Option<()> {
    loop {
        let mut line = next(&mut outgoing, &mut closing).await?.line;
        line.push(b'\n');
        stdin.write_all(&line).await.ok()?;
    }
}

async fn read(mut stdout: ChildStdout, events: mpsc::Sender<Event>) -> Option<()> {
    let (mut framer, mut chunk) = (Framer::new(MAX_MESSAGE_BYTES), vec![0; 64 << 10]);
    while let Ok(length @ 1..) = stdout.read(&mut chunk).await {
        for frame in framer.push(&chunk[..length]) {
            events.send(Event::Frame(frame)).await.ok()?;
        }
    }
    if let Some(frame) = framer.finish() {
        events.send(Event::Frame(frame)).await.ok()?;
    }
    events.send(Event::Closed("the server exited or closed its output".to_owned())).await.ok()
}

/// Asks what is left of the child's process group to end, and then kills it.
#[cfg(unix)]
async fn terminate(child: &mut Child, group: Option<u32>, haste: &Haste) -> Option<()> {
    use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

    let group = Pid::from_raw(group?.try_into().ok()?)?;
    kill_process_group(group, Signal::TERM).ok()?;
    let emptied = async {
        let _ = child.wait().await;
        while test_kill_process_group(group).is_ok() {
            tokio::time::sleep(PATIENCE / 100).await;
        }
    };
    haste.within(PATIENCE, emptied).await.is_none().then_some(())?;
    kill_process_group(group, Signal::KILL).ok()
}

#[cfg(not(unix))]
async fn terminate(_: &mut Child, _: Option<u32>, _: &Haste) -> Option<()> {
    None
}
