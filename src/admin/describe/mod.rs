//! Builds views from the engine's state. Nothing here changes it.

mod approvals;
mod audit;
mod board;
mod context;
mod definitions;
mod fleet;
mod reasons;
mod requests;
mod runs;
mod services;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::audit::audit;
pub use self::runs::plan;
pub use self::services::services;
use crate::engine::tasking::{Facts, Live, Run};
use crate::engine::{Known, Node, Refusal};
use crate::model::id::{PublicKey, RunId};
use crate::model::name::Name;
use crate::model::time::Now;

/// Each peer with a connection, and whether it is answering.
pub type Contacts = BTreeMap<PublicKey, (Name, bool)>;

/// One look at a node.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    node: &'a Node,
    known: &'a Known,
    contacts: &'a Contacts,
}

/// One look at a run whose plan has arrived.
#[derive(Clone, Copy)]
pub struct RunSight<'a> {
    sight: Sight<'a>,
    run: &'a Run,
    live: &'a Live,
    facts: &'a Facts,
}

impl<'a> Sight<'a> {
    pub fn new(node: &'a Node, contacts: &'a Contacts) -> Self {
        Self { node, known: node.known(), contacts }
    }

    pub fn now(&self) -> Now {
        self.known.now
    }

    fn look_at(&self, run: &'a Run) -> Option<RunSight<'a>> {
        Some(RunSight { sight: *self, run, live: run.live.as_ref().ok()?, facts: &run.facts })
    }

    pub fn with_run<T>(&self, id: RunId, view: impl FnOnce(RunSight<'a>) -> Option<T>) -> Result<T, Refusal> {
        let run = self.node.runs().get(id).and_then(|run| self.look_at(run));
        run.and_then(view).ok_or_else(|| Refusal::new(format!("run {id} has not arrived here yet")))
    }

    fn unfinished(&self) -> impl Iterator<Item = RunSight<'a>> {
        self.node.runs().loaded().filter_map(|run| self.look_at(run)).filter(|run| !run.has_ended())
    }

    fn oldest_first(runs: impl Iterator<Item = RunSight<'a>>) -> Vec<RunSight<'a>> {
        let mut runs: Vec<_> = runs.collect();
        runs.sort_by_key(|run| run.live.plan.header.rank);
        runs
    }

    fn is_connected(&self, key: &PublicKey) -> bool {
        *key == self.known.me.key || self.contacts.get(key).is_some_and(|(_, answering)| *answering)
    }

    fn last_contact(&self, key: &PublicKey) -> Option<Timestamp> {
        let heard = if self.is_connected(key) {
            Some(self.known.now.wall)
        } else {
            self.known.members.get(key)?.heard
        };
        heard.map(|time| time.timestamp())
    }

    fn name_of(&self, key: &PublicKey) -> Option<Name> {
        self.known.members.seat(key).map(|seat| seat.name.clone())
    }
}
