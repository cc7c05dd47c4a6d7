//! `agent`: starts the actors, and stops or restarts them.

use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Args, Subcommand};
use sd_notify::NotifyState;

use super::failure::{Failure, Outcome};
use super::logging::Logging;
use super::session::{PING_TIME, Session};
use super::signals::{STOP_SIGNALS, on_signals};
use crate::actors::{self, Ending, Mode};
use crate::admin::client::{AskError, Client};
use crate::admin::messages::Ping;
use crate::engine::Refusal;
use crate::home::{Home, Lock, Locked};
use crate::runner::system;
use crate::store::{self, StoreError};

/// An agent that must restart sooner than this waits out the rest, so a lasting fault costs little.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// For so long an agent whose disk has failed stays, so that `status` can say so.
const FAILED_DISK_PAUSE: Duration = Duration::from_secs(2);

#[derive(Subcommand)]
enum Setup {
    /// Have systemd keep this node's agent running
    Install(super::install::Install),
}

#[derive(Args)]
pub struct Agent {
    #[command(subcommand)]
    setup: Option<Setup>,
    /// Do nothing beside a healthy agent, and replace one that is frozen or missing. Safe to run from cron
    #[arg(long)]
    replace_stuck: bool,
    /// Serve the console, the HTTP API and the metrics here, as in 127.0.0.1:7480. Off loopback it uses TLS
    #[arg(long, value_name = "ADDR")]
    http: Option<std::net::SocketAddr>,
    #[command(flatten)]
    logging: Logging,
}

pub fn process(locked: &Locked) -> String {
    locked.holder.map_or_else(
        || "in another pid namespace".to_owned(),
        |pid| format!("process {}", pid.as_raw_nonzero()),
    )
}

/// An agent that has no socket yet is still reading its journal, which may take long. So it is frozen only if the
/// kernel has stopped it, or if it has a socket and does not answer on it.
fn is_frozen(home: &Home, locked: &Locked) -> bool {
    match Client::connect(&home.socket()) {
        Ok(mut client) => matches!(client.ask(Ping {}, Some(PING_TIME)), Err(AskError::TimedOut)),
        Err(_) => locked.holder.is_some_and(crate::runner::is_stopped),
    }
}

impl Agent {
    /// `None` if a healthy agent has it, and that is as it should be.
    fn take_lock(&self, home: &Home) -> Outcome<Option<Lock>> {
        let lock = || home.lock().with_context(|| format!("cannot lock {}", home.path().display()));
        match lock()? {
            Ok(lock) => Ok(Some(lock)),
            Err(locked) if !self.replace_stuck => {
                let refusal = Refusal::new(format!(
                    "another agent, {}, is running in {}",
                    process(&locked),
                    home.path().display()
                ));
                Err(Failure::Refused(
                    refusal.hint(
                        "stop it first; or add --replace-stuck, which replaces it only if it is frozen",
                    ),
                ))
            }
            Err(locked) if is_frozen(home, &locked) => {
                tracing::warn!("replacing the frozen agent, {}", process(&locked));
                locked.kill_holder().context("cannot end the frozen agent")?;
                Ok(lock()?.ok())
            }
            Err(_) => Ok(None),
        }
    }

    pub fn execute(self, session: &Session) -> Outcome {
        if let Some(Setup::Install(install)) = self.setup {
            if self.http.is_some() || self.replace_stuck || !self.logging.is_usual() {
                let refusal = Refusal::new("the unit passes no options to the agent");
                return Err(Failure::Usage(refusal.hint(
                    "set `http` in node.toml, and the log's variables with `systemctl edit outstation`",
                )));
            }
            return install.execute(session);
        }
        let (home, began) = (&session.home, Instant::now());
        self.logging.start();
        home.check_format()?;
        let not_a_node = || Failure::Refused(session.not_a_node());
        home.is_node().then_some(()).ok_or_else(not_a_node)?;
        let Some(_lock) = self.take_lock(home)? else { return Ok(()) };
        home.take_in_draft()?;
        let identity = home.identity()?.ok_or_else(not_a_node)?;
        // Or its silence would be held against this agent.
        let _ = std::fs::remove_file(home.socket());
        let config = home.config().map_err(|error| Failure::Usage(Refusal::new(format!("{error:#}"))))?;
        let config = crate::home::Config { http: self.http.or(config.http), ..config };
        crate::runner::memory::allow_huge_pages(false);
        let seat = identity.grant.seat.clone();
        // Before the socket answers, or a stop that follows at once would be a kill.
        let (asked, signalled) = std::sync::mpsc::channel();
        on_signals(&STOP_SIGNALS, move || asked.send(()).unwrap_or(()))?;
        let agent = match actors::Agent::start(home, identity, config, Mode::Fleet) {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(StoreError::Damaged { .. } | StoreError::Tables(_))
                ) =>
            {
                return restart(home, &error, SHORTEST_LIFE, &signalled);
            }
            started => started?,
        };
        let (stopped, stop) = std::sync::mpsc::channel();
        crate::runner::memory::release_code();
        let lifeline = agent.lifeline();
        std::thread::spawn(move || {
            for () in signalled {
                lifeline.end(Ending::Asked);
                let _ = stopped.send(());
            }
        });
        tracing::info!("{} is ready, as the {} at site {}", seat.name, seat.role, seat.site);
        let _ = sd_notify::notify(&[NotifyState::Ready]);

        match agent.watch() {
            Ending::Asked | Ending::Done => {
                let _ = sd_notify::notify(&[NotifyState::Stopping]);
                agent.stop(true);
                Ok(())
            }
            ending @ Ending::Restart => {
                agent.stop(false);
                restart(home, &ending, Duration::ZERO, &stop)
            }
            // After a failed write or fsync, only reading the journal again can tell what is in it.
            ending @ Ending::Store(StoreError::Io { .. }) => restart(home, &ending, FAILED_DISK_PAUSE, &stop),
            ending => restart(home, &ending, SHORTEST_LIFE.saturating_sub(began.elapsed()), &stop),
        }
    }
}

/// Returns only if that fails, or if the agent is told to stop during the pause.
fn restart(home: &Home, cause: &dyn Display, pause: Duration, stop: &Receiver<()>) -> Outcome {
    tracing::error!("restarting, because {cause}; jobs go on under the runner");
    // The state in sled is suspect, and the journal can always give it again.
    store::discard_tables(home.path()).context("cannot restart")?;
    if stop.recv_timeout(pause).is_ok() {
        return Ok(());
    }
    system::set_umask(system::keep_files_private());
    let mut arguments = std::env::args_os();
    let error = std::process::Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .exec();
    Err(anyhow::Error::from(error).context("cannot restart").into())
}
