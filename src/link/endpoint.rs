//! A node's sockets: one to dial from, and perhaps one to listen on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use quinn::Side;
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::carrier::Transport;
use super::dial::Dialer;
use super::kernel::Kernel;
use super::listen::{self, Door};
use super::network::{Arrivals, Network};
use super::socket::{Signal, Socket, TURN};
use super::{Connection, Route, settings, tls};

const MAX_CLOSE_WAIT: Duration = Duration::from_millis(100);
const MAX_UNCLAIMED_CONNECTIONS: usize = 16;
/// When any port will do, the one that UDP gets may be taken on TCP.
const PORT_TRIES: usize = 8;

#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    listener: Option<Listener>,
    closing: Closing,
}

struct Listener {
    quic: quinn::Endpoint,
    socket: Arc<Socket>,
    accepted: Mutex<mpsc::Receiver<Connection>>,
}

/// How an endpoint closes its connections, and learns that they are gone.
#[derive(Clone, Default)]
pub(super) struct Closing {
    pub begun: CancellationToken,
    /// Each TCP connection holds a receiver.
    pub open_pipes: watch::Sender<()>,
}

fn listen_on(network: &dyn Network, address: SocketAddr) -> io::Result<(Socket, Option<Arrivals>)> {
    let mut tries = if address.port() == 0 { PORT_TRIES } else { 1 };
    loop {
        let socket = Socket::listening(network, address)?;
        tries -= 1;
        match network.listen_tcp(socket.address()) {
            Ok(arrivals) => return Ok((socket, Some(arrivals))),
            Err(_) if tries > 0 => {}
            Err(error) => {
                tracing::warn!(
                    "cannot listen on TCP {address}, so peers whose UDP is blocked cannot reach this node: \
                     {error}; free the port or change `listen` in node.toml, and restart the agent"
                );
                return Ok((socket, None));
            }
        }
    }
}

impl Endpoint {
    /// Must be called inside a tokio runtime. Without `listen`, the endpoint only dials out.
    pub fn bind(key: &SigningKey, listen: Option<SocketAddr>) -> io::Result<Self> {
        Self::bind_on(Arc::new(Kernel), key, listen)
    }

    pub fn bind_on(
        network: Arc<dyn Network>,
        key: &SigningKey,
        listen: Option<SocketAddr>,
    ) -> io::Result<Self> {
        let closing = Closing::default();
        let start = |socket: &Arc<Socket>, side, server| {
            let (config, runtime) = (settings::endpoint(key, side), Arc::new(quinn::TokioRuntime));
            quinn::Endpoint::new_with_abstract_socket(config, server, socket.clone(), runtime)
        };
        let listener = match listen {
            None => None,
            Some(address) => {
                let (socket, arrivals) = listen_on(&*network, address)?;
                let (socket, tls) = (Arc::new(socket), tls::server(key)?);
                let config = listen::quic_config(tls.clone())?;
                let quic = start(&socket, Side::Server, Some(config.clone()))?;
                let (accepted, receiver) = mpsc::channel(MAX_UNCLAIMED_CONNECTIONS);
                let door = Door { accepted, closing: closing.clone() };
                tokio::spawn(door.clone().serve_quic(quic.clone(), socket.clone(), config));
                if let Some(arrivals) = arrivals {
                    tokio::spawn(door.serve_tcp(arrivals, tls.into()));
                }
                Some(Listener { quic, socket, accepted: Mutex::new(receiver) })
            }
        };
        let (socket, tls) = (Arc::new(Socket::dialing(&*network)?), tls::client(key)?);
        let dialer = Dialer {
            quic: start(&socket, Side::Client, None)?,
            network,
            socket,
            quic_tls: Arc::new(tls.clone().try_into().map_err(io::Error::other)?),
            tcp_tls: tls.into(),
            closing: closing.clone(),
        };
        Ok(Self(Arc::new(Shared { dialer, listener, closing })))
    }

    /// Where it listens; or, if it does not, where it dials from.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.listener.as_ref().map_or(&self.0.dialer.socket, |listener| &listener.socket).address()
    }

    /// The next peer to finish a handshake, or `None` once the endpoint is closed. Cancel-safe.
    pub async fn accept(&self) -> Option<Connection> {
        let next = async {
            match &self.0.listener {
                Some(listener) => listener.accepted.lock().await.recv().await,
                None => std::future::pending().await,
            }
        };
        self.0.closing.begun.run_until_cancelled(next).await.flatten()
    }

    /// Like `dial_route`, for a `host:port` that is dialled once and has no terms.
    pub async fn dial(&self, address: &str, hurry: &Notify) -> Connection {
        self.dial_route(&Route::new(address, None), hurry).await
    }

    /// Tries until it connects. Cancel-safe. On a closed endpoint it never returns.
    ///
    /// Each call starts at the fastest pace, so a caller whom the peer turns away must pause between calls.
    pub async fn dial_route(&self, route: &Route, hurry: &Notify) -> Connection {
        self.unless_closed(self.0.dialer.dial(route, hurry)).await
    }

    /// A QUIC connection to take the place of one on TCP, once UDP works. For one on QUIC it never returns.
    pub async fn return_to_quic(&self, route: &Route, current: &Connection) -> Connection {
        if current.transport() == Transport::Quic {
            return std::future::pending().await;
        }
        self.unless_closed(self.0.dialer.return_to_quic(route, current.remote(), current.peer())).await
    }

    async fn unless_closed(&self, dial: impl Future<Output = Connection>) -> Connection {
        match self.0.closing.begun.run_until_cancelled(dial).await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    /// After a restart, prompts the dialers that were last seen there to reconnect, one by one. Best effort.
    pub async fn knock(&self, remotes: &[SocketAddr]) {
        let Some(listener) = &self.0.listener else { return };
        let mut turns = tokio::time::interval(TURN);
        // quinn would not answer a burst of probes with a reset for each.
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for remote in remotes {
            turns.tick().await;
            listener.socket.signal(*remote, Signal::Knock);
        }
    }

    /// Closes every connection, and gives the notices a moment to leave.
    pub async fn close(&self) {
        self.0.closing.begun.cancel();
        let drained = async {
            self.0.closing.open_pipes.closed().await;
            self.0.dialer.quic.wait_idle().await;
            if let Some(listener) = &self.0.listener {
                listener.quic.wait_idle().await;
            }
        };
        let _ = tokio::time::timeout(MAX_CLOSE_WAIT, drained).await;
    }
}
