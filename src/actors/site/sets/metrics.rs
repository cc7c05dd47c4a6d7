//! Runs a set's metrics, and changes its capacity by them.

use std::future::pending;

use tokio::time::sleep;

use super::super::stage::complaint;
use super::controller::Controller;
use super::crew::Role;
use super::models::stage;
use crate::engine::scaleset::autoscale::{Cooldown, wanted};
use crate::engine::scaleset::{Command, Move};
use crate::model::definition::shell;
use crate::model::id::RunId;
use crate::model::job::{Job, JobId};
use crate::model::scaleset::{Autoscale, Rule};
use crate::model::time::Period;
use crate::runner::system::now;

const EVERY: Period = Period::minutes(1);
const TIMEOUT: Period = Period::seconds(30);
/// A job's result holds its output file, and not what it printed. The metric is the first argument.
const CAPTURE: &str = r#"printed=$(/bin/sh -c "$1") && echo "value=$(printf '%s\n' "$printed" | tail -n 1)" > "$OUTSTATION_OUTPUT""#;

impl Controller<'_> {
    pub(super) async fn autoscale(&self) {
        let (keeper, mut cooldown) = (self.keeper, Cooldown::default());
        let declared = || keeper.declared()?.set?.0.autoscale.clone().filter(|it| !it.rules.is_empty());
        loop {
            let autoscale = declared();
            let folder = keeper
                .folder(&autoscale.as_ref().map(|it| serde_json::to_string(&it.job).unwrap_or_default()));
            let follow = async {
                let Some(autoscale) = &autoscale else { return pending().await };
                loop {
                    self.weigh(autoscale, folder, &mut cooldown).await;
                    sleep(autoscale.every.unwrap_or(EVERY).into()).await;
                }
            };
            tokio::select! { () = keeper.post.until(|| declared() != autoscale) => {}, () = follow => {} }
            keeper.stop_jobs(|job| Role::Metric.of(job)).await;
            keeper.remove_folder(folder).await;
            keeper.note_metric_trouble(None);
        }
    }

    async fn weigh(&self, autoscale: &Autoscale, folder: RunId, cooldown: &mut Cooldown) {
        let keeper = self.keeper;
        let Some(from) =
            keeper.set().filter(|set| cooldown.is_over(autoscale, set, now())).map(|set| set.capacity)
        else {
            return;
        };
        let mut trouble =
            keeper.post.deliver(folder, &autoscale.job).await.err().map(|error| format!("{error:#}"));
        let mut readings = Vec::new();
        for (index, rule) in (0..).zip(&autoscale.rules) {
            let reading = self.read(autoscale, rule, Role::Metric.job(folder, index), from).await;
            readings.push(reading.map_err(|why| trouble = Some(format!("metric {} {why}", index + 1))).ok());
        }
        keeper.note_metric_trouble(trouble);
        let to = wanted(autoscale, from, &readings);
        if to != from {
            self.command(Command::Moves(vec![Move::Autoscale { from, to }])).await;
        }
    }

    async fn read(
        &self,
        autoscale: &Autoscale,
        rule: &Rule,
        id: JobId,
        capacity: u32,
    ) -> Result<f64, String> {
        let command = shell(CAPTURE).into_iter().chain(["metric".to_owned(), rule.metric.clone()]).collect();
        let variables = [("SCALESET", self.keeper.name.to_string()), ("CAPACITY", capacity.to_string())];
        let job =
            self.keeper.post.job(&stage(&autoscale.job, id.run, Vec::new()), id.ordinal, command, &variables);
        let result = self.run(Job { id, timeout: job.timeout.or(Some(TIMEOUT)), ..job }).await;
        complaint(&result).map_or(Ok(()), Err)?;
        let printed = result.outputs?.remove("value").unwrap_or_default();
        let number = printed.trim().parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| format!("printed `{printed:.40}`, which is not a number"))
    }
}
