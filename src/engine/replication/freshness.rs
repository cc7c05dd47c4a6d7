//! Tells a `Cleared` that came straight through from one that sat out an outage in a connection's buffers.
//!
//! A cancel may be on its way behind a late one. So that counts only once the peer has confirmed, over a link
//! that works again, that it has nothing more to send. One that is on time costs no round trip.

use crate::model::frame::{Frame, Holding};
use crate::model::time::{Period, SteadyTime};

/// Less than it takes a lost packet to be sent again on a timer.
const SLACK: Period = Period(20);
/// In positions. Past this, a peer's late word is dropped, and it says it again on the next connection.
const DOUBTS_KEPT: usize = 64 * 1024;

pub struct Freshness {
    opened: SteadyTime,
    /// When a frame that the peer sent as it opened the connection would have come at the link's best.
    base: SteadyTime,
    least_round_trip: Option<Period>,
    /// When we asked for the confirmation that is on its way, and what it will settle.
    asked: Option<(SteadyTime, Vec<Holding>)>,
    doubted: Vec<Holding>,
    doubts: usize,
}

fn before(time: SteadyTime, period: Period) -> SteadyTime {
    SteadyTime(time.0.saturating_sub(period.0))
}

impl Freshness {
    pub fn new(now: SteadyTime) -> Self {
        Self { opened: now, base: now, least_round_trip: None, asked: None, doubted: Vec::new(), doubts: 0 }
    }

    /// What our own frames are stamped with.
    pub fn age(&self, now: SteadyTime) -> Period {
        now.since(self.opened)
    }

    /// Returns what may be acted on now.
    pub fn handle_cleared(&mut self, holdings: Vec<Holding>, age: Period, now: SteadyTime) -> Vec<Holding> {
        self.base = self.base.min(before(now, age));
        if now.since(self.base + age) <= SLACK {
            return holdings;
        }
        self.doubted.extend(holdings.into_iter().take_while(|holding| {
            self.doubts = self.doubts.saturating_add(holding.positions.len().max(1));
            self.doubts <= DOUBTS_KEPT
        }));
        Vec::new()
    }

    /// Returns what may be acted on now. The two clocks may have drifted, so they are compared again.
    pub fn handle_confirmed(&mut self, age: Period, now: SteadyTime) -> Vec<Holding> {
        let Some((asked, holdings)) = self.asked.take() else { return Vec::new() };
        let least = self.least_round_trip.map_or(now.since(asked), |least| least.min(now.since(asked)));
        (self.base, self.least_round_trip) = (before(asked + least, age), Some(least));
        holdings
    }

    pub fn poll(&mut self, now: SteadyTime) -> Option<Frame> {
        (self.asked.is_none() && !self.doubted.is_empty()).then(|| {
            (self.asked, self.doubts) = (Some((now, std::mem::take(&mut self.doubted))), 0);
            Frame::Confirm
        })
    }

    /// The next round of the exchange vouches for everything again.
    pub fn forget_doubts(&mut self) {
        (self.asked, self.doubted, self.doubts) = Default::default();
    }

    pub fn is_settled(&self) -> bool {
        self.asked.is_none() && self.doubted.is_empty()
    }
}
