//! How a runner and its jobs' processes are recognised.
//!
//! A job is marked twice, and its children inherit both: by a variable, and by the soft limit on file locks, which
//! Linux does not enforce. The limit survives `env -i` and a rewritten process title; the variable survives a reset
//! of the limits.

use std::{fmt, fs};

use anyhow::Context;
use rustix::process::{Pid, Resource, Rlimit, getpid, setrlimit};
use uuid::Uuid;

use super::process::{Process, Status};
use crate::model::id::RunnerId;

pub const VARIABLE: &str = "OUTSTATION_JOB";

/// Unique among one runner's live jobs.
pub type Serial = u16;

/// An id for this process: its pid and start time, so that anyone can tell whether it lives, and 64 random bits.
pub fn new_runner_id() -> anyhow::Result<RunnerId> {
    let own = Status::of(getpid()).context("cannot read this process's status; mount /proc")?.process;
    let process = u64::from(own.pid.as_raw_pid().cast_unsigned()) << 32 | u64::from(own.started);
    Ok(RunnerId(Uuid::from_u64_pair(process, getrandom::u64()?)))
}

/// The pid of that runner, if it is alive on this machine.
pub fn process_id(runner: RunnerId) -> Option<Pid> {
    let (process, _) = runner.0.as_u64_pair();
    let pid = Pid::from_raw(i32::try_from(process >> 32).ok()?)?;
    Process { pid, started: process as u32 }.status().filter(|status| !status.exiting).map(|_| pid)
}

#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub runner: RunnerId,
    pub serial: Serial,
}

impl Mark {
    pub fn parse(text: &str) -> Option<Self> {
        let (runner, serial) = text.split_once('.')?;
        Some(Self { runner: RunnerId(runner.parse().ok()?), serial: serial.parse().ok()? })
    }

    /// Marks the processes that this one starts from now on. Under a finite hard limit, only the variable does.
    pub fn pass_on(self) {
        let _ = setrlimit(Resource::Locks, Rlimit { current: Some(self.limit()), maximum: None });
    }

    /// Far above any real limit and positive as a signed number, with 46 of the runner's random bits.
    fn limit(self) -> u64 {
        let (_, random) = self.runner.0.as_u64_pair();
        1 << 62 | (random >> 18) << Serial::BITS | u64::from(self.serial)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.runner.0, self.serial)
    }
}

/// Which of the runner's jobs the process is marked with.
pub fn serial_of(pid: Pid, runner: RunnerId) -> Option<Serial> {
    serial_in_limits(pid, runner).or_else(|| serial_in_environment(pid, runner))
}

fn serial_in_limits(pid: Pid, runner: RunnerId) -> Option<Serial> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let limit: u64 = limits.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok()?;
    let serial = limit as Serial;
    (Mark { runner, serial }.limit() == limit).then_some(serial)
}

fn serial_in_environment(pid: Pid, runner: RunnerId) -> Option<Serial> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mark = environment.split(|byte| *byte == 0).find_map(|entry| {
        Mark::parse(str::from_utf8(entry).ok()?.strip_prefix(VARIABLE)?.strip_prefix('=')?)
    })?;
    (mark.runner == runner).then_some(mark.serial)
}
