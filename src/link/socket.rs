//! The UDP socket under quinn, and the three small signals that travel beside QUIC on it.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, UdpPoller};
use socket2::{Domain, Type};
use tokio::io::Interest;
use tokio::sync::broadcast::{self, error::RecvError};

/// Shorter than any QUIC packet, so neither is taken for the other.
const SIGNAL_BYTES: usize = 9;
const MAX_QUEUED_SIGNALS: usize = 32;

/// Signals are not authenticated. They only ever prompt a handshake or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// "Is a listener there?"
    Ping(u64),
    /// "Yes", with the ping's number.
    Pong(u64),
    /// "I have restarted."
    Knock,
}

impl Signal {
    fn encode(self) -> [u8; SIGNAL_BYTES] {
        let (kind, number) = match self {
            Self::Ping(number) => (1, number),
            Self::Pong(number) => (2, number),
            Self::Knock => (3, 0),
        };
        let mut bytes = [kind; SIGNAL_BYTES];
        bytes[1..].copy_from_slice(&number.to_be_bytes());
        bytes
    }

    fn decode(datagram: &[u8]) -> Option<Self> {
        let (kind, number) = datagram.split_first()?;
        let number = u64::from_be_bytes(number.try_into().ok()?);
        match kind {
            1 => Some(Self::Ping(number)),
            2 => Some(Self::Pong(number)),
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
    io: tokio::net::UdpSocket,
    state: UdpSocketState,
    pub address: SocketAddr,
    answers_pings: bool,
    signals: broadcast::Sender<(SocketAddr, Signal)>,
}

impl Socket {
    pub fn listening(address: SocketAddr) -> io::Result<Self> {
        Self::bind(address, true)
    }

    /// One socket for both families, or for IPv4 on a host without IPv6.
    pub fn dialing() -> io::Result<Self> {
        Self::bind((Ipv6Addr::UNSPECIFIED, 0).into(), false)
            .or_else(|_| Self::bind((Ipv4Addr::UNSPECIFIED, 0).into(), false))
    }

    fn bind(address: SocketAddr, answers_pings: bool) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.set_nonblocking(true)?;
        let io = tokio::net::UdpSocket::from_std(socket.into())?;
        Ok(Self {
            state: UdpSocketState::new((&io).into())?,
            address: io.local_addr()?,
            io,
            answers_pings,
            signals: broadcast::Sender::new(MAX_QUEUED_SIGNALS),
        })
    }

    pub fn signals(&self) -> Signals {
        Signals(self.signals.subscribe())
    }

    pub fn signal(&self, to: SocketAddr, signal: Signal) {
        let to = match to {
            SocketAddr::V4(v4) if self.address.is_ipv6() => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => to,
        };
        self.send(to, None, &signal.encode());
    }

    /// A packet that cannot be sent (no route, a full buffer) is lost like any other, and logs nothing.
    fn send(&self, destination: SocketAddr, src_ip: Option<IpAddr>, contents: &[u8]) {
        // ECN marks would add counters to every acknowledgement.
        let transmit = Transmit { destination, src_ip, contents, ecn: None, segment_size: None };
        let _ = self.state.try_send((&self.io).into(), &transmit);
    }

    fn handle(&self, signal: Signal, meta: &RecvMeta) {
        match signal {
            Signal::Ping(number) if self.answers_pings => {
                self.send(meta.addr, meta.dst_ip, &Signal::Pong(number).encode());
            }
            Signal::Ping(_) => {}
            Signal::Pong(_) | Signal::Knock => drop(self.signals.send((canonical(meta.addr), signal))),
        }
    }
}

/// Undoes the mapping of IPv4 into IPv6 that a socket for both families applies.
pub fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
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
        let count = loop {
            ready!(self.io.poll_recv_ready(context))?;
            let receive = || self.state.recv((&self.io).into(), buffers, metas);
            if let Ok(count) = self.io.try_io(Interest::READABLE, receive) {
                break count;
            }
        };
        // quinn sees the signals too, and drops them as too short.
        for (buffer, meta) in buffers.iter().zip(&metas[..count]) {
            for signal in buffer[..meta.len].chunks(meta.stride.max(1)).filter_map(Signal::decode) {
                self.handle(signal, meta);
            }
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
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
            (Signal::Ping(258), [1, 0, 0, 0, 0, 0, 0, 1, 2]),
            (Signal::Pong(258), [2, 0, 0, 0, 0, 0, 0, 1, 2]),
            (Signal::Knock, [3, 0, 0, 0, 0, 0, 0, 0, 0]),
        ] {
            assert_eq!(signal.encode(), bytes);
            assert_eq!(Signal::decode(&bytes), Some(signal));
        }
        for other in [&[][..], &[1; 8], &[1; 10], &[4; 9]] {
            assert_eq!(Signal::decode(other), None);
        }
    }
}
