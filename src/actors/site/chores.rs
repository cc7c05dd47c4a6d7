//! The runner's jobs that belong to no run: those of services and the like.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::model::id::RunId;
use crate::model::job::{Exit, Job, JobId, JobResult};
use crate::runner::Sender;
use crate::runner::protocol::ToRunner;

struct Chore {
    result: watch::Sender<Option<JobResult>>,
    /// An earlier agent started it, so its result is kept until a keeper asks.
    inherited: bool,
}

#[derive(Default)]
pub struct Chores {
    runner: watch::Sender<Option<Sender>>,
    jobs: RefCell<BTreeMap<JobId, Chore>>,
}

impl Chores {
    /// What an earlier runner left is dead by now.
    pub fn attach(&self, runner: Sender, running: &[JobId], ended: Vec<JobResult>) {
        self.runner.send_replace(Some(runner));
        let held = || running.iter().chain(ended.iter().map(|result| &result.id));
        let live = |(id, chore): (&JobId, &Chore)| chore.result.borrow().is_none().then_some(*id);
        let lost: Vec<JobId> =
            self.jobs.borrow().iter().filter_map(live).filter(|id| !held().any(|it| it == id)).collect();
        for id in held() {
            self.jobs
                .borrow_mut()
                .entry(*id)
                .or_insert_with(|| Chore { result: watch::Sender::new(None), inherited: true });
        }
        let vanished = lost.into_iter().map(|id| JobResult::bare(id, Exit::Vanished));
        vanished.chain(ended).for_each(|result| self.end(result));
    }

    pub fn detach(&self) {
        self.runner.send_replace(None);
    }

    pub fn end(&self, result: JobResult) {
        let (id, mut jobs) = (result.id, self.jobs.borrow_mut());
        self.tell(ToRunner::Forget(id));
        if let Some(chore) = jobs.get(&id) {
            chore.result.send_replace(Some(result));
            if !chore.inherited {
                jobs.remove(&id);
            }
        }
    }

    fn tell(&self, message: ToRunner) {
        self.runner.borrow().iter().for_each(|runner| runner.send(std::slice::from_ref(&message)));
    }

    async fn attached(&self) {
        let _ = self.runner.subscribe().wait_for(Option::is_some).await;
    }

    /// Those of every version of one thing that are running, or whose inherited result nobody has taken.
    pub async fn of(&self, kin: RunId) -> Vec<JobId> {
        self.attached().await;
        self.jobs.borrow().keys().copied().filter(|id| id.run.is_kin_of(kin)).collect()
    }

    /// Whether it is running, or has an inherited result that nobody has taken.
    pub fn has(&self, id: JobId) -> bool {
        self.jobs.borrow().contains_key(&id)
    }

    /// One that is not known has vanished.
    pub async fn wait(&self, id: JobId) -> JobResult {
        // tokio may yield at any wait, even one that is over, and a job that ended meanwhile would be unknown.
        if !self.has(id) {
            self.attached().await;
        }
        let Some(mut result) = self.jobs.borrow().get(&id).map(|chore| chore.result.subscribe()) else {
            return JobResult::bare(id, Exit::Vanished);
        };
        let ended = result.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let mut jobs = self.jobs.borrow_mut();
        if jobs.get(&id).is_some_and(|chore| chore.result.borrow().is_some()) {
            jobs.remove(&id);
        }
        ended.unwrap_or_else(|| JobResult::bare(id, Exit::Vanished))
    }

    /// Ends its tree, and returns when that is dead.
    pub async fn stop(&self, id: JobId) -> JobResult {
        loop {
            self.attached().await;
            let mut runner = self.runner.subscribe();
            self.tell(ToRunner::Stop(id));
            tokio::select! {
                biased;
                result = self.wait(id) => return result,
                _ = runner.changed() => {}
            }
        }
    }

    /// An earlier job with its id is ended first. The job goes on if this is dropped.
    pub async fn run(&self, job: Job) -> JobResult {
        let id = job.id;
        self.attached().await;
        if self.has(id) {
            self.stop(id).await;
        }
        self.jobs.borrow_mut().insert(id, Chore { result: watch::Sender::new(None), inherited: false });
        self.tell(ToRunner::Spawn(job));
        self.wait(id).await
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_result_that_comes_while_its_keeper_is_not_polled_is_not_lost() {
        let (chores, id) =
            (Chores::default(), JobId { run: RunId(uuid::Uuid::nil()), ordinal: 0, number: 0 });
        chores.jobs.borrow_mut().insert(id, Chore { result: watch::Sender::new(None), inherited: false });
        let mut wait = pin!(chores.wait(id));
        assert!(wait.as_mut().now_or_never().is_none());
        chores.end(JobResult::bare(id, Exit::Code(0)));
        assert_eq!(wait.now_or_never().map(|result| result.exit), Some(Exit::Code(0)));
    }
}
