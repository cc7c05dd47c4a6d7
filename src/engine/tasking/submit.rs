//! Taking a new run: pin its definitions, choose its roots, expand it, and write it where its owners will see it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::events::Happening;
use super::expand::expand;
use super::queue::overlap;
use super::recipe::{Recipe, resolve_params};
use super::rollout::{assign_waves, check_scheduled};
use crate::engine::{Node, Refusal, payload};
use crate::model::artifact::Label;
use crate::model::definition::{Definition, Kind, Overlap, Task, Values};
use crate::model::edit::Namespace;
use crate::model::grant::Scope;
use crate::model::id::{Hash, Nonce, RunId};
use crate::model::limits::{BLOB_BYTES, VALUE_BYTES};
use crate::model::name::Name;
use crate::model::plan::{Header, Pins, Plan, Source};
use crate::model::record::{Payload, Record};
use crate::model::stream::Audience;
use crate::model::work::Submitted;

#[derive(Clone, Debug)]
pub enum Work {
    Named(Name),
    /// A task that exists only in this run, with its files.
    Script(Name, Box<Task>, Vec<Bytes>),
}

#[derive(Clone, Debug)]
pub struct RunRequest {
    pub work: Work,
    /// With neither targets nor a group, the root is this node.
    pub targets: Vec<Name>,
    pub group: Option<Name>,
    pub params: Values,
}

/// A run that is ready to be written.
pub struct Planned {
    pub plan: Plan,
    pub recipe: Arc<Recipe>,
    blobs: Vec<Bytes>,
}

impl Node {
    pub fn handle_run(&mut self, request: RunRequest) -> Result<RunId, Refusal> {
        let planned = self.plan_run(request)?;
        let nonce = self.mint();
        self.submit(planned, nonce)
    }

    pub fn plan_run(
        &self,
        RunRequest { work, targets, group, params }: RunRequest,
    ) -> Result<Planned, Refusal> {
        self.known.commands()?;
        let roots = self.roots(&targets, group.as_ref())?;
        self.plan(work, &roots, group, params, Source::Named)
    }

    fn roots(&self, targets: &[Name], group: Option<&Name>) -> Result<Vec<u32>, Refusal> {
        let (known, inventory) = (&self.known, self.known.inventory());
        let this_node = (targets.is_empty() && group.is_none()).then_some(&known.me.seat.name);
        let find =
            |name: &Name| inventory.find(name.as_str()).ok_or_else(|| known.unknown(Kind::Target, name));
        let mut roots: BTreeSet<u32> = targets.iter().chain(this_node).map(find).collect::<Result<_, _>>()?;
        if let Some(name) = group {
            let Some(Definition::Group(group)) = known.defined(Namespace::Group, name) else {
                return Err(known.unknown(Kind::Group, name));
            };
            let commanded = |member: &u32| known.check_commands_node(&inventory.get(*member).owner).is_ok();
            let members: Vec<u32> = inventory.members(&group).into_iter().filter(commanded).collect();
            if members.is_empty() {
                return Err(Refusal::new(format!("the group `{name}` has no members here"))
                    .hint(format!("see `outstation get group {}`", name.quoted())));
            }
            roots.extend(members);
        }
        Ok(inventory.outermost(&roots))
    }

    /// A hub runs the fleet's definitions. It runs one that only a site has defined on that site's edges alone.
    fn viewpoint(&self, name: &Name, roots: &[u32]) -> Scope {
        let (known, own) = (&self.known, self.known.me.seat.scope());
        if known.catalog.definition(Namespace::Work, name, &own).is_some() {
            return own;
        }
        let inventory = known.inventory();
        let mut scopes = roots
            .iter()
            .flat_map(|root| inventory.tree(*root))
            .map(|it| known.scope_of(&inventory.get(it).owner));
        scopes
            .next()
            .flatten()
            .filter(|first| own.covers(first) && scopes.all(|scope| scope.as_ref() == Some(first)))
            .unwrap_or(own)
    }

    fn pinned(&self, kind: Kind, name: &Name, viewpoint: &Scope) -> Result<(Hash, Definition), Refusal> {
        let Some((_, body @ Payload::Blob(hash))) =
            self.known.catalog.definition(Namespace::Work, name, viewpoint)
        else {
            if self.known.names(Namespace::Work).contains(&name.as_str()) {
                return Err(Refusal::new(format!(
                    "`{name}` was defined at an edge, and so holds only at that site"
                )));
            }
            return Err(self.known.unknown(kind, name));
        };
        let late = || {
            Refusal::new(format!("the definition of `{name}` has not arrived, or needs a later version"))
                .hint("run `outstation sync`")
        };
        let definition = self.known.definition(body).ok_or_else(late)?;
        // A hub's run would hand the site whatever the site has named.
        let site = viewpoint.site().filter(|_| self.known.me.seat.is_hub());
        let is_open = |hash: &Hash| site.is_none_or(|site| self.known.blobs.is_open_to(hash, site));
        let is_its_own = is_open(hash) && definition.files().iter().all(|file| is_open(&file.content));
        if is_its_own { Ok((*hash, definition)) } else { Err(late()) }
    }

    pub(super) fn plan(
        &self,
        work: Work,
        roots: &[u32],
        group: Option<Name>,
        params: Values,
        source: Source,
    ) -> Result<Planned, Refusal> {
        let (mut tasks, mut pins, mut blobs) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut viewpoint = self.known.me.seat.scope();
        let (name, source, (hash, definition)) = match work {
            Work::Script(name, task, files) => {
                let sent: BTreeSet<Hash> = files.iter().map(|bytes| Hash::of(bytes)).collect();
                if !task.files.iter().all(|file| sent.contains(&file.content)) {
                    return Err(Refusal::new("the script was not sent"));
                }
                let definition = Definition::Task(*task);
                let bytes = Bytes::from(definition.to_bytes());
                let hash = Hash::of(&bytes);
                blobs.extend(files.into_iter().chain([bytes]));
                (name, Source::Script, (hash, definition))
            }
            Work::Named(name) => {
                viewpoint = self.viewpoint(&name, roots);
                let pinned = self.pinned(Kind::Workflow, &name, &viewpoint)?;
                let steps = if let Definition::Workflow(workflow) = &pinned.1 {
                    workflow.steps.as_slice()
                } else {
                    &[]
                };
                for task in steps.iter().filter_map(|step| step.task.as_ref()).collect::<BTreeSet<_>>() {
                    if let (hash, Definition::Task(definition)) = self.pinned(Kind::Task, task, &viewpoint)? {
                        pins.push((task.clone(), hash));
                        tasks.insert(task.clone(), definition);
                    }
                }
                (name, source, pinned)
            }
        };
        let recipe = Recipe::new(&name, definition, &tasks).map_err(|(_, refusal)| refusal)?;
        let params =
            if recipe.kind == Kind::Task { params } else { resolve_params(&recipe.workflow.params, params)? };
        if let Some((key, _)) =
            params.iter().find(|(key, value)| key.len() + value.len() > VALUE_BYTES || value.contains('\0'))
        {
            return Err(Refusal::new(format!(
                "the parameter `{key:.40}` is longer than {VALUE_BYTES} bytes, or holds a NUL"
            )));
        }
        if let Source::Schedule(_) = source {
            check_scheduled(&recipe.workflow, group.as_ref())?;
        }
        let refuses = overlap(recipe.kind, recipe.workflow.overlap, &source) == Overlap::Refuse;
        let roots = if refuses { &self.free_roots(&name, roots, &source)? } else { roots };
        let roots = assign_waves(roots, recipe.workflow.rollout.as_ref(), &self.known)?;
        let labels: BTreeSet<&Label> = recipe.steps.iter().flat_map(|step| &step.job.artifacts).collect();
        let pin = |label: &Label| Ok((label.clone(), self.known.artifact(label, &viewpoint)?.content));
        let artifacts = labels.into_iter().map(pin).collect::<Result<_, Refusal>>()?;
        let pins = Pins { definition: hash, tasks: pins, artifacts };
        let (rank, by) = (self.runs.rank.saturating_add(1), self.known.person());
        let header = Header { name, pins, params, group, source, rank, by };
        let plan = expand(header, &recipe, roots, &self.known)?;
        plan.working_owners().try_for_each(|owner| self.known.check_commands_node(owner))?;
        Ok(Planned { plan, recipe: Arc::new(recipe), blobs })
    }

    /// Under `overlap: refuse`. A person is told of any root that is busy, while a schedule goes on without it.
    fn free_roots(&self, workflow: &Name, roots: &[u32], source: &Source) -> Result<Vec<u32>, Refusal> {
        let under_way = |root: &u32| {
            let root = &self.known.inventory().get(*root).name;
            self.runs.queues.first(workflow, root).map(|(other, _)| (other, root))
        };
        let free: Vec<u32> = roots.iter().copied().filter(|root| under_way(root).is_none()).collect();
        match roots.iter().find_map(under_way) {
            Some((other, root)) if free.is_empty() || !matches!(source, Source::Schedule(_)) => {
                let message = format!(
                    "run {other} of `{workflow}` has not ended on `{root}`, and the workflow refuses overlap"
                );
                Err(Refusal::new(message).hint("wait for it, or cancel it"))
            }
            _ => Ok(free),
        }
    }

    pub(super) fn submit(
        &mut self,
        Planned { mut plan, recipe, mut blobs }: Planned,
        nonce: Nonce,
    ) -> Result<RunId, Refusal> {
        self.check_quota()?;
        self.check_disk()?;
        let site =
            |owner: &Name| self.known.members.named(owner.as_str()).map(|member| &member.grant.seat.site);
        let sites: BTreeSet<Option<&Name>> = plan.working_owners().map(site).collect();
        let home = match Vec::from_iter(sites)[..] {
            [Some(site)] => Audience::Orders(site.clone()),
            _ => Audience::Hubs,
        };
        self.runs.recipes.share(&plan.header.name, &plan.header.pins, &recipe);
        let bytes = plan.encode();
        if bytes.len() > BLOB_BYTES {
            return Err(Refusal::new(format!("the run's plan is larger than {BLOB_BYTES} bytes"))
                .hint("run it on fewer roots at a time"));
        }
        let written = payload(bytes, &mut blobs);
        for bytes in blobs {
            self.store(bytes);
        }
        self.prove_definitions(plan.header.pins.definitions());
        self.write(home, Record::Submitted(Submitted { nonce, plan: written.clone() }));
        let id = RunId::derive(&self.known.me.key, &nonce);
        self.known.recovery.note_submitted(id);
        self.runs.load(id, &self.known).made_here = Some(Box::new((written, plan)));
        self.runs.refresh(id, &self.known);
        self.announce(id, Happening::Submitted);
        Ok(id)
    }
}
