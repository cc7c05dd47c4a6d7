//! `apply`, `delete`, `enable` and `disable`.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::check::check;
use super::{History, NODE_TYPE, scalesets};
use crate::engine::{Node, Refusal, payload};
use crate::model::definition::{Definition, Document, Kind};
use crate::model::edit::{Edit, Namespace, Part, Subject, Value, Version};
use crate::model::fault::Fault;
use crate::model::grant::Scope;
use crate::model::id::Hash;
use crate::model::name::Name;
use crate::model::record::{Payload, Record};
use crate::model::stream::Audience;

/// A hub does not follow a site's edit that is further ahead of its own, or one site could use up the fleet's count.
const GENERATIONS_AHEAD: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub kind: Kind,
    pub name: Name,
    pub change: Change,
    /// The sites whose own edit this replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces_edits_at: Vec<Name>,
    /// For what needs a lease: how many failures its site survives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resilience: Option<String>,
}

impl Node {
    /// All of it or nothing. The inner error is a bad manifest.
    pub fn handle_apply(
        &mut self,
        mut documents: Vec<Document>,
        files: Vec<Bytes>,
        dry_run: bool,
    ) -> Result<Result<Vec<Applied>, Vec<Fault>>, Refusal> {
        let scope = self.known.commands()?;
        for document in &mut documents {
            self.fill_in_this_node(document);
        }
        let sent: BTreeSet<Hash> = files.iter().map(|bytes| Hash::of(bytes)).collect();
        let faults = check(&self.known, &documents, &sent);
        if !faults.is_empty() {
            return Ok(Err(faults));
        }
        let (mut blobs, mut edits, mut applied) = (files, Vec::new(), Vec::with_capacity(documents.len()));
        for Document { name, definition, active, active_steps } in documents {
            let (kind, before) = (definition.kind(), edits.len());
            let subject = Subject::definition(kind.into(), &name);
            let existed = self.known.catalog.definition(kind.into(), &name, &scope).is_some();
            let body = if subject.namespace == Namespace::Work {
                let bytes = Bytes::from(definition.to_bytes());
                blobs.push(bytes.clone());
                Payload::Blob(Hash::of(&bytes))
            } else {
                payload(definition.to_bytes(), &mut blobs)
            };
            let overriding =
                self.known.catalog.sites_overriding(&subject).into_iter().filter(|_| scope == Scope::Fleet);
            let mut replaces_edits_at: Vec<Name> = overriding.cloned().collect();
            edits.extend(self.edit(subject, Value::Defined { kind, body }, &scope));
            replaces_edits_at.retain(|_| edits.len() > before);

            let mut switches = self.switches_to_clear(kind.into(), &name, &scope);
            let declared = active.map(|on| (Subject::active(kind.into(), &name), on)).into_iter();
            for (subject, on) in
                declared.chain(active_steps.iter().map(|(step, on)| (Subject::step_active(&name, step), *on)))
            {
                switches.remove(&subject);
                edits.extend(self.edit(subject, Value::Switch { on, declared: true }, &scope));
            }
            edits
                .extend(switches.into_iter().filter_map(|subject| self.edit(subject, Value::Absent, &scope)));
            let change = match (existed, edits.len() > before) {
                (false, _) => Change::Created,
                (true, true) => Change::Updated,
                (true, false) => Change::Unchanged,
            };
            let site = self.known.site_of(&definition).filter(|_| kind != Kind::Client);
            let resilience = site.map(|site| self.known.resilience(&site));
            applied.push(Applied { kind, name, change, replaces_edits_at, resilience });
        }
        if !dry_run {
            for bytes in blobs {
                self.store(bytes);
            }
            self.write_edits(edits, &scope);
        }
        Ok(Ok(applied))
    }

    fn fill_in_this_node(&self, Document { name, definition, .. }: &mut Document) {
        let me = &self.known.me.seat.name;
        match definition {
            Definition::Target(target) if target.node.is_none() => {
                if target.kind == NODE_TYPE || self.known.members.named(name.as_str()).is_some() {
                    target.node = Some(name.clone());
                } else if target.parent.is_none() {
                    target.node = Some(me.clone());
                }
            }
            Definition::Schedule(schedule)
                if schedule.target.is_none() && schedule.group.is_none() && schedule.service.is_none() =>
            {
                schedule.target = Some(me.clone());
            }
            Definition::Scaleset(set) => scalesets::fill_in(&self.known, set),
            Definition::Service(service) if service.site.is_none() => {
                service.site = Some(self.known.me.seat.site.clone())
            }
            _ => {}
        }
    }

    fn is_node(&self, namespace: Namespace, name: &Name) -> bool {
        namespace == Namespace::Target && self.known.members.named(name.as_str()).is_some()
    }

    /// The switches that end if a manifest is silent on them: those that one declared, and any that a deleted
    /// definition left behind.
    fn switches_to_clear(&self, namespace: Namespace, name: &Name, scope: &Scope) -> BTreeSet<Subject> {
        let (catalog, definition) = (&self.known.catalog, Subject::definition(namespace, name));
        let deleted =
            catalog.current(&definition, scope).is_some_and(|edition| edition.value == Value::Absent)
                && !self.is_node(namespace, name);
        let ends = |history: &History| match history.seen_from(scope).map(|edition| &edition.value) {
            Some(Value::Switch { declared, .. }) => *declared || deleted,
            _ => false,
        };
        let parts = catalog.histories.range(definition..);
        let parts = parts.take_while(|(subject, _)| subject.namespace == namespace && subject.name == *name);
        parts.filter(|(_, history)| ends(history)).map(|(subject, _)| subject.clone()).collect()
    }

    /// An edit that replaces all that this node has seen, unless the subject has this value and no conflict.
    fn edit(&self, subject: Subject, value: Value, scope: &Scope) -> Option<Edit> {
        let history = self.known.catalog.histories.get(&subject);
        let current = history.and_then(|history| history.seen_from(scope)).map(|edition| &edition.value);
        let settled =
            history.is_none_or(|it| it.conflict(scope).is_none() && self.lost_generation(it).is_none());
        (current != Some(&value) || !settled).then(|| self.overriding_edit(subject, value, scope))
    }

    fn lost_generation(&self, history: &History) -> Option<u64> {
        self.known.is_a_restored_hub().then(|| history.lost_generation())?
    }

    fn overriding_edit(&self, subject: Subject, value: Value, scope: &Scope) -> Edit {
        let history = self.known.catalog.histories.get(&subject);
        let seen = history.into_iter().flat_map(History::all);
        // Or the sites would keep their copies.
        let lost = history.and_then(|history| self.lost_generation(history));
        let lost = lost.map(Version::unknown);
        let own = seen.clone().filter(|edition| edition.scope.covers(scope));
        let highest = own.map(|edition| edition.version.generation).max().unwrap_or(0);
        let is_credible = |version: &Version| version.generation <= highest.saturating_add(GENERATIONS_AHEAD);
        let replaced =
            seen.filter(|it| it.scope.covers(scope) || (scope.covers(&it.scope) && is_credible(&it.version)));
        Edit {
            version: Version::after(
                replaced.map(|edition| &edition.version).chain(lost.iter().filter(|it| is_credible(it))),
                self.incarnation,
            ),
            subject,
            value,
        }
    }

    /// For a definition that is small, and needs no check.
    pub(in crate::engine) fn define(&mut self, name: &Name, definition: &Definition, scope: &Scope) {
        let (kind, body) = (definition.kind(), Payload::Inline(definition.to_bytes().into()));
        let edit = self.overriding_edit(
            Subject::definition(kind.into(), name),
            Value::Defined { kind, body },
            scope,
        );
        self.write_edits(vec![edit], scope);
    }

    fn write_edits(&mut self, edits: Vec<Edit>, scope: &Scope) {
        for edit in edits {
            let audience = match (scope, edit.subject.namespace) {
                (Scope::Site(site), _) => Audience::Orders(site.clone()),
                (Scope::Fleet, namespace) if namespace.is_fleet_wide() => Audience::Fleet,
                (Scope::Fleet, _) => Audience::Hubs,
            };
            self.write(audience, Record::Edit(edit));
        }
    }

    /// Refuses while something else names it. Runs that have started keep their pinned versions, so its
    /// switches stay: what they hold is not released.
    pub fn handle_delete(&mut self, kind: Kind, name: &Name) -> Result<(), Refusal> {
        let scope = self.known.commands()?;
        self.known.check_commands(kind, name)?;
        let subject = Subject::definition(kind.into(), name);
        let defines = |history: &History| history.all().any(|edition| edition.definition().is_some());
        if self.is_node(kind.into(), name) && !self.known.catalog.histories.get(&subject).is_some_and(defines)
        {
            return Err(Refusal::new(format!("`{name}` is a node, and so always a target")));
        }
        if kind == Kind::Target && !self.known.catalog.histories.get(&subject).is_some_and(defines) {
            let refusal =
                Refusal::new(format!("`{name}` is an instance of a scale set, and so always a target"));
            return Err(refusal.hint("`outstation scaleset remove` deletes the instance"));
        }
        if let Some((user_kind, user)) = super::check::first_user(&self.known, kind, name) {
            let refusal = Refusal::new(format!("the {user_kind} `{user}` still names the {kind} `{name}`"));
            return Err(refusal.hint(format!("change or delete `{user}` first")));
        }

        let edit = self.overriding_edit(subject, Value::Absent, &scope);
        self.write_edits(vec![edit], &scope);
        Ok(())
    }

    /// With a step, `name` is its workflow.
    pub fn handle_switch(
        &mut self,
        kind: Kind,
        name: &Name,
        step: Option<Name>,
        on: bool,
    ) -> Result<(), Refusal> {
        let scope = self.known.commands()?;
        self.known.check_commands(kind, name)?;
        if kind == Kind::Scaleset {
            return Err(scalesets::always_active());
        }
        if kind == Kind::Artifact {
            return Err(Refusal::new("an artifact is always active").hint("disable the task that uses it"));
        }
        if let (Some(step), Some(Definition::Workflow(workflow))) =
            (&step, self.known.defined(kind.into(), name))
            && !workflow.steps.iter().any(|known| known.name == *step)
        {
            let steps = workflow.steps.iter().map(|step| step.name.as_str());
            return Err(Refusal::unknown(
                "step",
                step.as_str(),
                steps,
                "`outstation get workflow NAME` lists the steps",
            ));
        }
        let subject = Subject {
            namespace: kind.into(),
            name: name.clone(),
            part: step.map_or(Part::Active, Part::StepActive),
        };
        let edit = self.overriding_edit(subject, Value::Switch { on, declared: false }, &scope);
        self.write_edits(vec![edit], &scope);
        Ok(())
    }
}
