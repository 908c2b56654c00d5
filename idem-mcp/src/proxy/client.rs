//! The client's end. Standard streams block, so each direction has a thread.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::QUEUE;
use super::frame::{Frame, Framer, MAX_MESSAGE_BYTES};

/// The client's lines, until its stream ends.
pub fn read(mut input: impl Read + Send + 'static) -> mpsc::Receiver<Frame> {
    let (frames, received) = mpsc::channel(QUEUE);
    thread::spawn(move || {
        let (mut framer, mut chunk) = (Framer::new(MAX_MESSAGE_BYTES), vec![0; 64 << 10]);
        loop {
            match input.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return frames.blocking_send(framer.finish()?).ok(),
                Ok(length) => {
                    for frame in framer.push(&chunk[..length]) {
                        frames.blocking_send(frame).ok()?;
                    }
                }
            }
        }
    });
    received
}

/// Keeps later writes from being judged until it is dropped. A client may repeat a call the moment
/// it has the result, and the guard must have heard of that delivery first.
pub type Pause = watch::Sender<()>;

/// Yields once a result is flushed, and fails if it never is.
pub type Flushed = oneshot::Receiver<Pause>;

#[derive(Clone, Default)]
pub struct Pauses(Arc<Mutex<Vec<watch::Receiver<()>>>>);

impl Pauses {
    pub fn begin(&self) -> Pause {
        let (pause, ended) = watch::channel(());
        let mut pauses = self.0.lock();
        pauses.retain(|pause| pause.has_changed().is_ok());
        pauses.push(ended);
        pause
    }

    /// Waits for the pauses that have begun by now, and for no later one.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let pauses = self.0.lock().clone();
        async move {
            for mut pause in pauses {
                let _ = pause.changed().await;
            }
        }
    }
}

enum Output {
    Line(Vec<u8>),
    Result { line: Vec<u8>, cancelled: watch::Receiver<bool>, flushed: oneshot::Sender<Pause> },
    Mark(oneshot::Sender<()>),
}

/// Writes lines to the client, in order.
pub struct Client {
    queue: mpsc::Sender<Output>,
    pub pauses: Pauses,
}

impl Client {
    pub fn new(mut output: impl Write + Send + 'static) -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        let client = Self { queue, pauses: Pauses::default() };
        let pauses = client.pauses.clone();
        thread::spawn(move || -> io::Result<()> {
            while let Some(next) = queued.blocking_recv() {
                match next {
                    Output::Line(mut line) => {
                        line.push(b'\n');
                        flush(&mut output, &line)?;
                    }
                    Output::Result { cancelled, .. } if *cancelled.borrow() => {}
                    Output::Result { line, flushed, .. } => {
                        // A call that comes before the line feed was made without this result.
                        flush(&mut output, &line)?;
                        let pause = pauses.begin();
                        flush(&mut output, b"\n")?;
                        let _ = flushed.send(pause);
                    }
                    Output::Mark(reached) => drop(reached),
                }
            }
            Ok(())
        });
        client
    }

    /// A line for a client that has gone is dropped.
    pub async fn send(&self, line: Vec<u8>) {
        let _ = self.queue.send(Output::Line(line)).await;
    }

    /// Sends a write's result, unless it is cancelled before its turn comes.
    pub async fn deliver(&self, line: Vec<u8>, cancelled: watch::Receiver<bool>) -> Flushed {
        let (flushed, told) = oneshot::channel();
        let _ = self.queue.send(Output::Result { line, cancelled, flushed }).await;
        told
    }

    /// Waits until all that was sent has been written.
    pub async fn drain(&self) {
        let (mark, reached) = oneshot::channel();
        let _ = self.queue.send(Output::Mark(mark)).await;
        let _ = reached.await;
    }

    /// Waits until the client can no longer be written to.
    pub async fn gone(&self) {
        self.queue.closed().await;
    }
}

fn flush(output: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    output.write_all(bytes)?;
    output.flush()
}
