//! Runs incoming handshakes side by side, bounded in number and time.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Incoming, ServerConfig, Side};
use rustix::process::{Resource, getrlimit};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use super::frames::Terms;
use super::network::{Arrivals, Pipe, canonical};
use super::quic::Quic;
use super::socket::Socket;
use super::tcp::Tcp;
use super::{Closing, Connection, settings, tls};

const MAX_QUIC_HANDSHAKES: usize = 1024;
/// Beyond this many, a dialer must first show that it receives at its address, which costs it 1.4 kB. A fleet that
/// comes back turn by turn stays under it while a handshake takes up to 1.5 s.
const MAX_UNPROVEN_HANDSHAKES: usize = 512;
/// Each holds a descriptor, so it counts until it is trusted, and not only until it has shaken hands.
const MAX_TCP_STRANGERS: usize = 128;
const MAX_HANDSHAKE_TIME: Duration = Duration::from_secs(120);
/// quinn repeats a packet after about three times the first round trip, with no floor. So a listener in a crowd, which
/// will be late with some answers, is this late with its first.
const CROWD_PAUSE: Duration = Duration::from_millis(100);
const MAX_EARLY_BYTES: u64 = 8 << 10;
/// TCP connections take at most one in this many of the process's descriptors. The journal and jobs need some.
const DESCRIPTOR_DIVISOR: u64 = 2;

pub fn quic_config(tls: Arc<rustls::ServerConfig>) -> io::Result<ServerConfig> {
    let tls = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = ServerConfig::with_crypto(Arc::new(tls));
    config
        .max_incoming(MAX_QUIC_HANDSHAKES)
        .incoming_buffer_size(MAX_EARLY_BYTES)
        .retry_token_lifetime(MAX_HANDSHAKE_TIME);
    Ok(config)
}

/// When it is full the oldest gives way, so that unfinished handshakes cannot keep others out.
#[derive(Default)]
struct Lobby {
    tasks: JoinSet<()>,
    oldest_first: VecDeque<AbortHandle>,
}

impl Lobby {
    fn admit(&mut self, capacity: usize, handshake: impl Future<Output = Option<()>> + Send + 'static) {
        if self.oldest_first.len() >= capacity
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            oldest.abort();
        }
        let bounded = async { drop(tokio::time::timeout(MAX_HANDSHAKE_TIME, handshake).await) };
        self.oldest_first.push_back(self.tasks.spawn(bounded));
    }

    /// Waits for a handshake to end.
    async fn tidy(&mut self) {
        if self.tasks.join_next().await.is_none() {
            std::future::pending().await
        }
        self.oldest_first.retain(|handshake| !handshake.is_finished());
    }
}

/// Closes a TCP connection that leaves the lobby without having been trusted.
struct Stranger(Option<Arc<Tcp>>);

impl Drop for Stranger {
    fn drop(&mut self) {
        self.0.iter().for_each(|tcp| tcp.abort("it showed no credential in time"));
    }
}

/// Where finished handshakes go. Both loops run until the endpoint is closed or dropped.
#[derive(Clone)]
pub struct Door {
    pub accepted: mpsc::Sender<Connection>,
    pub closing: Closing,
}

impl Door {
    async fn shut(&self) {
        self.closing.begun.run_until_cancelled(self.accepted.closed()).await;
    }

    pub async fn serve_quic(self, quic: quinn::Endpoint, socket: Arc<Socket>, config: ServerConfig) {
        let mut lobby = Lobby::default();
        loop {
            let incoming = tokio::select! {
                Some(incoming) = quic.accept() => incoming,
                () = lobby.tidy() => continue,
                () = self.shut() => break,
            };
            if lobby.oldest_first.len() >= MAX_UNPROVEN_HANDSHAKES && !incoming.remote_address_validated() {
                let _ = incoming.retry();
            } else {
                lobby.admit(
                    MAX_QUIC_HANDSHAKES,
                    self.clone().over_quic(incoming, socket.is_crowded(), config.clone()),
                );
            }
        }
        quic.set_server_config(None);
    }

    async fn over_quic(self, incoming: Incoming, is_crowded: bool, mut config: ServerConfig) -> Option<()> {
        if is_crowded {
            tokio::time::sleep(CROWD_PAUSE).await;
        }
        let (transport, window) = settings::transport(Side::Server, incoming.remote_address());
        config.transport_config(transport);
        let quic = incoming.accept_with(Arc::new(config)).ok()?.await.ok()?;
        let (peer, carrier) = (tls::quic_peer(&quic)?, Arc::new(Quic::new(quic, window)));
        self.accepted.send(Connection::start(carrier, peer, Terms::default(), None, &self.closing)).await.ok()
    }

    pub async fn serve_tcp(self, mut arrivals: Arrivals, tls: TlsAcceptor) {
        let (mut lobby, mut warned) = (Lobby::default(), false);
        let max_pipes = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTOR_DIVISOR;
        loop {
            let (pipe, remote) = tokio::select! {
                Some(arrival) = arrivals.next() => arrival,
                () = lobby.tidy() => continue,
                () = self.shut() => break,
            };
            if (self.closing.open_pipes.receiver_count() as u64) < max_pipes {
                lobby.admit(MAX_TCP_STRANGERS, self.clone().over_tcp(pipe, canonical(remote), tls.clone()));
                // The one that gave way drops its descriptor before another is taken.
                tokio::task::yield_now().await;
            } else if !std::mem::replace(&mut warned, true) {
                tracing::warn!("turning away TCP peers beyond {max_pipes}; raise the limit on open files");
            }
        }
    }

    async fn over_tcp(self, pipe: Box<dyn Pipe>, remote: SocketAddr, tls: TlsAcceptor) -> Option<()> {
        let began = Instant::now();
        let stream = tls.accept(pipe).await.ok()?.into();
        let peer = tls::tcp_peer(&stream)?;
        let tcp = Tcp::start(stream, remote, began.elapsed(), &self.closing);
        let mut stranger = Stranger(Some(tcp.clone()));
        let connection = Connection::start(tcp.clone(), peer, Terms::default(), None, &self.closing);
        let trusted = connection.trusted();
        self.accepted.send(connection).await.ok()?;
        if trusted.run_until_cancelled(tcp.gone.cancelled()).await.is_none() {
            stranger.0 = None;
        }
        Some(())
    }
}
