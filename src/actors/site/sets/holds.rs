//! The holds that this node keeps on instances: for `scaleset hold`, and for the assignments that it runs.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::{Mutex, watch};

use super::super::holding::sleep_until;
use super::Keeper;
use crate::engine::scaleset::events::HOLD_LAPSES_AFTER;
use crate::engine::scaleset::{Command, HoldReason};
use crate::model::scaleset::InstanceId;
use crate::model::time::SteadyTime;
use crate::runner::system::now;

const HOLDS_PER_INSTANCE: usize = 256;

#[derive(Default)]
pub struct Holds {
    /// When each lapses, by instance and key. One without a key stands for those that the last agent knew.
    commands: watch::Sender<BTreeMap<(InstanceId, Option<u64>), SteadyTime>>,
    /// Or a release that is on its way could undo a later hold.
    sending: Mutex<()>,
}

impl Keeper<'_> {
    fn holds_in_state(&self) -> BTreeSet<(InstanceId, HoldReason)> {
        let set = self.set().unwrap_or_default();
        let holds = set.instances.iter().flat_map(|(id, it)| it.holds.iter().map(move |hold| (*id, hold)));
        holds
            .filter(|(_, (node, _))| node == self.post.name())
            .map(|(id, (_, reason))| (id, *reason))
            .collect()
    }

    fn next_hold_change(&self) -> Option<Command> {
        let (set, charter, now) = (self.set()?, self.post.charter.borrow(), now().steady);
        let commands = self.holds.commands.borrow();
        let commands =
            commands.iter().filter(|(_, until)| **until > now).map(|((id, _), _)| (*id, HoldReason::Command));
        let busy = charter
            .sets
            .busy
            .iter()
            .filter(|(set, _)| *set == self.name)
            .map(|(_, id)| (*id, HoldReason::Assignment));
        let (wanted, held): (BTreeSet<_>, _) = (commands.chain(busy).collect(), self.holds_in_state());
        let stays = |(id, _): &&(InstanceId, _)| set.instances.get(id).is_some_and(|it| it.notice.is_none());
        let hold = wanted.difference(&held).find(stays).or_else(|| held.difference(&wanted).next())?;
        Some(Command::Hold {
            id: hold.0,
            node: self.post.name().clone(),
            reason: hold.1,
            on: wanted.contains(hold),
        })
    }

    async fn send_holds(&self, done: impl Fn() -> bool) {
        loop {
            let _turn = self.holds.sending.lock().await;
            let Some(change) = self.next_hold_change().filter(|_| !done()) else { return };
            self.post.attempt(&self.name, None, change).await;
        }
    }

    /// Whether the instance is now held as asked.
    pub(super) async fn hold(&self, id: InstanceId, key: u64, on: bool) -> bool {
        let until = now().steady + HOLD_LAPSES_AFTER;
        self.holds.commands.send_modify(|holds| {
            holds.remove(&(id, Some(key)));
            if on && holds.range((id, None)..=(id, Some(u64::MAX))).count() < HOLDS_PER_INSTANCE {
                holds.insert((id, Some(key)), until);
            }
        });
        let is_held = || self.holds_in_state().contains(&(id, HoldReason::Command));
        self.send_holds(|| is_held() == on).await;
        !on || (is_held()
            && self.set().is_some_and(|set| set.instances.get(&id).is_some_and(|it| it.notice.is_none())))
    }

    pub(super) async fn keep_holds(&self) {
        let inherited =
            self.holds_in_state().into_iter().filter(|(_, reason)| *reason == HoldReason::Command);
        let until = now().steady + HOLD_LAPSES_AFTER;
        self.holds.commands.send_modify(|holds| holds.extend(inherited.map(|(id, _)| ((id, None), until))));
        let (mut changes, mut commands) = (self.post.changes(), self.holds.commands.subscribe());
        loop {
            self.holds.commands.send_if_modified(|holds| {
                holds.extract_if(.., |_, until| *until <= now().steady).count() > 0
            });
            let lapse = commands.borrow_and_update().values().min().copied().unwrap_or(SteadyTime(u64::MAX));
            self.send_holds(|| false).await;
            tokio::select! { () = changes.next() => {}, _ = commands.changed() => {}, () = sleep_until(lapse) => {} }
        }
    }
}
