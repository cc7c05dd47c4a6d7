//! Real processes, sockets and disks.

mod agent_health;
mod approvals;
mod artifacts;
mod bad_links;
mod bundles;
mod clocks;
mod commands;
mod crashes;
mod enrolment;
mod examples;
mod failovers;
mod file_runs;
mod harness;
mod job_health;
mod leases;
mod link;
mod outages;
mod relay;
mod retention;
mod runner;
mod services;
mod steering;
mod topologies;
mod trials;
mod uplinks;
mod virtual_net;
