//! The faults stop, an operator does what docs/recovery.md says and no more, and the fleet must converge.

use outstation::engine::Node;
use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::{Holds, Live};
use outstation::model::definition::Kind;
use outstation::model::id::RunId;
use outstation::model::stream::{Audience, Position, StreamId};
use rand::RngExt;

use super::Trial;
use super::commands::{SWITCHES, answer_all};
use crate::fleet::{Fleet, Machine, START, Standing, name, wall};
use crate::view::View;

/// Rounds of resuming and answering, after which every run must have ended.
const ROUNDS_TO_FINISH: usize = 60;

impl Trial {
    pub fn stop_faults(&mut self) {
        let fleet = &mut self.fleet;
        fleet.network.duplicates = 0.0;
        for index in fleet.standing() {
            fleet.machines[index].wall_at_start = wall(START);
            fleet.fill_disk(index, false);
            if !fleet.is_up(index) {
                fleet.start(index);
            }
        }
        fleet.heal();
        fleet.pass("10s");
        fleet.end_clones();
        fleet.end_group();
        for index in fleet.standing() {
            if fleet.promises.is_revoked(&fleet.machines[index].identity.grant.key) {
                fleet.remove(index);
            }
        }
        if self.schedule {
            fleet.at("hub", |hub| hub.handle_delete(Kind::Schedule, &name("ticks"))).unwrap();
        }
        fleet.pass("20s");
        fleet.follow_alarms();
        for (kind, what) in SWITCHES.into_iter().filter(|_| self.switches) {
            fleet.switch("hub", kind, what, None, true);
        }
    }
}

impl Fleet {
    fn end_clones(&mut self) {
        let Some(copy) = self.machines.iter().position(|it| it.standing == Standing::Copy) else { return };
        if self.random.random_bool(0.5) {
            self.tell(copy, Node::handle_parting);
            self.pass("2s");
        }
        self.remove(copy);
    }

    fn follow_alarms(&mut self) {
        for index in self.standing() {
            self.poll(index);
            if self.has_alarm(index, AlarmKind::Clock) {
                self.tell(index, Node::handle_trust_clock);
            }
            let reports = Audience::Reports(self.machines[index].seat().site.clone());
            let is_witness = |peer: usize| {
                self.network.joins(index, peer)
                    && self.machines[peer].seat().reads(&reports)
                    && !self.has_alarm(peer, AlarmKind::Restored)
            };
            let is_alone =
                self.has_alarm(index, AlarmKind::Restored) && !self.standing().into_iter().any(is_witness);
            let is_torn =
                self.machines[index].set_back.is_some() && self.has_alarm(index, AlarmKind::Recovering);
            if is_alone || is_torn || self.has_alarm(index, AlarmKind::Clone) {
                self.trust_data(index);
                self.pass("20s");
            }
        }
    }

    /// Whether nothing but a cancel ends it.
    fn is_stranded(&self, run: RunId, live: &Live) -> bool {
        let is_gone = |key| self.promises.is_revoked(&key);
        let mut owners = live.owners.iter().filter(|owner| !owner.assignments.is_empty());
        let lacks = |it: &Machine| {
            Some(&it.identity.grant.key) == self.promises.authors.get(&run)
                && it.agent.as_ref().is_some_and(|it| it.node.runs().ids().all(|(held, _)| held != run))
        };
        owners.any(|owner| owner.key.is_none_or(is_gone))
            || self.promises.may_be_void(&run)
            || self.machines.iter().any(lacks)
            || self.has_lost_blobs()
    }

    /// One has gone with the only disk that held it.
    fn has_lost_blobs(&self) -> bool {
        let mut agents = self.machines.iter().filter_map(|it| it.agent.as_ref());
        agents.any(|it| !it.node.known().blobs.wanted().is_empty())
    }

    /// Only what waits for a person is helped along.
    pub fn finish_runs(&mut self) {
        for _ in 0..ROUNDS_TO_FINISH {
            self.settle();
            let mut helped = Vec::new();
            for index in self.standing() {
                let node = &self.machines[index].agent.as_ref().unwrap().node;
                for (run, live) in node.runs().loaded().filter_map(|it| Some((it.id, it.live.as_ref().ok()?)))
                {
                    // A site may have retried a run that the hub has pruned meanwhile.
                    if !live.state().is_final() && !helped.contains(&(0, run)) {
                        helped.push((index, run));
                    }
                }
            }
            for &(index, run) in &helped {
                let node = &self.machines[index].agent.as_ref().unwrap().node;
                let live = node.runs().get(run).and_then(|it| it.live.as_ref().ok());
                let is_stranded = live.is_some_and(|live| index != 0 || self.is_stranded(run, live));
                self.tell(index, |node| {
                    answer_all(node, true);
                    _ = if is_stranded { node.handle_cancel(run) } else { node.handle_resume(run).map(Some) };
                });
            }
            if helped.is_empty() {
                return;
            }
        }
    }

    pub fn check_converged(&mut self) {
        self.settle();
        self.rough = false;
        let hub = View::of(self.node("hub"));
        for index in self.standing() {
            self.check_at_rest(index, &hub);
            // It takes long, so one node stands for all that have met with no fault of their own.
            if self.machines[index].set_back.is_some() || self.random.random_bool(0.3) {
                self.check_rebuild(index);
            }
            if self.settings.retention.is_some() {
                self.check_history(index);
            }
        }
        assert_eq!(self.running_jobs().next(), None);
    }

    /// What each node shows of the open assignments, and what holds them.
    fn describe(&self, run: RunId) -> String {
        let mut text = String::new();
        for node in self.machines.iter().filter_map(|it| Some(&it.agent.as_ref()?.node)) {
            let Some((Ok(live), facts)) = node.runs().get(run).map(|it| (&it.live, &it.facts)) else {
                continue;
            };
            let mut holds = Holds::new(run, live, facts, node.known(), node.runs());
            let open = live.states.iter().enumerate().filter(|(_, state)| !state.is_final());
            let open: Vec<_> =
                open.map(|(at, state)| (&live.plan.target_of(at).name, state, holds.of(at))).collect();
            text += &format!("\n{}: {open:?}", node.known().me.seat.name);
        }
        text
    }

    fn check_at_rest(&mut self, index: usize, hub: &View) {
        let (machine, promises) = (&self.machines[index], &self.promises);
        let (node, seat) = (&machine.agent.as_ref().unwrap().node, machine.seat().clone());
        for run in &machine.disk.past.acknowledged {
            let has_arrived = hub.runs.contains_key(run) || promises.may_be_pruned(run);
            assert!(has_arrived, "promise 2: the acknowledged run {run} never reached the hub");
        }
        let view = View::of(node);
        // The void end of a revoked node's stream need not spread.
        let stands =
            |(id, _): &&(StreamId, Position)| seat.reads(&id.audience) && !promises.is_revoked(&id.author);
        let [here, at_hub] = [&view, hub].map(|it| Vec::from_iter(it.heads.iter().filter(stands)));
        assert_eq!(here, at_hub, "the heads at {}", seat.name);
        for hash in node.known().blobs.wanted() {
            let mut agents = self.machines.iter().filter_map(|it| it.agent.as_ref());
            let is_lost = !agents.any(|it| it.node.known().blobs.holds(hash));
            let may_be_lost =
                self.machines.iter().any(|it| it.set_back.is_some() || it.standing == Standing::Gone);
            assert!(is_lost && may_be_lost, "{} still wants a blob", seat.name);
        }
        for alarm in node.alarms() {
            let expected = match alarm.kind {
                AlarmKind::Conflict | AlarmKind::Overruled | AlarmKind::Exposed => true,
                AlarmKind::Receipt => self.has_lost_blobs(),
                _ => false,
            };
            assert!(expected, "{}: {}", seat.name, alarm.message);
        }
        if seat.is_hub() {
            assert_eq!(view.definitions, hub.definitions, "promise 4: the definitions at {}", seat.name);
        }
        for (run, state) in &view.runs {
            assert!(state.is_final(), "run {run} is {state:?} at {}: {}", seat.name, self.describe(*run));
        }
        for run in view.runs.into_keys().filter(|run| index != 0 && hub.runs.contains_key(run)) {
            let [here, at_hub] = [seat.name.as_str(), "hub"].map(|node| self.states(node, run));
            let agrees = here.iter().all(|(assignment, state)| at_hub[assignment] == *state);
            assert!(agrees, "promise 4: run {run} is {here:?} at {}, but {at_hub:?} at the hub", seat.name);
        }
    }

    pub fn check_sync(&mut self) {
        let connections = self.network.connections();
        assert_eq!(connections.len(), self.network.links.len());
        for (peer, [from, _]) in &connections {
            self.tell(*from, |node| node.handle_sync(*peer, peer.0));
        }
        self.settle();
        self.synced.remove(&0);
        assert_eq!(self.synced, connections.iter().map(|(peer, _)| peer.0).collect());
    }
}
