//! A fleet under random commands and random faults, which must keep its promises and then converge.

use outstation::engine::Node;
use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::State;
use outstation::model::definition::Kind;
use outstation::model::grant::Role;
use outstation::model::id::{Ordinal, RunId};
use rand::RngExt;

use crate::fleet::{Fleet, name};
use crate::promises::Acknowledgement;
use crate::seeds::for_each_seed;
use crate::view::{View, states};

const SEEDS: u64 = 90;
const ACTIONS: usize = 50;
/// Rounds of resuming and answering, after which every run must have ended.
const ROUNDS_TO_FINISH: usize = 60;

const INVENTORY: &str = "
    {kind: target, name: region, type: region, node: hub}
    {kind: target, name: shop-a, type: shop, parent: region, node: a1}
    {kind: target, name: till-a1, type: till, parent: shop-a}
    {kind: target, name: till-a2, type: till, parent: shop-a, node: a2}
    {kind: target, name: shop-b, type: shop, parent: region, node: b}
    {kind: target, name: till-b, type: till, parent: shop-b}
    {kind: target, name: shop-c, type: shop, node: c}
    {kind: target, name: till-c, type: till, parent: shop-c}
    {kind: target, name: till-hub, type: till, parent: shop-c, node: hub2}
    {kind: group, name: shops, select: {type: shop}}";
const ROOTS: [&[&str]; 8] = [
    &["region"],
    &["+shops"],
    &["+shops"],
    &["shop-a"],
    &["shop-b"],
    &["shop-c"],
    &["till-a2"],
    &["till-b", "till-c", "till-a1"],
];
const WORKFLOWS: [&str; 2] = ["first", "second"];
const SWITCHES: [(Kind, &str); 4] =
    [(Kind::Workflow, "first"), (Kind::Target, "shop-a"), (Kind::Target, "till-b"), (Kind::Group, "shops")];

impl Fleet {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())].clone()
    }

    fn under_test(seed: u64) -> Self {
        let mut fleet = Self::new(seed);
        fleet.join("hub2", "annex", Role::Hub, &[]);
        fleet.join("relay", "road", Role::Relay, &["b", "c"]);
        for (edge, site) in [("a1", "a"), ("a2", "a"), ("b", "b"), ("c", "c")] {
            fleet.join(edge, site, Role::Edge, &[]);
        }
        for (from, to) in
            [("hub2", "hub"), ("relay", "hub"), ("a1", "hub"), ("a1", "a2"), ("b", "hub2"), ("c", "relay")]
        {
            fleet.link(from, to);
        }
        for (from, to) in
            [("a2", "hub2"), ("a2", "hub"), ("b", "relay"), ("b", "hub"), ("c", "hub2"), ("b", "c")]
        {
            if fleet.random.random_bool(0.4) {
                fleet.link(from, to);
            }
        }
        for index in 0..fleet.machines.len() {
            fleet.machines[index].settings.slots = fleet.pick(&[1, 2, 16]);
        }
        if seed % 2 == 1 {
            let keep_for = fleet.pick(&["400ms", "2s", "8s"]);
            fleet.keep_for(keep_for);
            fleet.saves_often = fleet.random.random_bool(0.5);
        }
        fleet.push("hub", "image:1");
        let workflows = WORKFLOWS.map(|workflow| fleet.random_workflow(workflow)).join("\n");
        fleet.apply("hub", &format!("{INVENTORY}\n{workflows}"));
        fleet
    }

    fn random_workflow(&mut self, workflow: &str) -> String {
        let mut steps = Vec::new();
        for step in 0..self.random.random_range(1..=4) {
            let mut fields = format!("name: s{step}");
            let approval = self.random.random_bool(0.15);
            if approval {
                fields += self.pick(&[", approval: {message: Go}", ", approval: {message: Go, expires: 3s}"]);
            } else {
                let attempts = self.random.random_range(1..=3);
                fields +=
                    &format!(", run: gamble; output key, retry: {{attempts: {attempts}, backoff: 200ms}}");
                fields += self.pick(&[
                    "",
                    "",
                    "",
                    ", on_failure: continue",
                    ", parallel: 1",
                    ", artifacts: [image:1]",
                ]);
            }
            fields += self.pick(&["", ", select: {type: till}"]);
            if step > 0 && self.random.random_bool(0.85) {
                let key = self.pick(&["needs", "needs", "needs_all"]);
                fields += &format!(", {key}: [s{}]", self.random.random_range(0..step));
                fields +=
                    self.pick(&["", "", "", "", ", when: failed", ", when: always", ", when: completed"]);
            }
            steps.push(format!("{{{fields}}}"));
        }
        let options = self.pick(&["", "", "overlap: allow,", "overlap: refuse,", "start_within: 4s,"]);
        let rollout = self.pick(&[
            "",
            "",
            "rollout: {waves: [1, 2]},",
            "rollout: {waves: [50%], soak: 1s, advance_at: 50%, abort_at: 2},",
        ]);
        let steps = steps.join(", ");
        format!(
            "{{kind: workflow, name: {workflow}, files: [payload.txt], {options} {rollout} steps: [{steps}]}}"
        )
    }

    fn random_fault(&mut self, index: usize) {
        let links: Vec<_> = self.network.links.iter().copied().collect();
        let (link, node) = (self.pick(&links), self.machines[index].seat().name.clone());
        match self.random.random_range(0..13) {
            0 | 1 => self.crash(index),
            2 => self.restart(node.as_str()),
            3 => self.power_off(index),
            4 => self.kill_runner(index),
            5 => self.cut_links(|ends| *ends == link),
            6 => self.break_connections(|ends| *ends == link),
            7 => self.isolate(node.as_str()),
            8 => self.check_rebuild(index),
            9 => self.stall(node.as_str(), 2000),
            _ => self.heal(),
        }
    }

    fn random_run(&mut self, index: usize) -> Option<RunId> {
        // An edge is refused most roots.
        let requests = [(); 4].map(|()| Self::request(self.pick(&WORKFLOWS), self.pick(&ROOTS)));
        let run = self.handle(index, |node| requests.into_iter().find_map(|it| node.handle_run(it).ok()))?;
        self.agent(index).acknowledgements.push(Acknowledgement::Run(run));
        self.poll(index);
        Some(run)
    }

    fn cancel(&mut self, index: usize, run: RunId) {
        if let Ok(Some(_)) = self.handle(index, |node| node.handle_cancel(run)) {
            self.agent(index).acknowledgements.push(Acknowledgement::Cancel(run));
        }
    }

    fn random_command(&mut self, index: usize) {
        let node = self.machines[index].seat().name.clone();
        let runs: Vec<RunId> = self.agent(index).node.runs().ids().map(|(run, _)| run).collect();
        let run = (!runs.is_empty()).then(|| self.pick(&runs));
        let (yes, (kind, what)) = (self.random.random_bool(0.7), self.pick(&SWITCHES));
        // A refusal is as good an answer as any.
        match (self.random.random_range(0..20), run) {
            (0, _) => {
                let workflow = self.pick(&WORKFLOWS);
                let yaml = self.random_workflow(workflow);
                _ = self.try_apply(node.as_str(), &yaml);
            }
            (1, _) => {
                let owner = self.pick(&["a1", "a2", "b"]);
                let yaml =
                    format!("{{kind: target, name: till-a2, type: till, parent: shop-a, node: {owner}}}");
                _ = self.try_apply(node.as_str(), &yaml);
            }
            (2, _) => _ = self.handle(index, |node| node.handle_switch(kind, &name(what), None, yes)),
            (3, _) => {
                self.isolate(node.as_str());
                if let Some(run) = self.random_run(index) {
                    let delay = self.delay(1000);
                    self.pass_millis(delay);
                    if yes {
                        self.restart(node.as_str());
                    }
                    self.cancel(index, run);
                }
            }
            (4 | 5, Some(run)) => self.cancel(index, run),
            (6..10, Some(run)) => {
                let only = (!yes).then(|| self.random.random_range(0..4));
                if self.handle(index, |node| node.handle_retry(run, only)).is_ok() {
                    self.promises.retried.insert(run);
                }
            }
            (10, Some(run)) => _ = self.handle(index, |node| node.handle_pause(run)),
            (11 | 12, Some(run)) => _ = self.handle(index, |node| node.handle_resume(run)),
            (13, Some(run)) => _ = self.handle(index, |node| node.handle_advance(run)),
            (14..16, _) => self.handle(index, |node| answer_all(node, yes)),
            _ => _ = self.random_run(index),
        }
        self.poll(index);
    }

    fn stop_faults(&mut self) {
        for index in 0..self.machines.len() {
            if !self.is_up(index) {
                self.start(index);
            }
        }
        self.heal();
        self.settle();
        for (kind, what) in SWITCHES {
            self.switch("hub", kind, what, None, true);
        }
    }

    /// Only what waits for a person is helped along.
    fn finish_runs(&mut self) {
        for _ in 0..ROUNDS_TO_FINISH {
            self.settle();
            let at_hub = View::of(self.node("hub")).runs;
            let mut unfinished = false;
            for index in 0..self.machines.len() {
                let mut runs = View::of(&self.agent(index).node).runs;
                // A site may have retried a run that the hub has pruned meanwhile.
                runs.retain(|run, state| !state.is_final() && (index == 0 || !at_hub.contains_key(run)));
                unfinished |= !runs.is_empty();
                self.tell(index, |node| {
                    for run in runs.into_keys() {
                        answer_all(node, true);
                        _ = if index == 0 {
                            node.handle_resume(run).map(Some)
                        } else {
                            node.handle_cancel(run)
                        };
                    }
                });
            }
            if !unfinished {
                return;
            }
        }
    }

    fn check_converged(&mut self) {
        self.settle();
        self.rough = false;
        let hub = View::of(self.node("hub"));
        for run in self.promises.acknowledged.keys() {
            assert!(
                hub.runs.contains_key(run) || self.promises.may_be_pruned(run),
                "the acknowledged run {run} never reached the hub"
            );
        }
        for index in 0..self.machines.len() {
            let node = &self.agent(index).node;
            let (seat, view) = (node.known().me.seat.clone(), View::of(node));
            let shared: Vec<_> =
                hub.heads.iter().filter(|(id, _)| seat.reads(&id.audience)).cloned().collect();
            assert_eq!(view.heads, shared, "the heads at {}", seat.name);
            assert!(node.known().blobs.wanted().is_empty(), "{} still wants blobs", seat.name);
            for alarm in node.alarms() {
                let expected = matches!(alarm.kind, AlarmKind::Conflict | AlarmKind::Overruled);
                assert!(expected, "{}: {}", seat.name, alarm.message);
            }
            for (run, state) in &view.runs {
                let states = view.states.get(run);
                assert!(state.is_final(), "run {run} is {state:?} at {}: {states:?}", seat.name);
            }
            self.check_rebuild(index);
            for run in view.runs.into_keys().filter(|run| hub.runs.contains_key(run)) {
                let [here, at_hub] = [seat.name.as_str(), "hub"].map(|node| self.states(node, run));
                let agrees = here.iter().all(|(assignment, state)| at_hub[assignment] == *state);
                assert!(agrees, "run {run} is {here:?} at {}, but {at_hub:?} at the hub", seat.name);
            }
        }
        assert_eq!(self.running_jobs().next(), None);
    }

    fn check_sync(&mut self) {
        let connections = self.network.connections();
        assert_eq!(connections.len(), self.network.links.len());
        for (peer, [from, _]) in &connections {
            self.tell(*from, |node| node.handle_sync(*peer, peer.0));
        }
        self.settle();
        assert_eq!(self.synced, connections.iter().map(|(peer, _)| peer.0).collect());
    }
}

fn answer_all(node: &mut Node, approve: bool) {
    let asked = |run: RunId| {
        let states = states(node, run).into_iter().flatten();
        states.filter(|(_, state)| *state == State::AwaitingApproval).map(move |(ordinal, _)| (run, ordinal))
    };
    let asked: Vec<(RunId, Ordinal)> = node.runs().loaded().flat_map(|run| asked(run.id)).collect();
    for (run, ordinal) in asked {
        _ = node.handle_decide(run, ordinal, approve);
    }
}

#[test]
fn a_fleet_keeps_its_promises_through_faults_and_converges() {
    for_each_seed(SEEDS, |seed| {
        let mut fleet = Fleet::under_test(seed);
        fleet.rough = true;
        let fault_rate = fleet.pick(&[0.1, 0.3, 0.5]);
        let mut bundles = Vec::new();
        for _ in 0..ACTIONS {
            let index = fleet.pick(&[0, 0, 0, 1, 1, 2, 3, 3, 4, 5, 5, 6]);
            if !fleet.is_up(index) {
                fleet.start(index);
            } else if fleet.random.random_bool(0.15) {
                let recipient = fleet.random.random_range(0..fleet.machines.len());
                bundles.extend(fleet.export(index, recipient));
                let bundle = (!bundles.is_empty()).then(|| fleet.pick(&bundles));
                bundle
                    .filter(|it| fleet.is_up(it.recipient))
                    .into_iter()
                    .for_each(|bundle| fleet.import(bundle));
            } else if fleet.random.random_bool(fault_rate) {
                fleet.random_fault(index);
            } else {
                fleet.random_command(index);
            }
            let pause = fleet.pick(&[0, 5, 30, 200, 1000, 3000]);
            fleet.pass_millis(pause);
        }
        fleet.stop_faults();
        fleet.finish_runs();
        fleet.check_converged();
        fleet.check_sync();
    });
}
