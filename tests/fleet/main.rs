//! Real processes, sockets and disks.

mod link;
mod relay;
mod runner;
