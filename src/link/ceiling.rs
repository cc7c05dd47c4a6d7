//! Holds the congestion window down while packets queue on the path. A frame cannot overtake what a modem holds.

use std::time::{Duration, Instant};

use super::carrier::MAX_QUEUE_DELAY;
use super::settings::PACKET_BYTES;

/// Two packets in flight, as quinn stays below the window.
const FLOOR_BYTES: u64 = 2 * PACKET_BYTES as u64 + 1;
/// Only such packets are timed, as on a thin link a round trip depends on the size.
const FULL_PACKET_BYTES: u64 = PACKET_BYTES as u64 - 100;
const LONG_TRIPS_OF_A_NEW_PATH: u32 = 8;

#[derive(Clone)]
pub struct Ceiling {
    pub bytes: u64,
    least_round_trip: Duration,
    at_floor_since: Option<Instant>,
    long_trips: u32,
    /// Of the acknowledgement at hand: when its newest packet was sent, and how much it covers.
    batch: Option<(Instant, u64)>,
}

impl Ceiling {
    pub fn new() -> Self {
        Self {
            bytes: u64::MAX,
            least_round_trip: Duration::MAX,
            at_floor_since: None,
            long_trips: 0,
            batch: None,
        }
    }

    pub fn note_acknowledged(&mut self, sent: Instant, bytes: u64) {
        if bytes >= FULL_PACKET_BYTES {
            self.batch =
                Some(self.batch.map_or((sent, bytes), |(newest, sum)| (newest.max(sent), sum + bytes)));
        }
    }

    /// At the end of an acknowledgement. In a round trip it falls by a half or rises by a quarter.
    pub fn adjust(&mut self, now: Instant, window_bytes: u64) {
        let Some((sent, bytes)) = self.batch.take() else { return };
        let round_trip = now.saturating_duration_since(sent);
        self.least_round_trip = self.least_round_trip.min(round_trip);
        // Two packets cannot queue for that long. If it is no passing burst, the path itself has become longer.
        let long = self.at_floor_since.is_some_and(|since| since < sent)
            && round_trip > self.least_round_trip * 2 + MAX_QUEUE_DELAY;
        self.long_trips = if long { self.long_trips + 1 } else { 0 };
        if self.long_trips >= LONG_TRIPS_OF_A_NEW_PATH {
            self.least_round_trip = round_trip;
        }
        self.bytes = if round_trip > self.least_round_trip + MAX_QUEUE_DELAY {
            window_bytes.saturating_sub(bytes / 2).max(FLOOR_BYTES)
        } else {
            self.bytes.saturating_add(bytes / 4)
        };
        self.at_floor_since = (self.bytes == FLOOR_BYTES).then(|| self.at_floor_since.unwrap_or(now));
    }
}
