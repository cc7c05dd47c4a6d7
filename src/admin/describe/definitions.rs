//! Definitions, in the shape that a manifest gives them.

use serde_json::{Map, Value, json};

use super::Sight;
use crate::admin::views;
use crate::engine::Refusal;
use crate::engine::catalog::Edition;
use crate::model::definition::{Definition, Kind, Values};
use crate::model::edit::{Namespace, Subject};
use crate::model::grant::Scope;
use crate::model::name::Name;

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

/// Lists files by their paths, and a selector's single choices without brackets.
fn tidy(fields: &mut Map<String, Value>) {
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
                inventory.find(name.as_str()).map(|index| self.target(index)).into_iter().collect()
            }
            (Kind::Target, None) => {
                (0..inventory.items().len() as u32).map(|index| self.target(index)).collect()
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

    fn target(&self, index: u32) -> views::Definition {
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
        views::Definition {
            kind: Kind::Target,
            name: item.name.clone(),
            active: self.known.catalog.is_active(|| Subject::active(Namespace::Target, &item.name), &scope),
            site: edition.and_then(|edition| edition.scope.site().cloned()),
            fields: object(json!({
                "type": item.kind,
                "parent": item.parent.map(|parent| &inventory.get(parent).name),
                "node": item.owner,
                "properties": item.properties.values(),
                "inherited": inherited,
            })),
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
        for part in ["policy", "model"] {
            let nested = fields.remove(part).map(object).unwrap_or_default();
            fields.extend(nested);
        }
        // The view has one `site`, which for an edge's edit is the same.
        if edition.scope != Scope::Fleet {
            fields.remove("site");
        }
        let job = fields.remove("job").map(object).unwrap_or_default();
        fields.extend(job);
        tidy(&mut fields);
        match &definition {
            Some(Definition::Group(group)) => {
                let inventory = self.known.inventory();
                let targets: Vec<&Name> =
                    inventory.members(group).into_iter().map(|index| &inventory.get(index).name).collect();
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
                    let nested =
                        ["job", "flow"].map(|part| flat.remove(part).map(object).unwrap_or_default());
                    flat.extend(nested.into_iter().flatten());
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
