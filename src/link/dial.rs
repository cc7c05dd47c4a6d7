//! Dialing: ping cheaply until a listener answers, and only then pay for a handshake.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use quinn::crypto::rustls::QuicClientConfig;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::settings::{self, random};
use super::socket::{Signal, Socket, canonical};
use super::{Connection, tls};

const FAST_PING_INTERVAL: Duration = Duration::from_secs(1);
const FAST_PERIOD: Duration = Duration::from_secs(600);
const SLOW_PING_INTERVAL: Duration = Duration::from_secs(20);
/// While the addresses that a name had stay silent.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(15);
const MAX_ADDRESSES: usize = 8;

/// A handshake has this long to itself, plus some round trips, before another starts beside it.
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_ROUND_TRIPS: u32 = 6;
const MAX_PATIENCE: Duration = Duration::from_secs(35);
const MAX_HANDSHAKES: usize = 2;

pub struct Dialer {
    pub quic: quinn::Endpoint,
    pub socket: Arc<Socket>,
    pub tls: Arc<QuicClientConfig>,
    pub closing: CancellationToken,
}

type Handshake<'a> = BoxFuture<'a, anyhow::Result<Connection>>;

impl Dialer {
    pub async fn dial(&self, address: &str, hurry: &Notify) -> Connection {
        let mut signals = self.socket.signals();
        let clock = PingClock { start: Instant::now(), offset: random() };
        let mut pace = Pace::new(clock.start);
        let mut targets = Vec::new();
        let mut lookup = std::pin::pin!(Fuse::terminated());
        let mut handshakes = VecDeque::<Handshake>::new();
        let mut reported = false;
        let mut report = |problem: &dyn std::fmt::Display| {
            if !std::mem::replace(&mut reported, true) {
                tracing::info!("cannot reach {address} yet, and will keep trying: {problem}");
            }
        };
        let ping = |target: &SocketAddr| self.socket.signal(*target, Signal::Ping(clock.stamp()));
        loop {
            tokio::select! {
                () = sleep_until(pace.next_ping) => {
                    let now = Instant::now();
                    if lookup.is_terminated() && (targets.is_empty() || now >= pace.next_lookup) {
                        pace.next_lookup = now + RESOLVE_INTERVAL;
                        lookup.set(resolve(address).fuse());
                    }
                    targets.iter().for_each(ping);
                    pace.pinged(now, random());
                }
                () = hurry.notified() => pace.hurry(Instant::now()),
                found = &mut lookup => match found {
                    Ok(found) => {
                        found.iter().filter(|target| !targets.contains(*target)).for_each(ping);
                        targets = found;
                    }
                    Err(error) => report(&error),
                },
                (from, signal) = signals.next() => match signal {
                    _ if !targets.contains(&from) => {}
                    Signal::Pong(stamp) => {
                        if clock.age(stamp).is_some_and(|age| pace.may_shake_hands(Instant::now(), age)) {
                            handshakes.truncate(MAX_HANDSHAKES - 1);
                            handshakes.push_front(self.shake_hands(from).boxed());
                            // Pings go out in order, so another address gets the next turn.
                            targets.sort_by_key(|target| *target == from);
                        }
                    }
                    Signal::Knock => ping(&from),
                    Signal::Ping(_) => {}
                },
                outcome = first_finished(&mut handshakes) => match outcome {
                    Ok(connection) => return connection,
                    Err(error) => report(&error),
                },
            }
        }
    }

    async fn shake_hands(&self, target: SocketAddr) -> anyhow::Result<Connection> {
        let (transport, flight) = settings::transport(quinn::Side::Client);
        let mut config = quinn::ClientConfig::new(self.tls.clone());
        config.transport_config(transport);
        let quic = self.quic.connect_with(config, target, tls::SERVER_NAME)?.await?;
        Connection::start(quic, flight, Some(self.socket.signals()), self.closing.clone())
            .context("the peer presented no key")
    }
}

async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host(address).await?.map(canonical).take(MAX_ADDRESSES).collect())
}

async fn first_finished(handshakes: &mut VecDeque<Handshake<'_>>) -> anyhow::Result<Connection> {
    poll_fn(|context| {
        for index in 0..handshakes.len() {
            if let Poll::Ready(outcome) = handshakes[index].poll_unpin(context) {
                handshakes.remove(index);
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    })
    .await
}

/// Numbers pings by the time, so a pong tells its round trip. The offset makes one hard to forge.
struct PingClock {
    start: Instant,
    offset: u64,
}

impl PingClock {
    fn stamp(&self) -> u64 {
        self.offset.wrapping_add(self.start.elapsed().as_millis() as u64)
    }

    fn age(&self, stamp: u64) -> Option<Duration> {
        Some(Duration::from_millis(self.stamp().wrapping_sub(stamp))).filter(|age| *age < MAX_PATIENCE)
    }
}

/// When to ping, and when a pong is worth a handshake.
struct Pace {
    fast_until: Instant,
    next_ping: Instant,
    next_lookup: Instant,
    last_handshake: Option<Instant>,
    /// The longest since the last handshake started: pings queue behind it on a thin link.
    round_trip: Duration,
    /// Multiplies the patience, and doubles with each handshake that did not finish in time.
    backoff: u32,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self {
            fast_until: now + FAST_PERIOD,
            next_ping: now,
            next_lookup: now,
            last_handshake: None,
            round_trip: Duration::ZERO,
            backoff: 1,
        }
    }

    /// A handshake that is under way keeps its first share of patience, or hurrying could swamp the link.
    fn hurry(&mut self, now: Instant) {
        *self = Self { last_handshake: self.last_handshake, round_trip: self.round_trip, ..Self::new(now) };
    }

    fn pinged(&mut self, now: Instant, random: u64) {
        let interval = if now < self.fast_until { FAST_PING_INTERVAL } else { SLOW_PING_INTERVAL };
        let percent = 75 + (random % 51) as u32;
        self.next_ping = now + interval * percent / 100;
    }

    fn may_shake_hands(&mut self, now: Instant, round_trip: Duration) -> bool {
        self.round_trip = self.round_trip.max(round_trip);
        if let Some(last) = self.last_handshake {
            let patience = (PATIENCE + self.round_trip * PATIENCE_ROUND_TRIPS).saturating_mul(self.backoff);
            if now < last + patience.min(MAX_PATIENCE) {
                return false;
            }
            self.backoff = self.backoff.saturating_mul(2);
        }
        self.last_handshake = Some(now);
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
        let mut pace = Pace::new(start);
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
            let mut pace = Pace::new(start);
            (0..120)
                .filter(|second| pace.may_shake_hands(start + Duration::from_secs(*second), round_trip))
                .collect::<Vec<_>>()
        };
        assert_eq!(seconds_of_handshakes(Duration::ZERO), [0, 2, 6, 14, 30, 62, 97]);
        assert_eq!(seconds_of_handshakes(Duration::from_secs(2)), [0, 14, 42, 77, 112]);
    }
}
