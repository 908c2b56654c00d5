//! Where a record stands, with what is known only there.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Failure, Stored};
use crate::base::{Json, KeyId, Timestamp, Token, is_default};

/// Where an intent stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// A run is under way.
    Pending,
    /// It happened.
    Done,
    /// It failed for good.
    Failed,
    /// Nothing happened, and the next call runs.
    NotApplied,
    /// It may have happened.
    Unknown,
    /// It stands, in its own turn, for a call that another turn left open, and shares that outcome.
    Attached,
    /// The provider or an approver said no, and nothing happened. Its own turn gets that answer
    /// again, and any other call runs.
    Rejected,
    /// Some of it happened. See [`Record::partial`](super::Record::partial).
    Partly,
    /// It has not run, and waits for a person to approve or deny it.
    AwaitingApproval,
}

impl State {
    /// The name in JSON, in metrics and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::NotApplied => "not_applied",
            Self::Unknown => "unknown",
            Self::Attached => "attached",
            Self::Rejected => "rejected",
            Self::Partly => "partly",
            Self::AwaitingApproval => "awaiting_approval",
        }
    }

    /// Whether the outcome is still open. Such a record never expires.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Pending | Self::Unknown)
    }

    /// Whether every record in it has a [`watch`](super::Index::watch).
    pub(crate) fn is_watched(self) -> bool {
        self.is_unresolved() || self == Self::AwaitingApproval
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A [`State`] with its data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Life {
    Pending {
        lease: Lease,
        /// Present while an earlier run may have landed.
        #[serde(default, skip_serializing_if = "is_default")]
        doubt: Option<OpenQuestion>,
    },
    Unknown {
        doubt: OpenQuestion,
        /// The right to verify it.
        #[serde(default, skip_serializing_if = "is_default")]
        inquiry: Option<Lease>,
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
    },
    Done {
        #[serde(default, skip_serializing_if = "is_default", deserialize_with = "Json::present")]
        result: Option<Json>,
        /// `result` is only its start: see [`Record::is_abridged`](super::Record::is_abridged).
        #[serde(default, skip_serializing_if = "is_default")]
        is_cut: bool,
        /// The run whose success this is; none if `verify` or an operator said so.
        #[serde(default, skip_serializing_if = "is_default")]
        by: Option<Token>,
        /// The latest run or confirmation that showed a second effect, so that it counts once.
        #[serde(default, skip_serializing_if = "is_default")]
        duplicated_by: Option<Token>,
        #[serde(default, skip_serializing_if = "is_default")]
        delivery: Delivery,
    },
    Failed {
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
        #[serde(default, skip_serializing_if = "is_default")]
        delivery: Delivery,
    },
    NotApplied {
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
        /// `verify` said so. The same call then keeps its provider key, in case `verify` was wrong.
        #[serde(default, skip_serializing_if = "is_default")]
        is_verified: bool,
    },
    Attached {
        to: KeyId,
    },
    Rejected {
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
        /// The first claim that learnt of it. None has, if it came from outside a run.
        #[serde(default, skip_serializing_if = "is_default")]
        told: Option<Token>,
    },
    Partly {
        /// A [`Partial`](super::Partial).
        report: Json,
        #[serde(default, skip_serializing_if = "is_default")]
        is_cut: bool,
    },
    AwaitingApproval,
}

impl Life {
    pub(crate) const UNTOUCHED: Self = Self::NotApplied { failure: None, is_verified: false };

    pub(crate) fn state(&self) -> State {
        match self {
            Self::Pending { .. } => State::Pending,
            Self::Unknown { .. } => State::Unknown,
            Self::Done { .. } => State::Done,
            Self::Failed { .. } => State::Failed,
            Self::NotApplied { .. } => State::NotApplied,
            Self::Attached { .. } => State::Attached,
            Self::Rejected { .. } => State::Rejected,
            Self::Partly { .. } => State::Partly,
            Self::AwaitingApproval => State::AwaitingApproval,
        }
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        match *self {
            Self::Pending { lease, .. } => Some(lease),
            Self::Unknown { inquiry, .. } => inquiry,
            _ => None,
        }
    }

    pub(crate) fn doubt(&self) -> Option<&OpenQuestion> {
        match self {
            Self::Pending { doubt, .. } => doubt.as_ref(),
            Self::Unknown { doubt, .. } => Some(doubt),
            _ => None,
        }
    }

    /// Present if it has an outcome to deliver.
    pub(crate) fn delivery(&self) -> Option<Delivery> {
        match *self {
            Self::Done { delivery, .. } | Self::Failed { delivery, .. } => Some(delivery),
            _ => None,
        }
    }
}

/// What is known of whether an outcome reached a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Delivery {
    /// Its caller got it, and no receipt has come.
    Awaited,
    /// Its caller was cancelled, died, or was told "unknown".
    Lost,
    /// It was lost, and a later caller has got it. No receipt has come.
    Offered,
    /// Some turn saw it, or its key is one that no other turn could miss.
    #[default]
    Delivered,
}

/// The right to run a `pending` record, or to verify an `unknown` one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) token: Token,
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
}

/// The question whether a run took effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OpenQuestion {
    pub(crate) since: Timestamp,
    /// When the latest run's lease was found lapsed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lapsed_at: Option<Timestamp>,
    /// The latest callers that were let verify it. Each may still report that it happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) inquirers: Vec<Token>,
    /// A run ended without having read its provider key, so the provider cannot know it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_unkeyed: bool,
    /// A re-send under its provider key was declined, which the provider would only repeat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_declined: bool,
    /// `verify` found nothing, and only a live part keeps the record open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_disproved: bool,
    /// `verify` found some of it, too early to say that no more will land.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_partial: bool,
    /// How often `reconcile` has asked about it, and from when it will again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) checks: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) check_at: Option<Timestamp>,
}

impl OpenQuestion {
    pub(crate) fn since(since: Timestamp) -> Self {
        let (lapsed_at, inquirers, is_unkeyed, is_declined, is_disproved) = Default::default();
        let (is_partial, checks, check_at) = Default::default();
        Self {
            since,
            lapsed_at,
            inquirers,
            is_unkeyed,
            is_declined,
            is_disproved,
            is_partial,
            checks,
            check_at,
        }
    }
}

/// A record's runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Runs {
    pub(crate) count: u32,
    /// How often the provider key has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) generation: u32,
    /// When the current provider key was first used.
    pub(crate) first_at: Timestamp,
    /// The last moment at which a run that has ended could have been sending.
    pub(crate) ended_at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) latest: Option<LatestRun>,
    /// The runs before the latest, oldest first. Each may still report a success.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) earlier: Vec<Token>,
    /// A run that never reported and was resolved as not applied, with its arguments. If it
    /// succeeds after all, its result must not be replayed to the corrected call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) given_up: Option<Box<(Token, Stored)>>,
    /// The first generation that had the record's present arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) corrected_at: u32,
    /// The generations whose effect a provider has confirmed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) confirmed: Vec<u32>,
    /// How the latest provider key stood, once an earlier one had proved to have taken effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) overtaken: Option<State>,
    /// It was taken as done, and its only run then reported that nothing happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_disputed: bool,
    /// The latest run was ruled out, and is open again. Other calls may have gone ahead in between.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_revived: bool,
    /// How a provider says that the run under way ends. It counts if the run itself cannot tell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) foretold: Option<Box<Life>>,
    /// The tool's own `settle`, for a reconciler that does not have its declarations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) settle: Option<Duration>,
}

impl Runs {
    pub(crate) fn none(now: Timestamp) -> Self {
        let (latest, earlier, given_up) = Default::default();
        let (corrected_at, confirmed, foretold, settle) = Default::default();
        Self {
            count: 0,
            generation: 0,
            overtaken: None,
            is_disputed: false,
            is_revived: false,
            first_at: now,
            ended_at: now,
            latest,
            earlier,
            given_up,
            corrected_at,
            confirmed,
            foretold,
            settle,
        }
    }
}

/// One run of the tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LatestRun {
    pub(crate) token: Token,
    /// Whether its owner has said how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reported: bool,
    /// Present if it is a re-send.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) permit: Option<Permit>,
}

impl LatestRun {
    /// Whether an earlier run may have landed, so that this one's failure proves nothing.
    pub(crate) fn follows_doubt(self) -> bool {
        self.permit.is_some_and(|permit| !matches!(permit, Permit::Verify | Permit::Input))
    }
}

/// The code of a run that has paused to ask its client for something.
pub(crate) const INPUT_REQUIRED: &str = "input_required";

/// The declaration under which a call that fell into doubt runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Permit {
    Verify,
    ProviderDedupes,
    SafeToRepeat,
    Resumable,
    AskModel,
    /// No doubt: the run had paused to ask its client for something, and goes on.
    Input,
}

impl Permit {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Verify => "verify",
            Self::ProviderDedupes => "provider_dedupes",
            Self::SafeToRepeat => "safe_to_repeat",
            Self::Resumable => "resumable",
            Self::AskModel => "ask_model",
            Self::Input => INPUT_REQUIRED,
        }
    }
}
