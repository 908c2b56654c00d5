//! Each tool twice: under the macro, and as the builder's call that must have the same key.

use std::time::Duration;

use idem::{Arguments, Call, Key, OnUnknown, Once, Replan, Role, Run, Verdict, idempotent};
use serde_json::json;

use crate::bank::{Bank, Fault, Sent, classify};

pub const CARD: &str = "card-4242-4242";

#[derive(Clone, Copy)]
pub enum Via {
    Macro,
    Builder,
}

#[derive(Clone, Copy)]
pub struct Tools<'a> {
    pub bank: &'a Bank,
    pub via: Via,
}

#[derive(idem::Args)]
struct Transfer<'a> {
    #[idem(key)]
    batch: u64,
    #[idem(key, secret)]
    iban: &'a str,
    #[idem(rename = "cents")]
    amount: i128,
}

impl Bank {
    #[idempotent(classify = classify)]
    fn charge(&self, cents: u64, #[idem(ignore)] memo: &str) -> Sent {
        assert!(!memo.is_empty());
        self.send(format!("charge {cents}"))
    }

    #[idempotent(classify = classify)]
    fn refund(
        #[idem(skip)] bank: &Bank,
        #[idem(key)] order: &str,
        cents: u64,
        #[idem(secret)] _card: &str,
        #[idem(ignore)] _reason: &str,
        #[idem(ignore, secret)] _session: &str,
    ) -> Sent {
        bank.send(format!("refund {order} {cents}"))
    }

    #[idempotent]
    fn transfer(&self, #[idem(flatten)] transfer: Transfer<'_>) -> Sent {
        self.send(format!("transfer {}", transfer.amount))
    }

    #[idempotent(name = "invoice")]
    fn bill(&self, #[idem(key)] month: &str, lines: &[f64]) -> Sent {
        self.send(format!("invoice {month} {lines:?}"))
    }

    #[idempotent(verify = Self::find_payout, provider_dedupes = "24h")]
    fn payout(&self, #[idem(key)] account: &str) -> Sent {
        self.send(format!("payout {account}"))
    }

    fn find_payout(&self, first: &Run) -> Result<Verdict<String>, Fault> {
        let account: String = match first.record().business_key() {
            Some(value) => value.decode().unwrap(),
            None => first.arg("account").unwrap(),
        };
        let found = self.find(&format!("payout {account}"), &first.provider_key());
        Ok(found.map_or(Verdict::CannotTell, Verdict::Happened))
    }

    #[idempotent(once = "turn")]
    fn notify(&self, channel: &str) -> Sent {
        self.send(format!("notify {channel}"))
    }

    #[idempotent(once = "conversation", classify = classify)]
    fn welcome(&self, user: &str) -> Sent {
        self.send(format!("welcome {user}"))
    }

    #[idempotent(on_unknown = "ask_model")]
    fn email(&self, to: &str) -> Sent {
        self.send(format!("email {to}"))
    }

    #[idempotent(replan = "block")]
    fn deploy(&self, build: &str) -> Sent {
        self.send(format!("deploy {build}"))
    }

    #[idempotent(resumable)]
    fn checkout(&self, #[idem(key)] cart: &str) -> Sent {
        Tools { bank: self, via: Via::Macro }.checkout_parts(cart)
    }
}

impl Tools<'_> {
    fn either(
        self,
        with_macro: impl FnOnce(&Bank) -> Sent,
        call: Call<'_, String, Fault>,
        request: String,
    ) -> Sent {
        match self.via {
            Via::Macro => with_macro(self.bank),
            Via::Builder => Ok(call.run_blocking(|| self.bank.send(request))?.value),
        }
    }

    /// Ignored arguments differ between the two, so a replay shows that they are ignored.
    pub fn charge(self, cents: u64) -> Sent {
        let mut arguments = Arguments::new();
        arguments.add("cents", Role::Plain, &cents).add("memo", Role::Ignore, "reworded");
        let call = idem::call(Key::from_args("charge", arguments)?).classify(classify);
        let memo = "nul \0, 'quoted', \\ 請求 💳";
        self.either(|bank| bank.charge(cents, memo), call, format!("charge {cents}"))
    }

    pub fn refund(self, order: &str, cents: u64, card: &str) -> Sent {
        let mut arguments = Arguments::new();
        arguments.add("order", Role::Key, order).add("cents", Role::Plain, &cents);
        arguments.add_secret("_card", Role::Plain, card).add("_reason", Role::Ignore, "late");
        arguments.add_secret("_session", Role::Ignore, "session-2");
        self.either(
            |bank| Bank::refund(bank, order, cents, card, "broken", "session-1"),
            idem::call(Key::from_args("refund", arguments)?).classify(classify),
            format!("refund {order} {cents}"),
        )
    }

    pub fn transfer(self, amount: i128) -> Sent {
        let (batch, iban) = (9_007_199_254_740_993, "iban-0001");
        let mut arguments = Arguments::new();
        arguments.add("batch", Role::Key, &batch).add_secret("iban", Role::Key, iban);
        arguments.add("cents", Role::Plain, &amount);
        self.either(
            |bank| bank.transfer(Transfer { batch, iban, amount }),
            idem::call(Key::from_args("transfer", arguments)?),
            format!("transfer {amount}"),
        )
    }

    pub fn invoice(self, month: &str, lines: &[f64]) -> Sent {
        let call = idem::call(Key::business("invoice", month)?.with_args(json!({"lines": lines}))?);
        self.either(|bank| bank.bill(month, lines), call, format!("invoice {month} {lines:?}"))
    }

    pub fn payout(self, account: &str) -> Sent {
        let call = idem::call(Key::business("payout", account)?)
            .verify_blocking(|first| self.bank.find_payout(first))
            .provider_dedupes(Duration::from_hours(24));
        self.either(|bank| bank.payout(account), call, format!("payout {account}"))
    }

    pub fn notify(self, channel: &str) -> Sent {
        let call = idem::call(Key::step("notify", json!({"channel": channel}))?).once(Once::Turn);
        self.either(|bank| bank.notify(channel), call, format!("notify {channel}"))
    }

    pub fn welcome(self, user: &str) -> Sent {
        let key = Key::step("welcome", json!({"user": user}))?.once(Once::Conversation)?;
        let call = idem::call(key).classify(classify);
        self.either(|bank| bank.welcome(user), call, format!("welcome {user}"))
    }

    pub fn email(self, to: &str) -> Sent {
        let call =
            idem::call(Key::step("email", json!({"to": to}))?).on_unknown(OnUnknown::AskModel);
        self.either(|bank| bank.email(to), call, format!("email {to}"))
    }

    pub fn deploy(self, build: &str) -> Sent {
        let call = idem::call(Key::step("deploy", json!({"build": build}))?).replan(Replan::Block);
        self.either(|bank| bank.deploy(build), call, format!("deploy {build}"))
    }

    pub fn checkout(self, cart: &str) -> Sent {
        match self.via {
            Via::Macro => self.bank.checkout(cart),
            Via::Builder => {
                let call = idem::call(Key::business("checkout", cart)?).resumable();
                Ok(call.run_blocking(|| self.checkout_parts(cart))?.value)
            }
        }
    }

    fn checkout_parts(self, cart: &str) -> Sent {
        let reserved = idem::blocking::part("reserve", || self.bank.send(format!("hold {cart}")))?;
        let (first, second) = (self.charge(50)?, self.charge(50)?);
        let ship = idem::call(Key::part("ship")?.with_args(cart)?).classify(classify);
        let shipped = ship.run_blocking(|| self.bank.send(format!("ship {cart}")))?.value;
        Ok([reserved, first, second, shipped].join(", "))
    }

    /// The macro cannot number its own steps.
    pub fn restock(self, step: u64) -> Sent {
        let key = Key::derive("numbered", step, "restock", json!({"sku": "A", "count": 2}))?;
        idem::blocking::run(key, || self.bank.send("restock".to_owned()))
    }
}
