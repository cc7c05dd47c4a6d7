//! This node, its peers and its uplinks.

use jiff::Timestamp;

use super::Alarm;
use crate::model::allowance::Allowance;
use crate::model::grant::Role;
use crate::model::name::Name;
use crate::model::time::DateTime;
use crate::model::uplink::{Transport, UplinkState};

views! {
    Status {
        node: Name,
        site: Name,
        role: Role,
        version: String,
        pid: u32,
        /// Of the site's group, as are the next three.
        voters: Vec<Name>,
        learners: Vec<Name>,
        leader: Option<Name>,
        /// How many failures the site survives, in words.
        resilience: Option<String>,
        recoveries: Vec<Recovery>,
        peers: Vec<Peer>,
        #[serde(default)]
        uplinks: Vec<Uplink>,
        alarms: Vec<Alarm>,
        jobs: usize,
        unfinished_runs: usize,
    }

    Recovery {
        epoch: u16,
        by: Option<Name>,
        #[schemars(with = "DateTime")]
        at: Timestamp,
        without: Vec<Name>,
    }

    Peer {
        name: Name,
        connected: bool,
        #[schemars(with = "Option<DateTime>")]
        last_contact: Option<Timestamp>,
    }

    Uplink {
        address: String,
        /// Who answered there last.
        peer: Option<Name>,
        state: UplinkState,
        transport: Option<Transport>,
        /// Why the last try to connect failed.
        problem: Option<String>,
        #[schemars(with = "Option<DateTime>")]
        next_contact: Option<Timestamp>,
        allowance: Allowance,
        /// IP bytes in both directions: in the budget's period, or without one since the agent started.
        used_bytes: u64,
        budget_bytes: Option<u64>,
        #[schemars(with = "Option<DateTime>")]
        budget_renews: Option<Timestamp>,
    }

    Node {
        name: Name,
        site: Name,
        role: Role,
        version: Option<String>,
        connected: bool,
        #[schemars(with = "Option<DateTime>")]
        last_contact: Option<Timestamp>,
        /// Records held here that it has not stored. Absent if it has never been this node's peer.
        backlog: Option<u64>,
        /// Records that it has announced, and that have yet to arrive here. Absent unless it is connected.
        awaited: Option<u64>,
        /// IP bytes on its connections to this node since the agent started, handshakes that failed apart.
        bytes: Option<u64>,
        /// The kinds of alarm that it last reported.
        alarms: Vec<String>,
    }

    Synced {
        peers: Vec<Name>,
    }
}
