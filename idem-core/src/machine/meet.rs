//! What a call does about one earlier record of its tool and conversation. `docs/design.md` shows
//! the same table.

use crate::model::Replan;

/// An earlier record, as it bears on one call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Earlier {
    pub(super) standing: Standing,
    pub(super) tie: Tie,
    pub(super) seen: Seen,
    /// Its last run ended within the retry window.
    pub(super) is_recent: bool,
    /// The host has stamps, and they lack it.
    pub(super) is_unstamped: bool,
    /// Some call knew of it, and ran.
    pub(super) is_passed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    NotApplied,
    /// Its result may be lost if its owner may have died, its caller has left, or it follows a doubt.
    Running {
        may_be_lost: bool,
    },
    InDoubt,
    /// Its outcome is known to have missed its caller. Once offered, a later caller has had it.
    Lost {
        is_offered: bool,
    },
    /// Its caller got the outcome, and no receipt says that a model did.
    NoEvidence,
    Delivered,
}

/// What the record has to do with the call's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tie {
    ThisTurn,
    /// It has answered one of the turn's calls.
    Answered,
    /// It has held one.
    Held,
    None,
}

/// What the call's attempt has been shown of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    No,
    /// It was in a hold, or given as a doubt.
    Mentioned,
    /// Its outcome was in the hold on a call that is identical to it.
    AsTwin,
    AsResult,
}

/// Ordered as they outrank each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meeting {
    /// The call is this record's retry: a replay, a wait or a recovery.
    Answers,
    /// The call asks again when the record's run has ended.
    Waits,
    Holds,
    Runs,
}

impl Standing {
    fn is_settled(self) -> bool {
        !matches!(self, Self::Running { .. } | Self::InDoubt)
    }
}

/// The first row that fits decides.
pub(super) fn meet(earlier: Earlier, is_identical: bool) -> Meeting {
    use Meeting::{Answers, Holds, Runs, Waits};
    use Standing::{Delivered, InDoubt, Lost, NoEvidence, NotApplied, Running};

    let Earlier { standing, tie, seen, is_recent, is_unstamped, is_passed } = earlier;
    let either = |identical, other| if is_identical { identical } else { other };
    let is_dropped = is_unstamped && is_recent;
    let until_passed = if is_passed && tie == Tie::None && !is_dropped { Runs } else { Holds };
    match (standing, seen, tie) {
        (NotApplied, ..) | (_, Seen::AsResult, _) => Runs,
        (_, Seen::Mentioned | Seen::AsTwin, _) if !is_identical => Runs,
        (_, Seen::AsTwin, Tie::Held | Tie::None) if standing.is_settled() => Runs,
        (_, _, Tie::ThisTurn | Tie::Answered) => either(Answers, Holds),
        (NoEvidence | Delivered, Seen::Mentioned, Tie::Held) if is_recent => Answers,
        // The turn's other attempts never read the hold, whoever has seen the outcome since.
        (NoEvidence | Delivered, _, Tie::Held) => Holds,
        (Running { .. }, _, Tie::Held) => either(Waits, Holds),
        (Running { .. }, ..) if is_unstamped => Waits,
        (Running { may_be_lost }, ..) => either(Waits, if may_be_lost { Waits } else { Runs }),
        (InDoubt | Lost { is_offered: false }, ..) if is_recent => either(Answers, until_passed),
        (InDoubt | Lost { .. }, ..) => either(Holds, until_passed),
        (NoEvidence | Delivered, ..) if is_dropped => Holds,
        (NoEvidence, ..) if is_recent => either(Holds, Runs),
        (NoEvidence | Delivered, ..) => Runs,
    }
}

/// What a call declares or is, as far as that bends the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) replan: Replan,
    /// It is `again`: the host wants another effect.
    pub(super) is_repeat: bool,
    /// It has a record already, which it is about to send again.
    pub(super) is_resend: bool,
    /// That record was found absent, so nothing hangs on sending it again.
    pub(super) is_absent: bool,
    /// Its host is a relay, where requests that overlap are one call.
    pub(super) is_relayed: bool,
    /// Its tool lets it run beside this identical record in doubt, which the model has been shown.
    pub(super) may_risk_doubt: bool,
}

impl Terms {
    /// As [`meet`], or `None` if the record has no bearing on the call.
    pub(super) fn meet(self, earlier: Earlier, is_identical: bool) -> Option<Meeting> {
        let (standing, is_ours) =
            (earlier.standing, matches!(earlier.tie, Tie::ThisTurn | Tie::Answered));
        let is_unchecked = self.replan == Replan::Run;
        let was_replaced = self.is_absent && is_ours && standing.is_settled();
        Some(match meet(earlier, is_identical) {
            Meeting::Runs => Meeting::Runs,
            _ if is_unchecked && !is_identical => Meeting::Runs,
            // A relay's client may never have read the reply, and then repeats the call word for word.
            _ if is_unchecked && standing == Standing::NoEvidence && !self.is_relayed => {
                Meeting::Runs
            }
            meeting if !is_identical => meeting,
            _ if self.is_repeat && standing.is_settled() => return None,
            // An identical record is another intent than the one that is being recovered.
            Meeting::Answers if self.is_resend && !was_replaced => return None,
            Meeting::Answers
                if self.replan == Replan::Block && is_ours && standing.is_settled() =>
            {
                Meeting::Holds
            }
            Meeting::Waits if self.is_relayed && !self.is_resend => Meeting::Answers,
            Meeting::Holds if standing == Standing::InDoubt && self.may_risk_doubt => Meeting::Runs,
            meeting => meeting,
        })
    }
}
