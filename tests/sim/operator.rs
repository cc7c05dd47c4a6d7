//! What an operator types and reads. An assignment is named `step@target`.

use std::collections::BTreeMap;

use outstation::engine::alarm::AlarmKind;
use outstation::engine::tasking::{Live, RunRequest, RunState, State, Work};
use outstation::engine::{Node, Refusal};
use outstation::manifest;
use outstation::model::definition::{Kind, Values};
use outstation::model::edit::Namespace;
use outstation::model::id::{Hash, Proof, RunId};
use outstation::model::record::Record;
use outstation::model::stream::{Audience, Span};

use crate::disk::spans;
use crate::fleet::{Fleet, name};
use crate::runner::Launch;

fn label(live: &Live, index: usize) -> String {
    format!("{}@{}", live.rule(index).name, live.plan.target_of(index).name)
}

fn live(node: &mut Node, run: RunId) -> Option<&Live> {
    node.load_run(run);
    node.runs().get(run)?.live.as_ref().ok()
}

impl Fleet {
    /// A line that starts with `{kind` starts a document. The manifest may list `payload.txt`, which holds its text.
    pub fn try_apply(&mut self, node: &str, yaml: &str) -> Result<(), String> {
        self.apply_at(self.index(node), yaml)
    }

    pub fn apply_at(&mut self, index: usize, yaml: &str) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("manifest.yaml");
        let separated = |line: &str| match line.trim() {
            line if line.starts_with("{kind") => format!("---\n{line}\n"),
            line => format!("  {line}\n"),
        };
        std::fs::write(&path, yaml.trim().lines().map(separated).collect::<String>()).unwrap();
        std::fs::write(folder.path().join("payload.txt"), yaml).unwrap();
        let manifest = manifest::load(&[path]).unwrap_or_else(|refusal| panic!("{refusal:?}\n{yaml}"));
        for hash in manifest.files.keys() {
            self.promises.files.entry(*hash).or_default().insert(self.machines[index].seat().scope());
        }
        let files = manifest.files.into_values().map(Into::into).collect();
        let applied = self.handle(index, |node| node.handle_apply(manifest.documents, files, false));
        self.poll(index);
        match applied {
            Ok(Ok(_)) => Ok(()),
            refused => Err(format!("{refused:?}")),
        }
    }

    pub fn apply(&mut self, node: &str, yaml: &str) {
        self.try_apply(node, yaml).unwrap();
        self.pass("1s");
    }

    /// Returns its hash, which here follows from its label.
    pub fn push(&mut self, node: &str, label: &str) -> Hash {
        let proof = Proof::of(label.as_bytes());
        let content = proof.hash();
        self.machine(node).disk.artifacts.insert(content);
        self.order(node, |node| node.handle_push(&label.parse().unwrap(), proof, 1));
        content
    }

    /// A root that starts with `+` is a group.
    pub fn request(work: &str, roots: &[&str]) -> RunRequest {
        RunRequest {
            work: Work::Named(name(work)),
            targets: roots.iter().copied().filter(|root| !root.starts_with('+')).map(name).collect(),
            group: roots.iter().find_map(|root| root.strip_prefix('+')).map(name),
            params: Values::new(),
        }
    }

    pub fn try_run(&mut self, node: &str, work: &str, roots: &[&str]) -> Result<RunId, Refusal> {
        self.at(node, |node| node.handle_run(Self::request(work, roots)))
    }

    /// Lets a second pass, in which short jobs end.
    pub fn run(&mut self, node: &str, work: &str, roots: &[&str]) -> RunId {
        let run = self.try_run(node, work, roots).unwrap();
        self.pass("1s");
        run
    }

    /// A command that must be taken, and a second for it to have its effect.
    pub fn order<T>(&mut self, node: &str, command: impl FnOnce(&mut Node) -> Result<T, Refusal>) {
        self.at(node, command).unwrap();
        self.pass("1s");
    }

    pub fn revoke(&mut self, hub: &str, node: &str) {
        self.order(hub, |hub| hub.handle_revoke(&name(node)));
    }

    /// Appends to a stream behind its agent's back. False if the node has never written to it.
    pub fn forge_at(
        &mut self,
        index: usize,
        audience: Audience,
        records: impl IntoIterator<Item = Record>,
    ) -> bool {
        self.crash(index);
        let (at, key) = (self.wall(index), self.machines[index].identity.grant.key);
        let journal = &self.machines[index].disk.journal;
        let is_own =
            |it: &&Span| it.stream.audience == audience && it.stream.author == key && it.signature.is_none();
        let records = records.into_iter().map(|record| record.seal(at)).collect();
        let span = spans(journal).rfind(is_own).map(|last| Span {
            after: last.end(),
            previous: last.end_hash(),
            records,
            ..last.clone()
        });
        let forged = span.map(|span| self.machines[index].disk.plant(span, self.now)).is_some();
        self.start(index);
        forged
    }

    pub fn forge(&mut self, node: &str, audience: Audience, records: impl IntoIterator<Item = Record>) {
        assert!(self.forge_at(self.index(node), audience, records));
        self.pass("5s");
    }

    pub fn defines(&mut self, node: &str, work: &str) -> bool {
        self.node(node).known().defined(Namespace::Work, &name(work)).is_some()
    }

    pub fn switch(&mut self, node: &str, kind: Kind, what: &str, step: Option<&str>, on: bool) {
        self.order(node, |node| node.handle_switch(kind, &name(what), step.map(name), on));
    }

    pub fn decide(&mut self, node: &str, run: RunId, assignment: &str, approve: bool) {
        self.order(node, |node| {
            let live = live(node, run).unwrap();
            let index = (0..live.states.len()).find(|index| label(live, *index) == assignment).unwrap();
            let ordinal = live.plan.assignments[index].ordinal;
            node.handle_decide(run, ordinal, approve)
        });
    }

    pub fn node(&mut self, node: &str) -> &Node {
        let index = self.index(node);
        &self.agent(index).node
    }

    pub fn run_state(&mut self, node: &str, run: RunId) -> Option<RunState> {
        self.at(node, |node| live(node, run).map(Live::state))
    }

    pub fn states(&mut self, node: &str, run: RunId) -> BTreeMap<String, State> {
        self.at(node, |node| {
            let live = live(node, run).unwrap();
            live.states.iter().enumerate().map(|(index, state)| (label(live, index), *state)).collect()
        })
    }

    pub fn state(&mut self, node: &str, run: RunId, assignment: &str) -> State {
        self.states(node, run)[assignment]
    }

    pub fn alarms(&mut self, node: &str) -> Vec<AlarmKind> {
        self.at(node, |node| node.alarms().into_iter().map(|alarm| alarm.kind).collect())
    }

    /// Every job so far, in the order in which they started.
    pub fn launched(&self) -> Vec<String> {
        self.launches.iter().map(Launch::label).collect()
    }
}
