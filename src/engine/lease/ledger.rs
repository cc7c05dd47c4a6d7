//! The leader's decisions on leases. Its clocks are in memory, so a renewal touches no disk, and a new leader
//! takes every lease to have been renewed just as it took over.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Bid, Change, Lease, Leases};
use crate::model::limits::{LEASES_PER_SITE, TTL};
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::{Now, Period, SteadyTime};

/// For how long a released lease is kept for its successor.
const RESERVATION: Period = Period::seconds(1);
/// When to ask again while a change is on its way through the log.
const CHANGE_TIME: Period = Period(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Acquire(Bid),
    Renew(Uuid),
    Change {
        from: Uuid,
        to: Uuid,
    },
    /// With a fence, only that grant.
    Release {
        id: Uuid,
        fence: Option<Fence>,
        successor: Option<Name>,
    },
    /// Absent: when it would run out.
    Break(Option<Period>),
    HandOver(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeaseState {
    Available,
    Leased,
    Breaking,
    Broken,
    Expired,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeaseView {
    pub name: Name,
    pub state: LeaseState,
    pub holder: Option<Name>,
    pub fence: Option<Fence>,
    pub ttl: Option<Period>,
    /// Until another can have it, if it is not renewed.
    pub free_in: Period,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Denial {
    /// The table refuses it in this state.
    Conflict(LeaseView),
    /// It may be granted after this time.
    Wait(Period),
    OverLimit,
}

pub type Verdict = Result<LeaseView, Denial>;

#[derive(Debug, PartialEq)]
pub enum Decision {
    Answer(Verdict),
    /// Commit it, and then call `settle`.
    Commit(Name, Change),
}

#[derive(Clone, Copy)]
struct Clocks {
    runs_out: SteadyTime,
    breaks: Option<SteadyTime>,
}

/// Of one leader in one term.
pub struct Ledger {
    since: SteadyTime,
    /// The group may have been recovered from a log that lacks some grants.
    doubts_the_table: bool,
    clocks: BTreeMap<Name, Clocks>,
    released: BTreeMap<Name, SteadyTime>,
    changing: BTreeSet<Name>,
}

impl Ledger {
    /// `since` is no earlier than the election.
    pub fn new(since: SteadyTime, doubts_the_table: bool) -> Self {
        let (clocks, released, changing) = Default::default();
        Self { since, doubts_the_table, clocks, released, changing }
    }

    fn clocks(&self, name: &Name, lease: &Lease) -> Clocks {
        let breaks = lease.breaks_in.map(|period| self.since + period);
        self.clocks.get(name).copied().unwrap_or(Clocks { runs_out: self.since + lease.longest_ttl, breaks })
    }

    pub fn view(&self, name: &Name, leases: &Leases, now: SteadyTime) -> LeaseView {
        let lease = leases.held.get(name);
        let (state, free_in) = lease.map_or((LeaseState::Available, Period(0)), |lease| {
            let Clocks { runs_out, breaks } = self.clocks(name, lease);
            let state = match breaks {
                Some(breaks) if now < breaks => LeaseState::Breaking,
                Some(_) => LeaseState::Broken,
                None if now < runs_out => LeaseState::Leased,
                None => LeaseState::Expired,
            };
            (state, (runs_out + lease.bid.linger).since(now))
        });
        let holder = lease.filter(|_| matches!(state, LeaseState::Leased | LeaseState::Breaking));
        let (fence, ttl) = lease.map(|lease| (lease.fence, lease.bid.ttl)).unzip();
        LeaseView { name: name.clone(), state, holder: holder.map(|it| it.node.clone()), fence, ttl, free_in }
    }

    /// When the passing of time alone next changes this lease's view.
    pub fn next_change(&self, name: &Name, leases: &Leases, now: SteadyTime) -> Option<SteadyTime> {
        let Clocks { runs_out, breaks } = self.clocks(name, leases.held.get(name)?);
        Some(breaks.unwrap_or(runs_out)).filter(|time| *time > now)
    }

    /// The caller has confirmed, since the request came, that it leads and that `leases` is current.
    pub fn decide(&mut self, name: &Name, op: &Op, asker: &Name, leases: &Leases, now: Now) -> Decision {
        use LeaseState::*;
        if self.changing.contains(name) {
            return Decision::Answer(Err(Denial::Wait(CHANGE_TIME)));
        }
        let (view, lease) = (self.view(name, leases, now.steady), leases.held.get(name));
        let with_id = |id: &Uuid| lease.filter(|lease| lease.bid.id == *id);
        let change = match (op, view.state, lease) {
            (Op::Acquire(bid), ..) if !TTL.contains(&bid.ttl) => {
                return Decision::Answer(Err(Denial::OverLimit));
            }
            (Op::Acquire(bid), Leased, Some(lease)) if lease.bid == *bid => {
                return self.renew(name, leases, now);
            }
            (Op::Acquire(bid), Leased, _) if with_id(&bid.id).is_some() => Change::Amend(bid.clone()),
            (Op::Acquire(bid), Available | Broken | Expired, _) => {
                let wait = with_id(&bid.id).map_or(view.free_in, |_| Period(0));
                let wait = wait.max(self.kept_from(name, bid, asker, leases).since(now.steady));
                if wait > Period(0) {
                    return Decision::Answer(Err(Denial::Wait(wait)));
                } else if lease.is_none() && leases.held.len() >= LEASES_PER_SITE {
                    return self.make_room(leases, now.steady);
                }
                Change::Grant { bid: bid.clone(), node: asker.clone(), at: now.wall }
            }
            (Op::Renew(id), Leased | Expired, _) if with_id(id).is_some() => {
                return self.renew(name, leases, now);
            }
            (Op::Change { to, .. }, Leased, _) if with_id(to).is_some() => return Decision::Answer(Ok(view)),
            (Op::Change { from, to }, Leased, Some(lease)) if with_id(from).is_some() => {
                Change::Amend(Bid { id: *to, ..lease.bid.clone() })
            }
            (Op::Release { id, fence, successor }, _, Some(lease))
                if lease.bid.id == *id && fence.is_none_or(|fence| fence == lease.fence) =>
            {
                Change::Release { successor: successor.clone() }
            }
            (Op::Break(_), Broken, _) => return Decision::Answer(Ok(view)),
            (Op::Break(period), _, Some(lease)) => {
                let Clocks { runs_out, breaks } = self.clocks(name, lease);
                let left = breaks.unwrap_or(runs_out).since(now.steady);
                Change::Break(period.map_or(left, |period| period.min(left)))
            }
            (Op::HandOver(successor), Leased, _) => Change::HandOver(successor.clone()),
            _ => return Decision::Answer(Err(Denial::Conflict(view))),
        };
        self.commit(name, change)
    }

    fn commit(&mut self, name: &Name, change: Change) -> Decision {
        self.changing.insert(name.clone());
        Decision::Commit(name.clone(), change)
    }

    /// Until when a lease that is free is not for this asker.
    fn kept_from(&self, name: &Name, bid: &Bid, asker: &Name, leases: &Leases) -> SteadyTime {
        let for_another = leases.successors.get(name).is_some_and(|successor| successor != asker);
        let reserved =
            self.released.get(name).filter(|_| for_another).map(|released| *released + RESERVATION);
        let doubted = self.doubts_the_table.then(|| self.since + bid.ttl + bid.linger);
        reserved.max(doubted).unwrap_or_default()
    }

    fn make_room(&mut self, leases: &Leases, now: SteadyTime) -> Decision {
        let is_over = |name: &&Name| {
            self.view(name, leases, now).free_in == Period(0) && !self.changing.contains(*name)
        };
        match leases.held.keys().find(is_over) {
            Some(name) => self.commit(name, Change::Forget),
            None => Decision::Answer(Err(Denial::OverLimit)),
        }
    }

    fn renew(&mut self, name: &Name, leases: &Leases, now: Now) -> Decision {
        if let Some(lease) = leases.held.get(name) {
            let runs_out = self.clocks(name, lease).runs_out.max(now.steady + lease.bid.ttl);
            self.clocks.insert(name.clone(), Clocks { runs_out, breaks: None });
        }
        Decision::Answer(Ok(self.view(name, leases, now.steady)))
    }

    /// The change has been applied to `leases`. If that is not known to be so, this ledger must not be used again.
    pub fn settle(&mut self, name: &Name, change: &Change, leases: &Leases, now: SteadyTime) -> Verdict {
        self.changing.remove(name);
        match (change, leases.held.get(name)) {
            (Change::Grant { bid, .. }, _) => {
                self.released.remove(name);
                self.clocks.insert(name.clone(), Clocks { runs_out: now + bid.ttl, breaks: None });
            }
            (Change::Amend(bid), Some(lease)) => {
                let runs_out = self.clocks(name, lease).runs_out.max(now + bid.ttl);
                self.clocks.insert(name.clone(), Clocks { runs_out, breaks: None });
            }
            (Change::Break(period), Some(lease)) => {
                self.clocks
                    .insert(name.clone(), Clocks { breaks: Some(now + *period), ..self.clocks(name, lease) });
            }
            (Change::Release { .. } | Change::Forget, _) => {
                self.clocks.remove(name);
                self.released.extend(leases.successors.get(name).map(|_| (name.clone(), now)));
            }
            _ => {}
        }
        if *change == Change::Forget {
            Err(Denial::Wait(Period(0)))
        } else {
            Ok(self.view(name, leases, now))
        }
    }
}
