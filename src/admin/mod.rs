//! Typed admin messages, and the views that answer them. A client uses only these, and never the engine's state.

mod audit;
pub mod client;
mod conceal;
mod describe;
pub mod events;
mod handle;
mod lookup;
pub mod messages;
pub mod paging;
mod respond;
mod rights;
mod sites;
pub mod views;

pub use self::conceal::conceal;
pub use self::describe::{Contacts, Sight, services};
pub use self::handle::{Handle, Question};
pub use self::respond::{Awaited, Response, jobs_of, respond};
pub use self::rights::{Caller, Permit, admit};
