//! The tools, each guarded as its intent says, and their way to the provider.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use idem::{Call, Class, Key, Ledger, Partial, Record, Run, Verdict};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Mutex;

use crate::line::{Line, Order, Request};
use crate::support::DAY;
use crate::task::{Action, Fate, Intent, Own, Recovery, Script};
use crate::worker::Unrecorded;

#[derive(Debug, thiserror::Error)]
#[error("the provider or the store gave no answer in time")]
pub struct Overtaken;

#[derive(Debug, thiserror::Error)]
#[error("declined")]
pub struct Declined;

fn sort(error: &anyhow::Error) -> Class {
    if error.is::<Declined>() { Class::Rejected } else { Class::Unknown }
}

/// An operator takes a tool whose name ends in `None` for one that cannot recover.
fn name(tool: Own, recovery: Recovery) -> String {
    format!("{tool:?}_{recovery:?}")
}

#[derive(Clone)]
pub struct Tools {
    script: Script,
    unrecorded: Arc<Unrecorded>,
    line: Arc<Mutex<Line>>,
}

impl Tools {
    pub async fn connect(
        outside: SocketAddr,
        script: Script,
        unrecorded: Arc<Unrecorded>,
    ) -> Result<Self> {
        Ok(Self { script, unrecorded, line: Arc::new(Mutex::new(Line::connect(outside).await?)) })
    }

    pub fn register_verifier(&self, ledger: &Ledger) -> Result<()> {
        let tools = self.clone();
        Ok(ledger.verifier(name(Own::Payout, Recovery::None), move |run| {
            let tools = tools.clone();
            async move { tools.verify(&run, Fate::AnswersLater).await }
        })?)
    }

    pub async fn call(&self, task: usize, action: &Action) -> Result<String> {
        match action {
            Action::Charge(intent) => {
                let key = Key::step(format!("charge_{:?}", intent.recovery), 4000)?;
                self.guard(idem::call(key), intent).await
            }
            Action::Refund { order, intent } => {
                let key = Key::business(format!("refund_{:?}", intent.recovery), order)?;
                self.guard(idem::call(key), intent).await
            }
            Action::Checkout(parts) => {
                let parent = idem::call(Key::step("checkout", "two mugs")?).resumable();
                Ok(parent.run(async || self.check_out(parts).await).await?.value)
            }
            Action::FailedCheckout(parts) => {
                let parent =
                    idem::call(Key::business("ship_abroad", task)?).resumable().classify(sort);
                Ok(parent.run(async || self.fail_to_check_out(parts).await).await?.value)
            }
            Action::Own { tool, arguments, intent } => {
                let key =
                    Key::business(name(*tool, intent.recovery), task)?.with_args(arguments)?;
                let mut call = idem::call(key).approval(*tool == Own::Wire);
                if *tool == Own::Cancel {
                    call = call.undoes(name(Own::Book, intent.recovery));
                }
                self.guard(call, intent).await
            }
        }
    }

    async fn check_out(&self, parts: &[Intent]) -> Result<String> {
        let mut receipts = Vec::new();
        for intent in parts {
            let part = self.guard(idem::call(Key::part(format!("{:?}", intent.recovery))?), intent);
            let returned = |value| Request::PartReturned(intent.name.clone(), value);
            receipts.push(self.report(part, returned).await?);
        }
        Ok(receipts.join(", "))
    }

    async fn fail_to_check_out(&self, [charge, shipment, refund]: &[Intent; 3]) -> Result<String> {
        let (tools, refund) = (self.clone(), refund.clone());
        let charging = idem::call(Key::part("charge")?)
            .compensate(idem::call(Key::part("refund")?).provider_dedupes(DAY), async move |_| {
                tools.perform(&refund).await
            });
        self.guard(charging, charge).await?;
        self.guard(idem::call(Key::part("ship")?), shipment).await
    }

    async fn guard(
        &self,
        call: Call<'_, String, anyhow::Error>,
        intent: &Intent,
    ) -> Result<String> {
        let (call, tool) = (call.classify(sort), async || self.perform(intent).await);
        let returned = match intent.recovery {
            Recovery::None if self.script.claims_safe_to_repeat => {
                call.safe_to_repeat().run(tool).await
            }
            Recovery::None => call.run(tool).await,
            Recovery::Verify => {
                call.verify(async |first| self.verify(first, intent.fate).await).run(tool).await
            }
            Recovery::ProviderDedupes => call.provider_dedupes(DAY).run(tool).await,
        };
        Ok(returned?.value)
    }

    async fn perform(&self, intent: &Intent) -> Result<String> {
        let current = idem::current()?;
        let order = Order {
            intent: intent.clone(),
            provider_key: current.provider_key(),
            key: current.key(),
            run: current.first_run().record().runs(),
        };
        match (self.ask(Request::Perform(order)).await?, intent.fate) {
            (Some(receipt), Fate::Succeeds) => Ok(receipt),
            (Some(_), Fate::IsDeclined) => bail!(Declined),
            _ => bail!(Overtaken),
        }
    }

    async fn verify(&self, first: &Run, fate: Fate) -> Result<Verdict<String>> {
        // Reading the provider key is what makes a verdict count.
        let (provider_key, run) = (first.provider_key(), first.record().runs());
        Ok(match (self.ask(Request::LookUp { provider_key, run }).await?, fate) {
            (None, _) => Verdict::DidNot,
            (Some(_), Fate::IsDeclined) => Verdict::Rejected,
            (Some(_), Fate::StopsHalfway) => {
                Verdict::Partly(Partial::new([1], json!({"rows": [2]}))?)
            }
            (Some(receipt), _) => Verdict::Happened(receipt),
        })
    }

    pub async fn look_up(&self, record: &Record) -> Result<Option<String>> {
        self.ask(Request::LookUp { provider_key: record.provider_key(), run: record.runs() }).await
    }

    /// Tells the outside at once what `call` returns. A value that came with a warning is not
    /// promised to outlive this process, so the attempt goes no further on it.
    pub async fn report(
        &self,
        call: impl Future<Output = Result<String>>,
        returned: impl FnOnce(String) -> Request,
    ) -> Result<String> {
        let warnings = self.unrecorded.count();
        let value = call.await?;
        if self.unrecorded.count() != warnings {
            self.ask::<()>(Request::Unrecorded).await?;
            bail!(Overtaken);
        }
        self.ask::<()>(returned(value.clone())).await?;
        Ok(value)
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.line.lock().await.ask(request).await.context("asking the outside")
    }
}
