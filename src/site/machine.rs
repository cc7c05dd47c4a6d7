//! Feeds committed entries to the engine's `SiteState`.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use tokio::sync::watch;

use super::Types;
use super::disk::Disk;
use crate::engine::site::{Outcome, SiteState};
use crate::model::site::Fence;

pub fn apply(state: &mut SiteState, epoch: u16, entry: EntryOf<Types>) -> Outcome {
    state.position = Fence::new(epoch, entry.log_id.index + state.leap);
    match entry.payload {
        EntryPayload::Normal(command) => return state.apply(command.0, entry.log_id.leader_id.term),
        EntryPayload::Membership(membership) => {
            let name = |id| Some(membership.get_node(&id)?.name.clone());
            state.members = membership.nodes().map(|(_, seat)| seat.name.clone()).collect();
            state.voters = membership.voter_ids().filter_map(name).collect();
        }
        EntryPayload::Blank => {}
    }
    Ok(serde_json::Value::Null)
}

pub struct Machine {
    disk: Disk,
    state: watch::Sender<SiteState>,
    meta: SnapshotMetaOf<Types>,
}

impl Machine {
    pub fn new(disk: Disk, state: watch::Sender<SiteState>) -> Self {
        let (meta, saved) = disk.image.borrow().snapshot.clone().unwrap_or_default();
        state.send_replace(saved);
        Self { disk, state, meta }
    }
}

/// A snapshot that has been taken.
pub struct Taken(SnapshotOf<Types, SiteState>);

impl RaftSnapshotBuilder<Types> for Taken {
    type SnapshotData = SiteState;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SiteState>> {
        Ok(self.0.clone())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SiteState;
    type SnapshotBuilder = Taken;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        let epoch = self.disk.image.borrow().group.map_or(0, |group| group.epoch);
        while let Some((entry, responder)) = entries.try_next().await? {
            self.meta.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = &entry.payload {
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership.clone());
            }
            self.state.send_modify(|state| {
                let outcome = apply(state, epoch, entry);
                if let Some(responder) = responder {
                    responder.send(outcome);
                }
            });
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Taken {
        let (meta, snapshot) = (self.meta.clone(), self.state.borrow().clone());
        self.disk.image.borrow_mut().snapshot = Some((meta.clone(), snapshot.clone()));
        Taken(Snapshot { meta, snapshot })
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, state: SiteState) -> io::Result<()> {
        self.meta = meta.clone();
        self.state.send_replace(state.clone());
        self.disk.rewrite(|image| image.snapshot = Some((meta.clone(), state))).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SiteState>>> {
        Ok(self.disk.image.borrow().snapshot.clone().map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}
