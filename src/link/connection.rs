//! A connection to one key, over either transport.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::carrier::{Carrier, LANE_WINDOW_BYTES, Lane, Transport};
use super::frames::{FrameReader, FrameWriter, Incoming, Outgoing, Terms};
use super::liveness::{self, Vitals};
use super::socket::Signals;
use super::{Closing, LinkError};
use crate::model::id::PublicKey;

/// A few packets.
const LEAST_QUEUE_BYTES: u64 = 8 << 10;

/// It closes when its last clone, writer and reader are dropped.
#[derive(Clone)]
pub struct Connection(Arc<Handle>);

struct Handle {
    /// Shared with the liveness task, which must not keep the connection open.
    carrier: Arc<dyn Carrier>,
    peer: PublicKey,
    terms: Terms,
    responsive: watch::Receiver<bool>,
    remote: watch::Receiver<SocketAddr>,
    trusted: CancellationToken,
    frames_taken: Mutex<bool>,
    bulk_out: Mutex<Outgoing>,
    bulk_in: Mutex<Incoming>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.carrier.close("no longer needed");
    }
}

impl Connection {
    /// Only a dialer has `terms` of its own, and only one on QUIC has `signals`.
    pub(super) fn start(
        carrier: Arc<dyn Carrier>,
        peer: PublicKey,
        terms: Terms,
        signals: Option<Signals>,
        closing: &Closing,
    ) -> Self {
        terms.apply(&*carrier);
        let vitals =
            Vitals { responsive: watch::Sender::new(true), remote: watch::Sender::new(carrier.remote()) };
        let (responsive, remote) = (vitals.responsive.subscribe(), vitals.remote.subscribe());
        tokio::spawn(liveness::watch_over(carrier.clone(), vitals, signals, closing.begun.clone()));
        Self(Arc::new(Handle {
            carrier,
            peer,
            terms,
            responsive,
            remote,
            trusted: CancellationToken::new(),
            frames_taken: Mutex::new(false),
            bulk_out: Mutex::new(Outgoing::new(Lane::Bulk)),
            bulk_in: Mutex::new(Incoming::new(Lane::Bulk)),
        }))
    }

    pub(super) fn carrier(&self) -> &dyn Carrier {
        &*self.0.carrier
    }

    /// Cancelled by `trust`.
    pub(super) fn trusted(&self) -> CancellationToken {
        self.0.trusted.clone()
    }

    /// The key that the peer proved it holds. It may be anyone's, on either side.
    pub fn peer(&self) -> PublicKey {
        self.0.peer
    }

    pub fn transport(&self) -> Transport {
        self.carrier().transport()
    }

    pub fn remote(&self) -> SocketAddr {
        self.carrier().remote()
    }

    /// Follows a dialer to a new address or port, within a keep-alive. It ends with the connection.
    pub fn remotes(&self) -> watch::Receiver<SocketAddr> {
        self.0.remote.clone()
    }

    /// In both directions, so far.
    pub fn ip_bytes(&self) -> u64 {
        self.0.carrier.ip_bytes()
    }

    pub fn round_trip(&self) -> Duration {
        self.carrier().round_trip()
    }

    /// Lets the peer send at full speed, and send bulk items at all.
    pub fn trust(&self) {
        self.0.trusted.cancel();
        self.carrier().trust();
    }

    /// Bounds what is on its way to the peer, and so can no longer be held back.
    pub fn limit_queue(&self, bytes: u64) {
        self.carrier().flight().state().most_queued_bytes =
            bytes.clamp(LEAST_QUEUE_BYTES, LANE_WINDOW_BYTES.into());
    }

    /// Checks now that the peer is there. The outcome shows in `responsive` or `closed`.
    pub fn probe(&self) {
        liveness::probe(self.carrier());
    }

    /// False while something that we sent is long unanswered, and once the connection is closed.
    pub fn responsive(&self) -> watch::Receiver<bool> {
        self.0.responsive.clone()
    }

    /// Closes at once and tells the peer why. To deliver frames first, use `FrameWriter::finish`.
    pub fn close(&self, reason: &str) {
        self.carrier().close(reason);
    }

    /// Waits for the end, and gives its reason: the text passed to `close` on either side, or what went wrong.
    pub async fn closed(&self) -> String {
        self.carrier().closed().await
    }

    /// The one ordered, two-way lane of frames. On the listener's side this may wait for the dialer's first.
    pub async fn frames(&self) -> Result<(FrameWriter, FrameReader), LinkError> {
        let mut taken = self.0.frames_taken.lock().await;
        if *taken {
            return Err(LinkError::FramesTaken);
        }
        self.carrier().open_frames().await?;
        *taken = true;
        Ok((FrameWriter::new(self.clone(), self.0.terms), FrameReader::new(self.clone())))
    }

    /// Waits until the peer trusts us and has room, and returns when the last byte is queued. Items arrive in
    /// order. If this is cancelled, the item is sent whole by later calls, or not at all.
    pub async fn send_bulk(&self, bytes: &[u8]) -> Result<(), LinkError> {
        self.0.bulk_out.lock().await.send(self.carrier(), bytes).await
    }

    /// The next bulk item. Cancel-safe. An item that is `TooLong` is skipped, and spoils no other.
    pub async fn recv_bulk(&self, limit_bytes: usize) -> Result<Vec<u8>, LinkError> {
        self.0.bulk_in.lock().await.recv(self.carrier(), limit_bytes).await
    }
}
