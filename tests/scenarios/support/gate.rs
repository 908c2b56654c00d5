//! Stops a task at a chosen point, so that no story depends on timing.

use tokio::sync::oneshot;

/// The story's side. Dropping it lets the task go on.
pub struct Gate {
    reached: oneshot::Receiver<()>,
    _open: oneshot::Sender<()>,
}

/// The task's side.
pub struct Stop {
    reached: oneshot::Sender<()>,
    open: oneshot::Receiver<()>,
}

pub fn gate() -> (Gate, Stop) {
    let (reached, open) = (oneshot::channel(), oneshot::channel());
    (Gate { reached: reached.1, _open: open.0 }, Stop { reached: reached.0, open: open.1 })
}

impl Gate {
    pub async fn reached(&mut self) {
        (&mut self.reached).await.expect("nothing reached the gate");
    }

    pub fn open(self) {}
}

impl Stop {
    pub async fn pass(self) {
        let _ = self.reached.send(());
        let _ = self.open.await;
    }
}
