//! The link that the demo cuts: a UDP relay between one node and the hub, which counts what passes.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use socket2::{Domain, Socket, Type};

/// Those of IPv4 and UDP.
const HEADER_BYTES: u64 = 28;
const PORT_TRIES: usize = 16;

#[derive(Default)]
struct State {
    cut: AtomicBool,
    bytes: AtomicU64,
}

pub struct Wire {
    pub address: SocketAddr,
    state: Arc<State>,
    /// It never listens. A node that hears nothing tries TCP at the same port, and must not find a stranger there.
    _tcp: Socket,
}

fn bind() -> io::Result<(UdpSocket, Socket)> {
    let (udp, tcp) =
        (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, Socket::new(Domain::IPV4, Type::STREAM, None)?);
    tcp.bind(&udp.local_addr()?.into())?;
    Ok((udp, tcp))
}

impl Wire {
    pub fn to(hub: SocketAddr) -> io::Result<Self> {
        let (udp, tcp) = (1..PORT_TRIES).fold(bind(), |bound, _| bound.or_else(|_| bind()))?;
        let (address, state) = (udp.local_addr()?, Arc::<State>::default());
        let shared = Arc::clone(&state);
        std::thread::Builder::new().name("wire".to_owned()).spawn(move || {
            let (mut packet, mut node) = (vec![0; usize::from(u16::MAX)], None);
            while let Ok((length, source)) = udp.recv_from(&mut packet) {
                node = if source == hub { node } else { Some(source) };
                let destination = if source == hub { node } else { Some(hub) };
                if let Some(destination) = destination.filter(|_| !shared.cut.load(SeqCst)) {
                    shared.bytes.fetch_add(length as u64 + HEADER_BYTES, SeqCst);
                    let _ = udp.send_to(&packet[..length], destination);
                }
            }
        })?;
        Ok(Self { address, state, _tcp: tcp })
    }

    pub fn cut(&self) {
        self.state.cut.store(true, SeqCst);
    }

    pub fn heal(&self) {
        self.state.cut.store(false, SeqCst);
    }

    /// IP bytes so far, in both directions.
    pub fn bytes(&self) -> u64 {
        self.state.bytes.load(SeqCst)
    }
}
