//! One guarded call: the core's builder, with a question to the host for each of its callbacks.

use std::fmt::{self, Display};

use idem::{Call, Class, Verdict};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::problem::{Problem, Result, parse};
use crate::run::{Encoded, Finding, Value};
use crate::task::{Ask, End, Ending, Port, Subject};
use crate::tool::Members;
use crate::{Ledger, Run, Scope, Task, Tool};

#[derive(Deserialize)]
struct Request {
    arguments: Members,
    needs_approval: bool,
    /// Where the host keeps this part's compensation, among those of its tool.
    compensation: Option<usize>,
}

/// How the host's function ended.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ran {
    Returned(Encoded),
    Raised(Raised),
}

#[derive(Deserialize)]
struct Raised {
    message: String,
    class: Sort,
    code: Option<String>,
    /// The error as JSON text, under `replay_errors`.
    kept: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    NotApplied,
    Rejected,
    Failed,
    Paused,
    Unknown,
}

enum Failure {
    Own(Raised),
    Idem(idem::Error),
}

impl Failure {
    fn unsorted(message: String) -> Self {
        Self::Own(Raised { message, class: Sort::Unknown, code: None, kept: None })
    }

    fn class(&self) -> Class {
        let Self::Own(Raised { class, code, .. }) = self else { return Class::Unknown };
        match class {
            Sort::NotApplied => Class::NotApplied,
            Sort::Rejected => code.clone().map_or(Class::Rejected, Class::RejectedWithCode),
            Sort::Failed => code.clone().map_or(Class::Failed, Class::FailedWithCode),
            Sort::Paused => Class::Paused,
            Sort::Unknown => Class::Unknown,
        }
    }
}

impl From<idem::Error> for Failure {
    fn from(error: idem::Error) -> Self {
        Self::Idem(error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(raised) => f.write_str(&raised.message),
            Self::Idem(error) => error.fmt(f),
        }
    }
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Own(Raised { kept: Some(json), .. }) => {
                Value::Own(Encoded::Json(json.clone())).serialize(to)
            }
            _ => Err(serde::ser::Error::custom("it is not one to replay")),
        }
    }
}

/// Only the host can rebuild its error, so it is given idem's, with the stored one inside.
impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: Deserializer<'de>>(_: D) -> std::result::Result<Self, D::Error> {
        Err(serde::de::Error::custom("it is the host's"))
    }
}

type Outcome = std::result::Result<Value, Failure>;

impl Scope {
    /// Starts a call of `tool` here. `undo` declares a part's compensation.
    pub fn call(
        &self,
        tool: &Tool,
        request: &str,
        undo: Option<&Tool>,
        default: Option<&Ledger>,
    ) -> Result<Task> {
        let Request { arguments, needs_approval, compensation } = parse(request)?;
        if tool.is_part() && self.tool.is_none() {
            let fix = "a part was started outside a guarded tool, and did not run; start it in the tool's body";
            return Err(Problem::invalid(fix));
        }
        let (ledger, key) = (self.ledger_or(default)?, tool.key(&arguments)?);
        tool.take_name(&ledger)?;
        let unvouched = tool.unvouched(&arguments)?;
        let frame = self.frame.clone().filter(|_| self.reports_to_frame);
        if let Some((step, call_id)) = &self.step {
            frame.iter().for_each(|frame| frame.announce(tool, &arguments));
            // Calls that are started together then know each other, whichever asks the store first.
            step.announce([(call_id.as_str(), &key)]);
        }
        let scope = Self { ledger: Some(ledger.clone()), ..self.clone() };
        let mut call = tool.configure(ledger.core.call(key)).approval(needs_approval);
        if let Some(((undo, index), parent)) = undo.zip(compensation).zip(self.tool.clone()) {
            let undoing = undo
                .configure(ledger.core.call(undo.key(&Members::new())?))
                .classify(Failure::class);
            let scope = scope.clone();
            call = call.compensate(undoing, async move |_| {
                run(&parent, Ask::Compensate { index }, &scope).await
            });
        }
        let (tool, place) = (tool.clone(), frame.map(|frame| frame.start_call()));
        Ok(Task::new(|port| {
            self.ambient.scope(async move {
                let guarded = async {
                    if let Some(undoing) = unvouched {
                        undoing.check(&ledger.core).await?;
                    }
                    guard(call, tool, scope, port).await
                };
                let (outcome, receipt) = idem::with_receipt(guarded).await;
                place.into_iter().for_each(|place| place.end(receipt.clone()));
                let end = match outcome {
                    Ok(Value::Own(_)) | Err(Failure::Own(_)) => End::Own,
                    Ok(Value::Stored(json)) => End::Value { value: json.get().to_owned() },
                    Err(Failure::Idem(error)) => End::Error { error: error.into() },
                };
                Ending {
                    end,
                    receipt: receipt.as_ref().map(Into::into),
                    warnings: ledger.take_warnings(),
                }
            })
        }))
    }
}

async fn guard(
    call: Call<'static, Value, Failure>,
    tool: Tool,
    scope: Scope,
    port: Port,
) -> Outcome {
    let mut call = call.classify(Failure::class).replay_errors();
    if tool.has_before() {
        let port = port.clone();
        call = call.before(async move || {
            outcome(port.ask(Ask::Before, Subject::default()).await).map(drop)
        });
    }
    let (verifier, name, has_verify) = (port.clone(), tool.name().to_owned(), tool.has_verify());
    let body = async move || run(&port, Ask::Run { first: tool.fixed_arguments() }, &scope).await;
    let returned = if has_verify {
        let ask = async move |first: &idem::Run| {
            verify(verifier, name, first.clone()).await.map_err(Failure::unsorted)
        };
        call.verify(ask).run(body).await
    } else {
        call.run(body).await
    };
    returned.map(|it| it.value)
}

pub(crate) async fn verify(
    port: Port,
    tool: String,
    first: idem::Run,
) -> std::result::Result<Verdict<Value>, String> {
    let subject = Subject { run: Some(Run::in_doubt(first)), ..Subject::default() };
    Finding::verdict(port.ask(Ask::Verify { tool }, subject).await)
}

async fn run(port: &Port, ask: Ask, caller: &Scope) -> Outcome {
    outcome(
        port.ask(ask, Subject { scope: Some(caller.of_body(port)), ..Subject::default() }).await,
    )
}

fn outcome(ran: Result<Ran>) -> Outcome {
    match ran {
        Ok(Ran::Returned(value)) => Ok(Value::Own(value)),
        Ok(Ran::Raised(raised)) => Err(Failure::Own(raised)),
        Err(_) => Err(Failure::unsorted(
            "the tool failed, and `classify` gave no class that idem knows".to_owned(),
        )),
    }
}
