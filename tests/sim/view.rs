//! What a node shows, read without stirring it.

use std::collections::BTreeMap;

use outstation::engine::Node;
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
    let mut heads: Vec<_> = node.known().streams.heads().map(|(id, head)| (id.clone(), head)).collect();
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

    pub fn assert_same(&self, other: &Self, who: &str) {
        assert_eq!(self.heads, other.heads, "the heads at {who}");
        assert_eq!(self.definitions, other.definitions, "the definitions at {who}");
        for (run, states) in &self.states {
            assert_eq!(states, other.states.get(run).unwrap_or(states), "run {run} at {who}");
        }
        assert_eq!(self.runs, other.runs, "the runs at {who}");
    }
}
