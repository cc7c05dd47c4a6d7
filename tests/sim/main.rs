//! The engine, driven in virtual time against a model disk, runner and network.

mod agent;
mod disk;
mod faults;
mod fleet;
mod network;
mod operator;
mod promises;
mod reference;
mod rules;
mod runner;
mod seeds;
mod view;
