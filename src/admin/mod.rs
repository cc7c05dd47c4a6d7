//! Typed admin messages, and the views that answer them. A client uses only these, and never the engine's state.

pub mod client;
mod describe;
mod lookup;
pub mod messages;
mod respond;
pub mod views;

pub use self::describe::{Contacts, Sight, services};
pub use self::respond::{Awaited, Response, jobs_of, respond};
