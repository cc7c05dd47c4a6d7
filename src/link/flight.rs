//! What one connection has sent and had answered, and when its rate cap lets it send again.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::carrier::LANE_WINDOW_BYTES;
use super::{lock, now};
use crate::model::uplink::MIN_RATE_BYTES;

/// The rest of a cap is left for acknowledgements, which are never held back.
const RATE_PERCENT: u64 = 95;
/// How far a sender may catch up after a late timer.
const MAX_BURST: Duration = Duration::from_millis(20);
/// One direction of a handshake. It goes out before the listener knows the cap, and is paid for afterwards.
const HANDSHAKE_BYTES: u64 = 3000;

pub struct Flight {
    state: Mutex<FlightState>,
    /// Notified when a wait for an answer or for the rate cap starts, and by the answer that `wake_on_answer`
    /// asked for.
    pub changed: Notify,
}

#[derive(Clone, Copy)]
pub struct FlightState {
    /// Since when we have had something to be acknowledged, and no acknowledgement.
    pub unanswered_since: Option<Instant>,
    pub last_answer: Option<Instant>,
    pub last_sent: Instant,
    pub wake_on_answer: bool,
    pub cap: Option<Cap>,
    /// Something waits for the cap until then.
    pub held_until: Option<Instant>,
    /// Of what has been written and not yet acknowledged.
    pub most_queued_bytes: u64,
    /// The IP and transport headers of one packet.
    pub header_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Cap {
    pub bytes_per_second: u64,
    /// When all that was sent is paid for.
    pub paid: Instant,
}

impl FlightState {
    pub fn charge(&mut self, now: Instant, ip_bytes: u64) {
        if let Some(cap) = &mut self.cap {
            let cost = Duration::from_secs_f64(ip_bytes as f64 / cap.bytes_per_second as f64);
            cap.paid = cap.paid.max(now.checked_sub(MAX_BURST).unwrap_or(now)) + cost;
        }
    }
}

impl Flight {
    pub fn new(header_bytes: u64) -> Self {
        let state = FlightState {
            unanswered_since: None,
            last_answer: None,
            last_sent: now(),
            wake_on_answer: false,
            cap: None,
            held_until: None,
            most_queued_bytes: LANE_WINDOW_BYTES.into(),
            header_bytes,
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// A carrier takes this lock inside its own, so never call the carrier while holding it.
    pub fn state(&self) -> MutexGuard<'_, FlightState> {
        lock(&self.state)
    }

    pub fn expect_answer(&self) {
        let mut state = self.state();
        if state.unanswered_since.is_none() {
            state.unanswered_since = Some(now());
            self.changed.notify_one();
        }
    }

    pub fn note_answer(&self, now: Instant, more_in_flight: bool) {
        let mut state = self.state();
        state.last_answer = Some(now);
        state.unanswered_since = more_in_flight.then_some(now);
        if std::mem::take(&mut state.wake_on_answer) {
            self.changed.notify_one();
        }
    }

    pub fn limit_rate(&self, bytes_per_second: u64) {
        let (mut state, now) = (self.state(), now());
        let bytes_per_second = bytes_per_second.max(MIN_RATE_BYTES) / 100 * RATE_PERCENT;
        state.cap = Some(Cap { bytes_per_second, paid: now });
        state.charge(now, HANDSHAKE_BYTES);
    }

    /// Whether the cap holds the next packet back. If so, `Carrier::resume` follows.
    pub fn holds_back(&self) -> bool {
        let mut state = self.state();
        let Some(cap) = state.cap.filter(|cap| cap.paid > now()) else { return false };
        if state.held_until.is_none() {
            state.held_until = Some(cap.paid);
            self.changed.notify_one();
        }
        true
    }
}
