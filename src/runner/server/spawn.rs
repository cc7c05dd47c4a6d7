//! `posix_spawn`, called directly. `std::process::Command` would copy the whole environment for each job, leave
//! ignored signals ignored, and fall back to `fork` when PATH is set.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

const FLAGS: c_int = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;

/// Starts a program in a process group of its own, with default signal handling, and both streams on `output`.
pub fn spawn(
    program: &CStr,
    arguments: &[&CStr],
    environment: &[&CStr],
    dir: &CStr,
    output: BorrowedFd<'_>,
) -> io::Result<Pid> {
    let (arguments, environment) = (pointers(arguments), pointers(environment));
    let (mut attributes, mut actions) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (attributes, actions) = (attributes.as_mut_ptr(), actions.as_mut_ptr());
    let no_signals = MaybeUninit::<libc::sigset_t>::zeroed();
    let mut all_signals = MaybeUninit::<libc::sigset_t>::uninit();
    let mut pid = 0;
    // SAFETY: a signal set is a plain bit mask. The attributes and actions are initialised before use, do not move,
    // and are destroyed once. The strings and both null-terminated lists outlive the call.
    unsafe {
        // `sigfillset` omits the two signals that glibc reserves, and they would reach the job ignored.
        all_signals.as_mut_ptr().write_bytes(0xff, 1);
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setflags(attributes, FLAGS as _);
        libc::posix_spawnattr_setsigdefault(attributes, all_signals.as_ptr());
        libc::posix_spawnattr_setsigmask(attributes, no_signals.as_ptr());
        libc::posix_spawn_file_actions_init(actions);
        let spawned = (|| {
            check(libc::posix_spawn_file_actions_adddup2(actions, output.as_raw_fd(), libc::STDOUT_FILENO))?;
            check(libc::posix_spawn_file_actions_adddup2(actions, output.as_raw_fd(), libc::STDERR_FILENO))?;
            check(libc::posix_spawn_file_actions_addchdir_np(actions, dir.as_ptr()))?;
            let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
            check(libc::posix_spawn(
                &raw mut pid,
                program.as_ptr(),
                actions,
                attributes,
                arguments,
                environment,
            ))
        })();
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        spawned?;
    }
    Pid::from_raw(pid).ok_or_else(|| io::Error::other("the process has no id"))
}

fn pointers(strings: &[&CStr]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}
