//! Who is in the fleet, how a node gets in, and how it is put out.

mod invitations;
mod members;
mod refolding;
mod revocations;
mod revoking;

pub use self::invitations::{Invitations, Vacancy};
pub use self::members::{Member, Members};
pub use self::refolding::Refolding;
pub use self::revocations::Revocations;
pub use self::revoking::REVOKED;
