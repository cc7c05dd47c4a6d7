//! The instances that a provider's commands make. Only the controller runs those.

use std::future::pending;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::super::stage::complaint;
use super::controller::Controller;
use super::crew::{Member, Reports, Role, known_health};
use super::models::Outfit;
use crate::engine::scaleset::{Goal, Health, Instance, Made, Report};
use crate::model::definition::shell;
use crate::model::job::{Job, JobResult};
use crate::model::scaleset::{ModelVersion, Provider};
use crate::model::service::Check;
use crate::model::time::Period;

const COMMANDS_AT_ONCE: usize = 16;
const TIMEOUT: Period = Period::minutes(10);
const CHECK_EVERY: Period = Period::seconds(30);
/// After a failure, doubling.
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(60));

impl Controller<'_> {
    pub(super) async fn provide(&self) {
        // An earlier controller may have begun anything that was already asked for.
        let earlier = self
            .keeper
            .set()
            .unwrap_or_default()
            .instances
            .iter()
            .filter(|(_, it)| it.placed)
            .map(|(id, _)| *id)
            .collect::<Vec<_>>();
        let (reports, turns) = (Reports::default(), Semaphore::new(COMMANDS_AT_ONCE));
        self.keeper
            .run_crew(
                &reports,
                self.holding.fence,
                |it| it.place.node.is_none(),
                |member| {
                    let (made, is_doubtful) =
                        (member.current().and_then(|it| it.made), earlier.binary_search(&member.id).is_ok());
                    Machine { controller: self, turns: &turns, member, made, is_doubtful }.keep()
                },
            )
            .await;
    }
}

struct Machine<'a> {
    controller: &'a Controller<'a>,
    turns: &'a Semaphore,
    member: Member<'a>,
    made: Option<Made>,
    /// A `create` may have done some or all of its work, with no result on record.
    is_doubtful: bool,
}

impl Machine<'_> {
    /// A command that has begun is never cut short, whatever is wanted meanwhile.
    async fn keep(mut self) {
        let mut pause = PAUSES.0;
        while let Some(instance) = self.member.current() {
            let wanted = instance.wanted();
            if instance.goal != Goal::Gone && self.made == Some(wanted) {
                tokio::select! { () = self.member.superseded(&instance) => continue, () = self.rest(&instance) => {} }
            }
            match self.step(&instance).await {
                Ok(()) if instance.goal == Goal::Gone => return self.member.report(Report::Gone),
                Ok(()) => pause = if self.made == Some(wanted) { PAUSES.0 } else { pause },
                Err(error) => {
                    tracing::warn!(
                        "instance {} of `{}`: {}",
                        self.member.id,
                        self.member.keeper.name,
                        error.escape_debug()
                    );
                    self.member.status(wanted, self.made, Health::Unhealthy, Some(error));
                    tokio::select! { () = sleep(pause) => {}, () = self.member.superseded(&instance) => {} }
                    pause = (pause * 2).min(PAUSES.1);
                }
            }
        }
    }

    /// Brings it nearer to what is wanted.
    async fn step(&mut self, instance: &Instance) -> Result<(), String> {
        let wanted = instance.wanted();
        if instance.goal == Goal::Gone {
            self.member.await_assignments().await;
            return self.delete(instance).await;
        }
        if self.made.is_some_and(|made| made.generation == wanted.generation) {
            let outfit = self.any_outfit(instance, wanted.version).await;
            match wanted.running {
                true => self.run(&outfit, "start", |it| it.start.as_ref()).await?,
                false => self.run(&outfit, "stop", |it| it.stop.as_ref()).await?,
            }
            self.made = Some(wanted);
            return Ok(());
        }
        let outfit = tokio::select! {
            outfit = self.member.outfit(instance) => outfit,
            () = self.member.superseded(instance) => return Ok(()),
        };
        // After the first generation, `check` cannot tell the new instance from the old one.
        let can_tell = wanted.generation == 1 && provider(&outfit).is_some_and(|it| it.check.is_some());
        if !(self.is_doubtful && can_tell && self.run(&outfit, "check", |it| it.check.as_ref()).await.is_ok())
        {
            if self.is_doubtful || self.made.is_some() {
                self.delete(instance).await?;
            }
            (self.made, self.is_doubtful) = (None, true);
            self.run(&outfit, "create", |it| Some(&it.create)).await?;
        }
        (self.made, self.is_doubtful) = (Some(Made { running: true, ..wanted }), false);
        Ok(())
    }

    async fn delete(&self, instance: &Instance) -> Result<(), String> {
        let outfit = self.any_outfit(instance, self.made.map_or(instance.version, |made| made.version)).await;
        self.run(&outfit, "delete", |it| Some(&it.delete)).await
    }

    /// Never returns.
    async fn rest(&self, instance: &Instance) {
        let wanted = instance.wanted();
        if !wanted.running {
            self.member.status(wanted, self.made, Health::Unknown, None);
            return pending().await;
        }
        let outfit = self.any_outfit(instance, wanted.version).await;
        let own = provider(&outfit).and_then(|it| it.check.clone());
        let fallback = own.map(|run| Check { run, every: Some(CHECK_EVERY), ..Check::default() });
        let check = async |check: &Check| self.job(&outfit, &check.run, check.timeout()).await;
        self.member.watch_health(wanted, known_health(instance), (fallback, Duration::ZERO), check).await
    }

    /// A node that never held that version uses the latest that it has.
    async fn any_outfit(&self, instance: &Instance, version: ModelVersion) -> Outfit {
        let (keeper, id) = (self.member.keeper, self.member.id);
        let look = || {
            let (set, models) = (keeper.set()?, keeper.models.borrow());
            let latest = || models.latest().filter(|_| models.generation >= set.generation);
            let version = if models.versions.contains_key(&version) { version } else { latest()?.0 };
            keeper.outfit(&set, id, instance, version).filter(|it| provider(it).is_some())
        };
        self.member.await_models(look).await
    }

    async fn run(
        &self,
        outfit: &Outfit,
        verb: &str,
        text: impl Fn(&Provider) -> Option<&String>,
    ) -> Result<(), String> {
        let text = provider(outfit)
            .and_then(text)
            .ok_or_else(|| format!("its model has no `{verb}`; upgrade it"))?;
        let _turn = self.turns.acquire().await;
        let result = self.job(outfit, text, outfit.kept.model.job.timeout.unwrap_or(TIMEOUT)).await;
        complaint(&result).map_or(Ok(()), |complaint| Err(format!("its `{verb}` {complaint}")))
    }

    async fn job(&self, outfit: &Outfit, text: &str, timeout: Period) -> JobResult {
        let job = self.member.job(outfit, Role::Provider.job(outfit.stage.run, self.member.id), shell(text));
        self.controller.run(Job { timeout: Some(timeout), ..job }).await
    }
}

fn provider(outfit: &Outfit) -> Option<&Provider> {
    outfit.kept.model.provider.as_ref()
}
