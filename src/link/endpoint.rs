//! A node's sockets: one to dial from, and perhaps one to listen on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::dial::Dialer;
use super::socket::{Signal, Socket};
use super::{Connection, listen, settings, tls};

const MAX_CLOSE_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    listener: Option<Listener>,
    closing: CancellationToken,
}

struct Listener {
    quic: quinn::Endpoint,
    socket: Arc<Socket>,
    accepted: Mutex<mpsc::Receiver<Connection>>,
}

impl Endpoint {
    /// Must be called inside a tokio runtime. Without `listen`, the endpoint only dials out.
    pub fn bind(key: &SigningKey, listen: Option<SocketAddr>) -> io::Result<Self> {
        let closing = CancellationToken::new();
        let start = |socket: &Arc<Socket>, server| {
            let runtime = Arc::new(quinn::TokioRuntime);
            quinn::Endpoint::new_with_abstract_socket(
                settings::endpoint(key),
                server,
                socket.clone(),
                runtime,
            )
        };
        let socket = Arc::new(Socket::dialing()?);
        let dialer =
            Dialer { quic: start(&socket, None)?, socket, tls: tls::client(key)?, closing: closing.clone() };
        let listener = match listen {
            None => None,
            Some(address) => {
                let socket = Arc::new(Socket::listening(address)?);
                let config = listen::config(key)?;
                let quic = start(&socket, Some(config.clone()))?;
                let accepted = Mutex::new(listen::start(quic.clone(), config, closing.clone()));
                Some(Listener { quic, socket, accepted })
            }
        };
        Ok(Self(Arc::new(Shared { dialer, listener, closing })))
    }

    /// Where it listens; or, if it does not, where it dials from.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.listener.as_ref().map_or(&self.0.dialer.socket, |listener| &listener.socket).address
    }

    /// The next peer to finish a handshake, or `None` once the endpoint is closed. Cancel-safe.
    pub async fn accept(&self) -> Option<Connection> {
        let next = async {
            match &self.0.listener {
                Some(listener) => listener.accepted.lock().await.recv().await,
                None => std::future::pending().await,
            }
        };
        self.0.closing.run_until_cancelled(next).await.flatten()
    }

    /// Tries `host:port` until it connects. Cancel-safe. On a closed endpoint it never returns.
    ///
    /// Each call starts at the fastest pace, so a caller whom the peer turns away must pause between calls.
    pub async fn dial(&self, address: &str, hurry: &Notify) -> Connection {
        match self.0.closing.run_until_cancelled(self.0.dialer.dial(address, hurry)).await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    /// After a restart, prompts the dialer that was last seen at `remote` to reconnect now. Best effort.
    pub fn knock(&self, remote: SocketAddr) {
        if let Some(listener) = &self.0.listener {
            listener.socket.signal(remote, Signal::Knock);
        }
    }

    /// Closes every connection, and gives the notices a moment to leave.
    pub async fn close(&self) {
        self.0.closing.cancel();
        let drained = async {
            self.0.dialer.quic.wait_idle().await;
            if let Some(listener) = &self.0.listener {
                listener.quic.wait_idle().await;
            }
        };
        let _ = tokio::time::timeout(MAX_CLOSE_WAIT, drained).await;
    }
}
