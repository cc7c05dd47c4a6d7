//! The runner process: one thread and one event loop.

mod agents;
mod callers;
mod connection;
mod detach;
mod family;
mod home;
mod job;
mod jobs;
pub(super) mod launch;
mod log;
mod mask;
mod outputs;
mod spawn;
pub(super) mod wakers;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, poll};

use self::callers::Caller;
use self::connection::{Connection, Ticket};
use self::home::Home;
use self::jobs::Jobs;
use self::wakers::{Signals, Timer};
use super::mark::{Serial, new_runner_id};
use super::system::{keep_files_private, since_boot};
use super::{Folder, inside, socket};
use crate::model::id::RunnerId;
use crate::model::job::Exit;

const FIRST_AGENT_WAIT: Duration = Duration::from_secs(3);
/// How long a runner that was told to exit waits for its agent to make room for the last results.
const LAST_WRITE_WAIT: Duration = Duration::from_secs(2);
/// The attached agent, and connections that have yet to attach.
const AGENTS_AT_ONCE: usize = 8;
const CALLERS_AT_ONCE: usize = 128;

/// Turns this process into the folder's runner. It must have one thread, and exit when this returns.
pub fn serve(folder: &Folder) -> anyhow::Result<()> {
    let server =
        Server::new(folder).with_context(|| format!("cannot run jobs for {}", folder.data().display()))?;
    super::memory::allow_huge_pages(true);
    super::memory::release_code();
    // Never dropped, even in a panic. Its sockets close only as the process dies, so an agent that sees them close
    // cannot take the runner for alive and skip the sweep.
    Ok(Box::leak(Box::new(server)).run()?)
}

struct Server {
    id: RunnerId,
    home: Home,
    jobs: Jobs,
    signals: Signals,
    timer: Timer,
    agent_listener: UnixListener,
    agents: BTreeMap<Ticket, Connection>,
    /// The connection that attached last, which may have closed.
    attached: Option<Ticket>,
    caller_listener: UnixListener,
    callers: BTreeMap<Ticket, Caller>,
    last_ticket: Ticket,
    terminating: bool,
    /// The runner has no other reason to stay, but waits for an agent until then.
    wait_until: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Source {
    Signals,
    Timer,
    Watch,
    Output(Serial),
    Caller(Ticket),
    NewCallers,
    Agent(Ticket),
    NewAgent,
}

impl Server {
    fn new(folder: &Folder) -> anyhow::Result<Self> {
        detach::stand_alone()?;
        let signals = Signals::catch()?;
        spawn::reset_signal_actions();
        let id = new_runner_id()?;
        keep_files_private();
        // A job that runs as another user finds its folders only by their real paths.
        let home = Home::claim(&Folder::new(folder.data().canonicalize()?))?;
        let server = Self {
            id,
            jobs: Jobs::new(id, &home)?,
            home,
            signals,
            timer: Timer::new()?,
            caller_listener: UnixListener::bind_addr(&inside::address(id)?)?,
            agent_listener: socket::listen(&folder.socket())?,
            agents: BTreeMap::new(),
            attached: None,
            callers: BTreeMap::new(),
            last_ticket: 0,
            terminating: false,
            wait_until: Some(since_boot() + FIRST_AGENT_WAIT),
        };
        server.agent_listener.set_nonblocking(true)?;
        server.caller_listener.set_nonblocking(true)?;
        detach::release_streams(&server.home.open_errors()?)?;
        Ok(server)
    }

    fn run(&mut self) -> io::Result<()> {
        loop {
            self.timer.set(self.jobs.deadline().into_iter().chain(self.wait_until).min())?;
            // Read before waiting, so a deadline is enforced only after all that happened before it has been taken
            // in, however late the runner is. The timer stays readable, so that costs one more turn and no time.
            let now = since_boot();
            let ready = self.wait()?;
            self.excuse_waiting_jobs();
            for source in ready {
                self.handle(source)?;
            }
            self.jobs.expire(now);
            self.report()?;

            let waited = self.wait_until.take_if(|until| *until <= now).is_some();
            if !self.jobs.live.is_empty() {
                continue;
            }
            if self.terminating {
                if waited || self.agent().is_none_or(|agent| agent.unsent_bytes() == 0) {
                    return Ok(());
                }
                self.wait_until.get_or_insert(since_boot() + LAST_WRITE_WAIT);
            } else if self.agents.is_empty() && self.wait_until.is_none() {
                // An agent that connects from here on is never answered, and starts another runner.
                if self.jobs.results.is_empty() {
                    return self.home.leave_empty(self.id);
                }
                if self.home.watch_for_deletion() {
                    return Ok(());
                }
            }
        }
    }

    /// Sleeps until something is ready. With a few descriptors that change on every job, `poll` is cheaper than
    /// keeping an `epoll` set, and it reports them all in this order.
    fn wait(&self) -> io::Result<Vec<Source>> {
        let (sources, mut descriptors): (Vec<_>, Vec<_>) = [
            (Source::Signals, readable(&self.signals.0)),
            (Source::Timer, readable(&self.timer.descriptor)),
            (Source::NewCallers, readable(&self.caller_listener)),
        ]
        .into_iter()
        .chain(self.home.watch.iter().map(|watch| (Source::Watch, readable(watch))))
        .chain(self.jobs.live.iter().map(|(serial, job)| (Source::Output(*serial), readable(&job.pipe))))
        .chain(
            self.callers
                .iter()
                .map(|(ticket, caller)| (Source::Caller(*ticket), caller.connection.interest())),
        )
        .chain(self.agents.iter().map(|(ticket, agent)| (Source::Agent(*ticket), agent.interest())))
        .chain([(Source::NewAgent, readable(&self.agent_listener))])
        .unzip();
        rustix::io::retry_on_intr(|| poll(&mut descriptors, None))?;
        let ready =
            sources.into_iter().zip(descriptors).filter(|(_, descriptor)| !descriptor.revents().is_empty());
        Ok(ready.map(|(source, _)| source).collect())
    }

    fn handle(&mut self, source: Source) -> io::Result<()> {
        match source {
            Source::Signals => {
                let told_to_exit = self.signals.take();
                self.jobs.reap();
                if told_to_exit {
                    self.terminating = true;
                    self.jobs.end(&Exit::Vanished, |_| true);
                }
                self.report()?;
            }
            Source::Timer => {}
            Source::Watch => self.home.clear_watch(),
            Source::Output(serial) => self.jobs.read_output(serial),
            Source::Caller(ticket) => self.hear_caller(ticket),
            Source::NewCallers => self.accept_callers(),
            Source::Agent(ticket) => self.hear_agent(ticket)?,
            Source::NewAgent => self.accept_agent()?,
        }
        Ok(())
    }

    fn next_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }
}

fn readable(descriptor: &impl std::os::fd::AsFd) -> PollFd<'_> {
    PollFd::new(descriptor, PollFlags::IN)
}
