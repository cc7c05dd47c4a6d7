//! Other processes, seen through /proc and named so that a reused pid is never mistaken for them.

use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::system::since_boot;

/// `PF_EXITING`. The kernel sets it before it closes the process's descriptors.
const EXITING_FLAG: u64 = 0x4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: Pid,
    /// Clock ticks from boot to its start, wrapped.
    pub started: u32,
}

/// One reading of /proc/PID/stat.
pub struct Status {
    pub process: Process,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// It runs no more code of its own, though it may not have been reaped.
    pub exiting: bool,
    /// By a signal or a debugger.
    pub stopped: bool,
}

impl Status {
    pub fn of(pid: Pid) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The second field is a name in brackets, which may hold any byte.
        let after_name = bytes.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3).copied();
        let count = |number| field(number)?.parse::<u64>().ok();
        Some(Self {
            process: Process { pid, started: count(22)? as u32 },
            parent: parse_pid(field(4)?),
            group: parse_pid(field(5)?),
            exiting: count(9)? & EXITING_FLAG != 0 && count(20)? <= 1,
            stopped: matches!(field(3)?, "T" | "t"),
        })
    }
}

pub fn is_stopped(pid: Pid) -> bool {
    Status::of(pid).is_some_and(|status| status.stopped)
}

pub fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|raw| *raw > 0)?)
}

impl Process {
    /// None once it has been reaped.
    pub fn status(self) -> Option<Status> {
        Status::of(self.pid).filter(|status| status.process == self)
    }

    /// Asks it to exit, waking it if it is stopped.
    pub fn terminate(self) -> io::Result<()> {
        self.signal(&[Signal::TERM, Signal::CONT])
    }

    pub fn freeze(self) -> io::Result<()> {
        self.signal(&[Signal::STOP])
    }

    pub fn kill(self) -> io::Result<()> {
        self.signal(&[Signal::KILL])
    }

    /// Waits for its death until `deadline` on the boot clock, and says whether it is dead.
    pub fn dead_by(self, deadline: Duration) -> io::Result<bool> {
        let Some(handle) = self.open()? else { return Ok(true) };
        let ready = rustix::io::retry_on_intr(|| {
            let left = deadline.saturating_sub(since_boot()).try_into().ok();
            poll(&mut [PollFd::new(&handle, PollFlags::IN)], left.as_ref())
        })?;
        Ok(ready > 0)
    }

    fn signal(self, signals: &[Signal]) -> io::Result<()> {
        let Some(handle) = self.open()? else { return Ok(()) };
        match signals.iter().try_for_each(|signal| pidfd_send_signal(&handle, *signal)) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Checked after opening, so the handle is to this process and no other.
    fn open(self) -> io::Result<Option<OwnedFd>> {
        match pidfd_open(self.pid, PidfdFlags::empty()) {
            Ok(handle) => Ok(self.status().map(|_| handle)),
            // The last two mean that the pid is now a thread's.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn children(self) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let mut children = Vec::new();
        for list in threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()) {
            let listed = list.split_whitespace().filter_map(parse_pid).filter_map(Status::of);
            children.extend(listed.filter(|child| child.parent == Some(self.pid)).map(|child| child.process));
        }
        // If the pid changed hands meanwhile, these are a stranger's children.
        if self.status().is_some() { children } else { Vec::new() }
    }
}

/// The roots and their descendants, parents first: a shell that is signalled after its child may start the next.
pub fn with_descendants(roots: impl IntoIterator<Item = Process>) -> Vec<Process> {
    let mut seen = std::collections::HashSet::new();
    let mut tree: Vec<_> = roots.into_iter().filter(|root| seen.insert(*root)).collect();
    let mut next = 0;
    while let Some(parent) = tree.get(next) {
        tree.extend(parent.children().into_iter().filter(|child| seen.insert(*child)));
        next += 1;
    }
    tree
}
