//! A site's voting group: the only user of openraft. proto/site.md describes it.
//!
//! It replicates the engine's `SiteState`, on one thread. Its host gives it a disk, links and a clock.

mod disk;
mod leader;
mod machine;
mod members;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use self::disk::{Disk, Image};
use self::machine::Machine;
use crate::engine::lease::Ledger;
use crate::engine::site::{Charter, Command, Outcome, SiteState};
use crate::model::id::PublicKey;
use crate::model::name::Name;
use crate::model::recovery::Imprint;
use crate::model::site::{Fence, GroupId, LogWrite};
use crate::model::time::Now;

pub trait Host {
    /// Queues it at once. The answer is its number, once it is durable.
    fn write(&self, write: LogWrite) -> LocalBoxFuture<'static, Option<u64>>;
    /// What `Group::answer` returned at that node.
    fn call(&self, to: PublicKey, bytes: Vec<u8>) -> LocalBoxFuture<'static, Option<Vec<u8>>>;
    /// Its steady time is the boot clock.
    fn now(&self) -> Now;
}

/// A node under one id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub key: PublicKey,
    pub name: Name,
    /// Of a node's ids, the latest counts.
    since: Fence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Data(Command);

impl std::fmt::Display for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a command")
    }
}

openraft::declare_raft_types!(Types: D = Data, R = Outcome, Node = Seat);

type Raft = openraft::Raft<Types, Machine>;

/// A follower stands for election once it has heard no leader for the maximum and then its own timeout: 400 to
/// 500 ms. That leaves an incumbent time to renew with the next leader.
fn config() -> Config {
    Config {
        heartbeat_interval: 100,
        election_timeout_min: 150,
        election_timeout_max: 250,
        install_snapshot_timeout: 5000,
        enable_pre_vote: Some(true),
        backoff: Some("25ms 50ms ...200ms".to_owned()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(256),
        max_in_snapshot_log_to_keep: 32,
        // Stamps catch a member that has been set back. Should one slip through, it must not crash the leader.
        allow_log_reversion: Some(true),
        ..Config::default()
    }
}

/// What this node's agent found as it started.
pub struct Start {
    pub key: PublicKey,
    pub name: Name,
    pub log: Vec<LogWrite>,
    pub log_writes: u64,
    pub imprint: Imprint,
}

pub struct Group {
    me: Seat,
    disk: Disk,
    imprint: Imprint,
    life: u32,
    writes_at_start: u64,
    charter: watch::Receiver<Arc<Charter>>,
    wanted: Notify,
    raft: RefCell<Option<Raft>>,
    state: watch::Sender<SiteState>,
    /// With its term.
    leader: watch::Sender<Option<(Seat, u64)>>,
    led_at: Cell<Option<tokio::time::Instant>>,
    ledger: RefCell<Option<(u64, Ledger)>>,
    /// This node has just founded a group from what it held of the last.
    recovered: Cell<bool>,
    /// A mate has seen this node further on than it is.
    set_back: watch::Sender<bool>,
    entrants: watch::Sender<BTreeMap<u64, Seat>>,
}

impl Group {
    pub fn new(
        start: Start,
        host: Rc<dyn Host>,
        charter: watch::Receiver<Arc<Charter>>,
    ) -> anyhow::Result<Rc<Self>> {
        let image = Rc::new(RefCell::new(Image::from_writes(&start.log)?));
        let (wanted, raft, state, leader, led_at, ledger, recovered, set_back, entrants) = Default::default();
        Ok(Rc::new(Self {
            me: Seat { key: start.key, name: start.name, since: Fence::default() },
            disk: Disk { image, writes: Rc::new(Cell::new(start.log_writes)), host },
            imprint: start.imprint,
            life: getrandom::u32()?,
            writes_at_start: start.log_writes,
            charter,
            wanted,
            raft,
            state,
            leader,
            led_at,
            ledger,
            recovered,
            set_back,
            entrants,
        }))
    }

    /// This node's copy. See `catch_up`.
    pub fn state(&self) -> watch::Receiver<SiteState> {
        self.state.subscribe()
    }

    /// The last that this node has heard of, with its term.
    pub fn leader(&self) -> watch::Receiver<Option<(Seat, u64)>> {
        self.leader.subscribe()
    }

    pub fn leads(&self) -> bool {
        self.leader.borrow().as_ref().is_some_and(|(seat, _)| seat.key == self.me.key)
    }

    /// Whether a leader has a majority, so far as this node can tell without asking.
    pub fn is_led(&self) -> bool {
        let lately = |time: std::time::Duration| time.as_secs() < 2;
        match self.raft().filter(|_| self.leads()) {
            Some(raft) => {
                let metrics = raft.metrics().borrow_watched().clone();
                let acknowledged =
                    metrics.last_quorum_acked.is_some_and(|it| lately(openraft::Instant::elapsed(&*it)));
                acknowledged || metrics.membership_config.voter_ids().count() == 1
            }
            None => self.led_at.get().is_some_and(|time| lately(time.elapsed())),
        }
    }

    /// A node that is alone at its site starts no group until something needs it.
    fn wake(&self) {
        self.wanted.notify_one();
    }

    fn raft(&self) -> Option<Raft> {
        self.raft.borrow().clone()
    }

    /// Returns only if the group cannot go on.
    pub async fn run(self: &Rc<Self>) -> anyhow::Result<()> {
        let mut charter = self.charter.clone();
        tokio::select! {
            () = self.wanted.notified() => {}
            _ = charter.wait_for(|it| it.mates.len() > 1 || !it.standing.is_empty()) => {}
        }
        loop {
            let group = charter.wait_for(|it| it.group.is_some()).await?.group;
            let rejoined = self.set_back.send_replace(false);
            if rejoined {
                tracing::warn!(
                    "this node's data is an old copy, so it enters its site's group again as a learner"
                );
            }
            if rejoined || self.disk.image.borrow().group != group {
                self.begin(group, rejoined).await?;
            }
            let mut set_back = self.set_back.subscribe();
            tokio::select! {
                outcome = self.take_part() => outcome?,
                _ = charter.wait_for(|it| it.group != group) => {}
                _ = set_back.wait_for(|it| *it) => {}
            }
            self.leader.send_replace(None);
            if let Some(raft) = self.raft.take() {
                let _ = raft.shutdown().await;
            }
            self.ledger.take();
        }
    }

    /// With an empty log, under a new id.
    async fn begin(&self, group: Option<GroupId>, rejoined: bool) -> anyhow::Result<()> {
        let (id, imprint) = (getrandom::u64()?, self.imprint);
        let recovers = group.is_some_and(|it| it.epoch > 0 && it.founder == self.me.key);
        Ok(self
            .disk
            .rewrite(|image| {
                let (heritage, rejoined) =
                    (recovers.then(|| image.last_state()), rejoined && image.group == group);
                *image = Image { group, id, imprint, rejoined, heritage, ..Image::default() };
            })
            .await?)
    }

    async fn take_part(self: &Rc<Self>) -> anyhow::Result<()> {
        if self.disk.image.borrow().imprint != self.imprint {
            if !self.is_vouched_for().await {
                self.set_back.send_replace(true);
                return Ok(());
            }
            // With no other voter, nobody can say what it has forgotten.
            let alone = matches!(&self.disk.image.borrow().voters()[..], [only] if only.key == self.me.key);
            self.disk.rewrite(|image| (image.imprint, image.must_leap) = (self.imprint, alone)).await?;
        }
        let (id, machine) =
            (self.disk.image.borrow().id, Machine::new(self.disk.clone(), self.state.clone()));
        let network = wire::Network(Rc::downgrade(self));
        let raft = Raft::new(id, Arc::new(config().validate()?), network, self.disk.clone(), machine).await?;
        self.raft.replace(Some(raft.clone()));
        let follow = async {
            self.found(&raft, id).await?;
            self.follow_leaders(&raft).await
        };
        tokio::select! {
            outcome = follow => outcome,
            () = self.knock() => Ok(()),
        }
    }

    /// Returns once the log has begun, here or elsewhere.
    async fn found(&self, raft: &Raft, id: u64) -> anyhow::Result<()> {
        let (mut charter, mut state) = (self.charter.clone(), self.state());
        let (rejoined, has_begun) = {
            let image = self.disk.image.borrow();
            (image.rejoined, !image.entries.is_empty() || image.snapshot.is_some())
        };
        if !has_begun {
            tokio::select! {
                _ = async { state.wait_for(|it| !it.members.is_empty()).await.map(drop) } => return Ok(()),
                _ = async { charter.wait_for(|it| it.may_found && !rejoined).await.map(drop) } => {}
            }
            if charter.borrow().may_have_begun {
                self.disk.rewrite(|image| image.must_leap = true).await?;
            }
            raft.initialize(BTreeMap::from([(id, self.me.clone())])).await?;
        }
        let (group, heritage, must_leap) = {
            let image = self.disk.image.borrow();
            (image.group, image.heritage.clone().filter(|_| !rejoined), image.must_leap)
        };
        if heritage.is_some() || must_leap {
            self.recovered.set(true);
            raft.wait(None).state(ServerState::Leader, "the only voter leads").await?;
            let at = group.filter(|_| !must_leap).map_or(self.disk.host.now().wall, |group| group.at);
            for command in
                heritage.map(|it| Command::Inherit(Box::new(it))).into_iter().chain([Command::Leap(at)])
            {
                raft.client_write(Data(command)).await?;
            }
            self.disk.rewrite(|image| (image.heritage, image.must_leap) = (None, false)).await?;
        }
        Ok(())
    }

    async fn follow_leaders(&self, raft: &Raft) -> anyhow::Result<()> {
        let mut metrics = raft.server_metrics();
        let mut leader = self.leader.subscribe();
        let publish = async {
            loop {
                let now = metrics.borrow_watched().clone();
                let id = now.current_leader.filter(|id| *id != now.id || now.state == ServerState::Leader);
                let seat = id.and_then(|id| now.membership_config.get_node(&id).cloned());
                let leader = seat.map(|seat| (seat, now.vote.leader_id.term));
                self.leader.send_if_modified(|held| std::mem::replace(held, leader.clone()) != leader);
                if metrics.changed().await.is_err() {
                    return raft.metrics().borrow_watched().running_state.clone();
                }
            }
        };
        let lead = async {
            loop {
                let own = leader.borrow_and_update().clone().filter(|(seat, _)| seat.key == self.me.key);
                own.iter().for_each(|(_, term)| tracing::info!("leads its site, in term {term}"));
                // The wait for the last leader's leases begins now.
                own.as_ref().and_then(|(_, term)| self.with_ledger(*term, |_| ()));
                tokio::select! {
                    () = self.tend_members(raft), if own.is_some() => {}
                    _ = leader.changed() => {}
                }
            }
        };
        tokio::select! {
            outcome = publish => outcome?,
            () = lead => {}
        }
        anyhow::bail!("its Raft has stopped")
    }
}

#[cfg(test)]
mod tests;
