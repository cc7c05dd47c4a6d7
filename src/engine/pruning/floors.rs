//! Where an author cuts one of its streams, and what it writes again.

use std::collections::BTreeSet;

use crate::engine::Node;
use crate::engine::tasking::{Facts, Source, Tier};
use crate::model::edit::Value;
use crate::model::entry::Entry;
use crate::model::floor::Floor;
use crate::model::id::{Incarnation, RunId};
use crate::model::marks::Marks;
use crate::model::record::{Payload, Record};
use crate::model::site::Topic;
use crate::model::stream::{Audience, Envelope, Location, Position, StreamId};

/// A quick pass makes no floor for less. A thorough one makes none for a few records unless a run goes with them.
const QUICK_GAIN: i64 = 1024;
const THOROUGH_GAIN: i64 = 16;
/// What dropping a run or a definition frees besides its record: a plan, files, a working folder.
const BLOB_WEIGHT: i64 = 64;
/// More than any stream has records.
const FORCED_WEIGHT: i64 = 1 << 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    Quick,
    Thorough,
    /// The retired runs go, however much must be written again for that.
    Forced,
}

enum Worth {
    /// It must be written again if the cut is after it.
    Live,
    /// What dropping it frees, in records.
    Dead(i64),
}

struct Judge<'a> {
    node: &'a Node,
    retired: &'a BTreeSet<RunId>,
    effort: Effort,
    /// A run that this node does not hold has been pruned, and is not merely still to arrive.
    sure: bool,
}

impl Judge<'_> {
    /// A restored hub gets its orders back from the sites, but not the plans behind them. The sites must still finish.
    fn may_have_lost_its_plan(&self, order: &Envelope) -> bool {
        let (known, retention) = (&self.node.known, self.node.settings.retention.as_ref());
        let set_back = known.recovery.incomplete_until().zip(retention);
        // Another hub may yet bring the plan back, and the run would then be ordered again.
        let may_return = || !self.node.is_refilled(&Audience::Hubs);
        set_back.is_some_and(|(at, it)| order.at <= at && (known.now.wall < at + it.keep_for || may_return()))
    }

    fn worth(&self, at: &Location, envelope: &Envelope) -> Worth {
        let (known, runs) = (&self.node.known, &self.node.runs);
        let Some(record) = Record::open(envelope) else { return Worth::Live };
        let scope = known.me.seat.commands().filter(|_| !at.stream.audience.is_reports());
        let source = Source { location: at, scope, at: envelope.at, own_write: true };
        let run = Facts::run_of(&record, &source);
        let held =
            |tier: Tier| !self.sure || run.and_then(|run| runs.tier(run)).is_some_and(|first| first <= tier);
        let (live, weight) = match (&record, &at.stream.audience) {
            (Record::Opening(_) | Record::Receipt(_) | Record::Filler(()), _) => (false, 0),
            (Record::UserAdded(_), _) => (true, 0),
            (Record::Act(act), _) => (known.audit.holds(&at.stream, act, envelope.at), 0),
            (Record::Granted(_) | Record::Revoked(_) | Record::Founding(_), _) => (true, 0),
            (Record::Possession(proofs), Audience::Orders(site)) => {
                (proofs.iter().any(|proof| known.blobs.is_named_by(&proof.hash(), site)), 0)
            }
            (Record::Bulletin(it), Audience::Reports(site)) => {
                // A founder that loses its data must find out that its group has begun.
                let founder = self.node.site.group(site).is_some_and(|group| group.founder == known.me.key);
                (self.node.site.holds_bulletin(site, it) || (founder && it.topic == Topic::Voters), 0)
            }
            (Record::SetOrder(it), Audience::Orders(site)) => {
                (known.sets.awaits(site, known.me.key, it.serial), 0)
            }
            (Record::Exposed(_), _) => (true, 0),
            (Record::Secret(it), Audience::Orders(site)) => {
                (known.secrets.holds(site, &it.name, &it.edition), BLOB_WEIGHT)
            }
            (Record::SecretKey(it), Audience::Orders(site)) => {
                (known.secrets.holds(site, &it.name, &it.edition), 0)
            }
            (Record::Twins(it), _) => (known.recovery.holds_twins(&known.me.key, it), 0),
            (Record::Presence(it), _) => {
                (known.members.get(&known.me.key).is_some_and(|me| me.presence == *it), 0)
            }
            (Record::Edit(edit), _) => {
                let weight = if matches!(edit.value, Value::Defined { body: Payload::Blob(_), .. }) {
                    BLOB_WEIGHT
                } else {
                    0
                };
                (known.catalog.holds_edit(&known.me.seat.scope(), edit), weight)
            }
            (Record::SiteCopy(copy), Audience::Orders(site)) => (known.catalog.holds_copy(site, copy), 0),
            (Record::Submitted(_), _) => {
                let size = run.map_or(0, |run| runs.size(run));
                let weight = if self.effort == Effort::Forced { FORCED_WEIGHT } else { BLOB_WEIGHT };
                (run.is_none_or(|run| !self.retired.contains(&run)), weight + i64::from(size))
            }
            (Record::Order(order), _) => (
                held(Tier::Origin) || self.may_have_lost_its_plan(envelope),
                BLOB_WEIGHT + i64::from(order.assignments),
            ),
            _ => (held(Tier::Orders), 0),
        };
        if live { Worth::Live } else { Worth::Dead(1 + weight) }
    }

    /// Visits the stream's durable records above its floors, parents first, for as long as `visit` returns true.
    fn scan(&self, id: &StreamId, mut visit: impl FnMut(Position, Envelope, Worth) -> bool) {
        let known = &self.node.known;
        let Some(stream) = known.streams.get(id) else { return };
        for head in stream.heads() {
            let count = stream.floor(head.incarnation);
            let (mut at, mut going) =
                (Location { stream: id.clone(), position: Position { count, ..head } }, true);
            known.shelf.spans(id, at.position, &mut |span| {
                let Some(skipped) = at.position.count.checked_sub(span.after.count) else { return false };
                going = span.records.into_iter().skip(skipped as usize).all(|envelope| {
                    at.position.count += 1;
                    let worth = self.worth(&at, &envelope);
                    visit(at.position, envelope, worth)
                });
                going
            });
            if !going || at.position.count < head.count {
                return;
            }
        }
    }
}

impl Node {
    /// Returns about how many records the stream has left.
    pub(super) fn prune(&mut self, id: &StreamId, retired: &BTreeSet<RunId>, effort: Effort) -> u64 {
        let (known, streams) = (&self.known, &self.known.streams);
        let Some(stream) = streams.get(id).filter(|_| streams.is_sound(id)) else { return 0 };
        let (mut through, records) = (stream.floor_marks(), stream.length() - stream.floor_marks().records());
        let site = match &id.audience {
            Audience::Orders(site) | Audience::Reports(site) => Some(Audience::Orders(site.clone())),
            Audience::Fleet | Audience::Hubs => None,
        };
        let sure = site
            .into_iter()
            .chain([Audience::Hubs])
            .flat_map(|it| streams.of(it))
            .all(|(_, it)| it.is_whole());
        let judge = Judge { node: self, retired, effort, sure };

        // The cut is where the most is freed for the least written again.
        let (mut seen, mut gain, mut best) = (0, 0, (0, 0));
        judge.scan(id, |_, _, worth| {
            seen += 1;
            gain += if let Worth::Dead(weight) = worth { weight } else { -1 };
            best = best.max((gain, seen));
            true
        });
        let (gain, cut) = best;
        if gain < if effort == Effort::Quick { QUICK_GAIN } else { THOROUGH_GAIN } {
            return records;
        }
        let (mut left, mut again, mut drops_a_receipt) = (cut, Vec::new(), false);
        judge.scan(id, |position, envelope, worth| {
            through.raise(position);
            drops_a_receipt |= matches!(Record::open(&envelope), Some(Record::Receipt(_)));
            again.extend(matches!(worth, Worth::Live).then_some(envelope));
            left -= 1;
            left > 0
        });
        // The chain must go on from a record above the floor, and holders sweep only once that is cleared.
        if again.is_empty() {
            again.push(Record::Filler(()).seal(known.now.wall));
        }
        let records = records - cut + again.len() as u64;
        for envelope in again {
            self.append(id.audience.clone(), envelope);
        }
        // The site may not have seen it yet.
        if let (Audience::Orders(site), true) = (&id.audience, drops_a_receipt) {
            self.give_receipt(site);
        }
        self.sign_floor(id, through);
        records
    }

    fn sign_floor(&mut self, id: &StreamId, through: Marks) {
        let whole_at = self.known.streams.tips(id).into_iter().map(|(position, _)| position).collect();
        self.enter(Entry::Floor(Box::new(Floor::new(&self.identity, id.clone(), through, whole_at))));
    }

    /// A floor travels ahead of what was written again for it, so a lost disk can leave a stream that is never whole.
    /// This writes again what is left under such floors, and replaces them.
    pub(in crate::engine) fn mend_floors(&mut self) {
        let own =
            self.known.streams.iter().filter(|(id, it)| id.author == self.known.me.key && !it.is_whole());
        let torn: Vec<_> = own.map(|(id, it)| (id.clone(), it.floor_marks(), it.swept.clone())).collect();
        for (id, mut through, swept) in torn {
            let judge =
                Judge { node: self, retired: &BTreeSet::new(), effort: Effort::Thorough, sure: false };
            let mut again = vec![Record::Filler(()).seal(self.known.now.wall)];
            for floor in through.positions() {
                let at = Location { stream: id.clone(), position: floor };
                self.known.shelf.spans(
                    &id,
                    Position { count: swept.count(floor.incarnation), ..floor },
                    &mut |span| {
                        let goes_on = span.end().count < floor.count;
                        again.extend(
                            span.records.into_iter().filter(|it| matches!(judge.worth(&at, it), Worth::Live)),
                        );
                        goes_on
                    },
                );
            }
            again.into_iter().for_each(|envelope| self.append(id.audience.clone(), envelope));
            let heads = self.known.streams.heads().filter(|(stream, _)| **stream == id);
            self.clear_all(heads.map(|(_, head)| (id.clone(), head)).collect());
            // Only a floor that covers more is sure to replace another, so this covers a record that does not exist.
            through.raise(Position { incarnation: Incarnation(u64::from_le_bytes(self.mint())), count: 1 });
            self.sign_floor(&id, through);
        }
    }
}
