//! All that the runner has in hand: live jobs, and results that no agent has journalled yet.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uuid::Uuid;

use super::family::Family;
use super::home::Home;
use super::job::Live;
use super::launch::Launcher;
use crate::model::id::RunnerId;
use crate::model::job::{Exit, Job, JobId, JobResult};
use crate::model::time::Period;
use crate::runner::Folder;
use crate::runner::mark::{Mark, Serial};
use crate::runner::protocol::Settings;
use crate::runner::system::set_umask;

const READ_BYTES: usize = 64 * 1024;
/// Both ends of its pipe, and its log.
const DESCRIPTORS_PER_JOB: u64 = 3;
/// Kept from jobs, so that the runner can always take connections and look into /proc.
const RESERVED_DESCRIPTORS: u64 = (super::CALLERS_AT_ONCE + super::AGENTS_AT_ONCE + 32) as u64;

pub struct Jobs {
    pub live: BTreeMap<Serial, Live>,
    pub results: BTreeMap<JobId, JobResult>,
    /// Results that the attached agent has not been sent.
    pub unreported: Vec<JobId>,
    folder: Folder,
    settings: Settings,
    launcher: Launcher,
    family: Family,
    last_mark: Mark,
    jobs_at_once: usize,
    /// A job changed phase or a child died, and `settle` has not looked since.
    unsettled: bool,
    buffer: Vec<u8>,
}

fn room_for_jobs() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = descriptors.saturating_sub(RESERVED_DESCRIPTORS) / DESCRIPTORS_PER_JOB;
    room.clamp(1, Serial::MAX.into()) as usize
}

impl Jobs {
    pub fn new(runner: RunnerId, home: &Home) -> anyhow::Result<Self> {
        Ok(Self {
            live: BTreeMap::new(),
            results: BTreeMap::new(),
            unreported: Vec::new(),
            folder: home.folder.clone(),
            settings: Settings { env: Vec::new(), output_bytes: 0, grace: Period(0), umask: 0 },
            launcher: Launcher::new(home.folder.clone(), home.bin()),
            family: Family::new(runner)?,
            last_mark: Mark { runner, serial: 0 },
            jobs_at_once: room_for_jobs(),
            unsettled: false,
            buffer: vec![0; READ_BYTES],
        })
    }

    pub fn configure(&mut self, settings: Settings) {
        self.launcher.share(&settings.env);
        set_umask(settings.umask);
        self.settings = settings;
    }

    pub fn has(&self, id: JobId) -> bool {
        self.results.contains_key(&id) || self.live.values().any(|job| job.id == id)
    }

    pub fn spawn(&mut self, job: &Job) {
        if self.live.len() >= self.jobs_at_once {
            // Only when it must, since jobs inherit the limit, and some programs are slow or broken under a high one.
            let files = getrlimit(Resource::Nofile);
            let doubled =
                files.current.map(|soft| soft.saturating_mul(2).min(files.maximum.unwrap_or(u64::MAX)));
            let _ = setrlimit(Resource::Nofile, Rlimit { current: doubled, ..files });
            self.jobs_at_once = room_for_jobs();
        }
        if self.live.len() >= self.jobs_at_once {
            let reason =
                format!("{} jobs are running; raise the agent's hard limit on open files", self.live.len());
            return self.refuse(job.id, reason);
        }
        let mark = self.next_mark();
        match Live::start(job, mark, &self.launcher, &self.folder, &self.settings) {
            Ok(live) => {
                self.family.add(live.main.pid, mark.serial);
                self.live.insert(mark.serial, live);
            }
            Err(reason) => self.refuse(job.id, reason),
        }
    }

    pub fn refuse(&mut self, id: JobId, reason: String) {
        self.keep(JobResult::bare(id, Exit::NotStarted(reason)));
    }

    /// Begins to end the chosen jobs.
    pub fn end(&mut self, verdict: &Exit, chosen: impl Fn(JobId) -> bool) {
        self.live.values_mut().filter(|job| chosen(job.id)).for_each(|job| job.end(verdict.clone()));
        self.unsettled = true;
    }

    pub fn with_token(&mut self, token: Uuid) -> Option<&mut Live> {
        self.live.values_mut().find(|job| job.token.as_u128() == token.as_u128())
    }

    pub fn read_output(&mut self, serial: Serial) {
        if let Some(job) = self.live.get_mut(&serial) {
            job.read_output(&mut self.buffer);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.live.values().filter_map(Live::deadline).min()
    }

    pub fn expire(&mut self, now: Duration) {
        for job in self.live.values_mut().filter(|job| job.deadline().is_some_and(|deadline| deadline <= now))
        {
            job.expire();
            self.unsettled = true;
        }
    }

    pub fn reap(&mut self) {
        while let Some((pid, status)) = self.family.reap() {
            self.live.values_mut().for_each(|job| job.reaped(pid, status));
            self.unsettled = true;
        }
    }

    /// Signals what is left of each job that is ending, and turns those with nothing left into results.
    pub fn settle(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.unsettled) {
            return Ok(());
        }
        self.family.adopt(&self.live)?;
        let oldest_running = self.live.values().filter(|job| job.is_running()).map(|job| job.started).min();
        let mut over = Vec::new();
        for (serial, job) in self.live.iter_mut().filter(|(_, job)| !job.is_running()) {
            match self.family.roots(*serial, oldest_running).as_slice() {
                [] => over.push(*serial),
                roots => job.signal(roots),
            }
        }
        for serial in over {
            if let Some(job) = self.live.remove(&serial) {
                let result = job.finish(&mut self.buffer);
                self.keep(result);
            }
        }
        Ok(())
    }

    fn keep(&mut self, result: JobResult) {
        self.unreported.push(result.id);
        self.results.insert(result.id, result);
    }

    fn next_mark(&mut self) -> Mark {
        loop {
            self.last_mark.serial = self.last_mark.serial.wrapping_add(1);
            if !self.live.contains_key(&self.last_mark.serial) {
                return self.last_mark;
            }
        }
    }
}
