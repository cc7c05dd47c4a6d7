//! Carries signals from assignments to what waits for them, at a cost proportional to what changes.
//!
//! Each vertex counts, for each flag, how many of its inputs raise it. Counting down as well as up lets a retry
//! undo what a failure skipped.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::plan::{Plan, Wait};
use crate::model::work::{Signal, Stretch};

const FLAGS: usize = Signal::all().bits().count_ones() as usize;
/// What passes from the steps that are named. Their turns concern only themselves.
const NEEDED: Signal = Signal::all().difference(Signal::BUSY);
/// What passes from steps further upstream: `when` judges only the steps that are named.
const UPSTREAM: Signal = Signal::OPEN.union(Signal::BLOCKING).union(Signal::CANCELLED);

/// The vertices are the plan's assignments, then its gates, then the stretches that several share or that are
/// not in the plan.
pub struct Graph {
    assignments: usize,
    stretches: BTreeMap<Stretch, u32>,
    signals: Vec<Signal>,
    inputs: Vec<[u32; FLAGS]>,
    /// Where each vertex's run of `edges` starts.
    starts: Vec<u32>,
    edges: Vec<(u32, Signal)>,
    /// By vertex.
    watched: BTreeMap<usize, Stretch>,
    /// The watched stretches that are to be looked at. Each is added again when its signal changes.
    pub news: BTreeSet<Stretch>,
}

impl Graph {
    /// All signals start empty.
    pub fn new(plan: &Plan) -> Self {
        let assignments = plan.assignments.len();
        let mut vertices = (assignments + plan.gates.len()) as u32;
        let mut stretches = BTreeMap::new();
        let mut edges: Vec<(u32, u32, Signal)> = Vec::new();
        let waiters =
            plan.assignments.iter().map(|it| &it.waits[..]).chain(plan.gates.iter().map(Vec::as_slice));
        for (to, waits) in (0..).zip(waiters) {
            for wait in waits {
                let (stretch, passes) = match *wait {
                    Wait::Need(stretch) => (stretch, NEEDED),
                    Wait::Upstream(stretch) => (stretch, UPSTREAM),
                    Wait::Turn(stretch) => (stretch, Signal::BUSY),
                    Wait::Gate(gate) => {
                        edges.push((assignments as u32 + gate, to, UPSTREAM));
                        continue;
                    }
                };
                let from = match plan.indices_of(stretch) {
                    Some(members) if members.len() == 1 => members.start as u32,
                    members => *stretches.entry(stretch).or_insert_with(|| {
                        edges.extend(
                            members
                                .into_iter()
                                .flatten()
                                .map(|member| (member as u32, vertices, Signal::all())),
                        );
                        vertices += 1;
                        vertices - 1
                    }),
                };
                edges.push((from, to, passes));
            }
        }
        edges.sort_unstable_by_key(|(from, ..)| *from);
        let mut starts = vec![0; vertices as usize + 1];
        for (from, ..) in &edges {
            starts[*from as usize + 1] += 1;
        }
        for vertex in 1..starts.len() {
            starts[vertex] += starts[vertex - 1];
        }
        Self {
            assignments,
            stretches,
            signals: vec![Signal::empty(); vertices as usize],
            inputs: vec![[0; FLAGS]; vertices as usize],
            starts,
            edges: edges.iter().map(|(_, to, passes)| (*to, *passes)).collect(),
            watched: BTreeMap::new(),
            news: BTreeSet::new(),
        }
    }

    /// All that the assignment waits for, joined.
    pub fn inputs(&self, vertex: usize) -> Signal {
        let raised = self.inputs[vertex].iter().enumerate().filter(|(_, count)| **count > 0);
        Signal::from_bits_retain(raised.map(|(flag, _)| 1 << flag).sum())
    }

    pub fn vertex_of(&self, stretch: Stretch, plan: &Plan) -> Option<usize> {
        let shared = self.stretches.get(&stretch).map(|vertex| *vertex as usize);
        shared.or_else(|| plan.index_of(stretch.first).filter(|_| stretch.count == 1))
    }

    pub fn watch(&mut self, stretch: Stretch, plan: &Plan) {
        self.watched.extend(self.vertex_of(stretch, plan).map(|vertex| (vertex, stretch)));
        self.news.insert(stretch);
    }

    pub fn signal(&self, vertex: usize) -> Signal {
        self.signals[vertex]
    }

    /// Sets the signal of an assignment or of a remote stretch, and names each assignment whose inputs changed.
    pub fn set(&mut self, vertex: usize, signal: Signal, mut changed: impl FnMut(u32)) {
        let (mut next, mut todo) = (Some((vertex, signal)), Vec::new());
        while let Some((vertex, new)) = next {
            let flipped = std::mem::replace(&mut self.signals[vertex], new) ^ new;
            self.news.extend(self.watched.get(&vertex).filter(|_| !flipped.is_empty()));
            for edge in (self.starts[vertex]..self.starts[vertex + 1]).take_while(|_| !flipped.is_empty()) {
                let (to, passes) = self.edges[edge as usize];
                let before = self.inputs(to as usize);
                for flag in (flipped & passes).iter() {
                    let count = &mut self.inputs[to as usize][flag.bits().trailing_zeros() as usize];
                    *count = if new.contains(flag) { *count + 1 } else { *count - 1 };
                }
                match self.inputs(to as usize) != before {
                    true if (to as usize) < self.assignments => changed(to),
                    true => todo.push(to as usize),
                    false => {}
                }
            }
            next = todo.pop().map(|vertex| (vertex, self.inputs(vertex)));
        }
    }
}
