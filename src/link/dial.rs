//! Dialing: ping cheaply until a listener answers, and only then pay for a handshake.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, select_ok};
use quinn::crypto::rustls::QuicClientConfig;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsConnector;

use super::carrier::Transport;
use super::network::{Network, Pipe, canonical};
use super::pace::{MAX_PATIENCE, Pace, jittered};
use super::quic::Quic;
use super::settings::{self, random};
use super::socket::{Signal, Socket};
use super::tcp::Tcp;
use super::{Closing, Connection, Route, lock, tls};
use crate::model::id::PublicKey;

/// While the addresses that a name had stay silent.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(15);
const MAX_ADDRESSES: usize = 8;
const MAX_HANDSHAKES: usize = 2;

/// The kernel repeats its SYN two to four times in this time.
const TCP_CONNECT_TIME: Duration = Duration::from_millis(4500);
const TCP_HANDSHAKE_TIME: Duration = Duration::from_secs(40);
/// Between pings while on TCP, doubling from the first to the second.
const RETURN_PING_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(90));
/// Likewise between handshakes, where pings pass and QUIC does not.
const RETURN_PAUSES: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(6 * 3600));

pub struct Dialer {
    pub network: Arc<dyn Network>,
    pub quic: quinn::Endpoint,
    pub socket: Arc<Socket>,
    pub quic_tls: Arc<QuicClientConfig>,
    pub tcp_tls: TlsConnector,
    pub closing: Closing,
}

type Handshake<'a> = BoxFuture<'a, anyhow::Result<Connection>>;

impl Dialer {
    pub async fn dial(&self, route: &Route, hurry: &Notify) -> Connection {
        let connection = self.race(route, hurry).await;
        let mut history = lock(&route.history);
        (history.last_transport, history.quic_failed) = (Some(connection.transport()), false);
        if connection.transport() == Transport::Quic {
            history.returns = 0;
        }
        lock(&route.problem).take();
        connection
    }

    async fn race(&self, route: &Route, hurry: &Notify) -> Connection {
        let mut signals = self.socket.signals();
        let clock = PingClock::new();
        let mut pace = Pace::new(Instant::now(), *lock(&route.history));
        let mut targets = Vec::new();
        let mut lookup = pin!(self.network.resolve(&route.address).fuse());
        pace.next_lookup += RESOLVE_INTERVAL;
        let mut pinging = false;
        let mut tcp = pin!(Fuse::terminated());
        let mut handshakes = VecDeque::<Handshake>::new();
        let ping = |target: &SocketAddr| self.socket.signal(*target, Signal::Ping(clock.stamp()));
        loop {
            tokio::select! {
                () = sleep_until(pace.next_ping) => {
                    pinging = true;
                    let now = Instant::now();
                    if lookup.is_terminated() && (targets.is_empty() || now >= pace.next_lookup) {
                        pace.next_lookup = now + RESOLVE_INTERVAL;
                        lookup.set(self.network.resolve(&route.address).fuse());
                    }
                    targets.iter().for_each(ping);
                    pace.pinged(now, random());
                }
                () = sleep_until(pace.next_tcp), if tcp.is_terminated() && !targets.is_empty() => {
                    pace.tried_tcp(Instant::now(), random());
                    // If the link has only just come back, a pong ends this try.
                    if !lock(&route.history).quic_failed {
                        targets.iter().for_each(ping);
                    }
                    tcp.set(self.over_tcp(route, targets.clone()).fuse());
                }
                () = hurry.notified() => pace.hurry(Instant::now()),
                found = &mut lookup => match found {
                    Ok(found) => {
                        let found: Vec<_> = found.into_iter().map(canonical).take(MAX_ADDRESSES).collect();
                        self.socket.count_on(&route.meter, &found);
                        if pinging {
                            found.iter().filter(|target| !targets.contains(*target)).for_each(ping);
                        }
                        targets = found;
                    }
                    Err(error) => route.note_problem(&error),
                },
                (from, signal) = signals.next() => match signal {
                    _ if !targets.contains(&from) => {}
                    Signal::Pong { ping, wait } => {
                        if clock.age(ping).is_some_and(|age| pace.may_shake_hands(Instant::now(), age, wait)) {
                            handshakes.truncate(MAX_HANDSHAKES - 1);
                            handshakes.push_front(self.over_quic(route, from, wait).boxed());
                            // Pings go out in order, so another address gets the next turn.
                            targets.sort_by_key(|target| *target == from);
                            if pace.believes_in_udp() && !lock(&route.history).quic_failed {
                                tcp.set(Fuse::terminated());
                            }
                        }
                    }
                    Signal::Knock => ping(&from),
                    Signal::Ping(_) => {}
                },
                outcome = async { tokio::select! { it = first_finished(&mut handshakes) => it, it = &mut tcp => it } } => {
                    match outcome {
                        Ok(connection) => return connection,
                        Err(error) => route.note_problem(&format_args!("{error:#}")),
                    }
                }
            }
        }
    }

    /// Pings ever more rarely, until QUIC leads to the same key at the same address.
    pub async fn return_to_quic(&self, route: &Route, target: SocketAddr, peer: PublicKey) -> Connection {
        let clock = PingClock::new();
        let mut interval = RETURN_PING_INTERVALS.0;
        loop {
            if let Some(failures) = { lock(&route.history).returns }.checked_sub(1) {
                sleep(RETURN_PAUSES.0.saturating_mul(2u32.saturating_pow(failures)).min(RETURN_PAUSES.1))
                    .await;
            }
            let mut signals = self.socket.signals();
            let wait = loop {
                tokio::select! {
                    () = sleep(jittered(interval, random())) => {
                        interval = (interval * 2).min(RETURN_PING_INTERVALS.1);
                        self.socket.signal(target, Signal::Ping(clock.stamp()));
                    }
                    wait = async { loop {
                        if let (from, Signal::Pong { ping, wait }) = signals.next().await
                            && from == target
                            && clock.age(ping).is_some()
                        {
                            break wait;
                        }
                    } } => break wait,
                }
            };
            lock(&route.history).returns += 1;
            if let Ok(Ok(connection)) = timeout(MAX_PATIENCE, self.over_quic(route, target, wait)).await
                && connection.peer() == peer
            {
                lock(&route.history).last_transport = Some(Transport::Quic);
                return connection;
            }
        }
    }

    async fn over_quic(
        &self,
        route: &Route,
        target: SocketAddr,
        wait: Duration,
    ) -> anyhow::Result<Connection> {
        if !wait.is_zero() {
            sleep(wait).await;
        }
        let (transport, window) = settings::transport(quinn::Side::Client, target);
        let mut config = quinn::ClientConfig::new(self.quic_tls.clone());
        config.transport_config(transport);
        let quic = self.quic.connect_with(config, target, tls::SERVER_NAME)?.await?;
        let peer = tls::quic_peer(&quic).context("the peer presented no key")?;
        let carrier = Arc::new(Quic::new(quic, window));
        Ok(Connection::start(carrier, peer, route.terms, Some(self.socket.signals()), &self.closing))
    }

    async fn over_tcp(&self, route: &Route, targets: Vec<SocketAddr>) -> anyhow::Result<Connection> {
        let connect = |target: SocketAddr| {
            let connecting = self.network.connect_tcp(target, route.meter.clone());
            connecting.map(move |pipe: io::Result<Box<dyn Pipe>>| pipe.map(|pipe| (pipe, target)))
        };
        let connected = timeout(TCP_CONNECT_TIME, select_ok(targets.into_iter().map(connect))).await;
        let (pipe, target) = connected
            .map_err(|_| anyhow::anyhow!("no answer over UDP or TCP"))?
            .context("no answer over UDP, and TCP failed")?
            .0;
        let began = Instant::now();
        let handshake = timeout(TCP_HANDSHAKE_TIME, self.tcp_tls.connect(tls::SERVER_NAME.try_into()?, pipe));
        let stream =
            handshake.await.map_err(io::Error::from).flatten().context("TLS over TCP failed")?.into();
        let peer = tls::tcp_peer(&stream).context("the peer is not an Outstation node")?;
        let carrier = Tcp::start(stream, target, began.elapsed(), &self.closing);
        Ok(Connection::start(carrier, peer, route.terms, None, &self.closing))
    }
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
    offset: u32,
}

impl PingClock {
    fn new() -> Self {
        Self { start: Instant::now(), offset: random() as u32 }
    }

    fn stamp(&self) -> u32 {
        self.offset.wrapping_add(self.start.elapsed().as_millis() as u32)
    }

    fn age(&self, stamp: u32) -> Option<Duration> {
        Some(Duration::from_millis(self.stamp().wrapping_sub(stamp).into())).filter(|age| *age < MAX_PATIENCE)
    }
}
