//! What operators do, at random.

use std::collections::BTreeSet;

use outstation::engine::Node;
use outstation::engine::tasking::State;
use outstation::model::definition::Kind;
use outstation::model::id::{Ordinal, RunId};
use outstation::model::secret::Plain;
use rand::RngExt;

use super::Trial;
use crate::fleet::{Fleet, name};
use crate::promises::{Acknowledgement, WINDOW};
use crate::view::states;

pub const INVENTORY: &str = "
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
pub const WORKFLOWS: [&str; 2] = ["first", "second"];
pub const SWITCHES: [(Kind, &str); 4] =
    [(Kind::Workflow, "first"), (Kind::Target, "shop-a"), (Kind::Target, "till-b"), (Kind::Group, "shops")];

impl Trial {
    pub fn random_workflow(&mut self, workflow: &str) -> String {
        let mut steps = Vec::new();
        for step in 0..self.fleet.random.random_range(1..=4) {
            let mut fields = format!("name: s{step}");
            let approval = self.fleet.random.random_bool(0.15);
            if approval {
                fields +=
                    self.fleet.pick(&[", approval: {message: Go}", ", approval: {message: Go, expires: 3s}"]);
            } else {
                let attempts = self.fleet.random.random_range(1..=3);
                fields +=
                    &format!(", run: gamble; output key, retry: {{attempts: {attempts}, backoff: 200ms}}");
                fields += self.fleet.pick(&[
                    "",
                    "",
                    "",
                    ", on_failure: continue",
                    ", parallel: 1",
                    ", artifacts: [image:1]",
                ]);
                if self.secrets && self.fleet.random.random_bool(0.3) {
                    fields += ", secrets: [token]";
                }
            }
            fields += self.fleet.pick(&["", ", select: {type: till}"]);
            if step > 0 && self.fleet.random.random_bool(0.85) {
                let key = self.fleet.pick(&["needs", "needs", "needs_all"]);
                fields += &format!(", {key}: [s{}]", self.fleet.random.random_range(0..step));
                fields += self.fleet.pick(&[
                    "",
                    "",
                    "",
                    "",
                    ", when: failed",
                    ", when: always",
                    ", when: completed",
                ]);
            }
            steps.push(format!("{{{fields}}}"));
        }
        let window = format!("window: {{cron: '{WINDOW}', for: 6s}},");
        let options = self.fleet.pick(&[
            "",
            "overlap: allow,",
            "overlap: allow,",
            "overlap: refuse,",
            "start_within: 4s,",
            &window,
        ]);
        let rollout = self.fleet.pick(&[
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

    /// Its value starts with its site's name.
    pub fn set_secret(&mut self, index: usize, site: &str) {
        let value = Plain::new(format!("{site} {}", self.fleet.now).as_bytes()).unwrap();
        let sites = BTreeSet::from([name(site)]);
        self.fleet.tell(index, |node| _ = node.handle_set_secret(&name("token"), &sites, &value));
    }

    /// A refusal is as good an answer as any.
    pub fn random_edit(&mut self, index: usize) {
        let fleet = &mut self.fleet;
        match fleet.random.random_range(0..4) {
            0 => {
                let owner = fleet.pick(&["a1", "a2", "b"]);
                let yaml =
                    format!("{{kind: target, name: till-a2, type: till, parent: shop-a, node: {owner}}}");
                _ = fleet.apply_at(index, &yaml);
            }
            1 if self.switches => {
                let (on, (kind, what)) = (fleet.random.random_bool(0.6), fleet.pick(&SWITCHES));
                fleet.tell(index, |node| _ = node.handle_switch(kind, &name(what), None, on));
            }
            2 if self.secrets => {
                let site = fleet.pick(&["a", "b", "c"]);
                self.set_secret(index, site);
            }
            _ => {
                let workflow = fleet.pick(&WORKFLOWS);
                let yaml = self.random_workflow(workflow);
                _ = self.fleet.apply_at(index, &yaml);
            }
        }
    }
}

impl Fleet {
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

    pub fn random_request(&mut self, index: usize) {
        let runs: Vec<RunId> = self.agent(index).node.runs().ids().map(|(run, _)| run).collect();
        let (run, yes) = ((!runs.is_empty()).then(|| self.pick(&runs)), self.random.random_bool(0.7));
        match (self.random.random_range(0..18), run) {
            (0, _) => {
                self.cut_links(|ends| ends.contains(&index));
                if let Some(run) = self.random_run(index) {
                    let delay = self.delay(1000);
                    self.pass_millis(delay);
                    if yes {
                        self.crash(index);
                        self.start(index);
                    }
                    self.cancel(index, run);
                }
            }
            (1 | 2, Some(run)) => self.cancel(index, run),
            (3..6, Some(run)) => {
                let only = (!yes).then(|| self.random.random_range(0..4));
                if self.handle(index, |node| node.handle_retry(run, only)).is_ok() {
                    self.promises.retried.insert(run);
                }
            }
            (6, Some(run)) => _ = self.handle(index, |node| node.handle_pause(run)),
            (7 | 8, Some(run)) => _ = self.handle(index, |node| node.handle_resume(run)),
            (9, Some(run)) => _ = self.handle(index, |node| node.handle_advance(run)),
            (10..13, _) => self.handle(index, |node| answer_all(node, yes)),
            _ => _ = self.random_run(index),
        }
        self.poll(index);
    }
}

pub fn answer_all(node: &mut Node, approve: bool) {
    let asked = |run: RunId| {
        let states = states(node, run).into_iter().flatten();
        states.filter(|(_, state)| *state == State::AwaitingApproval).map(move |(ordinal, _)| (run, ordinal))
    };
    let asked: Vec<(RunId, Ordinal)> = node.runs().loaded().flat_map(|run| asked(run.id)).collect();
    for (run, ordinal) in asked {
        _ = node.handle_decide(run, ordinal, approve);
    }
}
