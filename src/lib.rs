//! Outstation runs workflows at edge sites through link outages, and reconciles peer to peer.
//!
//! docs/architecture.md maps these modules. The library serves the binary and its tests, and is no stable API.

pub mod actors;
pub mod admin;
pub mod cli;
pub mod engine;
pub mod home;
pub mod link;
pub mod manifest;
pub mod model;
pub mod runner;
pub mod site;
pub mod store;
pub mod web;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
