//! The real runner process, with these tests in the agent's place.

mod attaching;
mod ending;
mod inside;
mod output;
mod starting;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outstation::model::id::RunId;
use outstation::model::job::{Exit, Job, JobId, JobResult};
use outstation::model::time::Period;
use outstation::runner::protocol::{Settings, ToAgent, ToRunner};
use outstation::runner::{self, Attachment, Folder};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_outstation");
const RUN: RunId = RunId(uuid::Uuid::from_u128(1));
const PATIENCE: Duration = Duration::from_secs(30);
/// Shell that waits for `Node::release`.
const HOLD: &str = "until [ -e released ]; do sleep 0.02; done";

fn settings() -> Settings {
    let env = vec![("PATH".into(), "/usr/bin:/bin".into())];
    Settings { env, output_bytes: 1 << 20, grace: Period(200), umask: 0o022 }
}

fn id(ordinal: u32) -> JobId {
    JobId { run: RUN, ordinal, number: 1 }
}

fn command(ordinal: u32, words: &[&str]) -> Job {
    let command = words.iter().map(ToString::to_string).collect();
    Job {
        id: id(ordinal),
        command,
        dir: None,
        env: Vec::new(),
        timeout: None,
        heartbeat: None,
        guard: None,
        secrets: Vec::new(),
        user: None,
    }
}

fn shell(ordinal: u32, script: &str) -> Job {
    command(ordinal, &["sh", "-c", script])
}

async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
}

/// The state letter, while the process is listed at all.
fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

fn alive(pid: Pid) -> bool {
    state(pid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

/// A data folder, its runner, and an attachment to it.
struct Node {
    agent: Attachment,
    folder: Folder,
    data: PathBuf,
    _scratch: TempDir,
}

impl Node {
    async fn new() -> Self {
        Self::with(Path::new(PROGRAM), "data", settings()).await
    }

    async fn with(program: &Path, name: &str, settings: Settings) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let data = scratch.path().join(name);
        fs::create_dir_all(&data).unwrap();
        let folder = Folder::new(data.clone());
        let agent = runner::attach_with(program, &folder, settings).await.unwrap();
        Self { agent, folder, data, _scratch: scratch }
    }

    async fn attach(&self) -> Attachment {
        runner::attach_with(Path::new(PROGRAM), &self.folder, settings()).await.unwrap()
    }

    /// Leaves the runner with no agent, by displacing this one with one that goes away.
    async fn detach(&self) {
        drop(self.attach().await);
    }

    fn pid(&self) -> Pid {
        runner::process_id(self.agent.runner).expect("the runner is alive")
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    fn spawn(&self, job: Job) {
        self.agent.sender.send(&[ToRunner::Spawn(job)]);
    }

    async fn next(&mut self) -> Option<ToAgent> {
        tokio::time::timeout(PATIENCE, self.agent.receiver.recv()).await.expect("the runner says something")
    }

    async fn result(&mut self) -> JobResult {
        match self.next().await {
            Some(ToAgent::Ended(result)) => result,
            other => panic!("expected a result, got {other:?}"),
        }
    }

    async fn run(&mut self, job: Job) -> JobResult {
        self.spawn(job);
        let result = self.result().await;
        self.agent.sender.send(&[ToRunner::Forget(result.id)]);
        result
    }

    /// The log of a job that must succeed.
    async fn printed(&mut self, job: Job) -> String {
        let result = self.run(job).await;
        assert_eq!(result.exit, Exit::Code(0), "{}", result.tail);
        self.log(result.id.ordinal)
    }

    fn log(&self, ordinal: u32) -> String {
        fs::read_to_string(self.folder.log(id(ordinal))).unwrap_or_default()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.work(RUN).join(name)
    }

    fn release(&self) {
        fs::create_dir_all(self.folder.work(RUN)).unwrap();
        fs::write(self.file("released"), "").unwrap();
    }

    /// Waits for jobs to write this many pids to a file in their working folder.
    async fn pids(&self, name: &str, count: usize) -> Vec<Pid> {
        let read = || fs::read_to_string(self.file(name)).unwrap_or_default();
        until("the processes have started", || read().matches('\n').count() >= count).await;
        read().lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(pid) = runner::process_id(self.agent.runner) {
            let _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
        }
    }
}
