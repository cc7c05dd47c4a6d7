//! A site's voting group on three of the fleet's machines, whose crashes, links and clocks it shares.
//!
//! Consensus is a model: one log, and a leader that needs a majority. The state, the ledger, the tenures and the
//! planner are the product's.

mod holders;
mod instances;

use std::collections::{BTreeSet, VecDeque};

use outstation::engine::lease::{Decision, Ledger, Op, Verdict};
use outstation::engine::site::{Command, SiteState};
use outstation::model::id::BootId;
use outstation::model::name::Name;
use outstation::model::site::Fence;
use outstation::model::time::{Now, Period, SteadyTime, WallTime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::holders::{Ask, Contender};
use self::instances::Pool;
use crate::fleet::{Event, Fleet, Instant, name};
use crate::tally::{Seen, Tally};

const TICK_MILLIS: u64 = 40;
const SERVICE: usize = 0;
const CONTROLLER: usize = 1;

/// One member's machine at one moment.
#[derive(Clone, Copy, Default)]
struct Host {
    /// When its agent started, if that is up.
    started: Option<Instant>,
    boot: BootId,
    wall: WallTime,
    reaches: [bool; 3],
}

struct Member {
    name: Name,
    host: Host,
    /// Thousandths of true time.
    rate: u64,
    state: SiteState,
    contenders: [Contender; 2],
}

struct Leader {
    member: usize,
    ledger: Ledger,
}

enum Message {
    Ask(Ask, Op),
    Answer(Ask, Verdict),
    Submit(usize, Command),
}

struct Proposal {
    due: Instant,
    command: Command,
    ask: Option<Ask>,
}

pub struct Group {
    now: Instant,
    random: StdRng,
    /// No more faults and commands.
    calm: bool,
    tracing: bool,
    tally: Tally,
    leases: [Name; 2],
    members: [Member; 3],
    /// Each entry with its term, and the state after the last.
    log: Vec<(Command, u64)>,
    state: SiteState,
    term: u64,
    leader: Option<Leader>,
    proposals: VecDeque<Proposal>,
    wire: Vec<(Instant, Message)>,
    /// Of the latest holder of each lease that has acted.
    fences: [Fence; 2],
    pool: Pool,
}

fn apply(state: &mut SiteState, command: Command, term: u64) -> bool {
    state.position.0 += 1;
    state.apply(command, term).is_ok()
}

impl Fleet {
    pub fn found_group(&mut self, nodes: [&str; 3]) {
        let mut random = StdRng::seed_from_u64(self.random.random());
        let members = nodes.map(|node| Member {
            name: name(node),
            host: Host::default(),
            rate: random.random_range(970..=1030),
            state: SiteState::default(),
            contenders: Default::default(),
        });
        self.group = Some(Group {
            now: self.now,
            pool: Pool::new(&mut random),
            random,
            calm: false,
            tracing: self.tracing,
            tally: Tally::default(),
            leases: [name("db"), name("scaleset:workers")],
            members,
            log: Vec::new(),
            state: SiteState::default(),
            term: 0,
            leader: None,
            proposals: VecDeque::new(),
            wire: Vec::new(),
            fences: Default::default(),
        });
        self.tick_group();
    }

    pub fn tick_group(&mut self) {
        let Some(mut group) = self.group.take() else { return };
        let machines = group.members.each_ref().map(|member| self.member_named(member.name.as_str()));
        let host = |index: usize| Host {
            started: self.machines[index].agent.as_ref().map(|agent| agent.started.0),
            boot: self.machines[index].boot,
            wall: self.wall(index),
            reaches: machines.map(|it| {
                it.is_some_and(|it| self.network.joins(index, it) || (it == index && self.is_up(it)))
            }),
        };
        group.tick(self.now, machines.map(|index| index.map(host).unwrap_or_default()));
        self.group = Some(group);
        self.schedule(self.now + TICK_MILLIS, Event::GroupTick);
    }

    /// With all its members up and in touch, each lease must find a holder and the set must settle.
    pub fn end_group(&mut self) {
        let Some(mut group) = self.group.take() else { return };
        group.calm = true;
        let is_settled = (1..5000).any(|tick| {
            let hosts = group.members.each_ref().map(|it| Host {
                started: it.host.started.or(Some(self.now)),
                wall: self.wall(0) + Period(tick * TICK_MILLIS),
                reaches: [true; 3],
                ..it.host
            });
            group.tick(self.now + tick * TICK_MILLIS, hosts);
            group.is_settled()
        });
        assert!(is_settled, "the site's group does not settle: {:#?}", group.state);
        self.tally.add(&group.tally);
    }
}

impl Group {
    fn trace(&self, text: impl FnOnce() -> String) {
        if self.tracing {
            println!("{:>9} group {:.300}", self.now, text());
        }
    }

    /// Once in so many ticks, until the faults stop.
    fn happens(&mut self, ticks: u32) -> bool {
        !self.calm && self.random.random_ratio(1, ticks)
    }

    fn clock(&self, member: usize) -> Now {
        let Member { host, rate, .. } = &self.members[member];
        Now { wall: host.wall, steady: SteadyTime(self.now * rate / 1000) }
    }

    fn has_majority(&self, member: usize) -> bool {
        self.members[member].host.reaches.iter().filter(|it| **it).count() >= 2
    }

    /// It may be lost, late or repeated.
    fn post(&mut self, message: impl Fn() -> Message) {
        let copies = if self.happens(20) { self.random.random_range(0..=2) } else { 1 };
        for _ in 0..copies {
            let delay = if self.happens(20) { self.random.random_range(0..1500) } else { 0 };
            self.wire.push((self.now + delay, message()));
        }
    }

    fn tick(&mut self, now: Instant, hosts: [Host; 3]) {
        self.now = now;
        for (index, host) in hosts.into_iter().enumerate() {
            let before = std::mem::replace(&mut self.members[index].host, host);
            if (before.started, before.boot) != (host.started, host.boot) {
                self.restart(index, before.boot != host.boot);
            }
        }
        self.elect();
        for (_, message) in self.wire.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            self.deliver(message);
        }
        while let Some(Proposal { command, ask, .. }) =
            self.proposals.pop_front_if(|it| it.due <= now && self.leader.is_some())
        {
            self.commit(command, ask);
        }
        for member in (0..3).filter(|member| hosts[*member].started.is_some()) {
            self.catch_up(member);
            [SERVICE, CONTROLLER].into_iter().for_each(|lease| self.contend(member, lease));
            self.tend_instances(member);
        }
        self.check_holders();
    }

    /// It comes back from a snapshot.
    fn restart(&mut self, index: usize, rebooted: bool) {
        self.leader.take_if(|leader| leader.member == index);
        let member = &mut self.members[index];
        member.state = serde_json::from_value(serde_json::to_value(&member.state).unwrap()).unwrap();
        member.contenders.iter_mut().for_each(|contender| contender.restart(rebooted));
    }

    fn elect(&mut self) {
        let is_lost = self.leader.as_ref().is_some_and(|leader| !self.has_majority(leader.member));
        if is_lost || self.happens(200) {
            self.leader = None;
        }
        let member = self.random.random_range(0..3);
        if self.leader.is_none() && self.has_majority(member) && self.random.random_bool(0.3) {
            self.trace(|| format!("elects {member}"));
            self.tally.note(Seen::Election);
            // What the last leader had decided was in the log already, or is lost, or gets there in the new term.
            let mut undecided = std::mem::take(&mut self.proposals);
            let in_time = self.random.random_range(0..=undecided.len());
            undecided.drain(..in_time).for_each(|it| self.commit(it.command, None));
            self.term += 1;
            self.leader = Some(Leader { member, ledger: Ledger::new(self.clock(member).steady, false) });
            undecided.retain(|_| self.random.random());
            self.proposals.extend(undecided.into_iter().map(|it| Proposal { ask: None, ..it }));
        }
        let Some(leader) = self.leader.as_ref().filter(|_| self.proposals.is_empty()) else { return };
        let reaches = self.members[leader.member].host.reaches;
        let absent = self.members.iter().zip(reaches).filter(|(_, reached)| !reached);
        let absent: BTreeSet<Name> = absent.map(|(it, _)| it.name.clone()).collect();
        if absent != self.state.absent {
            self.propose(Command::Absent(absent), None);
        }
    }

    fn reaches_leader(&self, member: usize) -> bool {
        self.leader.as_ref().is_some_and(|leader| self.members[member].host.reaches[leader.member])
    }

    fn propose(&mut self, command: Command, ask: Option<Ask>) {
        let delay = if self.happens(5) { self.random.random_range(0..600) } else { 0 };
        self.proposals.push_back(Proposal { due: self.now + delay, command, ask });
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Submit(member, command) if self.reaches_leader(member) => self.propose(command, None),
            Message::Ask(ask, op) if self.reaches_leader(ask.member) => {
                let now = self.clock(self.leader.as_ref().unwrap().member);
                let (lease, asker) = (&self.leases[ask.lease], &self.members[ask.member].name);
                match self.leader.as_mut().unwrap().ledger.decide(lease, &op, asker, &self.state.leases, now)
                {
                    Decision::Answer(verdict) => self.post(|| Message::Answer(ask, verdict.clone())),
                    Decision::Commit(name, change) => {
                        self.propose(Command::Lease { name, change, term: self.term }, Some(ask));
                    }
                }
            }
            Message::Answer(ask, Ok(view)) => self.hear(ask, view),
            _ => {}
        }
    }

    fn commit(&mut self, command: Command, ask: Option<Ask>) {
        self.trace(|| format!("commits {command:?}"));
        let before = self.workers().cloned();
        let applied = apply(&mut self.state, command.clone(), self.term);
        match &command {
            Command::Lease { name, change, .. } => {
                self.tally.note_if(!applied, Seen::VoidLeaseChange);
                if let Some((ask, member)) = ask.zip(self.leader.as_ref().map(|leader| leader.member)) {
                    let now = self.clock(member).steady;
                    let verdict =
                        self.leader.as_mut().unwrap().ledger.settle(name, change, &self.state.leases, now);
                    self.post(|| Message::Answer(ask, verdict.clone()));
                }
            }
            Command::Set { fence, command, .. } => {
                self.check_set(before.as_deref(), *fence, command, applied)
            }
            _ => {}
        }
        self.log.push((command, self.term));
    }

    fn catch_up(&mut self, member: usize) {
        let applied = self.members[member].state.position.0 as usize;
        if applied < self.log.len() && self.reaches_leader(member) && !self.happens(3) {
            let state = &mut self.members[member].state;
            for (command, term) in self.log[applied..].iter().cloned() {
                apply(state, command, term);
            }
            assert!(*state == self.state, "promise 4: a member reads the group's log differently");
        }
    }

    fn is_settled(&self) -> bool {
        let is_held = |lease: usize| (0..3).any(|member| self.fence(member, lease).is_some());
        let is_current = self.members.iter().all(|member| member.state.position == self.state.position);
        is_held(SERVICE) && is_held(CONTROLLER) && is_current && self.is_set_settled()
    }
}
