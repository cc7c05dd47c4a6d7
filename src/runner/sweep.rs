//! Ending what the jobs of a dead runner left behind.

use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, getpid};

use super::mark::{process_id, serial_of};
use super::process::{Process, Status, parse_pid, with_descendants};
use super::system::since_boot;
use crate::model::id::RunnerId;
use crate::model::time::Period;

/// How long a killed process gets to die. One that is stuck in a driver or on a lost mount may never.
const KILL_WAIT: Duration = Duration::from_secs(30);

/// Ends every process of that runner's jobs (TERM, `grace`, KILL), and returns once all are dead. Does nothing if
/// the runner is alive, as it is when the data folder is a copy. After an error some may live: call it again.
pub fn sweep(dead: RunnerId, grace: Period) -> io::Result<()> {
    if process_id(dead).is_some() {
        return Ok(());
    }
    let kill_at = since_boot().saturating_add(grace.into());
    let give_up_at = kill_at.saturating_add(KILL_WAIT);
    let mut left = Vec::new();
    loop {
        // Those found before are kept, since one with no mark is known only by a parent that may have died.
        left = living(dead, left)?;
        let Some(first) = left.first() else { return Ok(()) };
        let now = since_boot();
        if now >= give_up_at {
            let complaint = format!("process {}, left by a job, cannot be killed; end it by hand", first.pid);
            return Err(io::Error::new(io::ErrorKind::TimedOut, complaint));
        }
        let in_grace = now < kill_at;
        for process in &left {
            // One that belongs to another user cannot be signalled, but may still exit in time.
            let _ = if in_grace { process.terminate() } else { process.kill() };
        }
        for process in &left {
            process.dead_by(if in_grace { kill_at } else { give_up_at })?;
        }
    }
}

fn living(runner: RunnerId, mut roots: Vec<Process>) -> io::Result<Vec<Process>> {
    let own = getpid();
    for entry in fs::read_dir("/proc")? {
        let pid = entry?.file_name().to_str().and_then(parse_pid).filter(|pid| *pid != own);
        // Named before its mark is read: if the pid changes hands in between, the name matches no process.
        let process = pid.and_then(Status::of).map(|status| status.process);
        roots.extend(process.filter(|process| serial_of(process.pid, runner).is_some()));
    }
    let mut living = Vec::new();
    for process in with_descendants(roots) {
        if process.pid != own && !process.dead_by(Duration::ZERO)? {
            living.push(process);
        }
    }
    Ok(living)
}

/// Kills a process and its descendants as a power cut would: all are stopped first, so that none gets to react.
/// Returns how many there were.
pub fn kill_tree(root: Pid) -> io::Result<usize> {
    let tree = with_descendants(Status::of(root).map(|status| status.process));
    tree.iter().try_for_each(|process| process.freeze())?;
    tree.iter().rev().try_for_each(|process| process.kill())?;
    Ok(tree.len())
}
