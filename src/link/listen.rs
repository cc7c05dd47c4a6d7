//! Runs incoming handshakes side by side, bounded in number and time.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ed25519_dalek::SigningKey;
use quinn::{Incoming, ServerConfig, Side};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{Connection, settings, tls};

/// At this many, the oldest gives way, so that unfinished handshakes cannot keep others out.
const MAX_HANDSHAKES: usize = 1024;
/// Beyond this many, a dialer must first show that it receives at its address.
const MAX_UNPROVEN_HANDSHAKES: usize = 64;
const MAX_HANDSHAKE_TIME: Duration = Duration::from_secs(120);
const MAX_EARLY_BYTES: u64 = 8 << 10;
const MAX_UNCLAIMED_CONNECTIONS: usize = 16;

pub fn config(key: &SigningKey) -> io::Result<ServerConfig> {
    let mut config = ServerConfig::with_crypto(tls::server(key)?);
    config
        .max_incoming(MAX_HANDSHAKES)
        .incoming_buffer_size(MAX_EARLY_BYTES)
        .retry_token_lifetime(MAX_HANDSHAKE_TIME);
    Ok(config)
}

/// Listens until `closing` is cancelled or the receiver is dropped.
pub fn start(
    quic: quinn::Endpoint,
    config: ServerConfig,
    closing: CancellationToken,
) -> mpsc::Receiver<Connection> {
    let (accepted, receiver) = mpsc::channel(MAX_UNCLAIMED_CONNECTIONS);
    tokio::spawn(async move {
        let mut handshakes = JoinSet::new();
        let mut oldest_first = VecDeque::<AbortHandle>::new();
        loop {
            let incoming = tokio::select! {
                Some(incoming) = quic.accept() => incoming,
                Some(_) = handshakes.join_next() => {
                    oldest_first.retain(|handshake| !handshake.is_finished());
                    continue;
                }
                () = closing.cancelled() => break,
                () = accepted.closed() => break,
            };
            if oldest_first.len() >= MAX_UNPROVEN_HANDSHAKES && !incoming.remote_address_validated() {
                let _ = incoming.retry();
                continue;
            }
            if oldest_first.len() >= MAX_HANDSHAKES
                && let Some(oldest) = oldest_first.pop_front()
            {
                oldest.abort();
            }
            let handshake = shake_hands(incoming, config.clone(), closing.clone(), accepted.clone());
            oldest_first.push_back(handshakes.spawn(tokio::time::timeout(MAX_HANDSHAKE_TIME, handshake)));
        }
        quic.set_server_config(None);
    });
    receiver
}

async fn shake_hands(
    incoming: Incoming,
    mut config: ServerConfig,
    closing: CancellationToken,
    accepted: mpsc::Sender<Connection>,
) -> Option<()> {
    let (transport, flight) = settings::transport(Side::Server);
    config.transport_config(transport);
    let quic = incoming.accept_with(Arc::new(config)).ok()?.await.ok()?;
    accepted.send(Connection::start(quic, flight, None, closing)?).await.ok()
}
