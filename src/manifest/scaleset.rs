//! A scale set.

use std::collections::HashSet;

use super::document::mark;
use super::fields::Fields;
use super::files::Folder;
use super::job::{self, WorkingFolder};
use super::kinds::{
    AUTOSCALE, INSTANCE, MODES, PROVIDER, REPAIR, ROLLING, RULE, SCALE_IN, SETTING, UPGRADES,
};
use super::problem::{Checked, Problem, quote};
use super::source::Span;
use super::tree::Node;
use super::{service, value, variables};
use crate::model::definition::Task;
use crate::model::fault::Spot;
use crate::model::limits::INSTANCES_PER_SET;
use crate::model::scaleset::{Autoscale, Mode, Model, Policy, Provider, Rolling, Rule, ScaleSet, Upgrade};

pub fn read(fields: &Fields, folder: &mut Folder, spots: &mut Vec<(Spot, Span)>) -> ScaleSet {
    mark(spots, fields, &[("site", Spot::Site), ("mode", Spot::Mode), ("image", Spot::Image)]);
    let autoscale = fields.nested("autoscale", &AUTOSCALE).map(|fields| autoscale(&fields, folder));
    let mut working = WorkingFolder::new(folder);
    let (mut job, provider) = maker(fields, &mut working);
    let check = service::check(fields, &mut working, &job);
    working.check_programs(job.files.iter_mut(), fields.problems);

    let policy = policy(fields);
    if policy.mode == Mode::Uniform && fields.node("capacity").or(fields.node("autoscale")).is_none() {
        fields.missing("`capacity`, unless it is flexible or has `autoscale`");
    }
    if check.is_none() && provider.as_ref().is_some_and(|it| it.check.is_none()) {
        fields.forbid("repair", "needs a way to tell that an instance is unhealthy", "add a `check`");
    }
    let (image, params) = (fields.get("image", job::label), variables::given_params(fields));
    let model = Model { job, provider, image, params };
    ScaleSet { site: fields.get("site", value::name), policy, model, check, autoscale }
}

fn policy(fields: &Fields) -> Policy {
    let upgrade = fields.get("upgrade", |node| value::choice(node, UPGRADES)).unwrap_or_default();
    if upgrade != Upgrade::Rolling {
        fields.forbid("rolling", "has no effect here", "add `upgrade: rolling`");
    }
    let rolling = fields.nested("rolling", &ROLLING).map(|fields| Rolling {
        batch: fields.get("batch", value::share),
        max_unhealthy: fields.get("max_unhealthy", value::share),
        pause: fields.get("pause", value::period_or_zero),
    });
    let mut listed = HashSet::new();
    let zones = fields.list("zones", |node| match value::label(node)? {
        zone if listed.insert(zone.clone()) => Ok(zone),
        zone => Err(Problem::new(node.span, format!("the zone {} is already listed", quote(&zone)))
            .hint("remove one")),
    });
    Policy {
        mode: fields.get("mode", |node| value::choice(node, MODES)).unwrap_or_default(),
        capacity: fields.get("capacity", capacity).unwrap_or_default(),
        zones,
        scale_in: fields.get("scale_in", |node| value::choice(node, SCALE_IN)).unwrap_or_default(),
        terminate_notice: fields.get("terminate_notice", value::period_or_zero),
        upgrade,
        rolling: rolling.unwrap_or_default(),
        repair_after: fields
            .nested("repair", &REPAIR)
            .and_then(|it| it.require("grace", value::period_or_zero)),
        replace_after: fields.get("replace_after", value::period),
    }
}

pub fn capacity(node: &Node) -> Checked<u32> {
    node.text()?.parse().ok().filter(|count| *count <= INSTANCES_PER_SET).ok_or_else(|| {
        node.expected("a number of instances")
            .hint(format!("write a whole number from 0 to {INSTANCES_PER_SET}"))
    })
}

/// A process, or a provider. That may stand beside `instance` or inside it.
fn maker(fields: &Fields, working: &mut WorkingFolder) -> (Task, Option<Provider>) {
    if !fields.at_most_one_rival() {
        fields.missing("`instance` or `provider`");
    }
    let instance = fields.nested("instance", &INSTANCE);
    if let Some(instance) = &instance {
        if !instance.at_most_one_rival() {
            instance.missing("`run` or `command`");
        }
        if instance.node("provider").is_none() {
            return (working.setting(instance), None);
        }
        for key in SETTING.names() {
            instance.forbid(key, "would not reach the provider", "move it under `provider`");
        }
    }
    let Some(fields) = instance.as_ref().unwrap_or(fields).nested("provider", &PROVIDER) else {
        return (Task::default(), None);
    };
    let job = working.setting(&fields);
    let [create, delete, start, stop, check] =
        ["create", "delete", "start", "stop", "check"].map(|key| working.script(&fields, key, &job));
    let needed = [("create", true), ("delete", true), ("start", stop.is_some()), ("stop", start.is_some())];
    for (key, _) in needed.iter().filter(|(key, needed)| *needed && fields.node(key).is_none()) {
        fields.missing(&format!("`{key}`"));
    }
    let (create, delete) = (create.unwrap_or_default(), delete.unwrap_or_default());
    (job, Some(Provider { create, delete, start, stop, check }))
}

fn autoscale(fields: &Fields, folder: &mut Folder) -> Autoscale {
    let mut working = WorkingFolder::new(folder);
    let mut job = working.setting(fields);
    let rules = fields
        .list("rules", |node| Ok(rule(&Fields::new(node, &RULE, fields.problems)?, &mut working, &job)));
    working.check_programs(job.files.iter_mut(), fields.problems);
    let (min, max) = (fields.require("min", capacity), fields.require("max", capacity));
    if max.is_some() && min > max {
        fields.forbid("min", "is more than `max`", "lower it");
    }
    Autoscale {
        min: min.unwrap_or_default(),
        max: max.unwrap_or_default(),
        every: fields.get("every", value::period),
        cooldown: fields.get("cooldown", value::period_or_zero),
        rules,
        job,
    }
}

fn rule(fields: &Fields, working: &mut WorkingFolder, job: &Task) -> Rule {
    let number = |node: &Node| {
        let number = node.text()?.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| node.expected("a number").hint("write it like `70` or `0.5`, with no unit"))
    };
    if fields.node("metric").is_none() {
        fields.missing("`metric`");
    }
    if fields.node("above").or(fields.node("below")).is_none() {
        fields.missing("`above` or `below`");
    }
    let (above, below) = (fields.get("above", number), fields.get("below", number));
    if above.is_some() && below > above {
        fields.forbid(
            "below",
            "is more than `above`",
            "the set grows above one, and shrinks below the other",
        );
    }
    let metric = working.script(fields, "metric", job).unwrap_or_default();
    Rule { metric, above, below, by: fields.get("by", value::count) }
}
