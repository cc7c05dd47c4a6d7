//! The instances that are processes on this node.

use std::collections::BTreeMap;
use std::fs;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};

use super::super::stage::complaint;
use super::Keeper;
use super::crew::{Member, Reports, Role, known_health};
use super::models::Outfit;
use crate::engine::scaleset::{Goal, Health, Instance, Made, Report};
use crate::model::definition::shell;
use crate::model::id::Ordinal;
use crate::model::job::{Job, JobId};
use crate::model::scaleset::{instance_folder, instances_of};
use crate::model::service::Check;

/// Without a check, a process is healthy once it has run for this long; after a crash, for the second.
const PROOF: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// Before a restart, doubling.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(30));

impl Keeper<'_> {
    pub(super) async fn host(&self) {
        let is_mine = |it: &Instance| it.place.node.as_ref() == Some(self.post.name());
        let mut inherited = self.take_stock(is_mine).await;
        let reports = Reports::default();
        self.run_crew(&reports, None, is_mine, |member| {
            Process { job: inherited.remove(&(member.id as Ordinal)), member }.keep()
        })
        .await;
    }

    /// Finds each instance's process among those that an earlier agent started, and clears away all else.
    async fn take_stock(&self, is_mine: impl Fn(&Instance) -> bool) -> BTreeMap<Ordinal, JobId> {
        let (jobs, set) = (self.jobs().await, self.set().unwrap_or_default());
        let is_wanted = |job: &JobId| {
            Role::Process.of(*job) && set.instances.get(&job.ordinal.into()).is_some_and(&is_mine)
        };
        let inherited: BTreeMap<_, _> =
            jobs.into_iter().filter(is_wanted).map(|job| (job.ordinal, job)).collect();
        self.stop_jobs(|job| {
            Role::Check.of(job) || (Role::Process.of(job) && inherited.get(&job.ordinal) != Some(&job))
        })
        .await;
        let current = set.instances.iter().map(|(id, it)| instance_folder(&self.name, *id, it.generation));
        self.post
            .tidy(&instances_of(&self.name), current.chain(inherited.values().map(|job| job.run)).collect())
            .await;
        inherited
    }
}

struct Process<'a> {
    member: Member<'a>,
    /// Its last job, which may be running and has the folder.
    job: Option<JobId>,
}

impl Process<'_> {
    async fn keep(mut self) {
        let watcher = self.member.clone();
        while let Some(instance) = self.member.current().filter(|it| it.goal != Goal::Gone) {
            tokio::select! {
                biased;
                () = watcher.superseded(&instance) => {}
                () = self.realise(&instance) => break,
            }
        }
        self.member.await_assignments().await;
        self.stop().await;
        self.member.report(Report::Gone);
        if let Some(job) = self.job {
            self.member.keeper.remove_folder(job.run).await;
        }
    }

    async fn stop(&self) {
        if let Some(job) = self.job {
            let chores = &self.member.keeper.post.chores;
            tokio::join!(chores.stop(job), chores.stop(Role::Check.job(job.run, self.member.id)));
        }
    }

    /// Returns only if the process has taken its notice, and left.
    async fn realise(&mut self, instance: &Instance) {
        let (member, wanted) = (self.member.clone(), instance.wanted());
        let (keeper, id) = (member.keeper, member.id);
        let job = Role::Process.job(instance_folder(&keeper.name, id, instance.generation), id);
        // What runs goes on until its successor can start.
        let outfit = if wanted.running { Some(member.outfit(instance).await) } else { None };
        if self.job != Some(job) || !wanted.running {
            self.stop().await;
        }
        if let Some(old) = self.job.filter(|old| *old != job) {
            keeper.remove_folder(old.run).await;
        }
        self.job = Some(job);
        let Some(outfit) = outfit else {
            member.status(wanted, Some(wanted), Health::Unknown, None);
            return pending().await;
        };
        let mut is_running = keeper.post.chores.has(job);

        let (mut health, mut proof, mut pause) = (known_health(instance), PROOF.0, PAUSES.0);
        loop {
            let began = Instant::now();
            let how = match self
                .run_once(&outfit, job, wanted, (health, proof), std::mem::take(&mut is_running))
                .await
            {
                Ok(None) if member.current().is_some_and(|it| it.notice.is_some()) => return,
                Ok(complaint) => complaint.unwrap_or_else(|| "exited".to_owned()),
                Err(error) => format!("could not start: {error:#}"),
            };
            (health, proof) = ((Health::Unhealthy, Some(format!("it {how}"))), PROOF.1);
            member.status(wanted, Some(Made { running: false, ..wanted }), health.0, health.1.clone());
            pause = if began.elapsed() > PAUSES.1 { PAUSES.0 } else { pause };
            sleep(pause).await;
            pause = (pause * 2).min(PAUSES.1);
        }
    }

    /// Returns how it ended, unless that was with status 0.
    async fn run_once(
        &self,
        outfit: &Outfit,
        job: JobId,
        wanted: Made,
        (health, proof): ((Health, Option<String>), Duration),
        is_running: bool,
    ) -> anyhow::Result<Option<String>> {
        let (member, chores) = (&self.member, &self.member.keeper.post.chores);
        if !is_running {
            self.furnish(outfit, job).await?;
        }
        let run = async {
            match is_running {
                true => chores.wait(job).await,
                false => chores.run(member.job(outfit, job, outfit.kept.model.job.words())).await,
            }
        };
        let check = async |check: &Check| {
            let job = member.job(outfit, Role::Check.job(job.run, member.id), shell(&check.run));
            chores.run(Job { timeout: Some(check.timeout()), ..job }).await
        };
        tokio::select! {
            biased;
            result = run => Ok(complaint(&result)),
            never = member.watch_health(wanted, health, (None, proof), check) => never,
        }
    }

    /// Gives it a folder of its own, with a copy of the model's files. One that a power cut left short is copied again.
    async fn furnish(&self, outfit: &Outfit, job: JobId) -> anyhow::Result<()> {
        let post = self.member.keeper.post;
        let (jobs, model, kept) = (post.shared.jobs.clone(), outfit.stage.run, Arc::clone(&outfit.kept));
        post.on_disk(move || {
            jobs.rotate_logs(job);
            kept.model.job.files.iter().try_for_each(|file| {
                let from = jobs.work(model).join(file.path.as_str());
                let copy = || {
                    let Some(to) = jobs.place(job.run, &file.path)? else { return Ok(()) };
                    if fs::symlink_metadata(&to)
                        .is_ok_and(|there| fs::metadata(&from).is_ok_and(|it| it.len() == there.len()))
                    {
                        return Ok(());
                    }
                    let draft = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(&to))?.into_temp_path();
                    fs::copy(&from, &draft)?;
                    anyhow::Ok(draft.persist(to)?)
                };
                copy().with_context(|| format!("cannot copy `{}` to its folder", file.path.as_str()))
            })
        })
        .await?
    }
}
