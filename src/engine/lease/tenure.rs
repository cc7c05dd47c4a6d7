//! How long a holder may act, by its own clock.

use super::{Denial, Verdict};
use crate::model::site::Fence;
use crate::model::time::{Period, SteadyTime};

/// The holder gives up this part of the ttl, for the drift between two clocks and the time that a kill takes.
const MARGIN_SHARE: u64 = 10;
const RENEWALS_PER_TTL: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    ttl: Period,
    sent: SteadyTime,
}

/// What the answer to a renewal means for the holder.
pub enum Renewal {
    Confirmed(Tenure),
    /// Ask again after this time.
    Again(Period),
    Lost,
}

impl Renewal {
    /// With a fence, only that grant counts.
    pub fn of(verdict: Verdict, fence: Option<Fence>, ttl: Period, sent: SteadyTime) -> Self {
        match verdict {
            Ok(view) if fence.is_none_or(|it| view.fence == Some(it)) => {
                Self::Confirmed(Tenure { ttl, sent })
            }
            Err(Denial::Wait(pause)) => Self::Again(pause),
            _ => Self::Lost,
        }
    }
}

impl Tenure {
    /// It counts from when the request was sent, since the leader counts from some time after that.
    pub fn confirmed(ttl: Period, sent: SteadyTime) -> Self {
        Self { ttl, sent }
    }

    pub fn deadline(self) -> SteadyTime {
        self.sent + Period(self.ttl.0 - self.ttl.0 / MARGIN_SHARE)
    }

    /// Whether as much of it is left as a holder that renews on time always has.
    pub fn is_fresh(self, now: SteadyTime) -> bool {
        now.since(self.sent).0 <= self.ttl.0 / RENEWALS_PER_TTL
    }

    /// On a grid, so that a node's renewals share the leader's rounds.
    pub fn renewal(self) -> SteadyTime {
        let pace = (self.ttl.0 / RENEWALS_PER_TTL).max(1);
        SteadyTime((self.sent.0 / pace + 1) * pace)
    }
}
