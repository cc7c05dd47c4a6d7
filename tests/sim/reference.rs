//! The evaluator against a naive reading of the rules for expansion, needs and failure.

use std::collections::{BTreeMap, BTreeSet};

use outstation::engine::tasking::{RunState, State};
use rand::RngExt;

use crate::fleet::Fleet;
use crate::seeds::for_each_seed;

const SEEDS: u64 = 500;
const TYPES: [&str; 3] = ["x", "y", "z"];

struct Target {
    parent: Option<usize>,
    kind: &'static str,
    node: &'static str,
}

struct Step {
    select: Option<&'static str>,
    optional: bool,
    approval: bool,
    /// Each with whether it is under `needs_all`.
    needs: Vec<(usize, bool)>,
    when: Option<&'static str>,
    continues: bool,
    parallel: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Assignment {
    step: usize,
    target: usize,
    root: usize,
}

impl Assignment {
    fn label(self) -> String {
        format!("s{}@t{}", self.step, self.target)
    }
}

struct Reference {
    targets: Vec<Target>,
    steps: Vec<Step>,
    assignments: Vec<Assignment>,
    outcomes: BTreeMap<Assignment, State>,
}

impl Reference {
    fn random(fleet: &mut Fleet) -> Self {
        let nodes = fleet.pick(&[&["hub"][..], &["hub"], &["a"], &["hub", "a", "b"]]);
        let targets = (0..fleet.random.random_range(1..=8)).map(|index| Target {
            parent: (index > 0 && fleet.random.random_bool(0.9)).then(|| fleet.random.random_range(0..index)),
            kind: fleet.pick(&TYPES),
            node: fleet.pick(nodes),
        });
        let targets = targets.collect();
        let steps = (0..fleet.random.random_range(1..=6)).map(|index| {
            let need = |step| {
                fleet.pick(&[None, None, None, Some((step, false)), Some((step, false)), Some((step, true))])
            };
            let needs: Vec<_> = (0..index).filter_map(need).collect();
            let approval = fleet.random.random_bool(0.1);
            let select = fleet.pick(&[None, Some("x"), Some("y"), Some("z")]).filter(|_| !approval);
            let when =
                fleet.pick(&[None, None, None, None, Some("failed"), Some("always"), Some("completed")]);
            Step {
                select,
                optional: select.is_some() && fleet.random.random_bool(0.9),
                approval,
                when: when.filter(|_| !needs.is_empty()),
                needs,
                continues: !approval && fleet.random.random_bool(0.25),
                parallel: fleet.pick(&[None, None, Some(1), Some(2)]).filter(|_| !approval),
            }
        });
        Self { targets, steps: steps.collect(), assignments: Vec::new(), outcomes: BTreeMap::new() }
    }

    fn manifest(&self) -> String {
        let field =
            |key: &str, value: Option<String>| value.map(|it| format!(", {key}: {it}")).unwrap_or_default();
        let mut yaml = String::new();
        for (index, Target { parent, kind, node }) in self.targets.iter().enumerate() {
            let parent = field("parent", parent.map(|parent| format!("t{parent}")));
            yaml += &format!("{{kind: target, name: t{index}, type: {kind}, node: {node}{parent}}}\n");
        }
        yaml += "{kind: workflow, name: w, steps: [\n";
        for (index, step) in self.steps.iter().enumerate() {
            let needs = |all| {
                let names = step.needs.iter().filter(|need| need.1 == all).map(|need| format!("s{}", need.0));
                names.reduce(|a, b| format!("{a}, {b}")).map(|list| format!("[{list}]"))
            };
            let work =
                if step.approval { "approval: {message: Go}" } else { "run: hold, retry: {attempts: 1}" };
            let fields = [
                field("select", step.select.map(|kind| format!("{{type: {kind}}}"))),
                field("optional", step.optional.then(|| "true".to_owned())),
                field("needs", needs(false)),
                field("needs_all", needs(true)),
                field("when", step.when.map(str::to_owned)),
                field("on_failure", step.continues.then(|| "continue".to_owned())),
                field("parallel", step.parallel.map(|limit| limit.to_string())),
            ];
            yaml += &format!("{{name: s{index}, {work}{}}},\n", fields.concat());
        }
        yaml + "]}"
    }

    fn is_within(&self, target: usize, ancestor: usize) -> bool {
        target == ancestor
            || self.targets[target].parent.is_some_and(|parent| self.is_within(parent, ancestor))
    }

    /// False if the run is refused.
    fn expand(&mut self, roots: &BTreeSet<usize>) -> bool {
        for &root in roots {
            if roots.iter().any(|other| *other != root && self.is_within(root, *other)) {
                continue;
            }
            for (step, rule) in self.steps.iter().enumerate() {
                let matches = |target: &usize| match rule.select {
                    None => *target == root,
                    Some(kind) => self.is_within(*target, root) && self.targets[*target].kind == kind,
                };
                let targets: Vec<usize> = (0..self.targets.len()).filter(matches).collect();
                if targets.is_empty() && !rule.optional {
                    return false;
                }
                self.assignments.extend(targets.into_iter().map(|target| Assignment { step, target, root }));
            }
        }
        !self.assignments.is_empty()
    }

    fn of_step(&self, step: usize, root: usize) -> Vec<Assignment> {
        self.assignments.iter().copied().filter(|it| (it.step, it.root) == (step, root)).collect()
    }

    /// What `own` waits for through the needs of `step`: those alone, or all that is upstream.
    fn waits(&self, own: Assignment, step: usize, transitive: bool) -> BTreeSet<Assignment> {
        let mut waits = BTreeSet::new();
        for &(needed, waits_for_all) in &self.steps[step].needs {
            let all = self.of_step(needed, own.root);
            let on_line = |it: &Assignment| {
                self.is_within(it.target, own.target) || self.is_within(own.target, it.target)
            };
            let takes_all = waits_for_all || !all.iter().any(on_line);
            waits.extend(all.iter().copied().filter(|it| takes_all || on_line(it)));
            if transitive && (all.is_empty() || self.steps[needed].when.is_none()) {
                waits.extend(self.waits(own, needed, true));
            }
        }
        waits
    }

    fn upstream(&self, own: Assignment) -> BTreeSet<Assignment> {
        self.waits(own, own.step, true)
    }

    /// Those without an outcome are `Waiting`, `Ready` or `Skipped`.
    fn states(&self) -> BTreeMap<Assignment, State> {
        let mut in_order = self.assignments.clone();
        in_order.sort();
        let (mut states, mut over, mut called_off) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        for own in in_order {
            let (upstream, named) = (self.upstream(own), self.waits(own, own.step, false));
            let all_over = upstream.is_subset(&over);
            let blocked = upstream.iter().any(|it| match states[it] {
                State::Failed => !self.steps[it.step].continues,
                state => state == State::Skipped,
            });
            let cancelled = !upstream.is_disjoint(&called_off);
            let skipped = match self.steps[own.step].when {
                None => blocked,
                Some("failed") => all_over && !named.iter().any(|it| states[it] == State::Failed),
                Some("completed") => blocked || named.iter().any(|it| states[it] == State::Failed),
                Some(_) => false,
            };
            let state = match self.outcomes.get(&own) {
                Some(outcome) => *outcome,
                None if skipped || cancelled => State::Skipped,
                None if all_over => State::Ready,
                None => State::Waiting,
            };
            over.extend((state.is_final() && all_over).then_some(own));
            called_off.extend((cancelled || state == State::Cancelled).then_some(own));
            states.insert(own, state);
        }
        states
    }

    fn spans_nodes(&self, own: Assignment) -> bool {
        let node = self.targets[own.target].node;
        self.of_step(own.step, own.root).iter().any(|other| self.targets[other.target].node != node)
    }

    /// All that may start has started, as far as `parallel` allows, and nothing else has.
    fn check_started(&self, started: &BTreeSet<Assignment>) {
        let states = self.states();

        for (own, state) in &states {
            let same_step = || started.iter().filter(|other| other.step == own.step);
            let node = self.targets[own.target].node;
            let on_node = same_step().filter(|other| self.targets[other.target].node == node).count();
            let under_root = same_step().filter(|other| other.root == own.root).count();
            let limit = self.steps[own.step].parallel.unwrap_or(usize::MAX);
            assert!(on_node <= limit && under_root <= limit, "too many of {own:?} at once");
            if started.contains(own) {
                assert_eq!(*state, State::Ready, "{own:?} has started");
            } else if *state == State::Ready {
                // Across nodes, turns are fixed in advance, so one may wait for a lane while another is free.
                let behind_a_turn = self.steps[own.step].parallel.is_some() && self.spans_nodes(*own);
                assert!(on_node == limit || behind_a_turn, "{own:?} may start, and has not");
            }
        }
    }

    fn run_state(&self) -> RunState {
        let fails =
            |(own, state): (&Assignment, &State)| state.is_failure() && !self.steps[own.step].continues;
        if self.outcomes.iter().any(fails) {
            RunState::Failed
        } else if self.outcomes.values().any(|state| *state == State::Cancelled) {
            RunState::Cancelled
        } else {
            RunState::Completed
        }
    }
}

#[test]
fn the_evaluator_agrees_with_a_naive_reference() {
    for_each_seed(SEEDS, |seed| {
        let mut fleet = Fleet::new(seed);
        let mut reference = Reference::random(&mut fleet);
        for edge in ["a", "b"].into_iter().filter(|edge| reference.targets.iter().any(|it| it.node == *edge))
        {
            fleet.join_edge(edge, edge);
        }
        fleet.trace(0, || reference.manifest());
        fleet.apply("hub", &reference.manifest());
        let chosen = |root: &usize| *root == 0 || fleet.random.random_bool(0.5);
        let roots: BTreeSet<usize> = (0..reference.targets.len()).filter(chosen).collect();
        let names: Vec<String> = roots.iter().map(|root| format!("t{root}")).collect();
        let submitted = fleet.try_run("hub", "w", &names.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(submitted.is_ok(), reference.expand(&roots), "{submitted:?}");
        let Ok(run) = submitted else { return };
        loop {
            fleet.settle();
            let shown = fleet.states("hub", run);
            let labels: BTreeSet<String> = reference.assignments.iter().map(|own| own.label()).collect();
            assert!(shown.keys().eq(&labels), "{shown:?} against {labels:?}");
            let has_started = |own: &Assignment| shown[&own.label()].is_under_way();
            let started: Vec<Assignment> =
                reference.assignments.iter().copied().filter(has_started).collect();
            reference.check_started(&started.iter().copied().collect());
            if started.is_empty() {
                let expected = reference.states().into_iter().map(|(own, state)| (own.label(), state));
                assert_eq!(shown, expected.collect());
                return assert_eq!(fleet.run_state("hub", run), Some(reference.run_state()));
            }
            let (next, succeeds) = (fleet.pick(&started), fleet.random.random_bool(0.75));
            let setback = if reference.steps[next.step].approval {
                fleet.decide("hub", run, &next.label(), succeeds);
                State::Cancelled
            } else {
                let launch = fleet.launches.iter().find(|launch| launch.label() == next.label()).cloned();
                fleet.end_job(&launch.unwrap(), u8::from(!succeeds));
                State::Failed
            };
            reference.outcomes.insert(next, if succeeds { State::Completed } else { setback });
        }
    });
}
