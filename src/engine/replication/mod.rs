//! Streams, and how two peers bring each other up to date. It never knows what a record means.

mod admission;
mod backlog;
pub mod bundles;
pub mod checkpoint;
mod exchange;
mod fetching;
mod freshness;
mod held;
mod packing;
mod peers;
mod refill;
mod standby;
mod streams;
mod syncing;

pub(super) use self::exchange::needs_clearing;
pub use self::peers::{Direction, Peers};
pub use self::streams::{Rejection, Stream, Streams};
