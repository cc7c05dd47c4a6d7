//! The runner's children, and whose they are.
//!
//! The runner is a subreaper, so every live process of a job descends from one of its children: the job's main
//! process, or an orphan. Only the runner can reap those, so their pids cannot change hands unseen.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::time::Duration;

use anyhow::Context;
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::job::Live;
use crate::model::id::RunnerId;
use crate::runner::mark::{Serial, serial_of};
use crate::runner::process::{Status, parse_pid};
use crate::runner::system::since_boot;

#[derive(Clone, Copy)]
enum Owner {
    Job(Serial),
    /// It shed both marks and its process group. Any job that started before it was seen may own it.
    Unknown {
        seen: Duration,
    },
}

pub struct Family {
    runner: RunnerId,
    listing: File,
    children: HashMap<Pid, Owner>,
    /// Known from reaping, which spares a chain of jobs from reading the listing.
    childless: bool,
}

impl Family {
    pub fn new(runner: RunnerId) -> anyhow::Result<Self> {
        let listing = File::open("/proc/thread-self/children")
            .context("cannot list child processes; the kernel needs CONFIG_PROC_CHILDREN")?;
        Ok(Self { runner, listing, children: HashMap::new(), childless: true })
    }

    pub fn add(&mut self, main: Pid, serial: Serial) {
        self.children.insert(main, Owner::Job(serial));
        self.childless = false;
    }

    /// One child that has exited, if there is one.
    pub fn reap(&mut self) -> Option<(Pid, WaitStatus)> {
        let reaped = wait(WaitOptions::NOHANG);
        self.childless = matches!(reaped, Err(Errno::CHILD));
        let (pid, status) = reaped.ok()??;
        self.children.remove(&pid);
        Some((pid, status))
    }

    /// Finds an owner for each new orphan.
    pub fn adopt(&mut self, jobs: &BTreeMap<Serial, Live>) -> io::Result<()> {
        if self.childless {
            return Ok(());
        }
        let mut listed = String::with_capacity(1024);
        self.listing.rewind()?;
        // Through `take`, since a plain file would first be asked for its size.
        (&self.listing).take(u64::MAX).read_to_string(&mut listed)?;
        for pid in listed.split_whitespace().filter_map(parse_pid) {
            self.children.entry(pid).or_insert_with(|| {
                let marked = serial_of(pid, self.runner).filter(|serial| jobs.contains_key(serial));
                let serial = marked.or_else(|| {
                    let group = Status::of(pid)?.group?;
                    jobs.iter().find(|(_, job)| job.main.pid == group).map(|(serial, _)| *serial)
                });
                serial.map_or(Owner::Unknown { seen: since_boot() }, Owner::Job)
            });
        }
        Ok(())
    }

    /// The children to end with this job. They include those of unknown origin that no running job can own, given
    /// when the oldest of those started.
    pub fn roots(&self, serial: Serial, oldest_running: Option<Duration>) -> Vec<Pid> {
        let owned = self.children.iter().filter(|(_, owner)| match **owner {
            Owner::Job(owner) => owner == serial,
            Owner::Unknown { seen } => oldest_running.is_none_or(|started| seen < started),
        });
        owned.map(|(pid, _)| *pid).collect()
    }
}
