//! Stops a task at a chosen point, so that no test depends on timing.

use tokio::sync::oneshot;

/// The test's side. Dropping it lets the task go on.
pub struct Gate {
    reached: oneshot::Receiver<()>,
    _open: oneshot::Sender<()>,
}

/// The task's side.
pub struct Stop {
    reached: oneshot::Sender<()>,
    open: oneshot::Receiver<()>,
}

/// The two sides of a gate.
pub fn gate() -> (Gate, Stop) {
    let (reached, open) = (oneshot::channel(), oneshot::channel());
    (Gate { reached: reached.1, _open: open.0 }, Stop { reached: reached.0, open: open.1 })
}

impl Gate {
    /// Waits for the task.
    #[expect(clippy::expect_used, reason = "it fails the test")]
    pub async fn reached(&mut self) {
        (&mut self.reached).await.expect("nothing reached the gate");
    }

    /// Lets the task go on.
    pub fn open(self) {}
}

impl Stop {
    /// Waits until the gate opens.
    pub async fn pass(self) {
        let _ = self.reached.send(());
        let _ = self.open.await;
    }
}
