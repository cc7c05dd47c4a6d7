//! The process between a runner and a command that may run only under a lease.
//!
//! The agent sends it each new deadline directly. It kills its whole tree at the deadline, or when its parent dies,
//! so it needs neither of them to be alive in order to stop.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, WaitStatus, getpid, getppid, kill_process, kill_process_group,
    pidfd_open, set_child_subreaper, set_parent_process_death_signal, wait,
};
use serde::{Deserialize, Serialize};

use super::process::{Process, Status, parse_pid, with_descendants};
use super::server::wakers::{Signals, Timer};
use super::socket::with_short_path;
use super::system::since_boot;
use crate::model::job::Guard;
use crate::model::time::Period;

pub const VARIABLE: &str = "OUTSTATION_GUARD";
/// How often a tree that is being killed is looked at again.
const KILL_GLANCE: Duration = Duration::from_millis(5);

const REHEARSAL_PACE: Duration = Duration::from_secs(5);

/// What a guard finds in its variable.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub guard: Guard,
    pub command: Vec<String>,
    pub socket: PathBuf,
    pub parent: i32,
    /// From TERM to KILL.
    pub grace: Period,
}

/// One datagram.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Word {
    /// On the boot clock.
    pub deadline: Period,
    /// Stop in good order.
    pub stop: bool,
}

/// Never waits. It fails until the guard listens.
pub fn tell(socket: &Path, word: Word) -> io::Result<()> {
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    with_short_path(socket, |path| sender.send_to(&serde_json::to_vec(&word)?, path)).map(drop)
}

#[derive(Clone, Copy)]
enum Event {
    Exited(WaitStatus),
    /// The lease has run out, or the parent is dead.
    Lost,
    Told,
    Empty,
    Late,
}

struct Watch {
    socket: UnixDatagram,
    signals: Signals,
    parent: OwnedFd,
    timer: Timer,
    deadline: Duration,
    confirmed: bool,
    told: bool,
    orphaned: bool,
    childless: bool,
    exits: Vec<(Pid, WaitStatus)>,
}

fn spawn(words: &[String]) -> anyhow::Result<Option<Pid>> {
    let Some((program, arguments)) = words.split_first() else { return Ok(None) };
    let mut command = Command::new(program);
    // SAFETY: the closure makes two system calls, with a zeroed signal set, and this process has one thread.
    unsafe {
        command.pre_exec(|| {
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    // A group can be killed at one stroke, but only the foreground one can read a terminal.
    if !io::IsTerminal::is_terminal(&io::stdin()) {
        command.process_group(0);
    }
    let child = command.args(arguments).env_remove(VARIABLE).spawn();
    Ok(Some(Pid::from_child(&child.with_context(|| format!("cannot start `{program}`"))?)))
}

/// The kill must be on time after Ctrl-Z, and on a machine that is short of memory, processors or disk time. The last
/// two calls need privileges, and without them a rehearsal now and then keeps the kill's code in memory.
fn become_prompt() {
    // SAFETY: these only change how this process is signalled, paged and scheduled, and `spawn` passes none of it on.
    unsafe {
        let mut stops = std::mem::zeroed();
        for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
            libc::sigaddset(&raw mut stops, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &raw const stops, std::ptr::null_mut());
        libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE | libc::MCL_ONFAULT);
        let mut lowest: libc::sched_param = std::mem::zeroed();
        lowest.sched_priority = 1;
        libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &raw const lowest);
    }
}

/// Kills this process's children, with the groups that they lead. Only it can reap them, so their ids are safe to
/// use, and nothing here waits for another process. With `really` false, it only goes through the motions.
#[inline(never)]
fn kill_children(really: bool) {
    let own = getpid();
    let children = std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap_or_default();
    for child in children.split_whitespace().filter_map(parse_pid).filter(|_| really) {
        let _ = (kill_process_group(child, Signal::KILL), kill_process(child, Signal::KILL));
    }
}

fn descendants() -> impl Iterator<Item = Process> {
    with_descendants(Status::of(getpid()).map(|own| own.process)).into_iter().skip(1)
}

/// For a guard's parent that is no runner: what the guard leaves, should it be killed, stays within reach.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Returns when all of that is dead.
pub fn kill_orphans() {
    while wait(WaitOptions::NOHANG).is_ok() {
        descendants().for_each(|process| drop(process.kill()));
        std::thread::sleep(KILL_GLANCE);
    }
}

impl Watch {
    fn new(orders: &Orders) -> anyhow::Result<Self> {
        become_prompt();
        let signals = Signals::catch()?;
        adopt_orphans()?;
        let parent =
            getppid().filter(|pid| pid.as_raw_pid() == orders.parent).context("its parent is dead")?;
        let parent = pidfd_open(parent, PidfdFlags::empty())?;
        std::fs::create_dir_all(orders.socket.parent().unwrap_or(&orders.socket))?;
        let _ = std::fs::remove_file(&orders.socket);
        let socket = with_short_path(&orders.socket, |path| UnixDatagram::bind(path))?;
        socket.set_nonblocking(true)?;
        let given = orders.guard.deadline.map(Duration::from).filter(|deadline| *deadline > since_boot());
        let deadline = given.unwrap_or_else(|| since_boot() + Duration::from(orders.guard.patience));
        let (told, orphaned, childless, exits) = Default::default();
        Ok(Self {
            socket,
            signals,
            parent,
            timer: Timer::new()?,
            deadline,
            confirmed: given.is_some(),
            told,
            orphaned,
            childless,
            exits,
        })
    }

    /// Sleeps until something happens or `until`, and takes all of it in. Returns the time before it listened.
    fn turn(&mut self, until: Duration) -> io::Result<Duration> {
        self.timer.set(Some(until))?;
        let mut ready = vec![
            PollFd::new(&self.timer.descriptor, PollFlags::IN),
            PollFd::new(&self.socket, PollFlags::IN),
            PollFd::new(&self.signals.0, PollFlags::IN),
        ];
        ready.extend((!self.orphaned).then(|| PollFd::new(&self.parent, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        self.orphaned |= ready.get(3).is_some_and(|parent| !parent.revents().is_empty());
        let (now, mut bytes) = (since_boot(), [0; 256]);
        while let Ok(length) = self.socket.recv(&mut bytes) {
            if let Ok(Word { deadline, stop }) = serde_json::from_slice(&bytes[..length]) {
                self.told |= stop;
                if Duration::from(deadline) > now {
                    (self.deadline, self.confirmed) = (deadline.into(), true);
                }
            }
        }
        self.told |= self.signals.take();
        self.reap();
        Ok(now)
    }

    fn reap(&mut self) {
        self.exits.clear();
        self.childless = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(exit)) => self.exits.push(exit),
                outcome => break outcome.is_err(),
            }
        };
    }

    /// Waits under the lease for the first event that `wanted` takes.
    fn until(
        &mut self,
        main: Option<Pid>,
        limit: Duration,
        wanted: impl Fn(Event) -> bool,
    ) -> io::Result<Event> {
        let mut rehearsal = Duration::ZERO;
        loop {
            let now = self.turn(self.deadline.min(limit))?;
            if now >= rehearsal && now < self.deadline {
                kill_children(false);
                rehearsal = now + REHEARSAL_PACE;
            }
            let exited = self
                .exits
                .iter()
                .find(|(pid, _)| Some(*pid) == main)
                .map(|(_, status)| Event::Exited(*status));
            let others = [
                (self.orphaned || now >= self.deadline, Event::Lost),
                (self.told, Event::Told),
                (self.childless, Event::Empty),
                (now >= limit, Event::Late),
            ];
            let mut events = exited.into_iter().chain(others.into_iter().filter(|it| it.0).map(|it| it.1));
            if let Some(event) = events.find(|event| matches!(event, Event::Lost) || wanted(*event)) {
                return Ok(event);
            }
        }
    }

    fn serve(&mut self, orders: &Orders) -> anyhow::Result<Event> {
        let ends = |event| matches!(event, Event::Exited(_) | Event::Told);
        if let Some(start) = spawn(&orders.guard.start)? {
            let limit = since_boot() + Duration::from(orders.guard.start_timeout);
            match self.until(Some(start), limit, |event| ends(event) || matches!(event, Event::Late))? {
                Event::Exited(status) if status.exit_status() == Some(0) => {}
                Event::Late => bail!("`start` did not end within {}", orders.guard.start_timeout),
                event => return Ok(event),
            }
        }
        if self.orphaned || since_boot() >= self.deadline {
            return Ok(Event::Lost);
        }
        Ok(self.until(spawn(&orders.command)?, Duration::MAX, ends)?)
    }

    /// TERM, for as long as the grace and the lease last, and then KILL. Returns when nothing is left.
    fn end_tree(&mut self, grace: Period) -> io::Result<()> {
        self.reap();
        if !self.childless && grace > Period(0) {
            descendants().for_each(|process| drop(process.terminate()));
            self.until(None, since_boot() + Duration::from(grace), |event| {
                matches!(event, Event::Empty | Event::Late)
            })?;
        }
        let walk_at = since_boot() + KILL_GLANCE;
        while !self.childless {
            kill_children(true);
            // Looking at a process may wait for it, so that is only for what is below one that is slow to die.
            if since_boot() >= walk_at {
                descendants().for_each(|process| drop(process.kill()));
            }
            self.turn(since_boot() + KILL_GLANCE)?;
        }
        Ok(())
    }

    /// It needs no lease, since a takeover waits out its time.
    fn stop(&mut self, guard: &Guard) -> anyhow::Result<()> {
        let Some(stop) = spawn(&guard.stop)? else { return Ok(()) };
        let limit = since_boot() + Duration::from(guard.stop_timeout);
        while self.turn(limit)? < limit {
            if self.exits.iter().any(|(pid, _)| *pid == stop) {
                return Ok(());
            }
        }
        bail!("`stop` did not end within {}", guard.stop_timeout)
    }
}

fn complain(text: impl std::fmt::Display) {
    let _ = io::Write::write_all(&mut io::stderr(), format!("[outstation: {text}]\n").as_bytes());
}

/// Turns this process into a guard, and returns its exit status: the command's, as a shell would give it; that of a TERM
/// if it was told to stop; or that of a KILL if the lease was lost.
pub fn run() -> anyhow::Result<u8> {
    let orders: Orders = serde_json::from_str(&std::env::var(VARIABLE).context("an agent starts a guard")?)?;
    let mut watch = Watch::new(&orders)?;
    while !watch.confirmed && !watch.told && !watch.orphaned && watch.turn(watch.deadline)? < watch.deadline {
    }
    let ending = match (watch.confirmed, watch.told) {
        (true, false) => watch.serve(&orders),
        _ => Ok(Event::Lost),
    };
    let grace = if matches!(ending, Ok(Event::Lost)) { Period(0) } else { orders.grace };
    // What `start` left running is for `stop` to end.
    if !orders.command.is_empty() {
        watch.end_tree(grace)?;
    }
    let late = since_boot().saturating_sub(watch.deadline);
    let stopped = if watch.confirmed { watch.stop(&orders.guard) } else { Ok(()) };
    watch.end_tree(Period(0))?;
    let _ = std::fs::remove_file(&orders.socket);
    // Only now, since a write to a runner that does not read would wait.
    stopped.unwrap_or_else(complain);
    let by_signal = |signal: i32| 128 + signal as u8;
    Ok(match ending? {
        Event::Exited(status) => {
            status.exit_status().map_or(by_signal(status.terminating_signal().unwrap_or(0)), |it| it as u8)
        }
        Event::Told => by_signal(libc::SIGTERM),
        _ => {
            complain(format!(
                "the lease was lost, and this was killed by {} after its deadline",
                Period::from(late)
            ));
            by_signal(libc::SIGKILL)
        }
    })
}
