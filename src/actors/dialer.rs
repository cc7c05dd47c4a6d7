//! Keeps one address connected: it dials, greets, moves from TCP back to QUIC, and dials again.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::greeting::{self, Greeted};
use super::shared::Shared;
use super::switchboard::{Arrived, DISPLACED, Redialed, Switchboard, TurnFor};
use crate::engine::Node;
use crate::link::{Connection, Endpoint, Route};
use crate::model::allowance::Allowance;
use crate::model::name::Name;

/// Between connections that end as soon as they begin, doubling from the first to the second.
const REDIAL_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));
/// A connection that lasts this long after its greeting was no refusal.
const SETTLED: Duration = Duration::from_secs(1);

/// What all dialers share.
#[derive(Clone)]
pub struct Office {
    pub endpoint: Endpoint,
    pub shared: Arc<Shared>,
    pub switchboard: Addr<Switchboard>,
}

#[derive(Clone)]
pub enum Reach {
    Idle,
    Dialing,
    /// Another address of the same node is connected.
    StandingBy,
    Connected(Connection),
}

impl Reach {
    pub fn is_reached(&self) -> bool {
        matches!(self, Self::StandingBy | Self::Connected(_))
    }
}

pub struct Dialer {
    pub office: Office,
    pub route: Route,
    pub hurry: Notify,
    pub allowance: watch::Sender<Allowance>,
    pub portion_bytes: Option<u64>,
    pub reach: watch::Sender<Reach>,
    /// Who answered last.
    pub peer: RefCell<Option<Name>>,
    /// Why the last greeting failed, until one succeeds.
    pub complaint: RefCell<Option<String>>,
}

impl Dialer {
    pub fn new(office: Office, route: Route) -> Self {
        let (hurry, peer, complaint) = Default::default();
        let (allowance, reach) = (watch::Sender::new(Allowance::Everything), watch::Sender::new(Reach::Idle));
        Self { office, route, hurry, allowance, portion_bytes: None, reach, peer, complaint }
    }

    fn show(&self, reach: Reach) -> Reach {
        self.office.switchboard.do_send(Redialed);
        self.reach.send_replace(reach)
    }

    /// For after `keep_connected` has been dropped.
    pub fn hang_up(&self, reason: &str) {
        if let Reach::Connected(connection) = self.show(Reach::Idle) {
            connection.close(reason);
        }
    }

    /// Returns only when the agent stops.
    pub async fn keep_connected(&self) {
        let mut pause = REDIAL_PAUSES.0;
        self.show(Reach::Dialing);
        loop {
            let connection = self.office.endpoint.dial_route(&self.route, &self.hurry).await;
            let Ok(turn) = self.office.switchboard.send(TurnFor(connection.peer())).await else { return };
            let Ok(held) = turn.try_lock() else {
                drop(connection);
                self.show(Reach::StandingBy);
                drop(turn.lock().await);
                self.show(Reach::Dialing);
                continue;
            };
            let mut settled = false;
            if self.greet(&connection).await {
                let began = Instant::now();
                self.outlast(connection).await;
                settled = began.elapsed() >= SETTLED;
                self.show(Reach::Dialing);
            } else {
                self.route.note_failure(&connection);
            }
            drop(held);
            pause = if settled { REDIAL_PAUSES.0 } else { (pause * 2).min(REDIAL_PAUSES.1) };
            let _ = tokio::time::timeout(pause, self.hurry.notified()).await;
        }
    }

    /// Waits for the end of a connection, and of any on QUIC that takes its place.
    async fn outlast(&self, mut connection: Connection) {
        loop {
            let better = tokio::select! {
                reason = connection.closed() => {
                    if reason.contains(DISPLACED) {
                        self.office.shared.tell(Node::handle_suspicion);
                    }
                    return;
                }
                better = self.office.endpoint.return_to_quic(&self.route, &connection) => better,
            };
            if self.greet(&better).await {
                connection = better;
            }
        }
    }

    /// Hands the connection to the switchboard, if it leads to a member of the fleet.
    async fn greet(&self, connection: &Connection) -> bool {
        let shared = &self.office.shared;
        match greeting::as_dialer(connection.clone(), &shared.identity)
            .await
            .and_then(|it| it.unless_revoked(shared))
        {
            Ok(greeted) => {
                self.complaint.take();
                self.peer.replace(Some(greeted.grant.seat.name.clone()));
                let greeted = Greeted {
                    allowance: self.allowance.subscribe(),
                    portion_bytes: self.portion_bytes,
                    ..greeted
                };
                self.office.switchboard.do_send(Arrived(greeted));
                self.show(Reach::Connected(connection.clone()));
                true
            }
            Err(error) => {
                // Only the first is logged, so a week of them is one line.
                if self.complaint.replace(Some(error.to_string())).is_none() {
                    let (address, error) = (self.route.address().escape_debug(), error.to_string());
                    tracing::warn!("cannot use {address}: {}", error.escape_debug());
                }
                false
            }
        }
    }
}
