//! Streams, and how two peers bring each other up to date. It never knows what a record means.

pub mod checkpoint;
mod exchange;
mod freshness;
mod packing;
mod peers;
mod streams;

pub use self::peers::{PeerStatus, Peers};
pub use self::streams::{Location, Rejection, Streams};
