//! Runs node.toml's `notify` command for each approval, failed run and alarm.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::admin::Handle;
use crate::admin::events::{Event, Seen, Watcher};
use crate::admin::views::RunState;
use crate::home::Home;
use crate::model::name::Name;
use crate::model::text::one_line;

/// What has been told, so that a restart neither repeats nor misses anything.
const FILE: &str = "notified.json";
const COMMAND_TIME: Duration = Duration::from_secs(60);
/// Before each try. They come to an hour.
const PAUSES_SECONDS: [u64; 8] = [0, 1, 10, 60, 300, 600, 1200, 1800];

pub struct Notifier {
    pub command: String,
    pub node: Name,
    pub home: Home,
}

/// Its word and a sentence, if it is one to tell of.
fn headline(event: &Event) -> Option<(&'static str, String)> {
    match event {
        Event::Approval { approval: it } => {
            Some(("approval", format!("{} on {} asks: {}", it.workflow, it.target, it.message)))
        }
        Event::Run { run } if run.state == RunState::Failed => {
            Some(("failure", format!("run {:.8} of {} has failed", run.id, run.workflow)))
        }
        Event::Alarm { alarm } => Some(("alarm", alarm.message.clone())),
        _ => None,
    }
}

impl Notifier {
    async fn run(&self, event: &Event, (word, message): &(&str, String)) -> anyhow::Result<()> {
        // A file, since a command need not read it, and in memory, since the disk may be what the alarm is about.
        let mut input =
            std::fs::File::from(rustix::fs::memfd_create("event", rustix::fs::MemfdFlags::CLOEXEC)?);
        input.write_all((serde_json::to_string(event)? + "\n").as_bytes())?;
        input.rewind()?;
        let mut child = Command::new("/bin/sh")
            .args(["-c", &self.command])
            .envs([("OUTSTATION_EVENT", *word), ("OUTSTATION_MESSAGE", &one_line(message))])
            .env("OUTSTATION_NODE", self.node.as_str())
            .env_remove("NOTIFY_SOCKET")
            .stdin(input)
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let outcome = timeout(COMMAND_TIME, child.wait()).await;
        // It has an id only until it is reaped, so the group is still its own.
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(group, Signal::KILL)?;
            child.wait().await?;
        }
        let status = outcome.context("it did not end in time")??;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }

    async fn tell(&self, event: &Event, headline: (&str, String)) {
        for pause in PAUSES_SECONDS {
            sleep(Duration::from_secs(pause)).await;
            match self.run(event, &headline).await {
                Ok(()) => return,
                Err(error) => tracing::warn!("the `notify` command failed: {error:#}"),
            }
        }
        tracing::error!("the `notify` command is not tried again for this: {}", one_line(&headline.1));
    }

    async fn save(&self, seen: &Seen) -> anyhow::Result<()> {
        let (home, bytes) = (self.home.clone(), serde_json::to_vec(seen)?);
        tokio::task::spawn_blocking(move || home.write(FILE, &bytes)).await?
    }

    pub async fn work(self, agent: Handle) -> anyhow::Result<()> {
        let saved =
            std::fs::read(self.home.path().join(FILE)).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let mut is_new = saved.is_none();
        let mut watcher = Watcher::new(agent, saved.unwrap_or_default());
        if is_new {
            // Runs that failed before there was such a command are no news.
            watcher.look().await?;
            watcher.seen = watcher.seen.clone().without_open_matters();
        }
        loop {
            for event in watcher.look().await? {
                is_new |= matches!(event, Event::AlarmEnded { .. });
                if let Some(headline) = headline(&event) {
                    self.tell(&event, headline).await;
                    is_new = true;
                }
            }
            if std::mem::take(&mut is_new)
                && let Err(error) = self.save(&watcher.seen).await
            {
                tracing::warn!("{error:#}; a restart would notify again");
            }
            watcher.rest().await;
        }
    }
}
