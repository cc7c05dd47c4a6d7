//! This node's part in its site's scale sets. Each set has a `Keeper`, which passes its definition on, runs the
//! instances that are placed here, and competes to be its controller.

mod controller;
mod crew;
mod desk;
mod holds;
pub mod http;
mod metadata;
mod metrics;
mod models;
mod process;
mod provider;
mod reporting;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use self::holds::Holds;
use self::models::Models;
use super::Post;
use super::stage::Thing;
use crate::engine::Refusal;
use crate::engine::scaleset::records::Declared;
use crate::engine::scaleset::view::SetView;
use crate::engine::scaleset::{Command, Done, Host, Set, Spec};
use crate::engine::site::{self, Charter, SiteState};
use crate::model::edit::Namespace;
use crate::model::id::Hash;
use crate::model::name::Name;
use crate::model::scaleset::{instances_of, lease_name};
use crate::model::site::Fence;
use crate::runner::system::now;

/// After a command that was refused or lost.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CHECKS_AT_ONCE: usize = 16;

type Keepers<'a> = RefCell<BTreeMap<Name, Rc<Keeper<'a>>>>;

/// Wakes when the shared state or the charter has changed.
struct Changes(watch::Receiver<SiteState>, watch::Receiver<Arc<Charter>>);

impl Changes {
    async fn next(&mut self) {
        tokio::select! { _ = self.0.changed() => {}, _ = self.1.changed() => {} }
        self.0.mark_unchanged();
        self.1.mark_unchanged();
    }
}

impl Post {
    fn changes(&self) -> Changes {
        Changes(self.group.state(), self.charter.clone())
    }

    async fn until(&self, mut holds: impl FnMut() -> bool) {
        let mut changes = self.changes();
        while !holds() {
            changes.next().await;
        }
    }

    /// Returns when this node's copy of the state shows what it did.
    async fn command(&self, set: &Name, fence: Option<Fence>, command: Command) -> Result<Done, Refusal> {
        let command =
            site::Command::Set { set: set.clone(), fence, at: now().wall, command: Box::new(command) };
        let (position, done): (Fence, Done) =
            serde_json::from_value(self.group.submit(command).await?).map_err(anyhow::Error::from)?;
        let _ = self.group.state().wait_for(|state| state.position >= position).await;
        Ok(done)
    }

    /// For a loop that looks again, and sends what is then still needed.
    async fn attempt(&self, set: &Name, fence: Option<Fence>, command: Command) {
        if self.command(set, fence, command).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    fn hosts(&self, spec: &Spec) -> Vec<Host> {
        let (charter, state) = (self.charter.borrow(), self.group.state());
        let state = state.borrow();
        let takes_part = |name: &&Name| match charter.sets.hosts.get(*name) {
            Some(is_hub) => !(*is_hub && spec.edges_only),
            // A member that this node has yet to hear of may have instances already.
            None => !charter.mates.contains_key(*name),
        };
        let host = |name: &Name| {
            let mate = charter.mates.get(name);
            let present = state.is_present(name) && mate.is_some();
            Host { name: name.clone(), zone: mate.and_then(|it| it.zone.clone()), present }
        };
        state.members.iter().filter(takes_part).map(host).collect()
    }

    fn view(&self, name: &Name, set: &Set) -> SetView {
        let holder = |lease| Some(self.group.state().borrow().leases.held.get(&lease)?.node.clone());
        let site = &self.shared.identity.grant.seat.site;
        SetView::new(name, site, set, &self.hosts(&set.spec), lease_name(name).and_then(holder))
    }
}

struct Keeper<'a> {
    post: &'a Post,
    name: Name,
    /// The latest that this node has seen. Its copy of the state starts again when it enters a group anew.
    seen: RefCell<(Fence, Option<Arc<Set>>)>,
    endpoint: watch::Receiver<Option<String>>,
    models: watch::Sender<Models>,
    holds: Holds,
    checks: Semaphore,
}

/// Runs for as long as the agent does.
pub async fn keep(post: &Post) {
    let (keepers, endpoint) = (Keepers::default(), watch::Sender::new(None));
    let staff = async {
        let (mut changes, mut running) = (post.changes(), FuturesUnordered::new());
        loop {
            for name in wanted(post) {
                keepers.borrow_mut().entry(name.clone()).or_insert_with(|| {
                    let (seen, models, holds) = Default::default();
                    let (endpoint, checks) = (endpoint.subscribe(), Semaphore::new(CHECKS_AT_ONCE));
                    let keeper = Rc::new(Keeper { post, name, seen, endpoint, models, holds, checks });
                    running.push(Rc::clone(&keeper).keep());
                    keeper
                });
            }
            tokio::select! {
                Some(name) = running.next() => drop(keepers.borrow_mut().remove(&name)),
                () = changes.next() => {}
            }
        }
    };
    let serve = async {
        post.until(|| !keepers.borrow().is_empty() || !wanted(post).is_empty()).await;
        metadata::serve(post, &keepers, &endpoint).await;
    };
    tokio::join!(biased; staff, serve, reporting::report(post), reporting::relay_orders(post));
}

/// The sets that are defined to be here, or that still have something here.
fn wanted(post: &Post) -> Vec<Name> {
    let (charter, state) = (post.charter.borrow(), post.group.state());
    let declared =
        charter.sets.declared.iter().filter(|(_, it)| it.set.is_some()).map(|(name, _)| name.clone());
    let mut names: Vec<Name> = declared.chain(models::noted(post)).collect();
    names
        .extend(state.borrow().sets().into_iter().flat_map(|sets| sets.iter()).map(|(name, _)| name.clone()));
    names.retain(|_| charter.sets.hosts.contains_key(post.name()));
    names
}

impl Keeper<'_> {
    fn thing(&self) -> Thing {
        (Namespace::Scaleset, self.name.clone())
    }

    /// Apart from the troubles of its models, which come and go on their own.
    fn note_metric_trouble(&self, trouble: Option<String>) {
        if let Ok(name) = format!("{}'s autoscale", self.name).parse() {
            self.post.note_trouble(&(Namespace::Scaleset, name), trouble);
        }
    }

    fn set(&self) -> Option<Arc<Set>> {
        let (state, mut seen) = (self.post.group.state(), self.seen.borrow_mut());
        let state = state.borrow();
        if let Some(sets) = state.sets().filter(|_| state.position >= seen.0) {
            *seen = (state.position, sets.get(&self.name).cloned());
        }
        seen.1.clone()
    }

    fn declared(&self) -> Option<Declared> {
        self.post.charter.borrow().sets.declared.get(&self.name).cloned()
    }

    /// Returns when nothing of the set is left.
    async fn keep(self: Rc<Self>) -> Name {
        let (post, noted) = (self.post, models::take_note(self.post, &self.name));
        // Instances run on meanwhile. An old copy of the state must neither end one nor bring one back.
        post.group.catch_up().await;
        post.until(|| post.group.state().borrow().sets().is_some()).await;
        let is_over = || self.set().is_none() && self.declared().is_none_or(|it| it.set.is_none());
        let work = async {
            tokio::join!(self.declare(), self.keep_models(noted), self.keep_holds(), self.host());
        };
        tokio::select! {
            () = work => {}
            () = self.compete(is_over) => {}
        }
        self.stop_jobs(|_| true).await;
        for thing in [self.thing(), instances_of(&self.name)] {
            post.tidy(&thing, Vec::new()).await;
        }
        self.write_note(None).await;
        post.note_trouble(&self.thing(), None);
        self.name.clone()
    }

    /// What would bring the shared state in line with this node's definition.
    fn declaration(&self, controls: bool) -> Option<Command> {
        let Declared { generation, set: declared } = self.declared()?;
        let last = self.post.group.state().borrow().sets()?.generation(&self.name);
        let is_due = match self.set() {
            Some(set) if set.deleting => false,
            Some(set) if set.generation == generation => {
                controls && declared.as_ref().is_none_or(|(_, spec)| *spec != set.spec)
            }
            Some(set) => set.generation < generation,
            None => declared.is_some() && last.is_none_or(|last| last <= generation),
        };
        let mut salt = Hash::default();
        is_due.then(|| getrandom::fill(&mut salt.0).ok())??;
        Some(match declared {
            Some((_, spec)) => Command::Define { generation, spec: Box::new(spec), salt },
            None => Command::Delete { generation },
        })
    }

    async fn declare(&self) {
        let mut changes = self.post.changes();
        loop {
            match self.declaration(false) {
                Some(command) => self.post.attempt(&self.name, None, command).await,
                None => changes.next().await,
            }
        }
    }
}
