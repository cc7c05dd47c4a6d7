//! This node's copy of the group's log: in memory, and as writes to the journal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};

use super::wire::Stamp;
use super::{Host, Imprint, Seat, Types};
use crate::engine::site::SiteState;
use crate::model::id::PublicKey;
use crate::model::site::{GroupId, LogWrite};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Image {
    pub group: Option<GroupId>,
    pub id: u64,
    pub imprint: Imprint,
    /// It took this id because it had forgotten what it promised under another.
    pub rejoined: bool,
    /// It is the only voter, and may be an old copy.
    pub must_leap: bool,
    /// What a founder is to carry over from the group before.
    pub heritage: Option<SiteState>,
    pub snapshot: Option<(SnapshotMetaOf<Types>, SiteState)>,
    pub entries: BTreeMap<u64, EntryOf<Types>>,
    pub vote: Option<VoteOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
    pub aside: Aside,
}

/// It is not worth a write of its own, and goes with each.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Aside {
    committed: Option<LogIdOf<Types>>,
    /// The furthest that each mate has been seen to get.
    pub seen: BTreeMap<PublicKey, Stamp>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Step {
    Vote(VoteOf<Types>),
    Append(Vec<EntryOf<Types>>),
    /// From this index on.
    Truncate(u64),
}

impl Image {
    pub fn from_writes(writes: &[LogWrite]) -> serde_json::Result<Self> {
        let mut image = Self::default();
        for LogWrite { whole, json } in writes {
            if *whole {
                image = serde_json::from_slice(json)?;
            } else {
                let step;
                (step, image.aside) = serde_json::from_slice(json)?;
                image.take(step);
            }
        }
        Ok(image)
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Vote(vote) => self.vote = Some(vote),
            Step::Append(entries) => self.entries.extend(entries.into_iter().map(|it| (it.log_id.index, it))),
            Step::Truncate(from) => drop(self.entries.split_off(&from)),
        }
    }

    /// By the latest membership in the log, committed or not.
    pub fn voters(&self) -> Vec<Seat> {
        let in_log = self.entries.values().rev().find_map(|entry| match &entry.payload {
            EntryPayload::Membership(membership) => Some(membership),
            _ => None,
        });
        let membership = in_log.or(self.snapshot.as_ref().map(|(meta, _)| meta.last_membership.membership()));
        membership.iter().flat_map(|it| it.voter_ids().filter_map(|id| it.get_node(&id).cloned())).collect()
    }

    /// As if all of the log had been committed.
    pub fn last_state(&self) -> SiteState {
        let (meta, mut state) = self.snapshot.clone().unwrap_or_default();
        for entry in
            self.entries.range(meta.last_log_id.map_or(0, |it| it.index + 1)..).map(|(_, it)| it.clone())
        {
            let _ = super::machine::apply(&mut state, self.group.map_or(0, |it| it.epoch), entry);
        }
        state
    }
}

#[derive(Clone)]
pub struct Disk {
    pub image: Rc<RefCell<Image>>,
    /// How many writes are durable.
    pub writes: Rc<Cell<u64>>,
    pub host: Rc<dyn Host>,
}

impl Disk {
    /// The write is queued at once, so writes are durable in the order of the calls.
    fn write(
        &self,
        whole: bool,
        json: serde_json::Result<Vec<u8>>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let durable = json.map(|json| self.host.write(LogWrite { whole, json: json.into() }));
        let writes = Rc::clone(&self.writes);
        async move {
            let number = durable?.await.ok_or(io::ErrorKind::BrokenPipe)?;
            writes.set(writes.get().max(number));
            Ok(())
        }
    }

    fn step(&self, step: Step) -> impl Future<Output = io::Result<()>> + use<> {
        let json = serde_json::to_vec(&(&step, &self.image.borrow().aside));
        self.image.borrow_mut().take(step);
        self.write(false, json)
    }

    pub fn rewrite(
        &self,
        change: impl FnOnce(&mut Image),
    ) -> futures_util::future::LocalBoxFuture<'static, io::Result<()>> {
        change(&mut self.image.borrow_mut());
        Box::pin(self.write(true, serde_json::to_vec(&*self.image.borrow())))
    }
}

impl RaftLogReader<Types> for Disk {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.image.borrow().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.image.borrow().vote)
    }
}

impl RaftLogStorage<Types> for Disk {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let image = self.image.borrow();
        let last_log_id = image.entries.values().next_back().map(|entry| entry.log_id).or(image.purged);
        Ok(LogState { last_purged_log_id: image.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.step(Step::Vote(*vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.image.borrow_mut().aside.committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.image.borrow().aside.committed)
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let durable = self.step(Step::Append(entries.into_iter().collect()));
        tokio::task::spawn_local(async move { flushed.io_completed(durable.await) });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.step(Step::Truncate(last.map_or(0, |it| it.index + 1))).await
    }

    /// The snapshot that allows it goes into the same write. Nothing need wait for that.
    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        tokio::task::spawn_local(self.rewrite(|image| {
            (image.entries, image.purged) = (image.entries.split_off(&(through.index + 1)), Some(through));
        }));
        Ok(())
    }
}
