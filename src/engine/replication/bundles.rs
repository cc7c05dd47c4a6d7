//! What goes into a bundle, and what one does as it is imported. The driver reads and writes the file.
//!
//! A bundle holds all that its recipient was not known to hold, so any one of them is enough.

use std::collections::BTreeSet;

use super::checkpoint::Verified;
use super::exchange::{needs_clearing, vouchable};
use super::held::Held;
use super::streams::Rejection;
use crate::engine::effect::Gap;
use crate::engine::{Node, Refusal};
use crate::model::artifact::Label;
use crate::model::bundle::Word;
use crate::model::entry::Note;
use crate::model::floor::Floor;
use crate::model::frame::{Holding, Item};
use crate::model::grant::Grant;
use crate::model::id::Hash;
use crate::model::marks::Marks;
use crate::model::name::Name;
use crate::model::stream::StreamId;

/// In the order in which it is written.
#[derive(Debug)]
pub struct Cargo {
    pub recipient: Grant,
    pub word: Word,
    pub floors: Vec<Floor>,
    pub gaps: Vec<Gap>,
    /// Each after those that name it.
    pub items: Vec<Item>,
    /// The artifacts that it holds, whose chunks need not be sent.
    pub theirs: Vec<Hash>,
    pub cleared: Vec<Holding>,
    /// Artifacts that its runs need, and that this node does not hold.
    pub lacking: Vec<Label>,
}

impl Word {
    fn marks(&self, stream: &StreamId) -> Marks {
        let found = self.heads.binary_search_by(|holding| holding.stream.cmp(stream));
        found.iter().flat_map(|at| self.heads[*at].positions.iter().copied()).collect()
    }
}

impl Node {
    /// With `all`, it ignores what the recipient has said that it holds.
    pub fn plan_bundle(&self, recipient: &Name, artifacts: &[Label], all: bool) -> Result<Cargo, Refusal> {
        let (known, nothing) = (&self.known, Word::default());
        let others = || known.members.iter().map(|member| &member.grant).filter(|it| it.key != known.me.key);
        let recipient = others().find(|grant| grant.seat.name == *recipient).ok_or_else(|| {
            let names = others().map(|grant| grant.seat.name.as_str());
            Refusal::unknown("other node", recipient.as_str(), names, "`outstation nodes` lists them")
        })?;
        let theirs = self.peers.words.get(&recipient.key).filter(|_| !all).unwrap_or(&nothing);
        let mut cargo = Cargo {
            recipient: recipient.clone(),
            word: Word::default(),
            floors: Vec::new(),
            gaps: Vec::new(),
            items: Vec::new(),
            theirs: theirs.artifacts.clone(),
            cleared: Vec::new(),
            lacking: Vec::new(),
        };
        for (id, stream) in known.streams.readable_by(&recipient.seat) {
            cargo.word.heads.push(Holding { stream: id.clone(), positions: stream.heads().collect() });
            cargo.floors.extend(stream.floors.iter().cloned());
            cargo.gaps.extend(Held { marks: theirs.marks(id), ..Held::default() }.gaps(id, stream));
            if needs_clearing(id, recipient) {
                let positions = vouchable(id, &known.streams, recipient);
                cargo.cleared.push(Holding { stream: id.clone(), positions });
            }
        }
        let may_have = |hash: &Hash| known.blobs.readable_by(hash, &recipient.seat);
        cargo.word.artifacts = known.artifacts.held().filter(may_have).collect();
        cargo.word.wanted =
            self.wanted().filter(|item| known.blobs.is_named_to(&item.hash(), &recipient.seat)).collect();

        let mut sent: BTreeSet<Hash> = BTreeSet::new();
        for label in artifacts {
            let content = known.artifact(label, &known.me.seat.scope())?.content;
            if !may_have(&content) {
                let refusal =
                    Refusal::new(format!("`{label}` is another site's, so that node may not have it"));
                return Err(refusal.hint("push it at a hub to give it to the whole fleet"));
            }
            if !known.artifacts.holds(&content) {
                let refusal = Refusal::new(format!("this node has no copy of `{label}`"));
                return Err(refusal.hint("`outstation artifact get` fetches one"));
            }
            sent.insert(content);
        }
        let asked: BTreeSet<Hash> = theirs.wanted.iter().map(|item| item.hash()).filter(may_have).collect();
        let led_to = |by_news: bool, also: &BTreeSet<Hash>| {
            let chosen = |stream: &StreamId, marks: &Marks| {
                recipient.seat.reads(&stream.audience) && theirs.marks(stream).includes(marks) != by_news
            };
            known.blobs.reachable(chosen, also)
        };
        // It holds what its records lead to, apart from what it still wants and all that follows from that.
        let lacking = BTreeSet::from_iter(known.blobs.reachable(|_, _| false, &asked));
        let held: BTreeSet<Hash> =
            led_to(false, &BTreeSet::new()).into_iter().filter(|it| !lacking.contains(it)).collect();
        let blobs = led_to(true, &asked).into_iter().filter(|it| !held.contains(it) && may_have(it));
        cargo.items = blobs.map(Item::Blob).collect();
        let needed = self.artifacts_of_runs(|owner| {
            owner.key == recipient.key
                || (!recipient.seat.is_hub() && recipient.seat.reads_output_of(&owner.seat))
        });
        let scheduled = self.artifacts_of_schedules(recipient);
        for (content, label) in needed.into_iter().chain(scheduled) {
            if may_have(&content) && !theirs.artifacts.contains(&content) {
                match known.artifacts.holds(&content) {
                    true => drop(sent.insert(content)),
                    false => cargo.lacking.push(label),
                }
            }
        }
        sent.extend(asked.into_iter().filter(|hash| known.artifacts.holds(hash)));
        cargo.items.extend(sent.into_iter().map(Item::Artifact));
        Ok(cargo)
    }

    /// Before anything in the bundle is taken.
    pub fn check_sender(&self, sender: &Grant) -> Result<(), Refusal> {
        match self.known.members.revocations().bars(sender) {
            true => {
                Err(Refusal::new(format!("the bundle is from {}, which has been revoked", sender.seat.name)))
            }
            false => Ok(()),
        }
    }

    pub fn handle_bundled_floor(&mut self, sender: &Grant, floor: Floor) -> Result<(), Rejection> {
        self.take_floor(sender, floor)
    }

    /// Returns how many of its records were news.
    pub fn handle_bundled_span(&mut self, sender: &Grant, span: Verified) -> Result<usize, Rejection> {
        self.take_span(sender, span)
    }

    /// `cleared` is empty if anything in the bundle was not taken, since that may have been a cancel.
    /// False if this node has lost records that the sender left out. Those may say that an order has been carried out.
    pub fn handle_bundle_end(&mut self, sender: &Grant, mut word: Word, cleared: Vec<Holding>) -> bool {
        let caught_up = word.heads.iter().all(|Holding { stream, positions }| {
            let held = self.known.streams.get(stream);
            self.known.members.is_revoked(&stream.author)
                || positions
                    .iter()
                    .all(|head| held.is_some_and(|it| it.reach(head.incarnation) >= head.count))
        });
        if caught_up {
            self.take_cleared(&sender.seat, cleared);
        }
        self.known.members.note_heard(&sender.key, self.known.now.wall);
        word.heads.sort_by(|a, b| a.stream.cmp(&b.stream));
        let lacks = self.known.streams.readable_by(&sender.seat).into_iter().map(|(id, stream)| {
            let held = Held { marks: word.marks(id), ..Held::default() };
            held.gaps(id, stream).map(|gap| gap.records()).sum::<u64>()
        });
        self.note_backlog(sender, lacks.sum());
        // An older word only makes the next bundle larger, so the order of the imports does not matter.
        if self.peers.words.get(&sender.key) != Some(&word) {
            self.note(Note::Word { key: sender.key, word });
        }
        caught_up
    }
}
