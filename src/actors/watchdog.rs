//! The agent's own health. actix does not restart an actor that panics, and nothing notices one that hangs,
//! so the thread that started the agent watches for both.

use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use actix::Message;
use sd_notify::NotifyState;

use super::Agent;
use crate::store::StoreError;

/// An agent has hung once this many checks in a row are unanswered. Counting checks and not seconds means that
/// a process which was itself frozen does not blame its actors when it is thawed.
const CHECKS: u32 = 6;
const EVALUATOR: &str = "evaluator or the journal";

#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error("it was told to stop")]
    Asked,
    #[error("it was told to")]
    Restart,
    #[error("its work is done")]
    Done,
    #[error("the {0} panicked")]
    Panicked(&'static str),
    #[error("the {0} hung")]
    Hung(&'static str),
    #[error(transparent)]
    Store(StoreError),
}

/// How any thread tells the watchdog that the agent must end.
#[derive(Clone)]
pub struct Lifeline(mpsc::Sender<Ending>);

impl Lifeline {
    pub fn new() -> (Self, mpsc::Receiver<Ending>) {
        let (sender, endings) = mpsc::channel();
        (Self(sender), endings)
    }

    pub fn end(&self, ending: Ending) {
        // Nobody listens once the agent is stopping.
        let _ = self.0.send(ending);
    }

    pub(super) fn guard(&self, part: &'static str) -> Guard {
        Guard { lifeline: self.clone(), part }
    }
}

/// Kept inside an actor that must live as long as the agent. A panic drops the actor, and this with it.
pub struct Guard {
    lifeline: Lifeline,
    part: &'static str,
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.lifeline.end(Ending::Panicked(self.part));
    }
}

/// The receiver shows that it is alive by dropping this. The evaluator passes it through the journal's thread.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Check(#[expect(dead_code, reason = "it is only dropped")] mpsc::Sender<()>);

impl Agent {
    /// Returns when the agent must end.
    pub fn watch(&self) -> Ending {
        let by_systemd = sd_notify::watchdog_enabled().map(|limit| limit / 3);
        let pace = (Duration::from(self.config.watchdog) / CHECKS).max(Duration::from_millis(10));
        let mut unanswered: Vec<(&'static str, mpsc::Receiver<()>)> = Vec::new();
        let mut waited = Duration::ZERO;
        loop {
            let step = by_systemd.map_or(pace, |other| other.min(pace));
            match self.endings.recv_timeout(step) {
                Ok(ending) => return ending,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => waited += step,
            }
            // A journal that waits for space has not hung.
            let excused = |part| part == EVALUATOR && self.reader.is_stalled();
            unanswered
                .retain(|(part, check)| check.try_recv() == Err(TryRecvError::Empty) && !excused(*part));
            match unanswered.first() {
                Some((part, _)) if waited >= pace * CHECKS => return Ending::Hung(part),
                Some(_) => continue,
                None => waited = Duration::ZERO,
            }
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            let [(to_evaluator, evaluator), (to_admin, admin), (to_competitor, competitor)] =
                [(); 3].map(|()| mpsc::channel());
            self.evaluator.do_send(Check(to_evaluator));
            self.admin.do_send(Check(to_admin));
            self.competitor.do_send(Check(to_competitor));
            unanswered = vec![
                (EVALUATOR, evaluator),
                ("admin actor", admin),
                ("lease competitor or a peer", competitor),
            ];
        }
    }
}
