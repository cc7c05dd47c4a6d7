//! One address that is dialled again and again: its terms, its cost, and what earlier tries showed.

use std::sync::{Arc, Mutex};

use super::carrier::Transport;
use super::frames::Terms;
use super::{Connection, Meter, lock};

pub struct Route {
    pub(super) address: String,
    pub(super) terms: Terms,
    pub(super) meter: Arc<Meter>,
    pub(super) problem: Mutex<Option<String>>,
    pub(super) history: Mutex<History>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct History {
    pub last_transport: Option<Transport>,
    /// Some firewalls pass a QUIC handshake and nothing after it.
    pub quic_failed: bool,
    /// Handshakes that were to bring the route back to QUIC, since it was last dialled over QUIC.
    pub returns: u32,
}

impl Route {
    /// `address` is `host:port`. The rate caps the IP bytes a second in each direction.
    pub fn new(address: &str, rate_bytes: Option<u64>) -> Self {
        let (meter, problem, history) = Default::default();
        Self { address: address.to_owned(), terms: Terms { rate_bytes }, meter, problem, history }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// It counts pings, handshakes and connections, but not looking up the name.
    pub fn meter(&self) -> Arc<Meter> {
        self.meter.clone()
    }

    /// The latest thing to go wrong while dialing, until that succeeds.
    pub fn problem(&self) -> Option<String> {
        lock(&self.problem).clone()
    }

    /// The connection came to nothing. If it was on QUIC, the next dial gives TCP a head start.
    pub fn note_failure(&self, connection: &Connection) {
        lock(&self.history).quic_failed = connection.transport() == Transport::Quic;
    }

    /// Only the first problem of an outage is logged, so a week offline is one line.
    pub(super) fn note_problem(&self, problem: &dyn std::fmt::Display) {
        if lock(&self.problem).replace(problem.to_string()).is_none() {
            tracing::info!(
                "cannot reach {} yet, and will keep trying: {problem}",
                self.address.escape_debug()
            );
        }
    }
}
