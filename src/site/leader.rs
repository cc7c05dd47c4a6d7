//! What members ask of the leader, and how it answers.

use std::rc::Rc;
use std::time::Duration;

use openraft::{LinearizerOption, ReadPolicy};
use serde::{Deserialize, Serialize};

use super::wire::{Answer, Call};
use super::{Data, Group, Raft, Seat};
use crate::engine::Refusal;
use crate::engine::lease::{Decision, Denial, LeaseState, LeaseView, Ledger, Op, Verdict};
use crate::engine::site::{Command, Outcome};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::site::Fence;
use crate::model::time::SteadyTime;

/// For a majority to confirm that this node still leads.
const ROUND_TIME: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Serialize, Deserialize)]
pub enum Ask {
    Lease(Name, Op),
    Leases,
    Submit(Command),
    Position,
    /// Take the asker into the group, under the id that it has now.
    Enter,
    Remove(Name),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Verdict(Verdict),
    Leases(Vec<LeaseView>),
    Outcome(Outcome),
    Position(Fence),
}

/// What was asked may or may not have happened.
pub struct Unknown;

impl Group {
    /// One try. `None` if no leader took it.
    async fn ask(self: &Rc<Self>, ask: Ask) -> Result<Option<Reply>, Unknown> {
        let mut leader = self.leader.subscribe();
        let Some((seat, _)) = leader.borrow_and_update().clone() else { return Ok(None) };
        let answer = async {
            if seat.key == self.me.key {
                let id = self.disk.image.borrow().id;
                return self.lead(id, seat.key, seat.name, ask).await;
            }
            let Some(Answer::Reply(reply)) = self.call(seat.key, Call::Ask(ask)).await else {
                return Err(Unknown);
            };
            Ok(reply)
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            _ = leader.changed() => Err(Unknown),
        }
    }

    async fn pause(&self) {
        let mut leader = self.leader.subscribe();
        if leader.borrow_and_update().is_some() {
            let _ = tokio::time::timeout(RETRY_PAUSE, leader.changed()).await;
        } else {
            self.wake();
            let _ = leader.changed().await;
        }
    }

    /// For what is harmless to repeat. It tries for ever, and also returns when the try that worked was sent.
    async fn insist<T>(self: &Rc<Self>, ask: Ask, take: impl Fn(Reply) -> Option<T>) -> (T, SteadyTime) {
        loop {
            let sent = self.disk.host.now().steady;
            if let Some(reply) = self.ask(ask.clone()).await.ok().flatten().and_then(&take) {
                return (reply, sent);
            }
            self.pause().await;
        }
    }

    pub async fn lease(self: &Rc<Self>, name: &Name, op: Op) -> (Verdict, SteadyTime) {
        self.insist(
            Ask::Lease(name.clone(), op),
            |it| if let Reply::Verdict(it) = it { Some(it) } else { None },
        )
        .await
    }

    pub async fn leases(self: &Rc<Self>) -> Vec<LeaseView> {
        self.insist(Ask::Leases, |it| if let Reply::Leases(it) = it { Some(it) } else { None }).await.0
    }

    /// Returns when this node's copy of the state has all that was committed before the call. Until the first
    /// time, the copy may be an old one or empty.
    pub async fn catch_up(self: &Rc<Self>) {
        let (position, _) =
            self.insist(Ask::Position, |it| if let Reply::Position(it) = it { Some(it) } else { None }).await;
        let _ = self.state().wait_for(|state| state.position >= position).await;
    }

    /// Waits for a leader, and never submits the command twice.
    pub async fn submit(self: &Rc<Self>, command: Command) -> Outcome {
        self.once(Ask::Submit(command)).await
    }

    pub async fn remove(self: &Rc<Self>, node: Name) -> Outcome {
        self.once(Ask::Remove(node)).await
    }

    async fn once(self: &Rc<Self>, ask: Ask) -> Outcome {
        loop {
            match self.ask(ask.clone()).await {
                Ok(None) => self.pause().await,
                Ok(Some(Reply::Outcome(outcome))) => return outcome,
                Ok(Some(_)) | Err(Unknown) => {
                    let refusal =
                        Refusal::new("the site's leader was lost, so this may or may not have happened");
                    return Err(refusal.hint("look, and then try again"));
                }
            }
        }
    }

    /// This node's term, if a majority confirms that it leads. Its state is then current.
    async fn confirm(&self, raft: &Raft) -> Option<u64> {
        let round = LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(ROUND_TIME);
        Some(raft.ensure_linearizable(round).await.ok()?.log_id().leader_id.term)
    }

    pub(super) async fn has_quorum(&self) -> bool {
        let Some(raft) = self.raft() else { return false };
        self.confirm(&raft).await.is_some()
    }

    /// `None` if a later term has begun.
    pub(super) fn with_ledger<T>(&self, term: u64, action: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
        let mut slot = self.ledger.borrow_mut();
        if slot.as_ref().is_none_or(|(held, _)| *held < term) {
            *slot = Some((term, Ledger::new(self.disk.host.now().steady, self.recovered.take())));
        }
        slot.as_mut().filter(|(held, _)| *held == term).map(|(_, ledger)| action(ledger))
    }

    /// By this node's own clocks, if it leads: the lease, and when time alone next changes it.
    pub fn look(&self, name: &Name) -> Option<(LeaseView, Option<SteadyTime>)> {
        let (_, term) = self.leader.borrow().clone().filter(|(seat, _)| seat.key == self.me.key)?;
        let (leases, now) = (&self.state.borrow().leases, self.disk.host.now().steady);
        self.with_ledger(term, |ledger| {
            (ledger.view(name, leases, now), ledger.next_change(name, leases, now))
        })
    }

    pub(super) async fn lead(
        self: &Rc<Self>,
        id: u64,
        key: PublicKey,
        name: Name,
        ask: Ask,
    ) -> Result<Option<Reply>, Unknown> {
        // Most contenders are turned away, which needs no round.
        if let Ask::Lease(lease, Op::Acquire(bid)) = &ask
            && self.state.borrow().leases.held.get(lease).is_some_and(|it| it.bid.id != bid.id)
            && let Some((view, _)) = self.look(lease).filter(|(view, _)| view.state == LeaseState::Leased)
        {
            return Ok(Some(Reply::Verdict(Err(Denial::Conflict(view)))));
        }
        let Some(raft) = self.raft().filter(|_| self.leads()) else { return Ok(None) };
        let Some(term) = self.confirm(&raft).await else { return Ok(None) };
        let position = self.state.borrow().position;
        Ok(match ask {
            Ask::Lease(lease, op) => self.decide(raft, term, lease, &op, &name).await.map(Reply::Verdict),
            Ask::Leases => self.with_ledger(term, |ledger| {
                let (leases, now) = (&self.state.borrow().leases, self.disk.host.now().steady);
                Reply::Leases(leases.held.keys().map(|name| ledger.view(name, leases, now)).collect())
            }),
            Ask::Submit(command) if command.is_open() => {
                Some(Reply::Outcome(raft.client_write(Data(command)).await.map_err(|_| Unknown)?.data))
            }
            Ask::Submit(_) => Some(Reply::Outcome(Err(Refusal::new("only the leader decides that")))),
            Ask::Position => Some(Reply::Position(position)),
            Ask::Enter => {
                self.entrants
                    .send_modify(|entrants| drop(entrants.insert(id, Seat { key, name, since: position })));
                Some(Reply::Position(position))
            }
            Ask::Remove(node) => Some(Reply::Outcome(self.expel(&raft, &node).await)),
        })
    }

    async fn decide(
        self: &Rc<Self>,
        raft: Raft,
        term: u64,
        name: Name,
        op: &Op,
        asker: &Name,
    ) -> Option<Verdict> {
        let decide = |ledger: &mut Ledger| {
            ledger.decide(&name, op, asker, &self.state.borrow().leases, self.disk.host.now())
        };
        let (name, change) = match self.with_ledger(term, decide)? {
            Decision::Answer(verdict) => return Some(verdict),
            Decision::Commit(name, change) => (name, change),
        };
        // It goes on if the asker gives up, since the lease is frozen until it is settled.
        let this = Rc::clone(self);
        let commit = tokio::task::spawn_local(async move {
            let command = Command::Lease { name: name.clone(), change: change.clone(), term };
            // A leader that has not heard a majority just now refuses to write. Twice does no harm, as nobody is told before.
            while !raft.client_write(Data(command.clone())).await.is_ok_and(|written| written.data.is_ok()) {
                this.leader
                    .borrow()
                    .as_ref()
                    .filter(|(seat, now)| seat.key == this.me.key && *now == term)?;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            let now = this.disk.host.now().steady;
            this.with_ledger(term, |ledger| ledger.settle(&name, &change, &this.state.borrow().leases, now))
        });
        commit.await.ok()?
    }
}
