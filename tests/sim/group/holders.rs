//! Contenders for leases, and promise 5: one of them acts at a time, and under a fence that only rises.

use outstation::engine::lease::{Bid, LeaseState, LeaseView, Op, Tenure};
use outstation::model::site::Fence;
use outstation::model::time::{Period, SteadyTime};
use rand::RngExt;
use uuid::Uuid;

use super::{CONTROLLER, Group, Message, SERVICE};
use crate::tally::Seen;

const TTL: Period = Period(1200);
/// For how long each lease's process may take to stop.
const LINGER: [Period; 2] = [Period(300), Period(0)];
const ASK_AGAIN: Period = Period(200);

#[derive(Clone, Copy)]
pub struct Ask {
    pub member: usize,
    pub lease: usize,
    /// The bid that it would grant or renew.
    bid: Option<Uuid>,
    sent: SteadyTime,
}

#[derive(Default)]
pub struct Contender {
    bid: Option<Uuid>,
    tenure: Option<(Tenure, Fence)>,
    next: SteadyTime,
    /// When its guard will have ended the process, whatever becomes of the agent.
    process: Option<SteadyTime>,
}

impl Contender {
    pub fn restart(&mut self, rebooted: bool) {
        *self = Self { process: self.process.filter(|_| !rebooted), ..Self::default() };
    }
}

impl Group {
    pub(super) fn fence(&self, member: usize, lease: usize) -> Option<Fence> {
        self.members[member].contenders[lease].tenure.map(|(_, fence)| fence)
    }

    fn ask(&mut self, member: usize, lease: usize, bid: Option<Uuid>, op: &Op) {
        let ask = Ask { member, lease, bid, sent: self.clock(member).steady };
        self.post(|| Message::Ask(ask, op.clone()));
    }

    pub(super) fn contend(&mut self, member: usize, lease: usize) {
        let (now, other) =
            (self.clock(member).steady, self.members[self.random.random_range(0..3)].name.clone());
        if self.happens(400) {
            let period = Some(Period(self.random.random_range(0..900))).filter(|_| self.random.random());
            let op = if self.random.random() { Op::Break(period) } else { Op::HandOver(other.clone()) };
            self.tally.note_if(matches!(op, Op::Break(_)), Seen::LeaseBreak);
            self.ask(member, lease, None, &op);
        }
        let (lets_go, fresh) = (self.happens(150), Uuid::from_u128(self.random.random()));
        let contender = &mut self.members[member].contenders[lease];
        let id = *contender.bid.get_or_insert(fresh);
        match contender.tenure {
            Some((tenure, _)) if tenure.deadline() <= now => contender.restart(false),
            Some((_, fence)) if lets_go => {
                // Its process is dead.
                contender.restart(true);
                self.ask(
                    member,
                    lease,
                    None,
                    &Op::Release { id, fence: Some(fence), successor: Some(other) },
                );
            }
            _ if now < contender.next => {}
            tenure => {
                contender.next = now + ASK_AGAIN;
                let bid = Bid { id, ttl: TTL, linger: LINGER[lease], for_service: lease == SERVICE };
                self.ask(member, lease, Some(id), &tenure.map_or(Op::Acquire(bid), |_| Op::Renew(id)));
            }
        }
    }

    pub(super) fn hear(&mut self, Ask { member, lease, bid, sent }: Ask, view: LeaseView) {
        let (now, tenure) = (self.clock(member).steady, Tenure::confirmed(TTL, sent));
        let contender = &mut self.members[member].contenders[lease];
        let is_own = bid.is_some() && bid == contender.bid && view.state == LeaseState::Leased;
        let Some(fence) = view.fence.filter(|_| is_own && now < tenure.deadline()) else { return };
        match contender.tenure {
            Some((held, of))
                if of != fence || held.deadline() <= now || tenure.deadline() < held.deadline() =>
            {
                return;
            }
            Some(_) => {}
            None => {
                let name = &self.leases[lease];
                assert!(
                    contender.process.is_none_or(|end| end <= now),
                    "promise 5: {name} starts twice at one node"
                );
                assert!(fence > self.fences[lease], "promise 5: {name} starts under an old fence");
                self.fences[lease] = fence;
                self.tally.note(Seen::LeaseGrant);
                if lease == CONTROLLER {
                    self.pool.planner = Default::default();
                }
            }
        }
        contender.process = Some(tenure.deadline() + LINGER[lease]);
        (contender.tenure, contender.next) = (Some((tenure, fence)), tenure.renewal());
    }

    pub(super) fn check_holders(&self) {
        for (lease, name) in self.leases.iter().enumerate() {
            let acts = |member: &usize| {
                Some(self.clock(*member).steady) < self.members[*member].contenders[lease].process
            };
            assert!((0..3).filter(acts).count() <= 1, "promise 5: two nodes act under the lease {name}");
        }
    }
}
