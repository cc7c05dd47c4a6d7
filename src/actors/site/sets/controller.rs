//! Competes for a set's lease, and plans for the set while holding it.

use std::future::pending;

use super::super::holding::{Holding, sleep_until};
use super::Keeper;
use super::crew::Role;
use crate::engine::lease::Bid;
use crate::engine::scaleset::{Command, Planner, autoscale};
use crate::model::job::{Guard, Job, JobResult};
use crate::model::scaleset::lease_name;
use crate::model::time::{Period, SteadyTime};
use crate::runner::system::now;

const TTL: Period = Period::seconds(2);

pub struct Controller<'a> {
    pub keeper: &'a Keeper<'a>,
    pub holding: &'a Holding<'a>,
}

impl Keeper<'_> {
    fn may_control(&self) -> bool {
        let is_hub = self.post.shared.identity.grant.seat.is_hub();
        let has_commands = !self.models.borrow().versions.is_empty();
        self.set().is_some_and(|set| !(is_hub && set.spec.edges_only) && (has_commands || !set.spec.provided))
    }

    async fn stop_commands(&self) {
        self.stop_jobs(|job| Role::Provider.of(job) || Role::Metric.of(job)).await;
    }

    /// Returns once the set is over, and this node has let go of its lease.
    pub(super) async fn compete(&self, is_over: impl Fn() -> bool) {
        let (post, mut changes, mut models) = (self.post, self.post.changes(), self.models.subscribe());
        let Some(lease) = lease_name(&self.name) else { return post.until(is_over).await };
        // The id is always the same, so an agent that restarts need not wait for its own lease to run out.
        let id = post.lease_id(Role::Provider.job(self.folder(&()), 0));
        let bid = Bid { id, ttl: TTL, linger: Period(0), for_service: false };
        self.stop_commands().await;
        while !is_over() {
            if !self.may_control() {
                tokio::select! { () = changes.next() => continue, _ = models.changed() => continue }
            }
            let holding = tokio::select! {
                biased;
                () = post.closing() => pending().await,
                () = post.until(|| !self.may_control()) => continue,
                holding = post.contend(&lease, bid.clone(), 0) => holding,
            };
            let _on_duty = post.duties.subscribe();
            let spell = async {
                let controller = Controller { keeper: self, holding: &holding };
                tokio::select! {
                    biased;
                    () = holding.stopping() => {}
                    () = post.closing() => {}
                    () = post.until(|| !self.may_control()) => {}
                    () = controller.control() => {}
                }
                holding.stop();
                self.note_metric_trouble(None);
                self.stop_commands().await;
            };
            holding.hold(spell).await;
            holding.release_soon(None).await;
        }
    }
}

impl Controller<'_> {
    async fn control(&self) {
        self.keeper.post.group.catch_up().await;
        // `provide` must see which instances were there before any that `plan` adds.
        tokio::join!(biased; self.provide(), self.plan(), self.autoscale());
    }

    pub async fn command(&self, command: Command) {
        self.keeper.post.attempt(&self.keeper.name, self.holding.fence, command).await;
    }

    /// Under a guard, so that it is dead before another node is the controller. Its output is in the result.
    pub async fn run(&self, job: Job) -> JobResult {
        let (post, id) = (self.keeper.post, job.id);
        let result = self
            .holding
            .run(Job { guard: Some(Box::new(Guard { patience: TTL, ..Guard::default() })), ..job })
            .await;
        let log = post.shared.jobs.log(id);
        let _ = post.on_disk(move || std::fs::remove_file(log)).await;
        result
    }

    async fn plan(&self) {
        let (keeper, post) = (self.keeper, self.keeper.post);
        let (mut planner, mut changes) = (Planner::default(), post.changes());
        loop {
            if let Some(declaration) = keeper.declaration(true) {
                self.command(declaration).await;
                continue;
            }
            let plan = keeper.set().map(|set| {
                let (now, charter) = (now(), post.charter.borrow().clone());
                let mut plan = planner.plan(&set, &post.hosts(&set.spec), now);
                let timetables = charter.sets.timetables.get(&keeper.name).cloned().unwrap_or_default();
                // A node whose definitions are behind may lack a schedule that another has fired.
                if keeper.declared().is_some_and(|it| it.generation >= set.generation) {
                    autoscale::fire(&set, &timetables, now, charter.sets.clock_right_from, &mut plan);
                }
                plan
            });
            let plan = plan.unwrap_or_default();
            if plan.moves.is_empty() {
                tokio::select! { () = changes.next() => {}, () = sleep_until(plan.wake.unwrap_or(SteadyTime(u64::MAX))) => {} }
            } else {
                self.command(Command::Moves(plan.moves)).await;
            }
        }
    }
}
