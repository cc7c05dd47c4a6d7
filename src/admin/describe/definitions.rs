//! Definitions, in the shape that a manifest gives them.

use serde_json::{Map, Value, json};

use super::Sight;
use crate::admin::messages::{self as m, Among};
use crate::admin::paging::{Page, fits};
use crate::admin::views;
use crate::engine::Refusal;
use crate::engine::catalog::{Edition, Item};
use crate::model::definition::{Definition, Kind, Values};
use crate::model::edit::{Namespace, Subject};
use crate::model::grant::Scope;
use crate::model::name::Name;
use crate::model::scaleset::ScaleSet;

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

fn lift(fields: &mut Map<String, Value>, part: &str) {
    let nested = fields.remove(part).map(object).unwrap_or_default();
    fields.extend(nested);
}

fn nest(fields: &mut Map<String, Value>, field: &str, [outer, inner]: [&str; 2]) {
    if let Some(value) = fields.remove(field) {
        fields.insert(outer.to_owned(), json!({inner: value}));
    }
}

/// A manifest must give its numbers even where they are 0.
fn reshape_set(fields: &mut Map<String, Value>, set: &ScaleSet) {
    fields.insert("capacity".to_owned(), set.policy.capacity.into());
    nest(fields, "repair_after", ["repair", "grace"]);
    let maker = if set.model.provider.is_some() { "provider" } else { "instance" };
    let mut commands = fields.remove(maker).map(object).unwrap_or_default();
    commands.extend(fields.remove_entry("job"));
    tidy(&mut commands);
    fields.insert(maker.to_owned(), commands.into());
    if let Some((Value::Object(shown), autoscale)) = fields.get_mut("autoscale").zip(set.autoscale.as_ref()) {
        shown.extend(object(json!({"min": autoscale.min, "max": autoscale.max})));
        tidy(shown);
    }
}

/// Puts a job's fields among the others, with files by their paths, and a selector's single choices without brackets.
fn tidy(fields: &mut Map<String, Value>) {
    lift(fields, "job");
    for file in fields.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten() {
        *file = file["path"].take();
    }
    for choices in
        fields.get_mut("select").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
    {
        if let Some([only]) = choices.as_array_mut().map(Vec::as_mut_slice) {
            *choices = only.take();
        }
    }
}

impl Sight<'_> {
    pub fn definitions(&self, kind: Kind, name: Option<&Name>) -> Result<Vec<views::Definition>, Refusal> {
        let (inventory, scope) = (self.known.inventory(), self.known.me.seat.scope());
        let found: Vec<_> = match (kind, name) {
            (Kind::Target, Some(name)) => {
                inventory.find(name.as_str()).map(|index| self.target(index, true)).into_iter().collect()
            }
            (Kind::Target, None) => {
                (0..inventory.items().len() as u32).map(|index| self.target(index, false)).collect()
            }
            _ => (self.known.catalog.list(kind.into(), &scope))
                .filter(|(listed, edition)| {
                    name.is_none_or(|name| name == *listed)
                        && edition.definition().is_some_and(|it| it.0 == kind)
                })
                .map(|(name, edition)| self.definition(kind, name, edition))
                .collect(),
        };
        match name {
            Some(name) if found.is_empty() => Err(self.known.unknown(kind, name)),
            _ => Ok(found),
        }
    }

    pub fn names(&self, kind: Kind) -> views::Names {
        let scope = self.known.me.seat.scope();
        let names = if kind == Kind::Target {
            self.known.inventory().items().iter().map(|item| item.name.clone()).collect()
        } else {
            let listed = self.known.catalog.list(kind.into(), &scope);
            listed
                .filter(|(_, it)| it.definition().is_some_and(|it| it.0 == kind))
                .map(|it| it.0.clone())
                .collect()
        };
        views::Names { kind, names }
    }

    /// To a user of some sites, a target whose parent is elsewhere is a root.
    pub fn targets(&self, wanted: &m::Targets) -> Result<Page<views::Listed>, Refusal> {
        let (inventory, search) = (self.known.inventory(), wanted.search.as_deref());
        let shows = |index: &u32| self.known.shows(&inventory.get(*index).owner);
        let parent = |index: u32| inventory.get(index).parent.filter(shows);
        let all = 0..inventory.items().len() as u32;
        let among: Vec<u32> = match &wanted.among {
            Among::All => all.collect(),
            Among::Roots => all.filter(|index| parent(*index).is_none()).collect(),
            Among::Children(name) => inventory
                .children(
                    inventory.find(name.as_str()).ok_or_else(|| self.known.unknown(Kind::Target, name))?,
                )
                .collect(),
        };
        let is_found = |index: &u32| {
            let item = inventory.get(*index);
            fits(item.name.as_str(), search) || fits(&item.kind, search)
        };
        Ok(wanted.window.of(among.into_iter().filter(is_found).filter(shows)).map(|index| {
            let Item { name, kind, owner, properties, .. } = inventory.get(index).clone();
            views::Listed {
                target: views::Target {
                    name,
                    kind: kind.to_string(),
                    node: owner,
                    properties: properties.values(),
                },
                parent: parent(index).map(|parent| inventory.get(parent).name.clone()),
                children: inventory.children(index).filter(shows).count(),
                active: self.target(index, false).active,
            }
        }))
    }

    /// By name, and then in the order in which they were pushed.
    pub fn artifacts(&self) -> Vec<views::Artifact> {
        let scope = self.known.me.seat.scope();
        let mut labelled: Vec<_> = self.known.labelled(&scope).collect();
        labelled.sort_by(|a, b| (a.0.name(), a.1).cmp(&(b.0.name(), b.1)));
        let held = |content| self.known.artifacts.holds(content);
        let views = labelled.iter();
        views
            .map(|(label, it, scope)| {
                views::Artifact::new(label, it.content, it.bytes, held(&it.content), scope.site())
            })
            .collect()
    }

    /// Only one that is shown `alone` is worth reading again, for what the inventory does not keep.
    fn target(&self, index: u32, alone: bool) -> views::Definition {
        let inventory = self.known.inventory();
        let item = inventory.get(index);
        let mut inherited = Values::new();
        for (key, value) in
            inventory.line(index).skip(1).flat_map(|ancestor| inventory.get(ancestor).properties.iter())
        {
            if item.properties.get(key).is_none() {
                inherited.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        let scope = self
            .known
            .scope_of(&item.owner)
            .filter(|_| self.known.me.seat.is_hub())
            .unwrap_or(self.known.me.seat.scope());
        let edition = self.known.catalog.current(&Subject::definition(Namespace::Target, &item.name), &scope);
        let mut fields = object(json!({
            "type": item.kind,
            "parent": item.parent.map(|parent| &inventory.get(parent).name),
            "node": item.owner,
            "properties": item.properties.values(),
            "inherited": inherited,
        }));
        let written = edition.filter(|_| alone).and_then(|it| self.known.definition(it.definition()?.1));
        if matches!(written, Some(Definition::Target(target)) if target.node.is_none()) {
            fields.insert("inherits_node".to_owned(), true.into());
        }
        views::Definition {
            kind: Kind::Target,
            name: item.name.clone(),
            active: self.known.catalog.is_active(|| Subject::active(Namespace::Target, &item.name), &scope),
            site: edition.and_then(|edition| edition.scope.site().cloned()),
            fields,
        }
    }

    fn definition(&self, kind: Kind, name: &Name, edition: &Edition) -> views::Definition {
        let (catalog, own) = (&self.known.catalog, self.known.me.seat.scope());
        let scope = if edition.scope == Scope::Fleet { &own } else { &edition.scope };
        let definition = edition.definition().and_then(|(_, body)| self.known.definition(body));
        let mut fields = definition.as_ref().map_or_else(
            || object(json!({"arrived": false})),
            |it| object(json!(it)).into_iter().flat_map(|(_, body)| object(body)).collect(),
        );
        lift(&mut fields, "policy");
        lift(&mut fields, "model");
        // The view has one `site`, which for an edge's edit is the same.
        if edition.scope != Scope::Fleet {
            fields.remove("site");
        }
        if let Some(Definition::Scaleset(set)) = &definition {
            reshape_set(&mut fields, set);
        }
        tidy(&mut fields);
        match &definition {
            Some(Definition::Service(_)) => nest(&mut fields, "ttl", ["lease", "ttl"]),
            Some(Definition::Group(group)) => {
                let inventory = self.known.inventory();
                let targets: Vec<&Name> =
                    inventory.members(group).into_iter().map(|index| &inventory.get(index).name).collect();
                if group.select.is_none() {
                    fields.insert("members".to_owned(), json!(group.members));
                }
                fields.insert("targets".to_owned(), json!(targets));
            }
            Some(Definition::Workflow(workflow)) => {
                for (shown, step) in fields
                    .get_mut("steps")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flatten()
                    .zip(&workflow.steps)
                {
                    let mut flat = object(shown.take());
                    lift(&mut flat, "flow");
                    if !catalog.is_active(|| Subject::step_active(name, &step.name), scope) {
                        flat.insert("active".to_owned(), false.into());
                    }
                    tidy(&mut flat);
                    *shown = flat.into();
                }
            }
            _ => {}
        }
        let overridden = catalog.sites_overriding(&Subject::definition(kind.into(), name));
        if *scope == Scope::Fleet && !overridden.is_empty() {
            fields.insert("edited_at".to_owned(), json!(overridden));
        }
        let active = catalog.is_active(|| Subject::active(kind.into(), name), scope);
        views::Definition { kind, name: name.clone(), active, site: edition.scope.site().cloned(), fields }
    }
}
