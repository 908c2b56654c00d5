//! What the model is told when a call did not simply run.

use std::fmt;
use std::time::Duration;

use idem_core::text::duration;
use idem_core::{Error, Outcome, Receipt, State};
use serde::Serialize;

/// Ends the text about a doubt that the tool's declared recovery would have cleared.
pub(crate) const UNREAD_KEY: &str = " (For the developer: `provider_dedupes` did not send it again, \
     because the tool never read its provider key.)";

/// A model has to copy a remainder, so it is quoted at far greater length than anything else.
const REMAINDER_BYTES: usize = 64 << 10;

/// Two or three plain sentences for the model: what did and did not happen, and what it may do
/// next. Put it beside the tool's result, never inside it.
///
/// What it quotes is bounded and escaped, and holds no secret argument.
///
/// A [`ToolResult`](crate::ToolResult) comes with its notice. Without a toolbox:
///
/// ```
/// use idem::agent::Notice;
///
/// let ledger = idem::open("memory:")?;
/// for is_retry in [false, true] {
///     let key = idem::Key::business("welcome_email", "user-7")?;
///     let returned = ledger.call(key).run_blocking(|| anyhow::Ok(()))?;
///     assert_eq!(Notice::of(&returned.receipt).is_some(), is_retry);
/// }
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Notice(String);

impl Notice {
    /// The notice for the call that left `receipt`. A call that had an effect of its own, or failed for
    /// good just now, needs none.
    pub fn of(receipt: &Receipt) -> Option<Self> {
        let text = match (receipt.outcome, receipt.record.as_ref().map(|record| record.state())) {
            (Outcome::Replayed, _) if receipt.record.as_ref().is_some_and(|it| it.is_undone()) => {
                return Some(Self(format!(
                    "This call was already made{}, so it did not run again, and it has since been undone. \
         The result is that of the earlier run, and no longer holds; it can be made anew once the \
                     user asks again.",
                    ago(receipt)
                )));
            }
            (Outcome::Replayed, _) => {
                return Some(Self(format!(
                    "This call was already made{}, so it did not run again and nothing new happened. \
                     The result is that of the earlier run, and you can rely on it.",
                    ago(receipt)
                )));
            }
            (Outcome::Ran, _) => return receipt.recovered.map(Self::recovered),
            (Outcome::Failed | Outcome::Rejected | Outcome::ResultUnavailable, _)
                if receipt.age.is_some() =>
            {
                let notice = Self::for_error(receipt.error.as_ref()?)?;
                return Some(Self(format!("{notice} That run ended{}.", ago(receipt))));
            }
            (Outcome::Errored, Some(State::Failed)) => return None,
            (Outcome::Errored, Some(State::Rejected)) => {
                "This call was refused, and had no effect. Correct it, or repeat it only if the user has removed the cause."
            }
            (Outcome::Errored, Some(State::NotApplied)) => {
                "This call did not take effect. It is safe to make it again, corrected if need be."
            }
            (Outcome::Errored | Outcome::Dropped, _) => return Some(Self::unfinished()),
            _ => return Self::for_error(receipt.error.as_ref()?),
        };
        Some(Self(text.to_owned()))
    }

    /// The notice for one of idem's errors. A mistake in the call itself has none: show the error.
    pub fn for_error(error: &Error) -> Option<Self> {
        Some(Self(match error {
            Error::Held(hold) => hold.to_string(),
            Error::Unknown(doubt) if doubt.stuck_part.is_some() => "This call has failed, and some of what it did cannot \
                be taken back without a person. Do not repeat it or work around it; tell the user."
                .to_owned(),
            Error::Unknown(doubt) if doubt.record.is_compensating() => "This call has failed, and some of what it did is \
                not taken back yet. Repeat it unchanged to finish that, before you correct it or work around it."
                .to_owned(),
            Error::Unknown(doubt) => {
                let ask_again = doubt.ask_again_in.map(|span| {
                    format!(
                        "Do not reword it or work around it; repeat it unchanged in {} to check again, \
                         or tell the user that the outcome is unconfirmed",
                        duration(span.saturating_add(Duration::from_millis(999)))
                    )
                });
                let next = if doubt.model_decides {
                    "Check whether it did, or ask the user; if you then make the identical call, it will run again"
                } else if let Some(ask_again) = &ask_again {
                    ask_again
                } else if doubt.can_verify {
                    "Do not reword it or work around it; repeat it unchanged later to check again, \
                     or tell the user that the outcome is unconfirmed"
                } else {
                    "Do not repeat it or work around it; tell the user that the outcome is unconfirmed \
                     and that a person has to check"
                };
                let cause = if doubt.provider_key_unread { UNREAD_KEY } else { "" };
                format!("The call {}. It was not run again, since that could do it twice. {next}.{cause}", doubt.record)
            }
            Error::InFlight(_) => "The same call is still running, so it was not started again and its outcome \
                 is not known yet. Repeat it unchanged in a moment to get the outcome, and do not reword it."
                .to_owned(),
            Error::Conflict(conflict) => format!(
                "This call did not run, because it was already made with a different {}. Earlier, {}. \
                 Repeat those arguments to get that outcome, or tell the user that a change needs a person.",
                conflict.field_list(),
                conflict.record,
            ),
            Error::Failed(_) => "This call already failed for good, so it did not run again. \
                 The error is that of the earlier run, and repeating the call will not help."
                .to_owned(),
            Error::Rejected(_) => "This call was already refused, had no effect, and was not sent again. \
                                   Correct it, or repeat it only if the user has removed the cause."
                .to_owned(),
            Error::Partly(record) => format!(
                "The call {record}. It was not sent again. To finish it, make it once with the arguments \
                 under `remainder` in place of the first ones: {}",
                record.partial().map_or("they have expired".into(), |it| it.remainder.excerpt(REMAINDER_BYTES)),
            ),
            Error::Undone(record) => format!(
                "The call {record}. This one did not run, since it could be a late retry, or undo that twice. \
                 Tell the user that a person has to allow it anew."
            ),
            Error::AwaitingApproval(_) => "This call has not run, because it needs a person's approval, which has been \
                                           asked for. Tell the user, and do not work around it. Once it is approved, \
                                           repeat it unchanged and it will run."
                .to_owned(),
            Error::ResultUnavailable(_) => return Some(Self::without_result()),
            // The cause would tell the model about the host's files and servers.
            Error::Store(error) => {
                let next = if error.is_retryable() { "You may make it again in a moment" } else { "Tell the user that the tool is out of order" };
                format!("This call did not run, because the record that guards it could not be reached. {next}.")
            }
            _ => return None,
        }))
    }

    /// For a success that has finished a call which began `age` ago.
    #[doc(hidden)]
    pub fn recovered(age: Duration) -> Self {
        Self(format!(
            "The same call was made {} ago and its outcome was unconfirmed, so this one was taken \
             for its retry. It has now happened, once for the two of them. Only if a second, \
             separate action is really wanted, make this call again.",
            duration(age)
        ))
    }

    /// For a call that was given up on.
    #[doc(hidden)]
    pub fn unfinished() -> Self {
        let text = "This call did not finish cleanly, and may or may not have taken effect. \
                    Do not reword it or work around it. \
                    You may repeat it unchanged, which is safe, or tell the user that the outcome is unconfirmed.";
        Self(text.to_owned())
    }

    /// For a call whose result cannot be given back.
    #[doc(hidden)]
    pub fn without_result() -> Self {
        let text = "This call has taken effect, but its result cannot be shown. \
                    Do not make it again; look the outcome up another way if you need it.";
        Self(text.to_owned())
    }

    /// The sentences.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn ago(receipt: &Receipt) -> String {
    receipt.age.map(|age| format!(" {} ago", duration(age))).unwrap_or_default()
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
