//! Bundles: the exchange with one peer, written to a file that only that peer can read. All of this blocks.

mod export;
mod import;
mod sealed;

pub use self::export::export;
pub use self::import::{Recipient, import};
pub use self::sealed::Sealer;
