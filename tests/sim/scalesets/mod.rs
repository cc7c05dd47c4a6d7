//! Scale sets in virtual time: the shared state, a controller, and nodes that do as they are told.

mod autoscale;
mod policies;
mod rules;

use std::collections::BTreeSet;

use outstation::engine::Refusal;
use outstation::engine::scaleset::{Command, Done, Goal, Health, Host, Planner, Report, Set, Sets, Spec};
use outstation::model::id::Hash;
use outstation::model::name::Name;
use outstation::model::scaleset::{InstanceId, ModelVersion, Policy, SetOrder};
use outstation::model::time::{Now, Period, SteadyTime, WallTime};

fn name() -> Name {
    Name::fixed("workers")
}

fn spec(policy: Policy) -> Spec {
    Spec { policy, version: 1, stoppable: true, ..Spec::default() }
}

fn of(capacity: u32) -> Policy {
    Policy { capacity, ..Policy::default() }
}

struct Site {
    sets: Sets,
    /// Every command so far, with whether the controller sent it, and when.
    log: Vec<(Command, bool, WallTime)>,
    planner: Planner,
    hosts: Vec<Host>,
    now: Now,
    generation: u64,
    sick: BTreeSet<InstanceId>,
    bad_model: Option<ModelVersion>,
}

impl Site {
    fn new(policy: Policy) -> Self {
        let host = |name| Host { name: Name::fixed(name), zone: None, present: true };
        let mut site = Self {
            sets: Sets::default(),
            log: Vec::new(),
            planner: Planner::default(),
            hosts: ["a", "b", "c"].map(host).into(),
            now: Now { wall: WallTime(1_800_000_000_000), steady: SteadyTime(0) },
            generation: 0,
            sick: BTreeSet::new(),
            bad_model: None,
        };
        site.define(spec(policy));
        site.settle();
        site
    }

    fn set(&self) -> &Set {
        self.sets.get(&name()).unwrap()
    }

    fn send(&mut self, command: Command, controls: bool) -> Result<Done, Refusal> {
        self.log.push((command.clone(), controls, self.now.wall));
        self.sets.apply(&name(), command, controls, self.now.wall)
    }

    fn define(&mut self, spec: Spec) {
        self.generation += 1;
        let define =
            Command::Define { generation: self.generation, spec: spec.into(), salt: Hash::default() };
        self.send(define, false).unwrap();
    }

    fn change_model(&mut self) {
        self.define(Spec { version: self.set().spec.version + 1, ..self.set().spec.clone() });
    }

    fn order(&mut self, order: SetOrder) -> Done {
        let done = self.send(Command::Order(order), false).unwrap();
        self.settle();
        done
    }

    /// Whether the controller had anything to do.
    fn control(&mut self) -> bool {
        let Some(set) = self.sets.get(&name()) else { return false };
        let moves = self.planner.plan(set, &self.hosts, self.now).moves;
        !moves.is_empty() && self.send(Command::Moves(moves), true).is_ok()
    }

    /// Whether the nodes had anything to report.
    fn work(&mut self) -> bool {
        let instances = self.sets.get(&name()).into_iter().flat_map(|set| &set.instances);
        let reachable = instances.filter(|(_, it)| it.placed && it.place.is_reachable(&self.hosts));
        let reports = reachable.filter_map(|(id, it)| {
            let health = match it.goal {
                Goal::Gone => return Some((*id, Report::Gone)),
                Goal::Stop => Health::Unknown,
                Goal::Run if self.sick.contains(id) || self.bad_model == Some(it.version) => {
                    Health::Unhealthy
                }
                Goal::Run => Health::Healthy,
            };
            let status =
                Report::Status { of: (it.generation, it.turn), made: Some(it.wanted()), health, error: None };
            (!it.is_settled() || it.health != health).then_some((*id, status))
        });
        let reports: Vec<_> = reports.collect();
        !reports.is_empty() && self.send(Command::Reports(reports), false).is_ok()
    }

    #[track_caller]
    fn settle(&mut self) {
        assert!((0..1000).any(|_| !(self.control() | self.work())), "it never settles: {:#?}", self.sets);
    }

    fn pass(&mut self, period: Period) {
        self.now = Now { wall: self.now.wall + period, steady: self.now.steady + period };
        self.settle();
    }

    fn ids(&self) -> Vec<InstanceId> {
        self.set().instances.keys().copied().collect()
    }

    fn upgraded(&self) -> Vec<InstanceId> {
        let upgraded = self.set().counted().filter(|(_, it)| it.version == self.set().spec.version);
        upgraded.map(|(id, _)| id).collect()
    }
}
