//! What a connection asks of its transport.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::LinkError;
use super::flight::Flight;
pub use crate::model::uplink::Transport;

const MAX_REASON_CHARS: usize = 240;

/// What a peer that has only shaken hands may send before it is read.
pub const STRANGER_WINDOW_BYTES: u32 = 16 << 10;
/// What a lane may hold unread, and so also in flight: 100 Mbit/s over a geostationary satellite.
pub const LANE_WINDOW_BYTES: u32 = 8 << 20;
/// How long a sender lets its packets queue on the path.
pub const MAX_QUEUE_DELAY: Duration = Duration::from_millis(300);
/// Room in the send queue that bulk items cannot take.
pub const RESERVED_FOR_FRAMES_BYTES: u64 = 8 << 10;

/// An ordered stream of bytes in each direction. Frames go before bulk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    Frames,
    Bulk,
}

/// Every future is cancel-safe. A lane has one reader and one writer at a time.
pub trait Carrier: Send + Sync {
    fn transport(&self) -> Transport;
    fn dialed(&self) -> bool;
    fn flight(&self) -> &Flight;
    fn remote(&self) -> SocketAddr;
    fn round_trip(&self) -> Duration;
    /// In both directions. On TCP it is reckoned, and leaves out the handshake and what the kernel sent again.
    fn ip_bytes(&self) -> u64;
    fn trust(&self);
    /// Makes sure that the peer has something to acknowledge.
    fn probe(&self);
    /// Called when the rate cap lets go of what it held back.
    fn resume(&self);
    fn close(&self, reason: &str);
    fn closed(&self) -> BoxFuture<'_, String>;
    /// True for a probe from the peer, which needs no more than to be taken. False once the connection is closed.
    fn probed(&self) -> BoxFuture<'_, bool>;
    /// Comes before any use of `Lane::Frames`.
    fn open_frames(&self) -> BoxFuture<'_, Result<(), LinkError>>;
    /// Queues some of the bytes, and says how many.
    fn write<'a>(&'a self, lane: Lane, bytes: &'a [u8]) -> BoxFuture<'a, Result<usize, LinkError>>;
    fn read(&self, lane: Lane, max_bytes: usize) -> BoxFuture<'_, Result<Bytes, LinkError>>;
    /// Ends `Lane::Frames`, and waits until the peer has all of it.
    fn finish_frames(&self) -> BoxFuture<'_, Result<(), LinkError>>;
}

/// A stranger can choose a reason, and it ends up in logs and on terminals.
pub fn printable(reason: &str) -> String {
    reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REASON_CHARS).collect()
}
