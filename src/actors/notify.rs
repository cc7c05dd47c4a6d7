//! Runs node.toml's `notify` command for each approval, failed run and alarm.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::admin::Handle;
use crate::admin::events::{Event, Seen, Watcher};
use crate::admin::views::RunState;
use crate::home::Home;
use crate::model::name::Name;
use crate::model::text::one_line;

const FILE: &str = "notified.json";
const COMMAND_TIME: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1800);
/// They take a week, since a site may be offline for days.
const TRIES: u32 = 350;
/// While so many wait, the node is not looked at for more.
const NOTICES_WAITING: usize = 1_000;
/// The least time between two writes of the file.
const SAVE_PACE: Duration = Duration::from_secs(1);

pub struct Notifier {
    pub command: String,
    pub node: Name,
    pub home: Home,
}

#[derive(Clone, Serialize, Deserialize)]
struct Notice {
    word: String,
    message: String,
    /// As JSON.
    event: String,
    failed_tries: u32,
    #[serde(skip, default = "Instant::now")]
    due: Instant,
}

impl Notice {
    /// If it is one to tell of.
    fn of(event: &Event) -> Option<Self> {
        let (word, message) = match event {
            Event::Approval { approval: it } => {
                ("approval", format!("{} on {} asks: {}", it.workflow, it.target, it.message))
            }
            Event::Run { run } if run.state == RunState::Failed => {
                ("failure", format!("run {:.8} of {} has failed", run.id, run.workflow))
            }
            Event::Alarm { alarm } => ("alarm", alarm.message.clone()),
            _ => return None,
        };
        let (message, event) = (one_line(&message), serde_json::to_string(event).ok()?);
        Some(Self { word: word.to_owned(), message, event, failed_tries: 0, due: Instant::now() })
    }
}

/// After a try that has failed, like so many before it.
fn pause_after(failed_tries: u32) -> Option<Duration> {
    (failed_tries < TRIES)
        .then(|| FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failed_tries)).min(LONGEST_PAUSE))
}

/// What a restart needs so that it neither repeats nor misses anything.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    seen: Seen,
    waiting: Vec<Notice>,
}

type Books = watch::Sender<Ledger>;

/// It goes on while commands run or fail, so that what comes and goes meanwhile is told too.
async fn gather(agent: Handle, ledger: &Books) {
    let mut watcher = Watcher::new(agent, ledger.borrow().seen.clone());
    loop {
        if let Ok(events) = watcher.look().await {
            let is_first = watcher.seen.has_runs() != ledger.borrow().seen.has_runs();
            let notices: Vec<_> = events.iter().filter_map(Notice::of).collect();
            let alarm_ended = events.iter().any(|event| matches!(event, Event::AlarmEnded { .. }));
            if is_first || alarm_ended || !notices.is_empty() {
                ledger.send_modify(|ledger| {
                    ledger.seen = watcher.seen.clone();
                    ledger.waiting.extend(notices);
                });
            }
        }
        drop(ledger.subscribe().wait_for(|ledger| ledger.waiting.len() < NOTICES_WAITING).await);
        watcher.rest().await;
    }
}

impl Notifier {
    async fn run(&self, notice: &Notice) -> anyhow::Result<()> {
        // A file, since a command need not read it, and in memory, since the disk may be what the alarm is about.
        let mut input =
            std::fs::File::from(rustix::fs::memfd_create("event", rustix::fs::MemfdFlags::CLOEXEC)?);
        writeln!(input, "{}", notice.event)?;
        input.rewind()?;
        let mut child = Command::new("/bin/sh")
            .args(["-c", &self.command])
            .envs([("OUTSTATION_EVENT", &notice.word), ("OUTSTATION_MESSAGE", &notice.message)])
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

    /// One that has failed holds up no other.
    async fn tell(&self, ledger: &Books) {
        let mut changes = ledger.subscribe();
        loop {
            let first = |it: &Ledger| {
                it.waiting.iter().enumerate().min_by_key(|(_, it)| it.due).map(|(at, it)| (at, it.clone()))
            };
            let next = first(&changes.borrow_and_update());
            let Some((at, notice)) = next else {
                let _ = changes.changed().await;
                continue;
            };
            if notice.due > Instant::now() && timeout_at(notice.due, changes.changed()).await.is_ok() {
                continue;
            }
            let pause = self.run(&notice).await.err().and_then(|error| {
                tracing::warn!("the `notify` command failed: {error:#}");
                pause_after(notice.failed_tries).or_else(|| {
                    tracing::error!("the `notify` command is not tried again for this: {}", notice.message);
                    None
                })
            });
            // Only this takes any out, so it is still in its place.
            ledger.send_modify(|ledger| match pause {
                Some(pause) => {
                    ledger.waiting[at].failed_tries += 1;
                    ledger.waiting[at].due = Instant::now() + pause;
                }
                None => drop(ledger.waiting.remove(at)),
            });
        }
    }

    async fn save(&self, bytes: serde_json::Result<Vec<u8>>) -> anyhow::Result<()> {
        let home = self.home.clone();
        tokio::task::spawn_blocking(move || home.write(FILE, &bytes?)).await?
    }

    async fn keep(&self, mut ledger: watch::Receiver<Ledger>) {
        while ledger.changed().await.is_ok() {
            let bytes = serde_json::to_vec(&*ledger.borrow_and_update());
            if let Err(error) = self.save(bytes).await {
                tracing::warn!("{error:#}; a restart would notify again");
            }
            sleep(SAVE_PACE).await;
        }
    }

    pub async fn work(self, agent: Handle) {
        let saved =
            std::fs::read(self.home.path().join(FILE)).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let (ledger, changes) = watch::channel(saved.unwrap_or_default());
        tokio::join!(gather(agent, &ledger), self.tell(&ledger), self.keep(changes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_tried_for_a_week() {
        assert_eq!((0..).map_while(pause_after).sum::<Duration>().as_secs() / 86_400, 7);
    }
}
