//! The actor that keeps the agent attached to a runner, and passes on what the runner reports.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, WrapFuture};
use futures_util::FutureExt;

use super::Mode;
use super::evaluator::{Evaluator, FromRunner, LastRunner};
use super::shared::Shared;
use super::site::{Competitor, News};
use super::watchdog::Guard;
use crate::engine::supervision::Attached;
use crate::home::Config;
use crate::model::secret::{Plain, VARIABLE_PREFIX};
use crate::runner::protocol::{Settings, ToAgent};
use crate::runner::{self, Attachment, Folder};

/// Before attaching again, so that a runner which cannot start is not started in a tight loop.
const REATTACH_PAUSE: Duration = Duration::from_millis(100);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
/// What a service's jobs get of its environment, which may hold credentials that are not theirs.
const PASSED_ON: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE"];

pub struct Supervisor {
    folder: Folder,
    settings: Settings,
    evaluator: Addr<Evaluator>,
    competitor: Addr<Competitor>,
    _guard: Guard,
}

fn environment(config: &Config, mode: Mode) -> Vec<(OsString, OsString)> {
    let passed = |name: &str| match mode {
        Mode::Embedded | Mode::WindingUp => !name.starts_with("OUTSTATION_"),
        Mode::Fleet => {
            PASSED_ON.contains(&name)
                || name.starts_with("LC_")
                || config.pass_env.iter().any(|it| it == name)
        }
    };
    std::env::vars_os().filter(|(name, _)| passed(&name.to_string_lossy())).collect()
}

/// A file has no fleet to get its secrets from.
pub fn lent_secrets(mode: Mode) -> BTreeMap<String, Plain> {
    let secret = |(name, value): (OsString, OsString)| {
        let name = name.into_string().ok().filter(|name| name.starts_with(VARIABLE_PREFIX))?;
        Some((name, Plain::new(value.as_encoded_bytes()).ok()?))
    };
    std::env::vars_os().filter(|_| mode != Mode::Fleet).filter_map(secret).collect()
}

impl Supervisor {
    pub fn new(shared: &Shared, config: &Config, mode: Mode) -> Self {
        let settings = Settings {
            env: environment(config, mode),
            output_bytes: config.output_bytes,
            grace: config.grace,
            umask: runner::system::keep_files_private(),
        };
        let (folder, evaluator, competitor) =
            (shared.jobs.clone(), shared.evaluator.clone(), shared.competitor.clone());
        Self { folder, settings, evaluator, competitor, _guard: shared.lifeline.guard("supervisor") }
    }

    fn attach(&mut self, context: &mut Context<Self>) {
        let attachment = follow(
            self.folder.clone(),
            self.settings.clone(),
            self.evaluator.clone(),
            self.competitor.clone(),
        );
        context.spawn(attachment.into_actor(self).map(|outcome, this, context| {
            this.evaluator.do_send(FromRunner::Detached);
            this.competitor.do_send(News::Detached);
            let pause = match outcome {
                Ok(()) => {
                    tracing::warn!("the runner went away");
                    REATTACH_PAUSE
                }
                Err(error) => {
                    tracing::error!("no job can start, because {error:#}");
                    FAILURE_PAUSE
                }
            };
            context.run_later(pause, Self::attach);
        }));
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.attach(context);
    }
}

/// One attachment, from its start until the runner is gone.
async fn follow(
    folder: Folder,
    settings: Settings,
    evaluator: Addr<Evaluator>,
    competitor: Addr<Competitor>,
) -> anyhow::Result<()> {
    let grace = settings.grace;
    let Attachment { runner, running, ended, sender, mut receiver } =
        runner::attach(&folder, settings).await?;
    let mut previous_exited_empty = false;
    if let Some(previous) = evaluator.send(LastRunner).await?.filter(|previous| *previous != runner) {
        // What the last runner left must be dead before any of its jobs is tried again.
        let settle = move || {
            if runner::exited_empty(&folder, previous) {
                Ok(true)
            } else {
                runner::sweep(previous, grace).map(|()| false)
            }
        };
        previous_exited_empty = tokio::task::spawn_blocking(settle).await??;
    }
    let (standing, running) = running.into_iter().partition(|job| job.run.is_standing());
    let (stood, ended) = ended.into_iter().partition(|result| result.id.run.is_standing());
    competitor.do_send(News::Attached(sender.clone(), standing, stood));
    evaluator
        .do_send(FromRunner::Attached(Attached { runner, running, ended, previous_exited_empty }, sender));

    let mut results = Vec::new();
    loop {
        // Results that arrived together share one turn of the evaluator.
        let message = match receiver.recv().now_or_never() {
            Some(message) => message,
            None => {
                if !results.is_empty() {
                    evaluator.do_send(FromRunner::Ended(std::mem::take(&mut results)));
                }
                receiver.recv().await
            }
        };
        match message {
            Some(ToAgent::Ended(result)) if result.id.run.is_standing() => {
                competitor.do_send(News::Ended(result))
            }
            Some(ToAgent::Ended(result)) => results.push(result),
            Some(ToAgent::Context { ticket, job }) => evaluator.do_send(FromRunner::Context { ticket, job }),
            Some(ToAgent::Attached { .. }) => {}
            None => {
                evaluator.do_send(FromRunner::Ended(results));
                return Ok(());
            }
        }
    }
}
