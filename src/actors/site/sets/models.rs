//! The versions of a set's model that are in use, with their files and artifacts. A definition is replaced, but its
//! instances may keep it for ever, so each node notes its own copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::super::stage::Stage;
use super::{Keeper, Post};
use crate::engine::scaleset::{Instance, Set};
use crate::model::artifact::Label;
use crate::model::definition::{Definition, Task};
use crate::model::id::{Hash, RunId};
use crate::model::name::{Name, env_word};
use crate::model::scaleset::{InstanceId, Model, ModelVersion, instance_name};
use crate::model::service::Check;
use crate::model::site::Memo;

const NOTE_PREFIX: &str = "scaleset ";
/// While an artifact is on its way, or a file cannot be written.
const PREPARE_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// Of the last definition that had this model.
    pub generation: u64,
    pub model: Model,
    pub check: Option<Check>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Models {
    pub versions: BTreeMap<ModelVersion, Arc<Kept>>,
    /// A label may be deleted while an instance still needs its content.
    contents: BTreeMap<Label, Hash>,
    /// The artifacts that are here.
    #[serde(skip)]
    held: BTreeSet<Hash>,
    /// The latest definition that has been taken in.
    #[serde(skip)]
    pub generation: u64,
}

impl Models {
    pub fn latest(&self) -> Option<(ModelVersion, &Arc<Kept>)> {
        self.versions.iter().max_by_key(|(_, it)| it.generation).map(|(version, it)| (*version, it))
    }

    fn content(&self, label: &Label) -> Option<Hash> {
        self.contents.get(label).copied().filter(|content| self.held.contains(content))
    }
}

/// All that one instance's commands need.
pub struct Outfit {
    pub kept: Arc<Kept>,
    /// Its `run` is the folder of the model's files.
    pub stage: Stage,
    pub variables: Vec<(String, String)>,
    /// Every artifact and secret is here.
    pub is_whole: bool,
}

pub fn noted(post: &Post) -> Vec<Name> {
    post.memos.borrow().keys().filter_map(|key| key.strip_prefix(NOTE_PREFIX)?.parse().ok()).collect()
}

pub fn take_note(post: &Post, set: &Name) -> Models {
    let memo = post.memos.borrow_mut().remove(&format!("{NOTE_PREFIX}{set}"));
    memo.and_then(|memo| serde_json::from_slice(&memo.json).ok()).unwrap_or_default()
}

impl Keeper<'_> {
    /// Names a working folder and its logs.
    pub(super) fn folder(&self, purpose: &impl Serialize) -> RunId {
        RunId::standing(&self.thing(), &Hash::for_purpose("outstation scale set", purpose))
    }

    pub(super) async fn remove_folder(&self, run: RunId) {
        let jobs = self.post.shared.jobs.clone();
        let _ = self.post.on_disk(move || jobs.remove(run)).await;
    }

    pub(super) async fn write_note(&self, models: Option<&Models>) {
        let memo = models.map(|models| Memo {
            artifacts: models.contents.values().copied().collect(),
            json: serde_json::to_vec(models).unwrap_or_default().into(),
        });
        self.post.keep_memo(format!("{NOTE_PREFIX}{}", self.name), memo).await;
    }

    pub(super) async fn keep_models(&self, mut noted: Models) {
        // A backup has the note, and not the models' folders. A version whose files are gone is not held.
        for (version, kept) in std::mem::take(&mut noted.versions) {
            if self.post.deliver(self.folder(&version), &kept.model.job).await.is_ok() {
                noted.versions.insert(version, kept);
            }
        }
        let mut changes = self.post.changes();
        loop {
            let mut next = noted.clone();
            let trouble = self.gather(&mut next).await.err().map(|error| format!("{error:#}"));
            if (&next.versions, &next.contents) != (&noted.versions, &noted.contents) {
                self.write_note(Some(&next)).await;
                for version in noted.versions.keys().filter(|it| !next.versions.contains_key(it)) {
                    self.remove_folder(self.folder(version)).await;
                }
            }
            noted = next;
            self.models.send_if_modified(|models| std::mem::replace(models, noted.clone()) != noted);
            self.post.note_trouble(&self.thing(), trouble.clone());
            tokio::select! {
                () = changes.next() => {}
                () = sleep(PREPARE_PAUSE), if trouble.is_some() => {}
            }
        }
    }

    /// Takes in the definition, drops what nothing uses, and looks for the artifacts. It fails if one of them, or a
    /// secret, is missing.
    async fn gather(&self, models: &mut Models) -> anyhow::Result<()> {
        let (mut current, mut outcome) = (None, Ok(()));
        if let Some(declared) = self.declared() {
            let generation = declared.generation;
            if let Some((definition, spec)) = declared.set {
                current = Some(spec.version);
                if models
                    .versions
                    .get(&spec.version)
                    .is_none_or(|it| it.generation != generation || it.check != definition.check)
                {
                    let (model, check) = (definition.model.clone(), definition.check.clone());
                    outcome = self.post.deliver(self.folder(&spec.version), &model.job).await;
                    if outcome.is_ok() {
                        models.versions.insert(spec.version, Arc::new(Kept { generation, model, check }));
                    }
                }
            }
            models.generation = if outcome.is_ok() { generation } else { models.generation };
        }
        let set = self.set();
        let instances = || set.iter().flat_map(|set| set.instances.values());
        if let Some(set) = &set {
            let made = instances().filter_map(|it| Some(it.made?.version));
            let used: BTreeSet<_> = instances()
                .map(|it| it.version)
                .chain(made)
                .chain([set.spec.version])
                .chain(current)
                .collect();
            models.versions.retain(|version, it| used.contains(version) || it.generation >= set.generation);
        }
        let of_models = models.versions.values().flat_map(|it| it.model.labels());
        let is_here = |it: &&Instance| it.place.node.as_ref().is_none_or(|node| node == self.post.name());
        let labels: BTreeSet<Label> =
            of_models.chain(instances().filter(is_here).flat_map(|it| &it.own.image)).cloned().collect();
        models.contents.retain(|label, _| labels.contains(label));
        models.held.retain(|content| models.contents.values().any(|it| it == content));
        for label in labels {
            if models.content(&label).is_some() {
                continue;
            }
            let (known, asked) = (models.contents.get(&label).copied(), label.clone());
            let found = self.post.shared.call(move |node| {
                let content = known.or_else(|| node.known().trusted_content(&asked))?;
                Some((content, node.known().artifacts.holds(&content)))
            });
            let found = found.await?;
            models.contents.extend(found.map(|(content, _)| (label.clone(), content)));
            match found {
                Some((content, true)) => drop(models.held.insert(content)),
                _ => {
                    outcome =
                        outcome.and(Err(anyhow::anyhow!("it waits for the artifact `{label}` to arrive")))
                }
            }
        }
        outcome
            .and_then(|()| models.versions.values().try_for_each(|it| self.post.check_secrets(&it.model.job)))
    }

    /// `None` if this node lacks that version of the model, or has no metadata endpoint yet.
    pub(super) fn outfit(
        &self,
        set: &Set,
        id: InstanceId,
        instance: &Instance,
        version: ModelVersion,
    ) -> Option<Outfit> {
        let (models, endpoint) = (self.models.borrow(), self.endpoint.borrow());
        let kept = Arc::clone(models.versions.get(&version)?);
        let image = instance.own.image.as_ref().or(kept.model.image.as_ref());
        let artifacts = kept
            .model
            .job
            .artifacts
            .iter()
            .map(|it| (format!("OUTSTATION_ARTIFACT_{}", env_word(it.name())), it));
        let artifacts = artifacts.chain(image.map(|label| ("OUTSTATION_IMAGE".to_owned(), label)));
        let artifacts: Vec<_> =
            artifacts.map(|(variable, label)| Some((variable, models.content(label)?))).collect();

        let own = [
            ("INSTANCE", instance_name(&self.name, id)),
            ("INSTANCE_ID", id.to_string()),
            ("SCALESET", self.name.to_string()),
            ("ZONE", instance.place.zone.clone().unwrap_or_default()),
            ("METADATA_URL", format!("{}/{}", endpoint.as_ref()?, set.token(id))),
        ];
        let own = own.into_iter().chain(image.map(|label| ("IMAGE_VERSION", label.version().to_owned())));
        let params = kept.model.params.iter().chain(&instance.own.params);
        let params = params.map(|(name, value)| (format!("PARAM_{}", env_word(name)), value.clone()));
        Some(Outfit {
            is_whole: artifacts.iter().all(Option::is_some)
                && self.post.check_secrets(&kept.model.job).is_ok(),
            stage: stage(&kept.model.job, self.folder(&version), artifacts.into_iter().flatten().collect()),
            variables: own.map(|(name, value)| (name.to_owned(), value)).chain(params).collect(),
            kept,
        })
    }
}

pub fn stage(task: &Task, run: RunId, artifacts: Vec<(String, Hash)>) -> Stage {
    Stage { definition: Definition::Task(task.clone()), version: Hash::default(), run, artifacts }
}
