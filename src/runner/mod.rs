//! The process that owns jobs, and all that is particular to an operating system.
//!
//! `serve` is that process. An agent reaches it with `attach`, and a job with `inside`. proto/runner.md states
//! what it guarantees.

mod attach;
mod folder;
pub mod framing;
pub mod guard;
pub mod inside;
mod mark;
pub mod memory;
mod process;
pub mod protocol;
mod removal;
mod sender;
mod server;
pub mod socket;
mod sweep;
pub mod system;
pub mod user;

pub use attach::{Attachment, Receiver, attach, attach_with};
pub use folder::{Folder, exited_empty};
pub use mark::process_id;
pub use process::is_stopped;
pub use removal::remove_tree;
pub use sender::Sender;
pub use server::serve;
pub use sweep::{kill_tree, sweep};
