//! One command's folder, its connection to the agent, and the form of its output.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::credential::Remote;
use super::failure::{Failure, Outcome};
use super::output;
use crate::actors::remote::Tunnel;
use crate::admin::client::{AskError, Client};
use crate::admin::messages::{Message, Ping};
use crate::engine::Refusal;
use crate::home::Home;
use crate::model::time::Period;

/// An agent that does not answer a ping in this time is frozen.
pub const PING_TIME: Duration = Duration::from_secs(5);
/// However short a `--timeout` is.
const LEAST_PING_TIME: Duration = Duration::from_millis(500);
/// How long a command that waits stays with an agent that is restarting, and how often it looks.
const RESTART_TIME: Duration = Duration::from_secs(5);
const RESTART_GLANCE: Duration = Duration::from_millis(50);
/// How long an agent that has just been launched may take to lock its folder, and how often its socket is tried.
const LAUNCH_TIME: Duration = Duration::from_millis(400);
const LAUNCH_GLANCE: Duration = Duration::from_millis(10);

pub struct Session {
    pub home: Home,
    /// Whether `--data` or its variable named the folder.
    pub home_was_named: bool,
    pub json: bool,
    /// In place of the folder.
    pub remote: Option<Remote>,
    client: Option<(Client, Option<Tunnel>)>,
}

/// When a `--timeout` passes.
#[derive(Clone, Copy, Default)]
pub struct Deadline(Option<(Instant, Period)>);

impl Deadline {
    pub fn after(timeout: Option<Period>) -> Self {
        Self(timeout.and_then(|timeout| Some((Instant::now().checked_add(timeout.into())?, timeout))))
    }

    pub fn left(self) -> Option<Duration> {
        self.0.map(|(end, _)| end.saturating_duration_since(Instant::now()))
    }

    pub fn passed(self, what: &str) -> Refusal {
        Refusal::new(format!("{what} within {}", self.0.map(|(_, timeout)| timeout).unwrap_or_default()))
    }
}

pub fn state_folder() -> PathBuf {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    named.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state")).join("outstation")
}

impl Session {
    pub fn new(data: Option<PathBuf>, json: bool) -> Self {
        let home_was_named = data.is_some();
        let default = || {
            if rustix::process::geteuid().is_root() { "/var/lib/outstation".into() } else { state_folder() }
        };
        Self {
            home: Home::new(data.unwrap_or_else(default)),
            home_was_named,
            json,
            remote: None,
            client: None,
        }
    }

    /// To the same node, on a connection of its own.
    pub fn another(&self) -> Self {
        Self { home: self.home.clone(), remote: self.remote.clone(), client: None, ..*self }
    }

    /// `--data DIR ` or the like, where a command that we suggest needs it.
    pub fn data_option(&self) -> String {
        if let Some(remote) = &self.remote {
            remote.options.clone()
        } else if self.home_was_named {
            format!("--data {} ", shell_words::quote(&self.home.path().to_string_lossy()))
        } else {
            String::new()
        }
    }

    pub fn not_a_node(&self) -> Refusal {
        let refusal = Refusal::new(format!("there is no node in {}", self.home.path().display()));
        refusal.hint("name its folder with --data, or make one with `outstation init` or `outstation join`")
    }

    fn client(&mut self, deadline: Deadline) -> Outcome<&mut Client> {
        let client = match (self.client.take(), &self.remote) {
            (Some(client), _) => client,
            (None, Some(remote)) => {
                remote.connect(deadline).map(|(client, tunnel)| (client, Some(tunnel)))?
            }
            (None, None) => (self.connect(deadline)?, None),
        };
        Ok(&mut self.client.insert(client).0)
    }

    /// So that `outstation agent &` can be followed at once by another command.
    fn await_socket(&self, deadline: Deadline) -> std::io::Result<Client> {
        let began = Instant::now();
        let may_be_starting = || {
            self.home.is_node()
                && deadline.left() != Some(Duration::ZERO)
                && began.elapsed() < if self.home.is_locked() { PING_TIME } else { LAUNCH_TIME }
        };
        loop {
            match Client::connect(&self.home.socket()) {
                Err(error) if error.kind() != ErrorKind::PermissionDenied && may_be_starting() => {
                    std::thread::sleep(LAUNCH_GLANCE)
                }
                outcome => return outcome,
            }
        }
    }

    fn connect(&self, deadline: Deadline) -> Outcome<Client> {
        let (folder, data) = (self.home.path().display(), self.data_option());
        let mut client = self
            .await_socket(deadline)
            .map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => {
                    Refusal::new(format!("only the owner of {folder} may use its agent"))
                        .hint("run this as that user")
                }
                _ if !self.home.is_node() => self.not_a_node(),
                _ => Refusal::new(format!("no agent is running in {folder}"))
                    .hint(format!("start it with `outstation {data}agent`")),
            })
            .map_err(Failure::NoAgent)?;
        let left = deadline.left().map(|left| left.max(LEAST_PING_TIME)).filter(|left| *left < PING_TIME);
        client.ask(Ping {}, Some(left.unwrap_or(PING_TIME))).map_err(|error| match error {
            AskError::TimedOut if left.is_some() => {
                Failure::TimedOut(deadline.passed("the agent did not answer"))
            }
            error => Failure::NoAgent(
                Refusal::new(error.to_string())
                    .hint(format!("`outstation {data}agent --replace-stuck` replaces one that is frozen")),
            ),
        })?;
        Ok(client)
    }

    pub fn ask<M: Message>(&mut self, message: M) -> Outcome<M::Reply> {
        self.ask_until(message, Deadline::default(), "")
    }

    /// `what` did not happen if the deadline passes.
    pub fn ask_until<M: Message>(&mut self, message: M, deadline: Deadline, what: &str) -> Outcome<M::Reply> {
        self.client(deadline)?.ask(message, deadline.left()).map_err(|error| match error {
            AskError::Refused(refusal) => Failure::Refused(refusal),
            AskError::TimedOut => {
                self.client = None;
                Failure::TimedOut(deadline.passed(what))
            }
            AskError::Gone(_) => {
                self.client = None;
                Failure::NoAgent(
                    Refusal::new(error.to_string())
                        .hint("what it had acknowledged is safe; anything else may or may not have happened"),
                )
            }
        })
    }

    /// For a message that only waits, and so can be asked again of an agent that has restarted.
    pub fn wait<M: Message + Clone>(
        &mut self,
        message: &M,
        deadline: Deadline,
        what: &str,
    ) -> Outcome<M::Reply> {
        self.client(deadline)?;
        let mut lost = None;
        loop {
            let connected = self.client(deadline).map(drop);
            lost = lost.filter(|_| connected.is_err());
            match connected.and_then(|()| self.ask_until(message.clone(), deadline, what)) {
                Err(Failure::NoAgent(_))
                    if lost.get_or_insert_with(Instant::now).elapsed() < RESTART_TIME =>
                {
                    std::thread::sleep(RESTART_GLANCE)
                }
                outcome => return outcome,
            }
        }
    }

    /// Prints the value as JSON, or else lets `for_people` print it.
    pub fn report<T: Serialize>(&self, value: &T, for_people: impl FnOnce(&T)) {
        if self.json { output::json(value) } else { for_people(value) }
    }
}
