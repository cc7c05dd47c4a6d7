//! Counts, and can delay, each fsync and fdatasync of some processes.
//!
//! The kernel hands those calls here through seccomp. LD_PRELOAD would miss raw system calls, and a tracer would also
//! slow every spawn.

use std::io::Error;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, poll};

#[derive(Default)]
struct State {
    count: u64,
    delay: Duration,
}

pub struct Syncs(Arc<Mutex<State>>);

impl Syncs {
    /// Watches the processes that `start` starts, and all their descendants.
    pub fn watch<T: Send>(start: impl FnOnce() -> T + Send) -> (T, Self) {
        let state = Arc::new(Mutex::new(State::default()));
        let (hand_over, handed) = std::sync::mpsc::channel();
        let served = Arc::clone(&state);
        thread::spawn(move || serve(&Arc::new(handed.recv().unwrap()), &served));
        // A filter cannot be taken off, so it goes on a thread of its own.
        let filtered = || {
            hand_over.send(filter_this_thread()).unwrap();
            start()
        };
        (thread::scope(|scope| scope.spawn(filtered).join().unwrap()), Self(state))
    }

    pub fn count(&self) -> u64 {
        self.0.lock().unwrap().count
    }

    pub fn delay_each(&self, delay: Duration) {
        self.0.lock().unwrap().delay = delay;
    }
}

fn filter_this_thread() -> OwnedFd {
    let instruction = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let on = |call: libc::c_long, action: u32| {
        [instruction(BPF_JMP | BPF_JEQ, call as u32, 1), instruction(BPF_RET, action, 0)]
    };
    let mut filter = [
        &[instruction(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0)][..],
        &on(libc::SYS_fsync, libc::SECCOMP_RET_USER_NOTIF),
        &on(libc::SYS_fdatasync, libc::SECCOMP_RET_USER_NOTIF),
        // A sync could go through a ring unseen.
        &on(libc::SYS_io_uring_setup, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        &[instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0)],
    ]
    .concat();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Without the second, a signal would restart a call that is waiting, and it would count twice.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: `program` and its instructions outlive the call.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    assert!(listener >= 0, "counting syncs needs Linux 5.19 with seccomp: {}", Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(listener as i32) }
}

/// Until the last watched process is gone.
fn serve(listener: &Arc<OwnedFd>, state: &Mutex<State>) {
    loop {
        let mut polled = [PollFd::new(listener, PollFlags::IN)];
        if poll(&mut polled, None).is_ok() && polled[0].revents().contains(PollFlags::HUP) {
            return;
        }
        // SAFETY: it is all integers, and the kernel wants them zero.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills a `seccomp_notif`.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
            continue;
        }
        let mut state = state.lock().unwrap();
        state.count += 1;
        let (listener, delay) = (Arc::clone(listener), state.delay);
        let let_through = move || {
            thread::sleep(delay);
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
            // SAFETY: this request reads a `seccomp_notif_resp`.
            unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
        };
        if delay.is_zero() { let_through() } else { drop(thread::spawn(let_through)) }
    }
}
