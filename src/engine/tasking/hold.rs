//! Why an assignment whose needs are met does not start. The launch and `why` ask the same question here.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::facts::{Controls, Facts};
use super::live::Live;
use super::runs::Runs;
use crate::engine::Known;
use crate::engine::recovery::Hindrance;
use crate::model::artifact::Label;
use crate::model::calendar::{TIMEZONE_PROPERTY, time_zone};
use crate::model::definition::{Overlap, When, Window};
use crate::model::edit::{Namespace, Subject};
use crate::model::grant::Scope;
use crate::model::id::RunId;
use crate::model::name::Name;
use crate::model::plan::Source;
use crate::model::time::WallTime;

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// The whole node is held.
    Node(Hindrance),
    Cancelling,
    Paused,
    Aborted(String),
    /// What is inactive: its kind and its name.
    Inactive(&'static str, Name),
    Queued(RunId),
    /// It was lost after the run was accepted, or a later wave has brought the step.
    Artifact(Label),
    /// Likewise, or it was deleted.
    Secret(Name),
    ClockWrong,
    /// When it opens, if it ever does.
    Window(Option<WallTime>),
}

/// Answers for many assignments of one run, at one moment.
pub struct Holds<'a> {
    run: RunId,
    live: &'a Live,
    facts: &'a Facts,
    known: &'a Known,
    queues: &'a super::queue::Queues,
    controls: BTreeMap<&'a Scope, Controls>,
    windows: BTreeMap<(Option<u32>, &'a str), Option<Hold>>,
}

/// A name that the database does not know was refused at `apply`, unless a later version applied it.
pub(super) fn zone(name: &str) -> Option<TimeZone> {
    if name.is_empty() { Some(TimeZone::UTC) } else { time_zone(name) }
}

impl<'a> Holds<'a> {
    pub fn new(run: RunId, live: &'a Live, facts: &'a Facts, known: &'a Known, runs: &'a Runs) -> Self {
        Self {
            run,
            live,
            facts,
            known,
            queues: &runs.queues,
            controls: BTreeMap::new(),
            windows: BTreeMap::new(),
        }
    }

    pub fn of(&mut self, index: usize) -> Option<Hold> {
        let scope = self.live.owner(index).scope.as_ref().unwrap_or(&Scope::Fleet);
        let own = self.live.owner(index).key == Some(self.known.me.key);
        (self.known.hindrance(Some(self.run)).filter(|_| own).map(Hold::Node))
            .or_else(|| self.by_request(index, scope))
            .or_else(|| self.by_switch(index, scope))
            .or_else(|| self.by_overlap(index))
            .or_else(|| self.by_window(index))
            .or_else(|| self.by_artifact(index))
            .or_else(|| self.by_secret(index))
    }

    fn by_secret(&self, index: usize) -> Option<Hold> {
        let names = Some(&self.live.rule(index).job.secrets).filter(|names| !names.is_empty())?;
        let node = &self.known.members.get(&self.live.owner(index).key?)?.grant;
        self.known.missing_secret(names, node).cloned().map(Hold::Secret)
    }

    fn by_artifact(&self, index: usize) -> Option<Hold> {
        let own = self.live.owner(index).key == Some(self.known.me.key);
        let mut artifacts = self.live.artifacts_at(index).filter(|_| own);
        artifacts
            .find(|(content, _)| !self.known.artifacts.holds(content))
            .map(|it| Hold::Artifact(it.1.clone()))
    }

    fn by_request(&mut self, index: usize, scope: &'a Scope) -> Option<Hold> {
        if self.facts.requests.is_empty() {
            return None;
        }
        let controls = if self.live.owner(index).key == Some(self.known.me.key) {
            &self.live.agenda.controls
        } else {
            self.controls.entry(scope).or_insert_with(|| self.facts.controls(scope))
        };
        match controls {
            Controls { cancelled: true, .. } => Some(Hold::Cancelling),
            Controls { paused: true, .. } => Some(Hold::Paused),
            Controls { aborted, .. } => {
                let started = self.live.roots[self.live.plan.assignments[index].root as usize].started;
                aborted.clone().filter(|_| !started).map(Hold::Aborted)
            }
        }
    }

    fn by_switch(&self, index: usize, scope: &Scope) -> Option<Hold> {
        let (plan, rule, catalog) = (&self.live.plan, self.live.rule(index), &self.known.catalog);
        let off = |what, namespace, name: &Name| {
            (!catalog.is_active(|| Subject::active(namespace, name), scope))
                .then(|| Hold::Inactive(what, name.clone()))
        };
        let named = Some(&plan.header.name).filter(|_| plan.header.source != Source::Script);
        let step_off = |workflow| !catalog.is_active(|| Subject::step_active(workflow, &rule.name), scope);
        (rule.task.as_ref().and_then(|task| off("task", Namespace::Work, task)))
            .or_else(|| named.is_some_and(step_off).then(|| Hold::Inactive("step", rule.name.clone())))
            .or_else(|| off(self.live.recipe.kind.as_str(), Namespace::Work, named?))
            .or_else(|| {
                plan.line(plan.assignments[index].target)
                    .find_map(|it| off("target", Namespace::Target, &it.name))
            })
            .or_else(|| off("group", Namespace::Group, plan.header.group.as_ref()?))
    }

    fn by_overlap(&self, index: usize) -> Option<Hold> {
        let plan = &self.live.plan;
        let root = &plan.targets[plan.root_of(index).target as usize].name;
        let (first, _) =
            (self.live.overlap() != Overlap::Allow).then(|| self.queues.first(&plan.header.name, root))??;
        (first != self.run).then_some(Hold::Queued(first))
    }

    /// A step's own window replaces its workflow's. Asking a person is no work, so only its own holds an approval.
    fn by_window(&mut self, index: usize) -> Option<Hold> {
        let (plan, rule) = (&self.live.plan, self.live.rule(index));
        let own = rule.flow.window.as_ref().map(|window| (Some(plan.assignments[index].step), window));
        let shared = self.live.recipe.workflow.window.as_ref().filter(|_| rule.approval.is_none());
        let (step, window) =
            own.or(shared.map(|window| (None, window))).filter(|_| rule.flow.when != Some(When::Failed))?;
        let node = &plan.owners[plan.target_of(index).owner as usize].name;
        let zone = (plan
            .line(plan.assignments[index].target)
            .find_map(|target| target.properties.get(TIMEZONE_PROPERTY)))
        .or_else(|| self.known.node_property(node, TIMEZONE_PROPERTY))
        .unwrap_or_default();
        self.windows.entry((step, zone)).or_insert_with(|| shut(window, zone, self.known)).clone()
    }
}

fn shut(window: &Window, zone_name: &str, known: &Known) -> Option<Hold> {
    if known.clock.is_wrong(known.now) {
        return Some(Hold::ClockWrong);
    }
    let (now, Some(zone)) = (known.now.wall, zone(zone_name)) else { return Some(Hold::Window(None)) };
    let open = window.cron.latest(now, &zone).is_some_and(|opened| now < opened + window.length);
    (!open).then(|| Hold::Window(window.cron.after(now, &zone)))
}
