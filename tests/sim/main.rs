//! The engine, driven in virtual time against a model disk, runner and network.
//!
//! `faults` runs a fleet under random commands and faults, and `promises` judges it. docs/reliability.md has the model.

mod agent;
mod bundles;
mod disk;
mod faults;
mod fleet;
mod group;
mod leases;
mod network;
mod operator;
mod promises;
mod reference;
mod rules;
mod runner;
mod scalesets;
mod seeds;
mod tally;
mod view;
