//! Leases: the table that a site's group replicates, the leader's clocks over it, and the holder's.

mod ledger;
mod tenure;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::ledger::{Decision, Denial, LeaseState, LeaseView, Ledger, Op, Verdict};
pub use self::tenure::{Renewal, Tenure};
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::{Period, WallTime};

const GRANTS_REMEMBERED: usize = 16;

/// What a contender asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    pub id: Uuid,
    pub ttl: Period,
    /// How long its holder may go on acting once it has run out.
    pub linger: Period,
    /// Its grants are remembered, and reported to hubs.
    pub for_service: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub bid: Bid,
    pub node: Name,
    pub fence: Fence,
    /// The longest ttl of this grant. A holder may have missed the news of a shorter one.
    pub longest_ttl: Period,
    /// The period of a break.
    pub breaks_in: Option<Period>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    pub node: Name,
    pub fence: Fence,
    pub at: WallTime,
}

/// What the leader has decided. It holds no time that matters, so all members apply it alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Grant {
        bid: Bid,
        node: Name,
        at: WallTime,
    },
    /// Another id or ttl under the same fence.
    Amend(Bid),
    Break(Period),
    Release {
        successor: Option<Name>,
    },
    /// Asks the holder to let go, for this node.
    HandOver(Name),
    Forget,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leases {
    pub held: BTreeMap<Name, Lease>,
    /// Who is to have each next.
    pub successors: BTreeMap<Name, Name>,
    /// Of services, the latest last.
    pub grants: BTreeMap<Name, Vec<Granted>>,
}

impl Leases {
    pub fn apply(&mut self, name: Name, change: Change, fence: Fence) {
        match (change, self.held.get_mut(&name)) {
            (Change::Grant { bid, node, at }, _) => {
                if bid.for_service {
                    let grants = self.grants.entry(name.clone()).or_default();
                    grants.drain(..(grants.len() + 1).saturating_sub(GRANTS_REMEMBERED));
                    grants.push(Granted { node: node.clone(), fence, at });
                }
                self.successors.remove(&name);
                self.held.insert(name, Lease { longest_ttl: bid.ttl, bid, node, fence, breaks_in: None });
            }
            (Change::Amend(bid), Some(lease)) => {
                (lease.longest_ttl, lease.bid) = (lease.longest_ttl.max(bid.ttl), bid)
            }
            (Change::Break(period), Some(lease)) => lease.breaks_in = Some(period),
            (Change::HandOver(successor), Some(_)) => drop(self.successors.insert(name, successor)),
            (Change::Release { successor }, _) => {
                self.held.remove(&name);
                if let Some(successor) = successor {
                    self.successors.entry(name).or_insert(successor);
                }
            }
            (Change::Forget, _) => {
                self.held.remove(&name);
                self.successors.remove(&name);
            }
            (Change::Amend(_) | Change::Break(_) | Change::HandOver(_), None) => {}
        }
    }
}
