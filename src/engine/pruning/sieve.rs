//! What a compaction must keep of the journal, so that folding what is left gives the same state.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Node;
use crate::model::bundle::Word;
use crate::model::entry::{Entry, Note, Timetable};
use crate::model::floor::{Floor, FloorId};
use crate::model::grant::Grant;
use crate::model::id::{BootId, Hash, PublicKey, RunId, RunnerId};
use crate::model::marks::Marks;
use crate::model::site::Memo;
use crate::model::stream::{Position, StreamId};
use crate::model::time::{Period, WallTime};

#[derive(Default)]
struct Shape {
    swept: Marks,
    cleared: Marks,
    floors: Vec<FloorId>,
}

/// A copy of what matters as of one moment, for another thread. It must see no later entry.
pub struct Sieve {
    streams: BTreeMap<StreamId, Shape>,
    members: BTreeMap<PublicKey, Grant>,
    blobs: BTreeSet<Hash>,
    unfinished: BTreeSet<RunId>,
    fired: BTreeMap<Timetable, WallTime>,
    words: BTreeMap<PublicKey, Word>,
    started: Option<(BootId, Period)>,
    runner: Option<RunnerId>,
    /// The number of the last write that the group's log no longer needs.
    replaced_log: u64,
    memos: BTreeMap<String, Memo>,
}

impl Node {
    /// `None` if nothing has been swept since the last one. Call it together with `pieces`.
    pub fn sieve(&mut self) -> Option<Sieve> {
        let known = &self.known;
        let streams = known.streams.iter().map(|(id, stream)| {
            let floors = stream.floors.iter().map(Floor::id).collect();
            (id.clone(), Shape { swept: stream.swept.clone(), cleared: stream.cleared.clone(), floors })
        });
        let members = known.members.ever();
        std::mem::take(&mut self.pruning.uncompacted).then(|| Sieve {
            streams: streams.collect(),
            members: members.map(|member| (member.grant.key, member.grant.clone())).collect(),
            blobs: known.blobs.held().clone(),
            unfinished: self.runs.loaded().map(|run| run.id).collect(),
            fired: self.schedules.fired(),
            words: self.peers.words.clone(),
            started: known.clock.started(),
            runner: self.supervision.runner,
            replaced_log: self.site.log_writes() - self.site.log().len() as u64,
            memos: self.site.memos().clone(),
        })
    }
}

impl Sieve {
    pub fn keeps_span(&self, stream: &StreamId, end: Position) -> bool {
        self.streams.get(stream).is_none_or(|shape| !shape.swept.covers(end))
    }

    pub fn keeps_blob(&self, hash: &Hash) -> bool {
        self.blobs.contains(hash)
    }

    fn keeps_note(&self, note: &Note) -> bool {
        let shape = |stream| self.streams.get(stream);
        match note {
            Note::Started { boot, uptime } => self.started == Some((*boot, *uptime)),
            Note::Runner(runner) => self.runner == Some(*runner),
            Note::Cleared { stream, through } => {
                shape(stream).is_none_or(|shape| shape.cleared.count(through.incarnation) == through.count)
            }
            Note::Fired { timetable, through } => {
                through.is_none() || self.fired.get(timetable) == through.as_ref()
            }
            Note::Soaking { run, .. } => self.unfinished.contains(run),
            Note::Swept { stream, through } => {
                shape(stream).is_none_or(|shape| through.includes(&shape.swept))
            }
            Note::GroupLog(number, _) => *number > self.replaced_log,
            Note::Memo(key, memo) => memo.is_none() || self.memos.get(key) == memo.as_ref(),
            Note::Provenance(_) => true,
            Note::Word { key, word } => self.words.get(key) == Some(word),
            Note::Invited { .. } | Note::Redeemed { .. } | Note::ClockTrusted | Note::Member(_) => true,
        }
    }

    /// What must stay of these consecutive entries.
    pub fn sift(&self, entries: Vec<Entry>) -> Vec<Entry> {
        let (mut kept, mut clock, mut named) = (Vec::new(), None, BTreeSet::new());
        for entry in entries {
            // The records that follow are folded only if their author is known by then.
            let member = |key| self.members.get(key).map(|grant| Entry::Note(Note::Member(grant.clone())));
            let stays = match &entry {
                Entry::Clock(_) => {
                    clock = Some(entry);
                    continue;
                }
                Entry::Span(span) if !self.keeps_span(&span.stream, span.end()) => {
                    member(&span.stream.author).filter(|_| span.after.count == 0)
                }
                Entry::Floor(floor)
                    if self.streams.get(&floor.stream).is_some_and(|it| !it.floors.contains(&floor.id())) =>
                {
                    member(&floor.stream.author)
                }
                Entry::Blob { hash, .. } if !self.keeps_blob(hash) => None,
                Entry::Note(note) if !self.keeps_note(note) => None,
                _ => Some(entry),
            };
            let repeats =
                matches!(&stays, Some(Entry::Note(Note::Member(grant))) if !named.insert(grant.key));
            if let Some(entry) = stays.filter(|_| !repeats) {
                kept.extend(clock.take());
                kept.push(entry);
            }
        }
        kept
    }
}
