//! The handles of `idem-bindings` as JavaScript classes. `src/native.ts` has their types.
//!
//! Tasks are polled on napi's threads, so that the event loop never waits for a store.

use std::future::poll_fn;
use std::sync::Arc;

use idem_bindings as shared;
use napi::Result;
use napi::bindgen_prelude::spawn_blocking;
use napi_derive::napi;

macro_rules! classes {
    ($($name:ident),*) => {$(
        #[napi]
        pub struct $name {
            handle: shared::$name,
        }

        impl From<shared::$name> for $name {
            fn from(handle: shared::$name) -> Self {
                Self { handle }
            }
        }
    )*};
}

classes!(Ledger, Turn, Step, Scope, Run, Frame, Tool, World);

/// An error's message is its JSON.
fn class<T, C: From<T>>(made: shared::Result<T>) -> Result<C> {
    made.map(C::from).map_err(|problem| napi::Error::from_reason(problem.to_string()))
}

fn optional(ledger: Option<&Ledger>) -> Option<&shared::Ledger> {
    ledger.map(|it| &it.handle)
}

#[napi]
pub async fn open(location: String, settings: String) -> Result<Ledger> {
    let opened = spawn_blocking(move || shared::Ledger::open(location.as_ref(), &settings)).await;
    class(opened.map_err(shared::Problem::invalid).flatten())
}

#[napi]
pub fn outside() -> Scope {
    shared::Scope::outside().into()
}

#[napi]
pub fn declare(declaration: String) -> Result<Tool> {
    class(shared::Tool::new(&declaration))
}

#[napi]
pub fn explore(settings: String) -> Result<Task> {
    class(shared::World::explore(&settings))
}

#[napi]
pub fn canonical(json: String) -> Result<String> {
    class(shared::canonical(&json))
}

#[napi]
pub fn notice_without_result() -> String {
    shared::notice_without_result()
}

#[napi]
pub fn flush_all() -> Vec<String> {
    shared::flush_all()
}

#[napi]
pub fn command(arguments: Vec<String>) -> u8 {
    shared::command(arguments.into_iter().map(Into::into).collect())
}

#[napi]
pub struct Task {
    handle: Arc<shared::Task>,
}

impl From<shared::Task> for Task {
    fn from(task: shared::Task) -> Self {
        Self { handle: Arc::new(task) }
    }
}

#[napi]
impl Task {
    #[napi]
    pub async fn next(&self) -> String {
        let task = Arc::clone(&self.handle);
        poll_fn(|cx| task.poll(cx.waker())).await
    }

    #[napi]
    pub fn answer(&self, json: String) {
        self.handle.answer(json);
    }

    #[napi]
    pub fn cancel(&self) {
        self.handle.cancel();
    }

    #[napi]
    pub fn scope(&self) -> Result<Scope> {
        class(self.handle.scope())
    }

    #[napi]
    pub fn ledger(&self) -> Result<Ledger> {
        class(self.handle.ledger())
    }

    #[napi]
    pub fn run(&self) -> Result<Run> {
        class(self.handle.run())
    }

    #[napi]
    pub fn world(&self) -> Result<World> {
        class(self.handle.world())
    }
}

#[napi]
impl Ledger {
    #[napi]
    pub fn namespace(&self, name: String) -> Result<Ledger> {
        class(self.handle.namespace(&name))
    }

    #[napi]
    pub fn turn(&self, conversation: String, turn: String) -> Result<Turn> {
        class(self.handle.turn(&conversation, &turn))
    }

    #[napi]
    pub fn resume(&self, checkpoint: String) -> Result<Turn> {
        class(self.handle.resume(&checkpoint))
    }

    #[napi]
    pub fn step_after(
        &self,
        conversation: String,
        turn: String,
        stamps: Vec<String>,
    ) -> Result<Step> {
        class(self.handle.step_after(&conversation, &turn, stamps))
    }

    #[napi]
    pub fn operate(&self, request: String) -> Result<Task> {
        class(self.handle.operate(&request))
    }
}

#[napi]
impl Turn {
    #[napi]
    pub fn step(&self) -> Step {
        self.handle.step().into()
    }

    #[napi]
    pub fn checkpoint(&self) -> String {
        self.handle.checkpoint()
    }

    #[napi]
    pub fn release(&self, key: String) -> Result<()> {
        class(self.handle.release(&key))
    }
}

#[napi]
impl Step {
    #[napi]
    pub fn stamp(&self, call_id: String) -> Option<String> {
        self.handle.stamp(&call_id)
    }

    #[napi]
    pub fn lane(&self, name: String) -> Result<Step> {
        class(self.handle.lane(&name))
    }

    #[napi]
    pub fn acknowledge(&self) {
        self.handle.acknowledge();
    }

    #[napi]
    pub fn discard(&self, call_id: String) {
        self.handle.discard(&call_id);
    }

    #[napi]
    pub fn receipts(&self) -> String {
        self.handle.receipts()
    }

    #[napi]
    pub fn turn(&self) -> Turn {
        self.handle.turn().into()
    }
}

#[napi]
impl Scope {
    #[napi]
    pub fn on(&self, ledger: &Ledger) -> Scope {
        self.handle.on(&ledger.handle).into()
    }

    #[napi]
    pub fn in_step(&self, step: &Step, call_id: String) -> Scope {
        self.handle.in_step(&step.handle, &call_id).into()
    }

    #[napi]
    pub fn in_frame(&self, frame: &Frame) -> Scope {
        self.handle.in_frame(&frame.handle).into()
    }

    #[napi]
    pub fn again(&self, label: String) -> Scope {
        self.handle.again(&label).into()
    }

    #[napi]
    pub fn current(&self) -> Result<Run> {
        class(self.handle.current())
    }

    #[napi]
    pub fn call(
        &self,
        tool: &Tool,
        request: String,
        undo: Option<&Tool>,
        default: Option<&Ledger>,
    ) -> Result<Task> {
        class(self.handle.call(
            &tool.handle,
            &request,
            undo.map(|it| &it.handle),
            optional(default),
        ))
    }

    #[napi]
    pub fn frame(
        &self,
        request: String,
        given: Option<&Ledger>,
        default: Option<&Ledger>,
    ) -> Result<Frame> {
        class(self.handle.frame(&request, optional(given), optional(default)))
    }
}

#[napi]
impl Frame {
    #[napi]
    pub fn end(&self, is_error: bool) -> String {
        self.handle.end(is_error)
    }
}

#[napi]
impl Run {
    #[napi]
    pub fn provider_key(&self) -> String {
        self.handle.provider_key()
    }

    #[napi]
    pub fn arguments(&self) -> String {
        self.handle.arguments()
    }

    #[napi]
    pub fn details(&self) -> String {
        self.handle.details()
    }
}

#[napi]
impl World {
    #[napi]
    pub fn deliver(&self) -> Task {
        self.handle.deliver().into()
    }

    #[napi]
    pub fn request(&self, name: String) -> Task {
        self.handle.request(name).into()
    }

    #[napi]
    pub fn advance(&self, span: String) -> Result<Task> {
        class(self.handle.advance(&span))
    }

    #[napi]
    pub fn set_outage(&self, is_down: bool) {
        self.handle.set_outage(is_down);
    }

    #[napi]
    pub fn now(&self) -> i64 {
        self.handle.now()
    }

    #[napi]
    pub fn ledger(&self) -> Ledger {
        self.handle.ledger().into()
    }
}
