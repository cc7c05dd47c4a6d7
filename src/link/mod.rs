//! Mutual TLS over QUIC, or over TCP where UDP is blocked: the only user of quinn and rustls.
//!
//! This layer moves opaque frames between keys, and keeps its connections alive. It knows nothing of grants:
//! any key may shake hands, and the layer above closes on strangers. proto/link.md describes the wire.

mod accept;
mod carrier;
mod ceiling;
mod congestion;
mod connection;
mod dial;
mod endpoint;
mod flight;
mod frames;
mod https;
mod kernel;
mod listen;
mod liveness;
mod meter;
pub mod network;
mod pace;
mod quic;
mod route;
mod settings;
mod socket;
mod tcp;
mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use accept::accepted;
pub use carrier::Transport;
pub use connection::Connection;
use endpoint::Closing;
pub use endpoint::Endpoint;
pub use frames::{FrameReader, FrameWriter};
pub use https::Https;
pub use meter::Meter;
pub use route::Route;

/// The longest frame or bulk item.
pub const MAX_ITEM_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The connection is over, for this reason.
    #[error("{0}")]
    Closed(String),
    /// The stream is over, though the connection may not be.
    #[error("the peer ended the stream")]
    Ended,
    #[error("a message of {bytes} bytes is over the limit of {limit_bytes}")]
    TooLong { bytes: usize, limit_bytes: usize },
    #[error("the peer sent a malformed length or malformed terms")]
    Malformed,
    #[error("the peer did not confirm the last frames in time")]
    Unconfirmed,
    #[error("this connection's frames were already taken")]
    FramesTaken,
}

/// The runtime's clock, which quinn uses too, and which tests can run in virtual time.
fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

/// A panic costs one connection, and must not spread to those that share a socket with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
