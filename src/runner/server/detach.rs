//! Cutting the runner loose from whatever started it.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;

use rustix::process::{getpid, set_child_subreaper, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

/// Takes a session of its own, closes inherited descriptors, and adopts its jobs' orphans from now on.
pub fn stand_alone() -> io::Result<()> {
    // This fails only for a group leader, as when a person starts the runner from a shell.
    let _ = setsid();
    std::env::set_current_dir("/")?;
    rustix::thread::set_name(c"outstation")?;
    set_child_subreaper(Some(getpid()))?;

    let open = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: all that this program opens is close-on-exec, so one that is not was inherited, and has no owner.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
    Ok(())
}

/// Lets go of the standard streams, which tells the agent that the runner listens. Jobs inherit this input.
pub fn release_streams(errors: &File) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok(dup2_stderr(errors)?)
}
