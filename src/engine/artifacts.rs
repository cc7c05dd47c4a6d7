//! Which artifacts this node wants and keeps. The driver holds their bytes, and says which it has.

use std::collections::{BTreeMap, BTreeSet};

use super::effect::Effect;
use super::{Known, Node, Refusal};
use crate::model::artifact::{Artifact, Label};
use crate::model::definition::{Definition, Kind};
use crate::model::edit::Namespace;
use crate::model::frame::Item;
use crate::model::grant::{Role, Scope};
use crate::model::id::{Hash, Proof};
use crate::model::name::Name;
use crate::model::time::{Period, SteadyTime};

/// Away from a hub, this many versions of a name stay when nothing needs them. The next is built from their chunks.
const VERSIONS_KEPT: usize = 3;
/// For how long one that an operator has asked for is fetched and kept.
const REQUEST_LASTS: Period = Period::seconds(30);

#[derive(Default)]
pub struct Artifacts {
    held: BTreeSet<Hash>,
    /// Those that something here, or a peer that depends on this node, is waiting for.
    needed: BTreeSet<Hash>,
    /// Those that a hub keeps a copy of if another hub has one.
    stocked: BTreeSet<Hash>,
    requested: BTreeMap<Hash, SteadyTime>,
    /// What is wanted or kept may have changed.
    pub(super) review: bool,
}

impl Artifacts {
    pub fn holds(&self, content: &Hash) -> bool {
        self.held.contains(content)
    }

    pub fn held(&self) -> impl Iterator<Item = Hash> {
        self.held.iter().copied()
    }

    pub fn wants(&self, content: &Hash) -> bool {
        !self.holds(content) && (self.needed.contains(content) || self.stocked.contains(content))
    }

    pub fn wanted(&self) -> impl Iterator<Item = Hash> {
        self.needed.union(&self.stocked).copied().filter(|content| !self.holds(content))
    }

    pub(super) fn is_only_stocked(&self, content: &Hash) -> bool {
        !self.needed.contains(content)
    }

    pub(super) fn wake(&self) -> Option<SteadyTime> {
        self.requested.values().min().copied()
    }
}

impl Known {
    /// All that have a label from this viewpoint, each with the scope of its label.
    pub fn labelled<'a>(
        &'a self,
        viewpoint: &'a Scope,
    ) -> impl Iterator<Item = (Label, Artifact, &'a Scope)> {
        self.catalog.list(Namespace::Artifact, viewpoint).filter_map(|(name, edition)| {
            let Definition::Artifact(artifact) = self.definition(edition.definition()?.1)? else {
                return None;
            };
            // Or a site could give its own name to another's content, and have a hub's run bring it.
            edition
                .scope
                .site()
                .is_none_or(|site| self.blobs.is_open_to(&artifact.content, site))
                .then_some(())?;
            Some((name.as_str().parse().ok()?, artifact, &edition.scope))
        })
    }

    /// From the fleet's viewpoint, `latest` passes over what only a site has pushed.
    pub fn artifact(&self, label: &Label, viewpoint: &Scope) -> Result<Artifact, Refusal> {
        let fits = |other: &Label, scope: &Scope| match label.is_latest() {
            true => other.name() == label.name() && scope.covers(viewpoint),
            false => other == label,
        };
        let found = self.labelled(viewpoint).filter(|(other, _, scope)| fits(other, scope));
        found.map(|(_, artifact, _)| artifact).max().ok_or_else(|| {
            let otherwise = "`outstation artifact list` shows them, and `outstation artifact push` adds one";
            Refusal::unknown("artifact", label.whole().as_str(), self.names(Namespace::Artifact), otherwise)
        })
    }
}

impl Node {
    /// Whether the label may be given to this content. False if it has it already.
    pub fn check_push(&self, label: &Label, content: Option<&Hash>) -> Result<bool, Refusal> {
        let scope = self.known.commands()?;
        if label.is_latest() {
            return Err(
                Refusal::new("`latest` stands for the version that was pushed last").hint("name a version")
            );
        }
        match self.known.labelled(&scope).find(|(other, _, at)| other == label && at.covers(&scope)) {
            Some((_, held, _)) if content.is_some_and(|content| *content != held.content) => {
                Err(Refusal::new(format!("`{label}` exists with other content, and a version never changes"))
                    .hint(format!(
                        "push a new version, or run `outstation delete artifact {}` first",
                        label.whole().quoted()
                    )))
            }
            found => Ok(found.is_none()
                || self.known.catalog.conflicts(&scope).any(|(it, _)| it.name == *label.whole())),
        }
    }

    /// The driver has the bytes on disk. The proof is that of their list of chunks.
    pub fn handle_push(&mut self, label: &Label, proof: Proof, bytes: u64) -> Result<(), Refusal> {
        let content = proof.hash();
        self.handle_artifact(content);
        if self.check_push(label, Some(&content))? {
            let scope = self.known.commands()?;
            let versions = self.known.labelled(&scope).filter(|(other, ..)| other.name() == label.name());
            let serial =
                versions.map(|(_, artifact, _)| artifact.serial).max().unwrap_or(0).saturating_add(1);
            self.prove(scope.site().map(|_| proof).as_slice());
            self.define(label.whole(), &Definition::Artifact(Artifact { serial, content, bytes }), &scope);
        }
        Ok(())
    }

    /// The driver has the whole of it, verified.
    pub fn handle_artifact(&mut self, content: Hash) {
        self.known.artifacts.held.insert(content);
        self.known.artifacts.review = true;
        self.review_item(Item::Artifact(content));
        self.offer_to_all(Item::Artifact(content));
        self.runs.reconsider_all();
    }

    pub fn handle_artifact_lost(&mut self, content: Hash) {
        self.known.artifacts.held.remove(&content);
        self.known.artifacts.review = true;
        self.review_item(Item::Artifact(content));
    }

    /// An operator waits for it, and asks again for as long as that is so.
    pub fn handle_artifact_request(&mut self, label: &Label) -> Result<Artifact, Refusal> {
        let artifact = self.known.artifact(label, &self.known.me.seat.scope())?;
        let artifacts = &mut self.known.artifacts;
        artifacts.review |=
            artifacts.requested.insert(artifact.content, self.known.now.steady + REQUEST_LASTS).is_none();
        Ok(artifact)
    }

    /// The labels that a workflow or a task uses as things stand, and their content.
    pub(super) fn artifacts_of(&self, work: &Name, viewpoint: &Scope) -> Vec<(Hash, Label)> {
        let known = &self.known;
        let defined =
            |name: &Name| known.definition(known.catalog.definition(Namespace::Work, name, viewpoint)?.1);
        let labels = match defined(work) {
            Some(Definition::Task(task)) => task.artifacts,
            Some(Definition::Workflow(workflow)) => {
                let tasks: BTreeSet<&Name> =
                    workflow.steps.iter().filter_map(|step| step.task.as_ref()).collect();
                let tasks =
                    tasks.into_iter().filter(|name| defined(name).is_some_and(|it| it.kind() == Kind::Task));
                let mut found: Vec<_> = tasks.flat_map(|task| self.artifacts_of(task, viewpoint)).collect();
                let own = workflow.steps.iter().flat_map(|step| &step.job.artifacts);
                found.extend(
                    own.filter_map(|it| Some((known.artifact(it, viewpoint).ok()?.content, it.clone()))),
                );
                return found;
            }
            _ => Vec::new(),
        };
        labels
            .into_iter()
            .filter_map(|label| Some((known.artifact(&label, viewpoint).ok()?.content, label)))
            .collect()
    }

    pub(super) fn review_artifacts(&mut self) {
        let (now, artifacts) = (self.known.now.steady, &mut self.known.artifacts);
        let expired = artifacts.requested.extract_if(.., |_, until| *until <= now).count() > 0;
        if !std::mem::take(&mut artifacts.review) && !expired {
            return;
        }
        let (known, me) = (&self.known, &self.known.me);
        let scope = me.seat.scope();
        let mut labelled: Vec<_> = known.labelled(&scope).collect();
        let mut needed: BTreeSet<Hash> = known.artifacts.requested.keys().copied().collect();
        needed.extend(self.artifacts_of_runs(|owner| owner.key == me.key).into_keys());
        needed.extend(self.schedules.artifacts().chain(self.site.artifacts()).chain(self.wanted_by_peers()));
        // A relay may be a laptop, which has no uplink by the time that it is asked.
        needed.extend(known.blobs.pinned_artifacts().filter(|_| me.seat.role == Role::Relay));
        let stocked: BTreeSet<Hash> =
            labelled.iter().filter(|_| me.seat.is_hub()).map(|it| it.1.content).collect();

        let mut kept: BTreeSet<Hash> =
            needed.union(&stocked).copied().chain(known.blobs.pinned_artifacts()).collect();
        labelled.retain(|(_, artifact, _)| known.artifacts.holds(&artifact.content));
        labelled.sort_by_key(|(label, artifact, _)| (label.name().to_owned(), std::cmp::Reverse(*artifact)));
        for versions in labelled.chunk_by(|a, b| a.0.name() == b.0.name()) {
            // What a site has pushed may exist nowhere else.
            let stays = |(age, (.., scope)): &(usize, &(_, _, &Scope))| {
                *age < VERSIONS_KEPT || scope.site().is_some()
            };
            kept.extend(versions.iter().enumerate().filter(stays).map(|(_, it)| it.1.content));
        }
        // Labels may still be on their way to a node that is behind a floor.
        let sure = known.streams.iter().all(|(id, stream)| id.audience.is_reports() || stream.is_whole());
        let dropped: Vec<Hash> =
            known.artifacts.held().filter(|content| sure && !kept.contains(content)).collect();

        let artifacts = &mut self.known.artifacts;
        let mut changed: BTreeSet<Hash> = needed.symmetric_difference(&artifacts.needed).copied().collect();
        changed.extend(stocked.symmetric_difference(&artifacts.stocked));
        (artifacts.needed, artifacts.stocked) = (needed, stocked);
        for content in dropped {
            artifacts.held.remove(&content);
            self.batch.effects.push(Effect::DropArtifact(content));
        }
        for content in changed {
            self.review_item(Item::Artifact(content));
        }
    }
}
