//! The engine, driven in virtual time against a model disk, runner and network.
//!
//! The seeded test in `faults` loses what is on its way when a connection breaks, reorders it across connections
//! and against blobs, partitions the fleet, and crashes nodes with batches that have not reached the disk.

mod agent;
mod bundles;
mod disk;
mod faults;
mod fleet;
mod leases;
mod network;
mod operator;
mod promises;
mod reference;
mod rules;
mod runner;
mod scalesets;
mod seeds;
mod view;
