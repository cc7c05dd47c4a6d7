//! What a node shows, read without stirring it.

use std::collections::BTreeMap;

use outstation::engine::Node;
use outstation::engine::replication::Stream;
use outstation::engine::tasking::{RunState, State};
use outstation::model::definition::Definition;
use outstation::model::edit::Namespace;
use outstation::model::id::{Ordinal, RunId};
use outstation::model::stream::{Position, StreamId};

use crate::fleet::name;

pub type States = BTreeMap<Ordinal, State>;

pub struct View {
    pub heads: Vec<(StreamId, Position)>,
    pub runs: BTreeMap<RunId, RunState>,
    /// Of the runs in memory.
    pub states: BTreeMap<RunId, States>,
    pub definitions: Vec<(String, Option<Definition>)>,
}

pub fn states(node: &Node, run: RunId) -> Option<States> {
    let live = node.runs().get(run)?.live.as_ref().ok()?;
    Some(live.plan.assignments.iter().map(|it| it.ordinal).zip(live.states.iter().copied()).collect())
}

pub fn heads(node: &Node) -> Vec<(StreamId, Position)> {
    // An agent keeps the branch that it writes, also under the floor of a copy.
    let above = |(id, stream): (&StreamId, &Stream)| {
        let heads = stream.heads().filter(|head| head.count > stream.floor(head.incarnation));
        heads.map(|head| (id.clone(), head)).collect::<Vec<_>>()
    };
    let mut heads: Vec<_> = node.known().streams.iter().flat_map(above).collect();
    heads.sort();
    heads
}

impl View {
    pub fn of(node: &Node) -> Self {
        let (known, runs) = (node.known(), node.runs());
        let defined = |namespace| {
            let names = known.names(namespace).into_iter();
            names.map(move |text| (text.to_owned(), known.defined(namespace, &name(text))))
        };
        let namespaces = [Namespace::Target, Namespace::Group, Namespace::Work, Namespace::Schedule];
        Self {
            heads: heads(node),
            runs: runs.summaries(known).map(|(id, summary)| (id, summary.state)).collect(),
            states: runs.loaded().filter_map(|run| Some((run.id, states(node, run.id)?))).collect(),
            definitions: namespaces.into_iter().flat_map(defined).collect(),
        }
    }

    pub fn without(mut self, is_left_out: impl Fn(&RunId) -> bool) -> Self {
        self.runs.retain(|run, _| !is_left_out(run));
        self.states.retain(|run, _| !is_left_out(run));
        self
    }

    pub fn assert_same(&self, other: &Self, who: &str) {
        assert_eq!(self.heads, other.heads, "promise 4: the heads at {who}");
        assert_eq!(self.definitions, other.definitions, "promise 4: the definitions at {who}");
        for (run, states) in &self.states {
            assert_eq!(states, other.states.get(run).unwrap_or(states), "promise 4: run {run} at {who}");
        }
        assert_eq!(self.runs, other.runs, "promise 4: the runs at {who}");
    }
}
