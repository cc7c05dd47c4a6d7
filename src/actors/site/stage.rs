//! What a keeper needs before it can run a definition's commands: its files and artifacts, and its memo.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Post;
use crate::engine::site::{Charter, Standing};
use crate::model::definition::{Definition, Task, shell};
use crate::model::edit::Namespace;
use crate::model::id::{Hash, Ordinal, RunId};
use crate::model::job::{Exit, Job, JobId, JobResult};
use crate::model::name::{Name, env_word};
use crate::model::service::Check;
use crate::model::site::Memo;

const PREPARE_PAUSE: Duration = Duration::from_millis(500);

/// One service or the like.
pub type Thing = (Namespace, Name);

pub fn memo_key(thing: &Thing) -> String {
    serde_json::to_string(thing).unwrap_or_default()
}

/// One version of a definition, ready to run on this node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stage {
    pub definition: Definition,
    pub version: Hash,
    /// Names its working folder and its logs.
    pub run: RunId,
    /// Each with its variable.
    pub artifacts: Vec<(String, Hash)>,
}

/// `None` if it succeeded.
pub fn complaint(result: &JobResult) -> Option<String> {
    let how = match &result.exit {
        Exit::Code(0) => return None,
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
        Exit::NotStarted(reason) => format!("could not start: {reason}"),
        Exit::TimedOut | Exit::Silent => "timed out".to_owned(),
        Exit::Stopped => "was stopped".to_owned(),
        Exit::Vanished => "went down with its runner".to_owned(),
    };
    Some(
        result.tail.trim_end().lines().next_back().map_or(how.clone(), |line| format!("{how} ({line:.200})")),
    )
}

impl Post {
    /// The version that the agent before this one was running, with what it noted; or else the one to begin with.
    pub async fn first_stage<T: DeserializeOwned>(&self, thing: &Thing) -> (Option<Stage>, Option<T>) {
        let Some((stage, noted)) = self.take_memo::<(Stage, Option<T>)>(thing) else {
            return (self.next_stage(thing, None).await, None);
        };
        // A backup has the memo, and not the working folder.
        if let Some(task) = stage.definition.job() {
            self.note_trouble(thing, self.deliver(stage.run, task).await.err().map(|it| format!("{it:#}")));
        }
        (Some(stage), noted)
    }

    /// Waits until this node is to run another version than `current`, and has it ready. `None`: it is to run none.
    pub async fn next_stage(&self, thing: &Thing, current: Option<Hash>) -> Option<Stage> {
        let (mut charter, me) = (self.charter.clone(), self.name());
        let wanted = |charter: &Charter| match charter.standing.get(thing) {
            Some(Some(standing)) => standing.nodes.contains(me).then(|| Some(standing.clone())),
            other => other.cloned(),
        };
        loop {
            let standing = wanted(&charter.borrow_and_update())?.filter(|it| Some(it.version) != current);
            let prepare = async {
                loop {
                    let Some(standing) = &standing else { return std::future::pending().await };
                    match self.prepare(thing, standing).await {
                        Ok(stage) => return stage,
                        Err(error) => self.note_trouble(thing, Some(format!("{error:#}"))),
                    }
                    sleep(PREPARE_PAUSE).await;
                }
            };
            tokio::select! {
                stage = prepare => return Some(stage),
                _ = charter.changed() => {}
            }
        }
    }

    /// One try. It fails while an artifact or a secret is still on its way.
    async fn prepare(
        &self,
        thing: &Thing,
        Standing { definition, version, .. }: &Standing,
    ) -> anyhow::Result<Stage> {
        let (task, run) = (definition.job().cloned().unwrap_or_default(), RunId::standing(thing, version));
        self.check_secrets(&task)?;
        let mut artifacts = Vec::new();
        for label in &task.artifacts {
            let (variable, asked) =
                (format!("OUTSTATION_ARTIFACT_{}", env_word(label.name())), label.clone());
            let content = self.shared.call(move |node| node.handle_artifact_request(&asked)).await??.content;
            let held = self.shared.call(move |node| node.known().artifacts.holds(&content)).await?;
            anyhow::ensure!(held, "it waits for the artifact `{label}` to arrive");
            artifacts.push((variable, content));
        }
        self.deliver(run, &task).await?;
        self.note_trouble(thing, None);
        Ok(Stage { definition: definition.clone(), version: *version, run, artifacts })
    }

    /// Puts those of the task's files that are missing in the working folder.
    pub async fn deliver(&self, run: RunId, task: &Task) -> anyhow::Result<()> {
        let (shared, files) = (Arc::clone(&self.shared), task.files.clone());
        self.on_disk(move || files.iter().try_for_each(|file| shared.deliver(run, file))).await?
    }

    pub fn check_secrets(&self, task: &Task) -> anyhow::Result<()> {
        match self.charter.borrow().secrets.first_missing(&task.secrets) {
            Some(name) => anyhow::bail!("it waits for the secret `{name}`"),
            None => Ok(()),
        }
    }

    /// This thread carries the renewals, so it must never wait for a disk.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let _turn = self.disk.acquire().await?;
        Ok(tokio::task::spawn_blocking(work).await?)
    }

    /// Removes the folders and logs of the versions that are not listed. None may be in preparation meanwhile.
    pub async fn tidy(&self, thing: &Thing, kept: Vec<RunId>) {
        let (jobs, kin) = (self.shared.jobs.clone(), RunId::standing(thing, &Hash::default()));
        let is_old = move |run: &RunId| run.is_kin_of(kin) && !kept.contains(run);
        let _ = self
            .on_disk(move || jobs.runs().into_iter().filter(is_old).for_each(|run| drop(jobs.remove(run))))
            .await;
    }

    /// What the agent before this one noted.
    pub fn take_memo<T: DeserializeOwned>(&self, thing: &Thing) -> Option<T> {
        serde_json::from_slice(&self.memos.borrow_mut().remove(&memo_key(thing))?.json).ok()
    }

    /// Returns when it is durable. The artifacts of the stages stay for as long as it does, and it is gone if there is none.
    pub async fn write_memo(&self, thing: &Thing, stages: &[&Stage], value: &impl Serialize) {
        let artifacts =
            stages.iter().flat_map(|stage| &stage.artifacts).map(|(_, content)| *content).collect();
        let memo = serde_json::to_vec(value)
            .ok()
            .filter(|_| !stages.is_empty())
            .map(|json| Memo { artifacts, json: json.into() });
        self.keep_memo(memo_key(thing), memo).await;
    }

    /// Returns when it is durable.
    pub async fn keep_memo(&self, key: String, memo: Option<Memo>) {
        if self.shared.call(move |node| node.handle_memo(key, memo)).await.is_err() {
            // The agent is stopping, and nothing may go on as if this were durable.
            std::future::pending().await
        }
    }

    /// With `extra` as variables after `OUTSTATION_`.
    pub fn job(
        &self,
        stage: &Stage,
        ordinal: Ordinal,
        command: Vec<String>,
        extra: &[(&str, String)],
    ) -> Job {
        let Task { env, dir, timeout, secrets, user, .. } =
            stage.definition.job().cloned().unwrap_or_default();
        let (folder, charter) = (self.shared.depot.folder().display(), self.charter.borrow());
        let own = extra.iter().cloned().chain([("NODE", self.name().to_string())]);
        let env = (env.into_iter().chain(charter.properties.clone()))
            .chain(own.map(|(name, value)| (format!("OUTSTATION_{name}"), value)))
            .collect();
        let mut job = Job {
            id: JobId { run: stage.run, ordinal, number: 0 },
            command,
            dir,
            env,
            timeout,
            heartbeat: None,
            guard: None,
            secrets: secrets.iter().map(|name| charter.secrets.for_job(name, true)).collect(),
            user: None,
        };
        let path = |(variable, content): &(String, Hash)| (variable.clone(), format!("{folder}/{content}"));
        job.equip(user.as_ref(), stage.artifacts.iter().map(path).collect());
        job
    }

    /// Runs the check as `like` at its pace, and returns why once it has failed too often in a row.
    pub async fn until_unhealthy(&self, check: Option<&Check>, like: Job) -> String {
        let Some(check) = check else { return std::future::pending().await };
        let (job, mut failures) =
            (Job { command: shell(&check.run), timeout: Some(check.timeout()), ..like }, 0);
        loop {
            sleep(check.every().into()).await;
            match complaint(&self.chores.run(job.clone()).await) {
                None => failures = 0,
                Some(complaint) if failures + 1 >= check.failures() => {
                    return format!("its check {complaint}");
                }
                Some(_) => failures += 1,
            }
        }
    }
}
