//! What process instances and a provider's have in common: a task for each, its reports, and its health.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::sleep;

use super::super::stage::complaint;
use super::Keeper;
use super::models::Outfit;
use crate::engine::scaleset::{Cause, Command, Goal, Health, Instance, Made, Report};
use crate::model::id::{Hash, Ordinal, RunId};
use crate::model::job::{Job, JobId, JobResult};
use crate::model::scaleset::{InstanceId, instances_of};
use crate::model::service::Check;
use crate::model::site::Fence;

const REPORTS_AT_ONCE: usize = 500;
/// A new instance is checked after this, and again after twice as long, so that an upgrade need not wait for `every`.
const FIRST_CHECK: Duration = Duration::from_millis(100);

/// What a job is for. It is the `number` of the job's id, whose `ordinal` is that of the instance or the rule.
#[derive(Clone, Copy)]
pub enum Role {
    Process,
    Check,
    Provider,
    Metric,
}

impl Role {
    pub fn job(self, run: RunId, id: InstanceId) -> JobId {
        JobId { run, ordinal: id as Ordinal, number: self as u32 }
    }

    pub fn of(self, job: JobId) -> bool {
        job.number == self as u32
    }
}

/// The last word on each instance. It is sent until the shared state shows it.
pub type Reports = watch::Sender<BTreeMap<InstanceId, Report>>;

/// One instance, as its task sees it.
#[derive(Clone)]
pub struct Member<'a> {
    pub keeper: &'a Keeper<'a>,
    pub id: InstanceId,
    /// `None` once it has left the set.
    pub instance: watch::Receiver<Option<Instance>>,
    reports: &'a Reports,
}

impl<'a> Keeper<'a> {
    /// Runs `task` for each instance that `is_mine`, and sends what those report. It never returns.
    pub(super) async fn run_crew<F: Future<Output = ()>>(
        &'a self,
        reports: &'a Reports,
        fence: Option<Fence>,
        is_mine: impl Fn(&Instance) -> bool,
        mut task: impl FnMut(Member<'a>) -> F,
    ) {
        let dispatch = async {
            let (mut changes, mut tasks) = (self.post.changes(), FuturesUnordered::new());
            let mut members: BTreeMap<InstanceId, watch::Sender<Option<Instance>>> = BTreeMap::new();
            loop {
                let set = self.set().unwrap_or_default();
                for (id, member) in members.extract_if(.., |id, _| !set.instances.contains_key(id)) {
                    member.send_replace(None);
                    reports.send_if_modified(|reports| reports.remove(&id).is_some());
                }
                for (id, instance) in set.instances.iter().filter(|(_, it)| it.placed && is_mine(it)) {
                    let member = members.entry(*id).or_insert_with(|| {
                        let (member, instance) = watch::channel(Some(instance.clone()));
                        tasks.push(task(Member { keeper: self, id: *id, instance, reports }));
                        member
                    });
                    if member.borrow().as_ref() != Some(instance) {
                        member.send_replace(Some(instance.clone()));
                    }
                }
                drop(set);
                let work = async {
                    while tasks.next().await.is_some() {}
                    pending().await
                };
                tokio::select! { () = changes.next() => {}, () = work => {} }
            }
        };
        tokio::join!(dispatch, self.send_reports(reports, fence));
    }

    async fn send_reports(&self, reports: &Reports, fence: Option<Fence>) {
        let (mut changes, mut reports) = (self.post.changes(), reports.subscribe());
        loop {
            let news: Vec<_> = {
                let (set, reports) = (self.set().unwrap_or_default(), reports.borrow_and_update());
                let news = reports.iter().filter(|(id, report)| set.would_learn(**id, report));
                news.take(REPORTS_AT_ONCE).map(|(id, report)| (*id, report.clone())).collect()
            };
            if news.is_empty() {
                tokio::select! { () = changes.next() => {}, _ = reports.changed() => {} }
            } else {
                self.post.attempt(&self.name, fence, Command::Reports(news)).await;
            }
        }
    }

    /// Also those that an earlier agent started.
    pub(super) async fn jobs(&self) -> Vec<JobId> {
        let mut jobs = Vec::new();
        for thing in [self.thing(), instances_of(&self.name)] {
            jobs.extend(self.post.chores.of(RunId::standing(&thing, &Hash::default())).await);
        }
        jobs
    }

    pub(super) async fn stop_jobs(&self, chosen: impl Fn(JobId) -> bool) {
        let jobs = self.jobs().await.into_iter().filter(|job| chosen(*job));
        futures_util::future::join_all(jobs.map(|job| self.post.chores.stop(job))).await;
    }
}

impl Member<'_> {
    pub fn current(&self) -> Option<Instance> {
        self.instance.borrow().clone()
    }

    pub fn report(&self, report: Report) {
        if self.instance.borrow().is_some() {
            self.reports.send_if_modified(|all| all.insert(self.id, report.clone()) != Some(report));
        }
    }

    pub fn status(&self, of: Made, made: Option<Made>, health: Health, error: Option<String>) {
        self.report(Report::Status { of: (of.generation, of.turn), made, health, error });
    }

    /// Returns when something else is wanted of it than of `instance`.
    pub async fn superseded(&self, instance: &Instance) {
        let is_same = |it: &Instance| (it.wanted(), it.goal) == (instance.wanted(), instance.goal);
        let _ = self.instance.clone().wait_for(|it| !it.as_ref().is_some_and(is_same)).await;
    }

    /// An assignment may have started here before its hold was in the shared state.
    pub async fn await_assignments(&self) {
        let is_evicted =
            |it: &Instance| it.notice.is_some_and(|it| matches!(it.cause, Cause::ScaleIn | Cause::Repair));
        if self.current().as_ref().is_some_and(is_evicted) {
            let (mut charter, key) = (self.keeper.post.charter.clone(), (self.keeper.name.clone(), self.id));
            let _ = charter.wait_for(|charter| !charter.sets.busy.contains(&key)).await;
        }
    }

    /// Waits until `look` finds what it needs among the models.
    pub async fn await_models<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let (keeper, mut changes) = (self.keeper, self.keeper.post.changes());
        let (mut models, mut endpoint) = (keeper.models.subscribe(), keeper.endpoint.clone());
        loop {
            if let Some(found) = look() {
                return found;
            }
            tokio::select! { _ = models.changed() => {}, _ = endpoint.changed() => {}, () = changes.next() => {} }
        }
    }

    /// With its own version of the model, and every artifact and secret.
    pub async fn outfit(&self, instance: &Instance) -> Outfit {
        let look = || {
            let (set, models) = (self.keeper.set()?, self.keeper.models.borrow());
            if models.generation >= set.generation && !models.versions.contains_key(&instance.version) {
                self.report(Report::Outrun { generation: instance.generation });
            }
            self.keeper.outfit(&set, self.id, instance, instance.version).filter(|it| it.is_whole)
        };
        self.await_models(look).await
    }

    pub fn job(&self, outfit: &Outfit, id: JobId, command: Vec<String>) -> Job {
        let variables: Vec<_> =
            outfit.variables.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        Job { id, ..self.keeper.post.job(&outfit.stage, id.ordinal, command, &variables) }
    }

    /// Keeps reporting the health of an instance that is as it should be. Without a check, it is healthy after `proof`.
    pub async fn watch_health<T>(
        &self,
        made: Made,
        (mut health, mut error): (Health, Option<String>),
        (fallback, proof): (Option<Check>, Duration),
        run: impl AsyncFn(&Check) -> JobResult,
    ) -> T {
        let mut models = self.keeper.models.subscribe();
        let (mut failures, mut hurry) = (0, (health != Health::Healthy).then_some(FIRST_CHECK));
        loop {
            self.status(made, Some(made), health, error.clone());
            let own = models.borrow_and_update().versions.get(&made.version).and_then(|it| it.check.clone());
            let Some(check) = own.or_else(|| fallback.clone()) else {
                if health == Health::Healthy {
                    let _ = models.changed().await;
                } else {
                    sleep(proof).await;
                    (health, error) = (Health::Healthy, None);
                }
                continue;
            };
            let early = hurry.filter(|pause| *pause < Duration::from(check.every()));
            hurry = early.map(|pause| pause * 2);
            sleep(early.unwrap_or(check.every().into())).await;
            let _turn = self.keeper.checks.acquire().await;
            match complaint(&run(&check).await) {
                None => (health, error, failures, hurry) = (Health::Healthy, None, 0, None),
                Some(_) if early.is_some() => {}
                Some(_) if failures + 1 < check.failures() => failures += 1,
                Some(complaint) => {
                    (health, error) = (Health::Unhealthy, Some(format!("its check {complaint}")))
                }
            }
        }
    }
}

/// The health that an instance starts from: what was reported, if that is of what runs now.
pub fn known_health(instance: &Instance) -> (Health, Option<String>) {
    let is_current = instance.is_settled() && instance.goal == Goal::Run;
    if is_current { (instance.health, instance.error.clone()) } else { (Health::Unknown, None) }
}
