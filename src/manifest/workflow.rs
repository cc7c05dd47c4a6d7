//! A workflow: its steps, approvals, windows and rollout.

use std::collections::{BTreeMap, HashSet};

use super::fields::Fields;
use super::files::Folder;
use super::job::WorkingFolder;
use super::kinds::{APPROVAL, JOB, ON_FAILURE, OVERLAP, ROLES, ROLLOUT, STEP, WHEN, WINDOW};
use super::needs::{self, Links};
use super::problem::Problem;
use super::source::Span;
use super::tree::{Node, Value};
use super::{value, variables};
use crate::model::definition::{Approval, Flow, Rollout, Share, Step, Task, Window, Workflow};
use crate::model::fault::Spot;
use crate::model::limits::STEPS_PER_WORKFLOW;
use crate::model::name::Name;

pub fn read(
    fields: &Fields,
    folder: &mut Folder,
    spots: &mut Vec<(Spot, Span)>,
    active_steps: &mut BTreeMap<Name, bool>,
) -> Workflow {
    let problems = fields.problems;
    let mut working = WorkingFolder::new(folder);
    let mut files = working.files(fields);

    let nodes = fields.require("steps", |node| match &node.value {
        Value::List(steps) if steps.is_empty() => {
            Err(Problem::new(node.span, "a workflow needs at least one step")
                .hint("add one, like `- {name: hello, run: echo hello}`"))
        }
        Value::List(steps) if steps.len() > STEPS_PER_WORKFLOW => {
            let message = format!("a workflow can have at most {STEPS_PER_WORKFLOW} steps");
            Err(Problem::new(steps[STEPS_PER_WORKFLOW].span, message)
                .hint("split it, or let one step `select` many targets"))
        }
        Value::List(steps) => Ok(&**steps),
        _ => Err(node.expected("a list of steps").hint("start each step with `- name:`")),
    });
    let nodes = nodes.unwrap_or_default();
    let mut steps = Vec::with_capacity(nodes.len());
    let mut links = Vec::with_capacity(nodes.len());
    for node in nodes.iter().take_while(|_| !problems.is_full()) {
        let Some(fields) = problems.keep(Fields::new(node, &STEP, problems)) else { continue };
        links.extend(Links::of(&fields));
        let active = fields.get("active", value::flag);
        let Some(step) = step(&fields, &mut working) else { continue };
        let spot = fields.node("task").or(fields.node("name")).unwrap_or(node);
        spots.push((Spot::StepTask(steps.len()), spot.span));
        active_steps.extend(active.map(|active| (step.name.clone(), active)));
        steps.push(step);
    }
    needs::check(&links, problems);
    let all_files = files.iter_mut().chain(steps.iter_mut().flat_map(|step| &mut step.job.files));
    working.check_programs(all_files, problems);

    Workflow {
        files,
        params: variables::declared_params(fields),
        window: window(fields),
        start_within: fields.get("start_within", value::period),
        rollout: fields.nested("rollout", &ROLLOUT).map(|fields| rollout(&fields, spots)),
        overlap: fields.get("overlap", |node| value::choice(node, OVERLAP)).unwrap_or_default(),
        steps,
    }
}

fn step(fields: &Fields, working: &mut WorkingFolder) -> Option<Step> {
    let name = fields.require("name", value::name);
    if !fields.at_most_one_rival() {
        fields.missing("one of `task`, `run`, `command` and `approval`");
    }
    let flow = flow(fields);
    let (job, approval) = match fields.node("approval") {
        Some(node) => (Task::default(), approval(node, fields, &flow).map(Box::new)),
        None => (working.job(fields), None),
    };
    Some(Step { task: fields.get("task", value::name), job, approval, flow, name: name? })
}

fn flow(fields: &Fields) -> Flow {
    let distinct = |key| {
        let mut names = fields.list(key, value::name);
        if names.len() > 1 {
            let mut seen = HashSet::new();
            names.retain(|name| seen.insert(name.clone()));
        }
        names
    };
    if fields.items("needs").chain(fields.items("needs_all")).next().is_none() {
        fields.forbid("when", "has no meaning without `needs`", "list the steps whose outcome decides");
    }
    Flow {
        select: fields.get("select", value::selector),
        optional: fields.get("optional", value::flag).unwrap_or_default(),
        needs: distinct("needs"),
        needs_all: distinct("needs_all"),
        when: fields.get("when", |node| value::choice(node, WHEN)),
        on_failure: fields.get("on_failure", |node| value::choice(node, ON_FAILURE)).unwrap_or_default(),
        parallel: fields.get("parallel", value::count),
        reboots: fields.get("reboots", value::flag).unwrap_or_default(),
        window: window(fields),
    }
}

fn approval(node: &Node, step: &Fields, flow: &Flow) -> Option<Approval> {
    const REASON: &str = "cannot be set on an approval";
    for key in JOB.names().chain(flow.reboots.then_some("reboots")) {
        let hint = match key {
            "timeout" => "use `expires` inside `approval`",
            _ => "an approval runs no job, so move this to a step that does",
        };
        step.forbid(key, REASON, hint);
    }
    if flow.optional {
        step.forbid("optional", REASON, "remove it: where nothing matched, work would go ahead unapproved");
    }
    if let Value::Text(_) = node.value {
        return Some(Approval { message: step.get("approval", value::message)?, ..Approval::default() });
    }
    let fields = step.nested("approval", &APPROVAL)?;
    if let Some(by) = fields.node("by").filter(|by| by.items().is_empty()) {
        let hint = "name a role, or remove `by` to let any role but `viewer` answer";
        step.problems.add(Problem::new(by.span, "`by` lists no role").hint(hint));
    }
    Some(Approval {
        approve_label: fields.get("approve_label", value::message),
        reject_label: fields.get("reject_label", value::message),
        by: fields.list("by", |node| value::choice(node, ROLES)),
        second_person: fields.get("second_person", value::flag).unwrap_or_default(),
        expires: fields.get("expires", value::period),
        message: fields.require("message", value::message)?,
    })
}

fn window(owner: &Fields) -> Option<Window> {
    let fields = owner.nested("window", &WINDOW)?;
    let (cron, length) = (fields.require("cron", value::cron), fields.require("for", value::period));
    Some(Window { cron: cron?, length: length? })
}

fn rollout(fields: &Fields, spots: &mut Vec<(Spot, Span)>) -> Rollout {
    spots.extend(fields.node("canary").map(|node| (Spot::Canary, node.span)));
    // A count and a percentage can be compared only once the number of roots is known.
    let (mut last_count, mut last_points) = (0, 0);
    let wave = |node: &Node| {
        let share = value::share(node)?;
        let rises = last_points < 10_000
            && match share {
                Share::Count(count) => count > std::mem::replace(&mut last_count, count),
                Share::BasisPoints(points) => points > std::mem::replace(&mut last_points, points),
            };
        rises.then_some(share).ok_or_else(|| {
            Problem::new(node.span, "this wave adds no targets")
                .hint("each wave includes the ones before it, so they must rise, like `[10%, 50%, 100%]`")
        })
    };
    Rollout {
        canary: fields.get("canary", value::name),
        waves: fields.list("waves", wave),
        advance_at: fields.get("advance_at", value::share),
        soak: fields.get("soak", value::period_or_zero),
        abort_at: fields.get("abort_at", value::share),
    }
}
