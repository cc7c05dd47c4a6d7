//! Promise 7: frames, queues, the pace of retries, bytes on the link and history stay within their bounds.

use std::collections::BTreeMap;

use outstation::engine::replication::checkpoint::SPAN_RECORDS;
use outstation::model::frame::{FRAME_BYTES, Frame};
use outstation::model::job::JobId;
use outstation::model::limits::RECORD_BYTES;
use outstation::model::marks::Marks;
use outstation::model::plan::{Plan, Source};
use outstation::model::stream::{Envelope, Position, StreamId};
use outstation::model::time::Period;

use crate::fleet::{Fleet, Machine};
use crate::tally::Seen;

/// The defaults and limits that the docs and proto/wire.md state.
pub(super) const BACKOFF: Period = Period::seconds(1);
const ASKS_PER_WANT: usize = 64;
const FLUSHES_IN_FLIGHT: usize = 64;

pub(super) fn is_scheduled(plan: &Plan) -> bool {
    matches!(plan.header.source, Source::Schedule(_))
}

/// What one end of a connection has sent in this round.
#[derive(Default)]
pub struct Traffic {
    sent: BTreeMap<StreamId, Marks>,
    flushes: usize,
}

impl Traffic {
    pub fn check_frame(&mut self, frame: &Frame) {
        match frame {
            Frame::Digest { .. } => *self = Self::default(),
            Frame::Records(span) => {
                assert!(span.records.len() < FRAME_BYTES, "promise 7: a frame is too large")
            }
            Frame::Want(asks) => assert!(asks.len() <= ASKS_PER_WANT, "promise 7: too much is asked at once"),
            Frame::Flush => self.flushes += 1,
            _ => {}
        }
        assert!(self.flushes <= FLUSHES_IN_FLIGHT, "promise 7: too much is sent that is not yet stored");
    }

    pub fn note_stored(&mut self) {
        self.flushes = self.flushes.saturating_sub(1);
    }

    pub fn check_records(&mut self, stream: &StreamId, after: Position, reached: u64, spans: usize) {
        let sent = self.sent.entry(stream.clone()).or_default();
        let is_news = after.count >= sent.count(after.incarnation);
        assert!(is_news, "promise 7: records of {} cross one connection twice", stream.audience);
        assert!(reached - after.count <= (spans * 2 * SPAN_RECORDS) as u64, "promise 7: a span is too long");
        sent.raise(Position { count: reached, ..after });
    }
}

impl Fleet {
    pub(super) fn check_record_size(&self, envelope: &Envelope) {
        assert!(envelope.body.len() <= RECORD_BYTES, "promise 7: a record is too large");
    }

    pub(super) fn check_pace(&mut self, index: usize, job: JobId) {
        let (machine, retry) = (&self.machines[index], &self.rule_of(job).job.retry);
        let (running, slots) =
            (machine.runner.as_ref().unwrap().running(), machine.agent.as_ref().unwrap().slots);
        assert!(running.count() < slots, "promise 7: {job} starts with no slot free");
        // Only the wall clock says how long a reboot took. The last try before giving up comes early, and a disk that
        // is set back knows nothing of the failure.
        let failed = machine.disk.past.own[&(job.run, job.ordinal)].failed;
        let is_timed = machine.set_back.is_none() && retry.give_up.is_none();
        if let Some((at, _)) = failed.filter(|(_, boot)| is_timed && *boot == machine.boot) {
            let waited = Period(self.now - at);
            assert!(
                waited >= retry.backoff.unwrap_or(BACKOFF),
                "promise 7: {job} is tried again after {waited}"
            );
            self.tally.note(Seen::PaceChecked);
        }
    }

    /// Once the fleet is at rest, and `keep` has long passed. Nobody prunes for a revoked node.
    pub fn check_history(&mut self, index: usize) {
        let machine = &self.machines[index];
        for (run, _) in machine.agent.as_ref().unwrap().node.runs().ids() {
            let author = self.promises.authors.get(&run);
            // A restored hub keeps the orders whose plans it has lost for as long as its wall clock says.
            let is_restored_hub = |it: &Machine| {
                Some(&it.identity.grant.key) == author && it.seat().is_hub() && it.set_back.is_some()
            };
            let may_stay = self.promises.may_be_void(&run)
                || self.promises.forged_runs.contains(&run)
                || self.machines.iter().any(is_restored_hub);
            assert!(may_stay, "promise 7: {} never prunes run {run}", machine.seat().name);
        }
        self.tally.note(Seen::HistoryChecked);
    }
}
