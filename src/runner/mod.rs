//! The process that owns jobs, and all that is particular to an operating system.

pub mod protocol;
