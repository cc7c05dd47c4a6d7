//! Mutual TLS over QUIC: the only user of quinn and rustls.
//!
//! This layer moves opaque frames between keys, and keeps its connections alive. It knows nothing of grants:
//! any key may shake hands, and the layer above closes on strangers. proto/link.md describes the wire.

mod congestion;
mod connection;
mod dial;
mod endpoint;
mod frames;
mod listen;
mod liveness;
mod settings;
mod socket;
mod tls;

pub use connection::Connection;
pub use endpoint::Endpoint;
pub use frames::{FrameReader, FrameWriter};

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
    #[error("the peer sent a malformed length")]
    BadLength,
    #[error("the peer did not confirm the last frames in time")]
    Unconfirmed,
    #[error("this connection's frames were already taken")]
    FramesTaken,
}
