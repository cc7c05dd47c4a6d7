//! One document of a manifest: its kind and name, and the kinds that have only a few fields.

use std::collections::BTreeMap;

use super::fields::Fields;
use super::files::Folder;
use super::job::WorkingFolder;
use super::kinds::{KINDS, MISSED};
use super::problem::{Checked, Problem, Problems, did_you_mean, quote, size};
use super::shape::Shape;
use super::source::Span;
use super::tree::Node;
use super::{Places, scaleset, service, value, variables, workflow};
use crate::model::definition::{Definition, Document, Group, Kind, Schedule, Target, Task};
use crate::model::fault::Spot;
use crate::model::limits::BLOB_BYTES;
use crate::model::scaleset::Resizing;

/// What comes back is whole only if no problem was noted.
pub fn read(node: &Node, folder: &mut Folder, problems: &Problems) -> Option<(Document, Places)> {
    let (kind, shape) = problems.keep(kind(node))?;
    let fields = problems.keep(Fields::new(node, shape, problems))?;
    let name = fields.require("name", |node| Ok((value::name(node)?, node.span)));
    let active = fields.get("active", value::flag);

    let mut spots = Vec::new();
    let mut active_steps = BTreeMap::new();
    let definition = match kind {
        Kind::Target => Definition::Target(target(&fields, &mut spots)),
        Kind::Group => Definition::Group(group(&fields, &mut spots)),
        Kind::Task => Definition::Task(task(&fields, folder)),
        Kind::Workflow => {
            Definition::Workflow(workflow::read(&fields, folder, &mut spots, &mut active_steps))
        }
        Kind::Schedule => schedule(&fields, &mut spots)?,
        Kind::Scaleset => Definition::Scaleset(Box::new(scaleset::read(&fields, folder, &mut spots))),
        Kind::Service => Definition::Service(Box::new(service::service(&fields, folder, &mut spots))),
        Kind::Client => Definition::Client(Box::new(service::client(&fields, folder, &mut spots))),
        Kind::Artifact => return None,
    };
    let (name, span) = name?;
    // A target's fields are all bounded, and there may be very many targets.
    if kind != Kind::Target && definition.to_bytes().len() > BLOB_BYTES {
        let message = format!("this {kind} takes more than {} to store", size(BLOB_BYTES));
        problems.add(Problem::new(span, message).hint("split it, or move long text into files"));
    }
    Some((Document { name, definition, active, active_steps }, Places { name: span, others: spots }))
}

fn kind(node: &Node) -> Checked<(Kind, &'static Shape)> {
    let kinds = KINDS.map(|(kind, _)| kind.as_str());
    let listed = || format!("the kinds are {}", kinds.join(", "));
    let entries = node.entries().map_err(|_| {
        node.expected("a definition").hint("each document is a mapping with `kind:` and `name:`")
    })?;
    let Some(entry) = entries.iter().find(|entry| entry.key == "kind") else {
        let misspelt = entries.iter().find_map(|entry| Some((entry, did_you_mean(&entry.key, ["kind"])?)));
        let span = misspelt.as_ref().map(|(entry, _)| *entry).or(entries.first()).map(|entry| entry.key_span);
        return Err(Problem::new(span.unwrap_or(node.span), "this document has no `kind`")
            .hint(format!("{}; if this file is data, list it under `files`", listed()))
            .maybe_hint(misspelt.map(|(_, hint)| hint)));
    };
    let text = entry.node.text()?;
    KINDS.into_iter().find(|(kind, _)| kind.as_str() == text).ok_or_else(|| {
        Problem::new(entry.node.span, format!("unknown kind {}", quote(text)))
            .hint(did_you_mean(text, kinds).unwrap_or_else(listed))
    })
}

pub(super) fn mark(spots: &mut Vec<(Spot, Span)>, fields: &Fields, keys: &[(&str, Spot)]) {
    spots.extend(keys.iter().filter_map(|(key, spot)| Some((*spot, fields.node(key)?.span))));
}

fn target(fields: &Fields, spots: &mut Vec<(Spot, Span)>) -> Target {
    mark(spots, fields, &[("parent", Spot::Parent), ("node", Spot::Node)]);
    Target {
        kind: fields.require("type", value::label).unwrap_or_default(),
        parent: fields.get("parent", value::name),
        node: fields.get("node", value::name),
        properties: variables::properties(fields),
    }
}

fn group(fields: &Fields, spots: &mut Vec<(Spot, Span)>) -> Group {
    if fields.node("members").or(fields.node("select")).is_none() {
        fields.missing("`members` or `select`");
    }
    spots.extend(fields.items("members").enumerate().map(|(index, item)| (Spot::Member(index), item.span)));
    Group { members: fields.list("members", value::name), select: fields.get("select", value::selector) }
}

fn task(fields: &Fields, folder: &mut Folder) -> Task {
    if !fields.at_most_one_rival() {
        fields.missing("`run` or `command`");
    }
    let mut working = WorkingFolder::new(folder);
    let mut task = working.job(fields);
    working.check_programs(task.files.iter_mut(), fields.problems);
    task
}

fn schedule(fields: &Fields, spots: &mut Vec<(Spot, Span)>) -> Option<Definition> {
    mark(spots, fields, &[("workflow", Spot::Workflow), ("params", Spot::Params)]);
    mark(spots, fields, &[("target", Spot::Roots), ("group", Spot::Roots), ("service", Spot::Service)]);
    fields.at_most_one_rival();
    let cron = fields.require("cron", value::cron);
    let missed = fields.get("missed", |node| value::choice(node, MISSED)).unwrap_or_default();
    if fields.node("scaleset").or(fields.node("capacity")).is_some() {
        mark(spots, fields, &[("scaleset", Spot::Scaleset)]);
        for key in ["workflow", "target", "group", "service", "params"] {
            fields.forbid(key, "has no meaning in a schedule that sets a capacity", "remove it");
        }
        let (scaleset, capacity) =
            (fields.require("scaleset", value::name), fields.require("capacity", scaleset::capacity));
        return Some(Definition::Resizing(Resizing {
            cron: cron?,
            scaleset: scaleset?,
            capacity: capacity?,
            missed,
        }));
    }
    let workflow = fields.require("workflow", value::name);
    Some(Definition::Schedule(Schedule {
        target: fields.get("target", value::name),
        group: fields.get("group", value::name),
        service: fields.get("service", value::name),
        params: variables::given_params(fields),
        missed,
        cron: cron?,
        workflow: workflow?,
    }))
}
