//! Signals and deadlines, as descriptors for the event loop.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

/// The last three are caught only so that they do not kill the runner.
const CAUGHT: [i32; 6] =
    [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXFSZ, libc::SIGPIPE];
const RECORD_BYTES: usize = size_of::<libc::signalfd_siginfo>();

pub struct Signals(pub OwnedFd);

impl Signals {
    /// The process must have one thread.
    pub fn catch() -> io::Result<Self> {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set, no handler is installed, and the new descriptor has no other owner.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in CAUGHT {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
            // If it was inherited as ignored, the kernel would discard every exit status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Takes all pending signals, and says whether one asks the runner to exit.
    pub fn take(&self) -> bool {
        let mut records = [0; RECORD_BYTES * CAUGHT.len()];
        let length = rustix::io::read(&self.0, &mut records).unwrap_or(0);
        let numbers = records[..length].chunks(RECORD_BYTES).filter_map(|record| record.first_chunk());
        numbers
            .map(|number| i32::from_ne_bytes(*number))
            .any(|signal| matches!(signal, libc::SIGTERM | libc::SIGINT))
    }
}

/// Readable from its deadline on the boot clock until it is given another.
pub struct Timer {
    pub descriptor: OwnedFd,
    deadline: Option<Duration>,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            descriptor: timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?,
            deadline: None,
        })
    }

    pub fn set(&mut self, deadline: Option<Duration>) -> io::Result<()> {
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            let never = Timespec::default();
            let it_value = deadline.and_then(|deadline| deadline.try_into().ok()).unwrap_or(never);
            timerfd_settime(
                &self.descriptor,
                TimerfdTimerFlags::ABSTIME,
                &Itimerspec { it_interval: never, it_value },
            )?;
        }
        Ok(())
    }
}
