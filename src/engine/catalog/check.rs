//! The checks on documents that need what the node already holds.

use std::collections::{BTreeMap, BTreeSet};

use super::{NODE_TYPE, scalesets};
use crate::engine::tasking::{Recipe, check_scheduled, resolve_params};
use crate::engine::{Known, Refusal};
use crate::model::definition::{Definition, Document, Kind, Schedule, Target, Task, Workflow};
use crate::model::edit::Namespace;
use crate::model::fault::{Fault, Spot};
use crate::model::id::Hash;
use crate::model::limits::{BLOB_BYTES, TARGET_DEPTH};
use crate::model::name::Name;
use crate::model::service::Service;

/// Checking stops here. Each fault searches all names for the nearest.
const FAULTS_REPORTED: usize = 20;

struct Checker<'a> {
    known: &'a Known,
    documents: &'a [Document],
    incoming: BTreeMap<(Namespace, &'a Name), usize>,
    /// Each target's depth and owner, as they would be. `None` for one with a fault above it.
    placed: BTreeMap<&'a Name, Option<(usize, &'a Name)>>,
    faults: Vec<Fault>,
}

pub fn check(known: &Known, documents: &[Document], files: &BTreeSet<Hash>) -> Vec<Fault> {
    let incoming =
        documents.iter().enumerate().map(|(index, it)| ((it.definition.kind().into(), &it.name), index));
    let mut checker = Checker {
        known,
        documents,
        incoming: incoming.collect(),
        placed: BTreeMap::new(),
        faults: Vec::new(),
    };
    for (index, Document { name, definition, active, .. }) in documents.iter().enumerate() {
        let kind = definition.kind();
        let stored = known.catalog.definition(kind.into(), name, &known.me.seat.scope());
        if let Some((other, _)) = stored.filter(|(other, _)| *other != kind) {
            let refusal = Refusal::new(format!(
                "`{name}` is already a {other}, and tasks and workflows share their names"
            ));
            checker.fault(
                index,
                Spot::Name,
                refusal.hint(format!(
                    "choose another name, or run `outstation delete {other} {}`",
                    name.quoted()
                )),
            );
        }
        if let Some(file) = definition.files().iter().find(|file| !files.contains(&file.content)) {
            checker.fault(
                index,
                Spot::Name,
                Refusal::new(format!("the file `{}` was not sent", file.path.as_str())),
            );
        }
        match definition {
            Definition::Target(target) => checker.target(index, name, target),
            Definition::Group(group) => {
                for (at, member) in group.members.iter().enumerate() {
                    checker.require(index, Spot::Member(at), Kind::Target, member);
                }
            }
            Definition::Workflow(workflow) => checker.workflow(index, name, workflow),
            Definition::Schedule(schedule) => checker.schedule(index, schedule),
            Definition::Task(_) => {}
            Definition::Service(service) => {
                checker.site(index, service.site.as_ref());
                checker.prefer(index, service);
            }
            Definition::Client(client) => checker.service(index, client.service.as_ref()),
            Definition::Scaleset(set) => {
                checker.site(index, set.site.as_ref());
                let inactive = (*active == Some(false)).then(|| (Spot::Name, scalesets::always_active()));
                for (spot, refusal) in scalesets::faults(known, name, set).into_iter().chain(inactive) {
                    checker.fault(index, spot, refusal);
                }
            }
            Definition::Resizing(it) => {
                _ = checker.require(index, Spot::Scaleset, Kind::Scaleset, &it.scaleset)
            }
            Definition::Artifact(_) => {
                checker.fault(index, Spot::Name, Refusal::new("an artifact is pushed, and not applied"));
            }
        }
        if kind != Kind::Target && definition.to_bytes().len() > BLOB_BYTES {
            checker.fault(
                index,
                Spot::Name,
                Refusal::new(format!("`{name}` is larger than {BLOB_BYTES} bytes")),
            );
        }
    }
    if checker.faults.is_empty() {
        checker.stored_targets_that_move();
    }
    checker.faults
}

impl<'a> Checker<'a> {
    fn is_full(&self) -> bool {
        self.faults.len() >= FAULTS_REPORTED
    }

    fn fault(&mut self, document: usize, spot: Spot, Refusal { message, hint, .. }: Refusal) {
        if !self.is_full() {
            self.faults.push(Fault { document, spot, message, hint });
        }
    }

    fn document(&self, namespace: Namespace, name: &Name) -> Option<&'a Definition> {
        self.incoming.get(&(namespace, name)).map(|index| &self.documents[*index].definition)
    }

    fn work(&self, name: &Name) -> Option<Definition> {
        self.document(Namespace::Work, name).cloned().or_else(|| self.known.defined(Namespace::Work, name))
    }

    fn exists(&self, namespace: Namespace, name: &Name) -> bool {
        self.incoming.contains_key(&(namespace, name))
            || match namespace {
                Namespace::Target => self.known.inventory().find(name.as_str()).is_some(),
                _ => self.known.catalog.definition(namespace, name, &self.known.me.seat.scope()).is_some(),
            }
    }

    fn require(&mut self, document: usize, spot: Spot, kind: Kind, name: &Name) -> bool {
        let exists = self.exists(kind.into(), name);
        if !exists && !self.is_full() {
            let incoming = self.incoming.keys().filter(|(namespace, _)| *namespace == kind.into());
            let names = incoming.map(|(_, name)| name.as_str()).chain(self.known.names(kind.into()));
            let refusal = Refusal::unknown(
                kind.as_str(),
                name.as_str(),
                names,
                "define it in this manifest, or apply it first",
            );
            self.fault(document, spot, refusal);
        }
        exists
    }

    /// The target's parent and own node, as they would be.
    fn links(&self, name: &Name) -> Option<(Option<&'a Name>, Option<&'a Name>)> {
        if let Some(Definition::Target(target)) = self.document(Namespace::Target, name) {
            return Some((target.parent.as_ref(), target.node.as_ref()));
        }
        let inventory = self.known.inventory();
        let item = inventory.named(name.as_str())?;
        let parent = item.parent.map(|parent| inventory.get(parent));
        Some((
            parent.map(|parent| &parent.name),
            Some(&item.owner).filter(|owner| parent.is_none_or(|it| it.owner != **owner)),
        ))
    }

    /// Walks up to a target that is placed already, then places all on the way.
    fn place(&mut self, name: &'a Name) -> Result<Option<(usize, &'a Name)>, Refusal> {
        let (mut path, mut on_path, mut next) = (Vec::new(), BTreeSet::new(), Some(name));
        let mut above = Some((0, &self.known.me.seat.name));
        let mut outcome = Ok(());
        while let Some(name) = next {
            if let Some(placed) = self.placed.get(name) {
                above = *placed;
                break;
            }
            if !on_path.insert(name) {
                let cycle =
                    path.iter().map(|(name, _)| *name).skip_while(|other| *other != name).chain([name]);
                let cycle: Vec<&str> = cycle.map(Name::as_str).collect();
                let refusal =
                    Refusal::new(format!("these targets are each other's parents: {}", cycle.join(" -> ")));
                (above, outcome) = (None, Err(refusal.hint("give one of them another parent, or none")));
                break;
            }
            let (parent, node) = self.links(name).unwrap_or_default();
            path.push((name, node));
            next = parent;
        }
        for (name, node) in path.into_iter().rev() {
            above = above.map(|(depth, owner)| (depth + 1, node.unwrap_or(owner)));
            if above.take_if(|(depth, _)| *depth > TARGET_DEPTH).is_some() {
                outcome =
                    Err(Refusal::new(format!("`{name}` would be more than {TARGET_DEPTH} levels deep")));
            }
            self.placed.insert(name, above);
        }
        outcome.map(|()| above)
    }

    fn target(&mut self, index: usize, name: &'a Name, target: &Target) {
        if target
            .parent
            .as_ref()
            .is_some_and(|parent| !self.require(index, Spot::Parent, Kind::Target, parent))
        {
            return;
        }
        match self.place(name) {
            Err(refusal) => self.fault(index, Spot::Parent, refusal),
            Ok(placed) => {
                let before = self.known.inventory().named(name.as_str()).map(|item| &item.owner);
                let mut owners = placed.map(|(_, owner)| owner).into_iter().chain(before);
                if let Some(refusal) = owners.find_map(|owner| self.known.check_commands_node(owner).err()) {
                    self.fault(index, Spot::Node, refusal);
                }
            }
        }
    }

    /// A target that gets a new parent takes its stored descendants deeper with it.
    fn stored_targets_that_move(&mut self) {
        let inventory = self.known.inventory();
        let mut covered = 0;
        for (at, item) in (0..).zip(inventory.items()) {
            let Some(index) =
                self.incoming.get(&(Namespace::Target, &item.name)).copied().filter(|_| at >= covered)
            else {
                continue;
            };
            covered = inventory.tree(at).end;
            if let Some(refusal) =
                inventory.tree(at).find_map(|below| self.place(&inventory.get(below).name).err())
            {
                self.fault(index, Spot::Parent, refusal);
            }
        }
    }

    fn workflow(&mut self, index: usize, name: &Name, workflow: &Workflow) {
        let (mut tasks, before) = (BTreeMap::new(), self.faults.len());
        for (at, task) in
            workflow.steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.task.as_ref()?)))
        {
            if tasks.contains_key(task) || !self.require(index, Spot::StepTask(at), Kind::Task, task) {
                continue;
            }
            match self.work(task) {
                Some(Definition::Task(definition)) => {
                    tasks.insert(task.clone(), definition);
                }
                Some(_) => self.fault(
                    index,
                    Spot::StepTask(at),
                    Refusal::new(format!("`{task}` is a workflow, and a step can name only a task")),
                ),
                None => self.fault(
                    index,
                    Spot::StepTask(at),
                    Refusal::new(format!("the task `{task}` has not arrived yet"))
                        .hint("run `outstation sync`"),
                ),
            }
        }
        if !tasks.is_empty()
            && self.faults.len() == before
            && let Err((step, refusal)) = Recipe::new(name, Definition::Workflow(workflow.clone()), &tasks)
        {
            self.fault(index, Spot::StepTask(step), refusal);
        }
        let canary = workflow.rollout.as_ref().and_then(|rollout| rollout.canary.as_ref());
        if let Some(canary) = canary.filter(|canary| !self.exists(Namespace::Target, canary)) {
            self.require(index, Spot::Canary, Kind::Group, canary);
        }
    }

    fn site(&mut self, index: usize, site: Option<&Name>) {
        let me = &self.known.me.seat;
        if let Some(site) = site.filter(|site| !me.is_hub() && **site != me.site) {
            let refusal = Refusal::new(format!(
                "an edge commands only its own site, which is `{}` and not `{site}`",
                me.site
            ));
            self.fault(index, Spot::Site, refusal.hint("apply this at a hub"));
        }
    }

    /// A node that has yet to join is known by its target, unless its whole site is still to come.
    fn prefer(&mut self, index: usize, Service { site, prefer, .. }: &Service) {
        let known = self.known;
        let Some(site) = site.as_ref().filter(|site| known.site_mates(site).next().is_some()) else { return };
        for (at, name) in prefer.iter().enumerate() {
            let member = known.members.last_named(name.as_str()).filter(|member| !member.revoked);
            let is_there = match (member.map(|it| &it.grant.seat), self.document(Namespace::Target, name)) {
                (Some(seat), _) => seat.site == *site,
                (None, Some(Definition::Target(target))) => target.kind == NODE_TYPE,
                (None, _) => known.inventory().named(name.as_str()).is_some_and(|it| &*it.kind == NODE_TYPE),
            };
            if !is_there {
                let refusal = Refusal::new(format!("the site `{site}` has no node named `{name}`"));
                let hint = "`outstation nodes` lists them; for one that has yet to join, define a target of type `node`";
                self.fault(index, Spot::Prefer(at), refusal.hint(hint));
            }
        }
    }

    fn service(&mut self, index: usize, service: Option<&Name>) {
        if let Some(service) = service {
            self.require(index, Spot::Service, Kind::Service, service);
        }
    }

    fn schedule(&mut self, index: usize, schedule: &Schedule) {
        self.service(index, schedule.service.as_ref());
        if self.require(index, Spot::Workflow, Kind::Workflow, &schedule.workflow)
            && let Some(Definition::Workflow(workflow)) = self.work(&schedule.workflow)
        {
            if let Err(refusal) = resolve_params(&workflow.params, schedule.params.clone()) {
                self.fault(index, Spot::Params, refusal);
            }
            if let Err(refusal) = check_scheduled(&workflow, schedule.group.as_ref()) {
                self.fault(index, Spot::Workflow, refusal);
            }
        }
        let roots = [(Kind::Target, &schedule.target), (Kind::Group, &schedule.group)];
        for (kind, name) in roots.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?))) {
            self.require(index, Spot::Roots, kind, name);
        }
    }
}

/// A definition that would be left naming nothing if this one were deleted.
pub fn first_user(known: &Known, kind: Kind, name: &Name) -> Option<(Kind, Name)> {
    let inventory = known.inventory();
    let child = inventory
        .find(name.as_str())
        .filter(|_| kind == Kind::Target)
        .and_then(|index| inventory.children(index).next());
    if let Some(child) = child {
        return Some((Kind::Target, inventory.get(child).name.clone()));
    }
    let (scope, named) = (known.me.seat.scope(), Some(name));
    let names_artifact = |task: &Task| task.artifacts.iter().any(|label| label.whole() == name);
    let namespaces = [Namespace::Group, Namespace::Work, Namespace::Schedule];
    namespaces
        .into_iter()
        .chain(Namespace::STANDING)
        .flat_map(|namespace| known.catalog.list(namespace, &scope))
        .find_map(|(user, edition)| {
            let definition = known.definition(edition.definition()?.1)?;
            let uses = match (&definition, kind) {
                (Definition::Group(group), Kind::Target) => group.members.contains(name),
                (Definition::Workflow(workflow), Kind::Task) => {
                    workflow.steps.iter().any(|step| step.task.as_ref() == named)
                }
                (Definition::Workflow(workflow), Kind::Target | Kind::Group) => {
                    workflow.rollout.as_ref().is_some_and(|rollout| rollout.canary.as_ref() == named)
                }
                (Definition::Workflow(workflow), Kind::Artifact) => {
                    workflow.steps.iter().any(|step| names_artifact(&step.job))
                }
                (Definition::Schedule(schedule), Kind::Task | Kind::Workflow) => schedule.workflow == *name,
                (Definition::Schedule(schedule), Kind::Target) => schedule.target.as_ref() == named,
                (Definition::Schedule(schedule), Kind::Group) => schedule.group.as_ref() == named,
                (Definition::Schedule(schedule), Kind::Service) => schedule.service.as_ref() == named,
                (Definition::Client(client), Kind::Service) => client.service.as_ref() == named,
                (Definition::Resizing(resizing), Kind::Scaleset) => resizing.scaleset == *name,
                (Definition::Scaleset(set), Kind::Artifact) => {
                    set.model.labels().any(|it| it.whole() == name)
                }
                (other, Kind::Artifact) => other.job().is_some_and(names_artifact),
                _ => false,
            };
            uses.then(|| (definition.kind(), user.clone()))
        })
}
