//! When a dialer pings, when a pong is worth a handshake, and when it tries TCP.

use std::time::Duration;

use tokio::time::Instant;

use super::carrier::Transport;
use super::route::History;

const FAST_PING_INTERVAL: Duration = Duration::from_secs(1);
const FAST_PERIOD: Duration = Duration::from_secs(600);
const SLOW_PING_INTERVAL: Duration = Duration::from_secs(20);

/// A handshake has this long to itself, plus some round trips, before another starts beside it.
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_ROUND_TRIPS: u32 = 6;
pub const MAX_PATIENCE: Duration = Duration::from_secs(35);

/// How long one transport has to itself before the other is tried.
const HEAD_START: Duration = Duration::from_secs(3);
/// The same for UDP on a route where it was blocked the last time.
const SHORT_HEAD_START: Duration = Duration::from_millis(250);
/// Between TCP tries on a route that needed TCP the last time, for as long as pings are fast.
const FAST_TCP_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_TCP_INTERVAL: Duration = Duration::from_secs(10);
const SLOW_TCP_INTERVAL: Duration = Duration::from_secs(40);
/// Where UDP worked the last time, silence most likely means an outage.
const RARE_TCP_INTERVAL: Duration = Duration::from_secs(300);

/// From 75% to 125% of the interval.
pub fn jittered(interval: Duration, random: u64) -> Duration {
    interval * (75 + (random % 51) as u32) / 100
}

pub struct Pace {
    last_transport: Option<Transport>,
    fast_until: Instant,
    pub next_ping: Instant,
    pub next_lookup: Instant,
    pub next_tcp: Instant,
    tcp_interval: Duration,
    last_handshake: Option<Instant>,
    /// The longest since the last handshake started: pings queue behind it on a thin link.
    round_trip: Duration,
    /// Multiplies the patience, and doubles with each handshake that did not finish in time.
    backoff: u32,
}

impl Pace {
    pub fn new(now: Instant, history: History) -> Self {
        let (udp_wait, tcp_wait) = match history {
            History { quic_failed: true, .. } => (HEAD_START, Duration::ZERO),
            History { last_transport: Some(Transport::Tcp), .. } => (Duration::ZERO, SHORT_HEAD_START),
            _ => (Duration::ZERO, HEAD_START),
        };
        Self {
            last_transport: history.last_transport,
            fast_until: now + FAST_PERIOD,
            next_ping: now + udp_wait,
            next_lookup: now,
            next_tcp: now + tcp_wait,
            tcp_interval: FIRST_TCP_INTERVAL,
            last_handshake: None,
            round_trip: Duration::ZERO,
            backoff: 1,
        }
    }

    /// A handshake that is under way keeps its first share of patience, or hurrying could swamp the link.
    pub fn hurry(&mut self, now: Instant) {
        let fresh = Self::new(now, History { last_transport: self.last_transport, ..History::default() });
        let next_tcp = fresh.next_tcp.min(self.next_tcp);
        *self = Self { last_handshake: self.last_handshake, round_trip: self.round_trip, next_tcp, ..fresh };
    }

    pub fn pinged(&mut self, now: Instant, random: u64) {
        let interval = if now < self.fast_until { FAST_PING_INTERVAL } else { SLOW_PING_INTERVAL };
        self.next_ping = now + jittered(interval, random);
    }

    pub fn tried_tcp(&mut self, now: Instant, random: u64) {
        let interval = match self.last_transport {
            Some(Transport::Tcp) if now < self.fast_until => FAST_TCP_INTERVAL,
            Some(Transport::Tcp) => SLOW_TCP_INTERVAL,
            Some(Transport::Quic) => self.tcp_interval,
            None => self.tcp_interval.min(SLOW_TCP_INTERVAL),
        };
        self.next_tcp = now + jittered(interval, random);
        self.tcp_interval = (self.tcp_interval * 2).min(RARE_TCP_INTERVAL);
    }

    /// Whether no handshake has been left unfinished yet. Until then, a pong is reason to leave TCP alone.
    pub fn believes_in_udp(&self) -> bool {
        self.backoff == 1
    }

    /// For a pong that took `round_trip`, and asks for `wait` before the handshake.
    pub fn may_shake_hands(&mut self, now: Instant, round_trip: Duration, wait: Duration) -> bool {
        self.round_trip = self.round_trip.max(round_trip);
        let patience = (PATIENCE + self.round_trip * PATIENCE_ROUND_TRIPS).saturating_mul(self.backoff);
        let patience = patience.min(MAX_PATIENCE);
        match self.last_handshake {
            Some(last) if now < last + patience => return false,
            Some(_) => self.backoff = self.backoff.saturating_mul(2),
            None => self.next_tcp = now + wait + patience + HEAD_START,
        }
        self.last_handshake = Some(now + wait);
        // Another ping would only take another dialer's turn.
        self.next_ping = self.next_ping.max(now + wait + FAST_PING_INTERVAL);
        self.round_trip = round_trip;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pings_are_quick_for_ten_minutes_then_sparse_until_hurried() {
        let start = Instant::now();
        let mut pace = Pace::new(start, History::default());
        let mut pings = 0u64;
        while pace.next_ping < start + Duration::from_secs(7 * 24 * 3600) {
            let now = pace.next_ping;
            pace.pinged(now, pings);
            let limit_seconds = if now - start < Duration::from_secs(600) { 2 } else { 30 };
            assert!(pace.next_ping - now < Duration::from_secs(limit_seconds));
            pings += 1;
        }
        assert!(pings < 32_000, "{pings}");

        let now = pace.next_ping - Duration::from_secs(10);
        pace.hurry(now);
        assert_eq!(pace.next_ping, now);
        pace.pinged(now, 50);
        assert!(pace.next_ping - now < Duration::from_secs(2));
    }

    #[test]
    fn handshakes_that_do_not_finish_are_spaced_by_the_round_trip_and_back_off() {
        let seconds_of_handshakes = |round_trip| {
            let start = Instant::now();
            let mut pace = Pace::new(start, History::default());
            (0..120)
                .filter(|second| {
                    pace.may_shake_hands(start + Duration::from_secs(*second), round_trip, Duration::ZERO)
                })
                .collect::<Vec<_>>()
        };
        assert_eq!(seconds_of_handshakes(Duration::ZERO), [0, 2, 6, 14, 30, 62, 97]);
        assert_eq!(seconds_of_handshakes(Duration::from_secs(2)), [0, 14, 42, 77, 112]);
    }
}
