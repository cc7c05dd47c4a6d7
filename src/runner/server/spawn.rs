//! Starts a process without waiting for it.
//!
//! `posix_spawn` and `vfork` put their caller to sleep until the child has been scheduled and has called `exec`, which
//! is a sixth of a short step, and on a busy machine far more. `fork` copies the page tables. So the child shares the
//! runner's memory and runs beside it, on a stack of its own, and makes only raw system calls: libc would write the
//! runner's `errno`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::{NonNull, null};
use std::rc::Rc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Pid;
use syscalls::{Errno, Sysno, syscall};

const STACK_BYTES: usize = 16 * 1024;
/// A program that was just written stays busy until each process that was forked meanwhile has called `exec`.
const BUSY_PAUSES_MILLIS: [i32; 5] = [1, 4, 15, 60, 170];
/// The kernel's signal set.
const NO_SIGNALS: u64 = 0;

pub struct Program {
    pub path: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<Rc<CString>>,
    pub dir: CString,
}

/// All that the child reads or writes.
struct Orders {
    program: Program,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    output: RawFd,
    stack: Box<[MaybeUninit<u128>]>,
    /// The error number, if the program could not be started.
    failure: AtomicI32,
    /// The kernel clears it as the child leaves the runner's memory.
    in_use: AtomicI32,
}

pub struct Spawned {
    pub pid: Pid,
    orders: NonNull<Orders>,
}

/// Gives every signal its default action, which jobs inherit. The caller blocks those that it must survive.
pub fn reset_signal_actions() {
    // Not through libc, which refuses the two signals that it reserves, though its `posix_spawn` leaves them ignored.
    for signal in 1..=u64::BITS {
        let default_action = [0u64; 4];
        // SAFETY: zeros are the default action in the layout of every architecture.
        let _ =
            unsafe { syscall!(Sysno::rt_sigaction, signal, default_action.as_ptr(), 0, size_of::<u64>()) };
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.map(|string| string.as_ptr()).chain([null()]).collect()
}

/// The program gets a process group of its own, no blocked signals, and both streams on `output`. This process must
/// have no signal handlers.
pub fn spawn(program: Program, output: BorrowedFd<'_>) -> io::Result<Spawned> {
    let orders = Box::into_raw(Box::new(Orders {
        arguments: pointers(program.arguments.iter()),
        environment: pointers(program.environment.iter().map(Rc::as_ref)),
        program,
        output: output.as_raw_fd(),
        stack: Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()),
        failure: AtomicI32::new(0),
        in_use: AtomicI32::new(1),
    }));
    let flags = libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
    // SAFETY: the orders neither move nor change, and are freed only once no child uses them. The child has its own
    // copy of the descriptors from this call on.
    unsafe {
        let (stack, in_use) = ((*orders).stack.as_mut_ptr_range().end, (*orders).in_use.as_ptr());
        let pid =
            libc::clone(begin, stack.cast(), flags, orders.cast(), null::<c_int>(), null::<c_void>(), in_use);
        if pid < 0 {
            let error = io::Error::last_os_error();
            drop(Box::from_raw(orders));
            return Err(error);
        }
        Ok(Spawned { pid: Pid::from_raw_unchecked(pid), orders: NonNull::new_unchecked(orders) })
    }
}

/// The child. It must not allocate, panic or touch anything that is local to a thread.
extern "C" fn begin(orders: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed its orders.
    let orders = unsafe { &*orders.cast::<Orders>() };
    if let Err(error) = orders.carry_out() {
        orders.failure.store(error.into_raw(), SeqCst);
    }
    127
}

impl Orders {
    fn carry_out(&self) -> Result<usize, Errno> {
        let Self { program, arguments, environment, output, .. } = self;
        // SAFETY: every pointer is to a string, a null-terminated list or a value that outlives the call.
        unsafe {
            syscall!(Sysno::setpgid, 0, 0)?;
            syscall!(Sysno::dup3, *output, libc::STDOUT_FILENO, 0)?;
            syscall!(Sysno::dup3, *output, libc::STDERR_FILENO, 0)?;
            syscall!(Sysno::chdir, program.dir.as_ptr())?;
            syscall!(
                Sysno::rt_sigprocmask,
                libc::SIG_SETMASK,
                std::ptr::from_ref(&NO_SIGNALS),
                0,
                size_of::<u64>()
            )?;
            let exec =
                || syscall!(Sysno::execve, program.path.as_ptr(), arguments.as_ptr(), environment.as_ptr());
            for pause in BUSY_PAUSES_MILLIS {
                match exec() {
                    Err(Errno::ETXTBSY) => {
                        let pause: [libc::c_long; 2] = [0, (pause * 1_000_000).into()];
                        syscall!(Sysno::nanosleep, pause.as_ptr(), 0)?
                    }
                    outcome => return outcome,
                };
            }
            exec()
        }
    }
}

impl Spawned {
    fn orders(&self) -> &Orders {
        // SAFETY: they are freed only in `drop`.
        unsafe { self.orders.as_ref() }
    }

    /// Why the program did not start. Ask once the process has exited.
    pub fn failure(&self) -> Option<(io::Error, &Program)> {
        let Orders { failure, program, .. } = self.orders();
        Some(failure.load(SeqCst))
            .filter(|code| *code != 0)
            .map(|code| (io::Error::from_raw_os_error(code), program))
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        if self.orders().in_use.load(SeqCst) == 0 {
            // SAFETY: they came from a box, and the child has let go of them.
            drop(unsafe { Box::from_raw(self.orders.as_ptr()) });
        }
    }
}
