//! A connection to one key.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use quinn::ConnectionError;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::congestion::Flight;
use super::frames::{self, FrameReader, FrameWriter};
use super::socket::{Signals, canonical};
use super::{LinkError, liveness, settings, tls};
use crate::model::id::PublicKey;

const MAX_REASON_CHARS: usize = 240;

/// It closes when its last clone, writer and reader are dropped.
#[derive(Clone)]
pub struct Connection(Arc<Handle>);

struct Handle {
    session: Arc<Session>,
    peer: PublicKey,
    responsive: watch::Receiver<bool>,
    frames_taken: Mutex<bool>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.session.close("no longer needed");
    }
}

impl Connection {
    pub(super) fn start(
        quic: quinn::Connection,
        flight: Arc<Flight>,
        signals: Option<Signals>,
        closing: CancellationToken,
    ) -> Option<Self> {
        let peer = tls::peer(&quic)?;
        let session = Arc::new(Session { quic, flight, own_reason: OnceLock::new() });
        let (sender, responsive) = watch::channel(true);
        tokio::spawn(liveness::watch_over(session.clone(), sender, signals, closing));
        Some(Self(Arc::new(Handle { session, peer, responsive, frames_taken: Mutex::new(false) })))
    }

    pub(super) fn session(&self) -> &Session {
        &self.0.session
    }

    /// The key that the peer proved it holds. It may be anyone's, on either side.
    pub fn peer(&self) -> PublicKey {
        self.0.peer
    }

    pub fn remote(&self) -> SocketAddr {
        self.session().remote()
    }

    pub fn round_trip(&self) -> Duration {
        self.session().quic.rtt()
    }

    /// Lets the peer send at full speed, and send bulk items at all.
    pub fn trust(&self) {
        let quic = &self.session().quic;
        quic.set_receive_window(settings::TRUSTED_WINDOW_BYTES.into());
        quic.set_max_concurrent_uni_streams(settings::BULK_STREAMS.into());
    }

    /// Checks now that the peer is there. The outcome shows in `responsive` or `closed`.
    pub fn probe(&self) {
        self.session().probe();
    }

    /// False while something that we sent is long unanswered, and once the connection is closed.
    pub fn responsive(&self) -> watch::Receiver<bool> {
        self.0.responsive.clone()
    }

    /// Closes at once and tells the peer why. To deliver frames first, use `FrameWriter::finish`.
    pub fn close(&self, reason: &str) {
        self.session().close(reason);
    }

    /// Waits for the end, and gives its reason: the text passed to `close` on either side, or what went wrong.
    pub async fn closed(&self) -> String {
        self.session().reason(self.session().quic.closed().await)
    }

    /// The one ordered, two-way stream. On the listener's side this waits for the dialer's first frame.
    pub async fn frames(&self) -> Result<(FrameWriter, FrameReader), LinkError> {
        let mut taken = self.0.frames_taken.lock().await;
        if *taken {
            return Err(LinkError::FramesTaken);
        }
        let quic = &self.session().quic;
        let streams = if quic.side().is_client() { quic.open_bi().await } else { quic.accept_bi().await };
        let (send, receive) = streams.map_err(|error| self.session().lost(error))?;
        *taken = true;
        Ok((FrameWriter::new(self.clone(), send), FrameReader::new(self.clone(), receive)))
    }

    /// Waits until the peer trusts us and has room, and returns when the last byte is queued.
    /// If this is cancelled, the peer's `recv_bulk` gives `Ended` for the item.
    pub async fn send_bulk(&self, bytes: &[u8]) -> Result<(), LinkError> {
        frames::send_bulk(self.session(), bytes).await
    }

    /// The next bulk item. Any error but `Closed` concerns that item alone. Cancelling loses one that has begun.
    pub async fn recv_bulk(&self, limit_bytes: usize) -> Result<Vec<u8>, LinkError> {
        let stream = self.session().quic.accept_uni().await.map_err(|error| self.session().lost(error))?;
        FrameReader::new(self.clone(), stream).recv(limit_bytes).await
    }
}

/// What a connection shares with its liveness task, which must not keep it open.
pub(super) struct Session {
    pub quic: quinn::Connection,
    pub flight: Arc<Flight>,
    own_reason: OnceLock<String>,
}

impl Session {
    pub fn remote(&self) -> SocketAddr {
        canonical(self.quic.remote_address())
    }

    pub fn probe(&self) {
        self.flight.expect_answer();
        self.flight.state().exempt_next_packet = true;
        // If this fails, the probe goes unanswered, which is the right outcome.
        let _ = self.quic.send_datagram(Bytes::from_static(&[0]));
    }

    pub fn close(&self, reason: &str) {
        if self.quic.close_reason().is_none() {
            let reason = self.own_reason.get_or_init(|| printable(reason));
            // quinn holds even the notice back behind a full window.
            self.flight.state().exempt_next_packet = true;
            self.quic.close(0u32.into(), reason.as_bytes());
        }
    }

    pub fn lost(&self, error: ConnectionError) -> LinkError {
        LinkError::Closed(self.reason(error))
    }

    fn reason(&self, error: ConnectionError) -> String {
        match (self.own_reason.get(), error) {
            (Some(reason), _) => reason.clone(),
            (None, ConnectionError::ApplicationClosed(close)) => {
                printable(&String::from_utf8_lossy(&close.reason))
            }
            (None, ConnectionError::Reset) => "the peer has restarted or forgotten the connection".into(),
            (None, error) => printable(&error.to_string()),
        }
    }
}

/// A stranger can choose a reason, and it ends up in logs and on terminals.
fn printable(reason: &str) -> String {
    reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REASON_CHARS).collect()
}
