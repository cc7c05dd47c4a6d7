//! The UDP socket under quinn, and the three small signals that travel beside QUIC on it.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::sync::broadcast::{self, error::RecvError};

use super::meter::{Meter, udp_header_bytes};
use super::network::{Datagrams, Network, canonical};
use super::{lock, now};

/// Shorter than any QUIC packet, so neither is taken for the other.
const SIGNAL_BYTES: usize = 9;
const MAX_QUEUED_SIGNALS: usize = 32;

/// Each pong gives its dialer a turn this long after the last, so a fleet comes back over a few seconds.
pub const TURN: Duration = Duration::from_millis(3);
/// So many dialers at once need not wait at all.
const FREE_TURNS: u32 = 16;
/// Also the most that forged pings or pongs can delay anyone.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// Signals are not authenticated. They only ever prompt a handshake or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// "Is a listener there?"
    Ping(u32),
    /// "Yes. Shake hands after this wait."
    Pong { ping: u32, wait: Duration },
    /// "I have restarted."
    Knock,
}

impl Signal {
    fn encode(self) -> [u8; SIGNAL_BYTES] {
        let (kind, number, wait) = match self {
            Self::Ping(number) => (1, number, Duration::ZERO),
            Self::Pong { ping, wait } => (2, ping, wait),
            Self::Knock => (3, 0, Duration::ZERO),
        };
        let mut bytes = [kind; SIGNAL_BYTES];
        bytes[1..5].copy_from_slice(&number.to_be_bytes());
        bytes[5..].copy_from_slice(&(wait.as_millis() as u32).to_be_bytes());
        bytes
    }

    fn decode(datagram: &[u8]) -> Option<Self> {
        let (kind, rest) = datagram.split_first()?;
        let (number, wait) = rest.split_first_chunk()?;
        let number = u32::from_be_bytes(*number);
        let wait = Duration::from_millis(u32::from_be_bytes(wait.try_into().ok()?).into()).min(MAX_WAIT);
        match kind {
            1 => Some(Self::Ping(number)),
            2 => Some(Self::Pong { ping: number, wait }),
            3 => Some(Self::Knock),
            _ => None,
        }
    }
}

/// Pongs and knocks, with their senders.
pub struct Signals(broadcast::Receiver<(SocketAddr, Signal)>);

impl Signals {
    /// Cancel-safe. A reader that falls behind loses signals, as the network may.
    pub async fn next(&mut self) -> (SocketAddr, Signal) {
        loop {
            match self.0.recv().await {
                Ok(signal) => return signal,
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

#[derive(Debug)]
pub struct Socket {
    io: Box<dyn Datagrams>,
    /// Only a listener answers pings.
    last_turn: Option<Mutex<Instant>>,
    signals: broadcast::Sender<(SocketAddr, Signal)>,
    meters: Mutex<Vec<(SocketAddr, Weak<Meter>)>>,
}

impl Socket {
    pub fn listening(network: &dyn Network, address: SocketAddr) -> io::Result<Self> {
        Ok(Self::new(network.bind_udp(address)?, Some(Mutex::new(now()))))
    }

    /// One socket for both families, or for IPv4 on a host without IPv6.
    pub fn dialing(network: &dyn Network) -> io::Result<Self> {
        let io = network.bind_udp((Ipv6Addr::UNSPECIFIED, 0).into());
        Ok(Self::new(io.or_else(|_| network.bind_udp((Ipv4Addr::UNSPECIFIED, 0).into()))?, None))
    }

    fn new(io: Box<dyn Datagrams>, last_turn: Option<Mutex<Instant>>) -> Self {
        Self { io, last_turn, signals: broadcast::Sender::new(MAX_QUEUED_SIGNALS), meters: Mutex::default() }
    }

    pub fn address(&self) -> SocketAddr {
        self.io.local_addr()
    }

    /// From now on the meter counts all datagrams to and from these addresses, and no others.
    pub fn count_on(&self, meter: &Arc<Meter>, remotes: &[SocketAddr]) {
        let (mut meters, meter) = (lock(&self.meters), Arc::downgrade(meter));
        meters.retain(|(_, other)| other.strong_count() > 0 && !other.ptr_eq(&meter));
        meters.extend(remotes.iter().map(|remote| (*remote, meter.clone())));
    }

    fn count(&self, remote: SocketAddr, datagram: &[u8]) {
        let (meters, remote) = (lock(&self.meters), canonical(remote));
        for meter in meters.iter().filter(|(it, _)| *it == remote).filter_map(|(_, meter)| meter.upgrade()) {
            meter.add(datagram.len() as u64 + udp_header_bytes(remote));
        }
    }

    /// Whether dialers are waiting for their turns.
    pub fn is_crowded(&self) -> bool {
        self.last_turn.as_ref().is_some_and(|last_turn| *lock(last_turn) > now() + TURN * FREE_TURNS)
    }

    pub fn signals(&self) -> Signals {
        Signals(self.signals.subscribe())
    }

    pub fn signal(&self, to: SocketAddr, signal: Signal) {
        self.send(to, None, &signal.encode());
    }

    /// A packet that cannot be sent (no route, a full buffer) is lost like any other, and logs nothing.
    fn send(&self, to: SocketAddr, from: Option<IpAddr>, contents: &[u8]) {
        if self.io.send(to, from, contents).is_ok() {
            self.count(to, contents);
        }
    }

    fn handle(&self, signal: Signal, meta: &RecvMeta) {
        match (signal, &self.last_turn) {
            (Signal::Ping(ping), Some(last_turn)) => {
                let wait = take_turn(&mut lock(last_turn), now());
                self.send(meta.addr, meta.dst_ip, &Signal::Pong { ping, wait }.encode());
            }
            (Signal::Ping(_), None) => {}
            _ => drop(self.signals.send((canonical(meta.addr), signal))),
        }
    }
}

fn take_turn(last_turn: &mut Instant, now: Instant) -> Duration {
    let free = TURN * FREE_TURNS;
    *last_turn = (now.max(*last_turn) + TURN).min(now + free + MAX_WAIT);
    last_turn.saturating_duration_since(now + free)
}

/// It keeps the default of one packet for each send, so that a probe past a full window is one packet.
impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.send(transmit.destination, transmit.src_ip, transmit.contents);
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.io.poll_recv(context, buffers, metas));
        // quinn sees the signals too, and drops them as too short.
        for (buffer, meta) in buffers.iter().zip(&metas[..count]) {
            for datagram in buffer[..meta.len].chunks(meta.stride.max(1)) {
                self.count(meta.addr, datagram);
                Signal::decode(datagram).into_iter().for_each(|signal| self.handle(signal, meta));
            }
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address())
    }

    fn max_receive_segments(&self) -> usize {
        self.io.max_receive_segments()
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_keep_their_bytes() {
        for (signal, bytes) in [
            (Signal::Ping(258), [1, 0, 0, 1, 2, 0, 0, 0, 0]),
            (Signal::Pong { ping: 258, wait: Duration::from_millis(259) }, [2, 0, 0, 1, 2, 0, 0, 1, 3]),
            (Signal::Knock, [3, 0, 0, 0, 0, 0, 0, 0, 0]),
        ] {
            assert_eq!(signal.encode(), bytes);
            assert_eq!(Signal::decode(&bytes), Some(signal));
        }
        for other in [&[][..], &[1; 8], &[1; 10], &[4; 9]] {
            assert_eq!(Signal::decode(other), None);
        }
        assert_eq!(Signal::decode(&[2; 9]), Some(Signal::Pong { ping: 0x0202_0202, wait: MAX_WAIT }));
    }
}
