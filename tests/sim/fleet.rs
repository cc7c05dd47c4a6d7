//! The machines, virtual time, and the events that are to come.

use std::collections::{BTreeMap, BTreeSet};

use ed25519_dalek::SigningKey;
use outstation::engine::effect::PeerId;
use outstation::engine::pruning::Retention;
use outstation::engine::{Refusal, Settings};
use outstation::model::grant::{Identity, Role, Seat, seal_key};
use outstation::model::id::{BootId, PublicKey, RunnerId};
use outstation::model::job::{JobId, JobResult};
use outstation::model::name::Name;
use outstation::model::time::{Period, WallTime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use crate::agent::Agent;
use crate::disk::Disk;
use crate::group::Group;
use crate::network::{Message, Network};
use crate::promises::{Promises, SetBack};
use crate::runner::{Launch, Runner};
use crate::tally::Tally;

/// A Monday.
pub const START: &str = "2027-01-04T12:00:00Z";
/// A fleet that needs more events than this in one wait is in a loop.
const EVENTS_PER_WAIT: usize = 200_000;

/// Milliseconds since the simulation began.
pub type Instant = u64;

pub enum Event {
    Poll(usize),
    Commit(usize),
    Attach(usize),
    JobEnds(usize, RunnerId, JobResult),
    Dial(usize, usize),
    Arrives(usize, PeerId, Message),
    NoticesBreak(usize, PeerId),
    GroupTick,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Member,
    /// A second live copy of a member's folder.
    Copy,
    /// It never starts again.
    Gone,
}

pub struct Machine {
    pub identity: Identity,
    pub settings: Settings,
    pub disk: Disk,
    pub boot: BootId,
    pub booted: Instant,
    /// What its wall clock read as the simulation began, had it always been set as it is now.
    pub wall_at_start: WallTime,
    pub agent: Option<Agent>,
    pub runner: Option<Runner>,
    pub exited_empty: Option<RunnerId>,
    pub standing: Standing,
    /// Its disk is.
    pub full: bool,
    pub set_back: Option<SetBack>,
}

impl Machine {
    pub fn seat(&self) -> &Seat {
        &self.identity.grant.seat
    }
}

pub struct Fleet {
    pub now: Instant,
    pub random: StdRng,
    /// Disks and links are slow at random, and agents handle several things in one poll.
    pub rough: bool,
    /// Agents save, and so compact, after every poll.
    pub saves_often: bool,
    /// Of the next machine.
    pub settings: Settings,
    pub machines: Vec<Machine>,
    pub group: Option<Group>,
    pub tally: Tally,
    pub network: Network,
    pub promises: Promises,
    pub launches: Vec<Launch>,
    pub synced: BTreeSet<u64>,
    events: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    pub tracing: bool,
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn period(text: &str) -> Period {
    text.parse().unwrap()
}

pub fn retention(keep_for: &str) -> Retention {
    Retention { keep_for: period(keep_for), runs: 1000, assignments: 100_000, quota_bytes: 1 << 30 }
}

pub fn wall(text: &str) -> WallTime {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

impl Fleet {
    /// One hub, named `hub`.
    pub fn new(seed: u64) -> Self {
        Self::with_settings(seed, 64, None)
    }

    pub fn with_settings(seed: u64, slots: usize, retention: Option<Retention>) -> Self {
        let mut fleet = Self {
            now: 0,
            random: StdRng::seed_from_u64(seed),
            rough: false,
            saves_often: false,
            settings: Settings { slots, retention, version: "1".to_owned(), ..Settings::default() },
            machines: Vec::new(),
            group: None,
            tally: Tally::default(),
            network: Network::default(),
            promises: Promises::default(),
            launches: Vec::new(),
            synced: BTreeSet::new(),
            events: BTreeMap::new(),
            scheduled: 0,
            tracing: crate::seeds::is_replay(),
        };
        let (root, key) = (fleet.new_key(), fleet.new_key());
        let unseal = key.to_bytes();
        fleet.add(Identity::found(root, key, unseal, name("hub"), name("centre")), Disk::default());
        fleet.start(0);
        fleet
    }

    /// A hub, and edges that are each alone at a site of their own name.
    pub fn with_edges(edges: &[&str]) -> Self {
        let mut fleet = Self::new(0);
        for edge in edges {
            fleet.join_edge(edge, edge);
        }
        fleet.pass("1s");
        fleet
    }

    fn new_key(&mut self) -> SigningKey {
        SigningKey::from_bytes(&self.random.random())
    }

    pub fn new_uuid(&mut self) -> Uuid {
        Uuid::from_u128(self.random.random())
    }

    /// It has yet to start.
    pub fn add(&mut self, identity: Identity, disk: Disk) -> usize {
        let boot = BootId(self.new_uuid());
        self.machines.push(Machine {
            identity,
            settings: self.settings.clone(),
            disk,
            boot,
            booted: self.now,
            wall_at_start: wall(START),
            agent: None,
            runner: None,
            exited_empty: None,
            standing: Standing::Member,
            full: false,
            set_back: None,
        });
        self.machines.len() - 1
    }

    pub fn join(&mut self, node: &str, site: &str, role: Role, carries: &[&str]) {
        let carries = carries.iter().copied().map(name).collect();
        self.join_at("hub", Seat { carries, ..Seat::new(name(node), name(site), role) });
    }

    pub fn join_at(&mut self, hub: &str, seat: Seat) {
        let index = self.admit(self.index(hub), seat).unwrap();
        self.start(index);
    }

    /// Returns the new machine, which has yet to start.
    pub fn admit(&mut self, hub: usize, seat: Seat) -> Result<usize, Refusal> {
        let (key, secret) = (self.new_key(), self.random.random());
        let unseal = key.to_bytes();
        let credential = self.handle(hub, |hub| {
            hub.handle_invite(&secret, seat, Period::days(1))?;
            hub.handle_join(PublicKey::of(&key), &secret, seal_key(unseal))
        });
        self.flush(hub);
        let (fleet, credential) = (self.machines[0].identity.fleet, credential?);
        let grant = credential.claims().unwrap();
        Ok(self.add(Identity { fleet, key, unseal, grant, credential, root: None }, Disk::default()))
    }

    /// From now on every node prunes the runs that have ended this long ago.
    pub fn keep_for(&mut self, length: &str) {
        for index in 0..self.machines.len() {
            self.machines[index].settings.retention = Some(retention(length));
            self.crash(index);
            self.start(index);
        }
        self.pass("1s");
    }

    pub fn join_edge(&mut self, node: &str, site: &str) {
        self.join(node, site, Role::Edge, &[]);
        self.link("hub", node);
    }

    /// The latest of that name.
    pub fn index(&self, node: &str) -> usize {
        self.member_named(node).unwrap()
    }

    pub fn member_named(&self, node: &str) -> Option<usize> {
        self.machines
            .iter()
            .rposition(|it| it.standing == Standing::Member && it.seat().name.as_str() == node)
    }

    pub fn machine(&mut self, node: &str) -> &mut Machine {
        let index = self.index(node);
        &mut self.machines[index]
    }

    pub fn trace(&self, machine: usize, text: impl FnOnce() -> String) {
        if self.tracing {
            println!("{:>9} {machine} {:6} {}", self.now, self.machines[machine].seat().name, text());
        }
    }

    /// Short, but in rough times now and then as long as `longest`.
    pub fn delay(&mut self, longest: u64) -> u64 {
        match self.rough {
            true if self.random.random_bool(0.1) => self.random.random_range(1..=longest),
            true => self.random.random_range(1..=20),
            false => 1,
        }
    }

    pub fn schedule(&mut self, at: Instant, event: Event) {
        self.scheduled += 1;
        self.events.insert((at.max(self.now), self.scheduled), event);
    }

    fn run_until(&mut self, end: Instant) {
        for _ in 0..EVENTS_PER_WAIT {
            let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) else { return };
            self.now = next.key().0;
            match next.remove() {
                Event::Poll(machine) => self.poll_if_due(machine),
                Event::Commit(machine) => self.commit(machine),
                Event::Attach(machine) => self.attach(machine),
                Event::JobEnds(machine, runner, result) => self.job_ends(machine, runner, result),
                Event::Dial(from, to) => self.dial(from, to),
                Event::Arrives(machine, peer, message) => self.arrives(machine, peer, message),
                Event::NoticesBreak(machine, peer) => self.notices_break(machine, peer),
                Event::GroupTick => self.tick_group(),
            }
        }
        panic!("the fleet does not come to rest");
    }

    pub fn pass_millis(&mut self, millis: u64) {
        let end = self.now + millis;
        self.run_until(end);
        self.now = end;
    }

    pub fn pass(&mut self, length: &str) {
        self.pass_millis(period(length).0);
    }

    /// Goes on until nothing is left to happen.
    pub fn settle(&mut self) {
        self.run_until(Instant::MAX);
    }

    pub fn running_jobs(&self) -> impl Iterator<Item = JobId> {
        self.machines.iter().filter_map(|machine| machine.runner.as_ref()).flat_map(Runner::running)
    }
}
