//! One agent for each data folder. The kernel keeps the lock and names its holder, so it is never stale.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{
    Flock, FlockType, Pid, PidfdFlags, Signal, fcntl_getlk, pidfd_open, pidfd_send_signal,
};

const FILE: &str = "agent.lock";

/// Held until it is dropped. The process must not open the file a second time.
pub struct Lock {
    _file: File,
}

/// Another process holds the lock.
pub struct Locked {
    file: File,
    /// Absent if it is in another pid namespace.
    pub holder: Option<Pid>,
}

fn holder(file: &File) -> io::Result<Option<Pid>> {
    Ok(fcntl_getlk(file, &Flock::from(FlockType::WriteLock))?.and_then(|lock| lock.pid))
}

impl Lock {
    pub fn take(path: &Path) -> io::Result<Result<Self, Locked>> {
        let file = File::options().create(true).append(true).open(path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Ok(Self { _file: file })),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(Err(Locked { holder: holder(&file)?, file })),
            Err(error) => Err(error.into()),
        }
    }
}

impl Locked {
    /// Kills the holder, if it still is the holder, and waits until it is gone.
    pub fn kill_holder(self) -> io::Result<()> {
        let pid = self.holder.ok_or_else(|| io::Error::other("it runs in another pid namespace"))?;
        let process = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(Errno::SRCH) => return Ok(()),
            opened => opened?,
        };
        if holder(&self.file)? == Some(pid) {
            pidfd_send_signal(&process, Signal::KILL)?;
            let mut gone = [rustix::event::PollFd::new(&process, rustix::event::PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut gone, None))?;
        }
        Ok(())
    }
}

impl super::Home {
    pub fn lock(&self) -> io::Result<Result<Lock, Locked>> {
        Lock::take(&self.0.join(FILE))
    }

    /// It takes no lock, so it cannot get in the way of an agent that is starting. Not for the lock's holder.
    pub fn is_locked(&self) -> bool {
        File::open(self.0.join(FILE)).and_then(|file| holder(&file)).is_ok_and(|pid| pid.is_some())
    }
}
