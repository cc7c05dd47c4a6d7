//! Keeps history bounded, with no snapshot format.
//!
//! An author writes the records that still matter again, and then signs a floor. Each holder sweeps what is under
//! the floor, and forgets the runs that stood on it. An owner's reports matter until the run's author has retired
//! the run, and an edge retires its own runs only once a hub has given a receipt for their records.

mod floors;
mod receipts;
mod restored;
mod retention;
mod sieve;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::floors::Effort;
use self::receipts::Receipts;
pub use self::retention::Retention;
pub use self::sieve::Sieve;
use super::effect::Effect;
use super::replication::needs_clearing;
use super::{Known, Node, Refusal};
use crate::model::entry::Note;
use crate::model::id::Hash;
use crate::model::marks::Marks;
use crate::model::stream::{Audience, Span, StreamId};
use crate::model::time::{Period, SteadyTime};

/// While records keep coming, how often the node looks for what it can prune.
const PASS_PACE: Period = Period::seconds(5);
/// A stream is read again once it has grown by this many records, and by a quarter.
const GROWTH_RECORDS: u64 = 2048;

#[derive(Default, Serialize, Deserialize)]
pub struct Pruning {
    receipts: Receipts,
    /// Streams whose floors are ahead of the sweeping.
    unswept: BTreeSet<StreamId>,
    /// Those of them that may be ready now.
    #[serde(skip)]
    to_sweep: BTreeSet<StreamId>,
    /// For each of this node's streams: the records written since it was last read, and those it had then.
    #[serde(skip)]
    growth: BTreeMap<Audience, (u64, u64)>,
    /// A quick pass looks only where much has changed, and a thorough one everywhere.
    #[serde(skip)]
    quick_at: Option<SteadyTime>,
    #[serde(skip)]
    thorough_at: Option<SteadyTime>,
    /// Since the last poll, records have come or gone, or a hold may have ended.
    #[serde(skip)]
    pub(super) stirred: bool,
    /// Records have been swept, and their blobs not yet collected.
    uncollected: bool,
    /// The journal has entries that a compaction would drop.
    pub(super) uncompacted: bool,
    #[serde(skip)]
    untidy: bool,
    #[serde(skip)]
    journal_bytes: u64,
}

impl Pruning {
    pub(super) fn wake(&self) -> Option<SteadyTime> {
        self.quick_at.into_iter().chain(self.thorough_at).min()
    }

    pub(super) fn note_start(&mut self) {
        self.to_sweep.clone_from(&self.unswept);
        (self.stirred, self.untidy) = (true, true);
    }

    pub(super) fn note_floor(&mut self, stream: &StreamId) {
        self.unswept.insert(stream.clone());
        self.note_progress(stream);
    }

    /// More of the stream has arrived, or has been cleared.
    pub(super) fn note_progress(&mut self, stream: &StreamId) {
        self.to_sweep.extend(self.unswept.get(stream).cloned());
    }

    pub(super) fn note_span(&mut self, span: &Span, known: &Known) {
        let (stream, records) = (&span.stream, span.records.len() as u64);
        self.stirred = true;
        self.note_progress(stream);
        if stream.author != known.me.key {
            self.receipts.note_span(stream, records, known);
        } else if let Some((grown, _)) = self.growth.get_mut(&stream.audience) {
            *grown += records;
        } else {
            self.growth.insert(stream.audience.clone(), (records, 0));
        }
    }

    pub(super) fn note_blob(&mut self, hash: &Hash) {
        self.receipts.note_blob(hash);
    }

    fn has_grown(&self, audience: &Audience) -> bool {
        self.growth.get(audience).is_some_and(|(grown, had)| *grown >= GROWTH_RECORDS.max(had / 4))
    }
}

impl Node {
    /// The driver says how large the journal is.
    pub fn handle_journal_size(&mut self, bytes: u64) {
        self.pruning.journal_bytes = bytes;
    }

    fn is_over_quota(&self) -> bool {
        self.settings.retention.as_ref().is_some_and(|it| self.pruning.journal_bytes >= it.quota_bytes)
    }

    pub(super) fn check_quota(&self) -> Result<(), Refusal> {
        if !self.is_over_quota() {
            return Ok(());
        }
        let message = "the journal has reached its quota, so this node starts no new run of its own";
        Err(Refusal::new(message)
            .hint("sync with a hub, so that history can be pruned; or raise `quota` in node.toml"))
    }

    pub(super) fn fold_swept(&mut self, stream: &StreamId, through: &Marks) {
        self.known.streams.sweep(stream, through);
        self.known.blobs.sweep(stream, through);
        self.known.audit.sweep(stream, through);
        self.pruning.receipts.sweep(stream, through);
        self.pruning.untidy |= self.runs.sweep(stream, through, &self.known);
        if self.known.streams.get(stream).is_some_and(|it| it.swept.includes(&it.floor_marks())) {
            self.pruning.unswept.remove(stream);
        }
        (self.pruning.uncollected, self.pruning.stirred) = (true, true);
    }

    pub(super) fn poll_pruning(&mut self) {
        let now = self.known.now.steady;
        self.give_receipts(false);
        self.sweep();
        let thorough = self.pruning.thorough_at.take_if(|due| *due <= now).is_some();
        if self.pruning.quick_at.take_if(|due| *due <= now).is_some() || thorough {
            self.pass(thorough);
        }
        if std::mem::take(&mut self.pruning.untidy) {
            self.batch.effects.push(Effect::Tidy);
        }
        if let (Some(retention), true) = (&self.settings.retention, std::mem::take(&mut self.pruning.stirred))
        {
            let (quick, thorough) = (now + PASS_PACE.min(retention.pace()), now + retention.pace());
            self.pruning.quick_at.get_or_insert(quick);
            self.pruning.thorough_at = self.pruning.thorough_at.into_iter().chain([thorough]).min();
        }
    }

    fn sweep(&mut self) {
        for id in std::mem::take(&mut self.pruning.to_sweep) {
            let Some(stream) = self.known.streams.get(&id) else { continue };
            if stream.may_be_swept(needs_clearing(&id, &self.known.me))
                && !self.runs.holds_back(&id, &self.known)
            {
                let mut through = stream.floor_marks();
                through.extend(stream.swept.positions());
                if self.retire_again(&id) {
                    self.note(Note::Swept { stream: id, through });
                }
            }
        }
    }

    fn pass(&mut self, thorough: bool) {
        let thorough = thorough || self.is_over_quota();
        self.give_receipts(thorough);
        let retired = self.retired_runs();
        self.pruning.thorough_at = self.pruning.thorough_at.into_iter().chain(retired.next).min();
        let own = self.known.streams.iter().map(|(id, _)| id).filter(|id| id.author == self.known.me.key);
        let due = own.filter(|id| {
            thorough || retired.worthwhile.contains(&id.audience) || self.pruning.has_grown(&id.audience)
        });
        let effort = if thorough { Effort::Thorough } else { Effort::Quick };
        for id in due.filter(|id| self.may_prune(&id.audience)).cloned().collect::<Vec<_>>() {
            let records = self.prune(&id, &retired.runs, effort);
            self.pruning.growth.insert(id.audience, (0, records));
        }
        self.pruning.to_sweep.clone_from(&self.pruning.unswept);
        self.sweep();
        if std::mem::take(&mut self.pruning.uncollected) {
            self.known.blobs.collect(&*self.known.shelf);
            (self.pruning.uncompacted, self.unsaved, self.known.artifacts.review) = (true, true, true);
        }
    }
}
