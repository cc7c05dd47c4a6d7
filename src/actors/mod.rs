//! The agent: actix actors that drive the engine.
//!
//! One arbiter runs the evaluator and the supervisor, which are on the path of every job. Another runs the
//! switchboard, the peers and the lease competitor, and a third the admin actor, whose messages may be large.
//! The journal has a thread of its own, which carries out each
//! batch's effects as soon as the batch is durable.

mod admin;
mod budget;
pub mod bundles;
mod cargo;
mod deeds;
mod dialer;
mod downloads;
mod evaluator;
pub mod greeting;
mod herald;
mod janitor;
mod launch;
mod logs;
mod notify;
mod opening;
mod passes;
mod peer;
mod pieces;
pub mod remote;
mod remotes;
pub mod run_log;
mod shared;
mod shelf;
mod site;
mod supervisor;
mod switchboard;
mod syncs;
mod traffic;
mod uplink;
mod uploads;
mod watchdog;

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use actix::{Addr, System};
use anyhow::Context as _;

use self::admin::Admin;
use self::evaluator::Evaluator;
use self::launch::Launch;
pub use self::shelf::StoreShelf;
pub use self::site::sets::http as metadata;
use self::site::{Competitor, News};
use self::switchboard::Switchboard;
pub use self::watchdog::{Ending, Lifeline};
use crate::home::{Config, Home};
use crate::model::grant::Identity;
use crate::store::{self, Reader};

/// A service that takes longer to stop is left to its guard.
const HANDOVER_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Fleet,
    /// For `run FILE`: no link, and jobs get the whole environment of the user who typed the command.
    Embedded,
    /// Like `Embedded`, but only to end the jobs that an earlier command left.
    WindingUp,
}

/// A running agent. The caller holds the lock on its folder.
pub struct Agent {
    config: Config,
    evaluator: Addr<Evaluator>,
    admin: Addr<Admin>,
    competitor: Addr<Competitor>,
    switchboard: Option<Addr<Switchboard>>,
    reader: Reader,
    lifeline: Lifeline,
    endings: mpsc::Receiver<Ending>,
    system: System,
    thread: JoinHandle<()>,
}

impl Agent {
    /// Returns when the admin socket answers.
    pub fn start(home: &Home, identity: Identity, config: Config, mode: Mode) -> anyhow::Result<Self> {
        let (lifeline, endings) = Lifeline::new();
        let (started, outcome) = mpsc::channel();
        let launch =
            Launch { home: home.clone(), identity, config: config.clone(), mode, lifeline: lifeline.clone() };
        let thread = std::thread::Builder::new().name("evaluator".to_owned()).spawn(move || {
            let runner = System::new();
            let actors = runner.block_on(launch.start_actors());
            let failed = actors.is_err();
            let _ = started.send(actors.map(|actors| (actors, System::current())));
            if !failed {
                let _ = runner.run();
            }
        })?;
        let ((evaluator, admin, competitor, switchboard, reader), system) = loop {
            // A thread that cannot read the store halts, and says so only on the lifeline.
            match outcome.recv_timeout(Duration::from_millis(200)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    if let Ok(Ending::Store(error)) = endings.try_recv() {
                        store::discard_tables(home.path())?;
                        return Err(error.into());
                    }
                }
                outcome => break outcome.context("the agent failed as it started")??,
            }
        };
        Ok(Self {
            config,
            evaluator,
            admin,
            competitor,
            switchboard,
            reader,
            lifeline,
            endings,
            system,
            thread,
        })
    }

    pub fn lifeline(&self) -> Lifeline {
        self.lifeline.clone()
    }

    /// Ends every job, starts no more, and returns when their results are durable.
    pub fn suspend(&self) {
        let (done, suspended) = mpsc::channel();
        self.evaluator.do_send(evaluator::Suspend(done));
        let _ = suspended.recv();
    }

    /// Hands services on, says goodbye to peers and writes what is pending. Jobs go on under the runner.
    pub fn stop(self, save: bool) {
        let (done, handed_on) = mpsc::channel();
        self.competitor.do_send(News::Closing(done));
        let _ = handed_on.recv_timeout(if self.reader.is_stalled() { Duration::ZERO } else { HANDOVER_TIME });
        let (done, finished) = mpsc::channel();
        if let Some(switchboard) = &self.switchboard {
            switchboard.do_send(switchboard::HangUp(done.clone()));
        }
        self.evaluator.do_send(evaluator::Finish { save, done });
        // Each part drops its sender when it is through.
        while finished.recv().is_ok() {}
        self.system.stop();
        let _ = self.thread.join();
    }
}
