//! One connection's account of what the peer holds, and so of what to send it next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::freshness::Freshness;
use super::streams::{Stream, Streams};
use crate::engine::effect::{Gap, PeerEffect};
use crate::model::frame::{Frame, Holding};
use crate::model::grant::Grant;
use crate::model::id::{Hash, Incarnation};
use crate::model::stream::{Audience, Position, StreamId};
use crate::model::time::{Period, SteadyTime};

/// A busy node's reports gather for this long, so that many share one signature and one packet.
const REPORT_PACE: Period = Period(20);
/// Turns that may be on their way without a `Stored`.
const TURNS_IN_FLIGHT: usize = 64;

/// What the peer holds of one stream, by its own word and by what we have sent since.
#[derive(Default)]
struct Held {
    counts: BTreeMap<Incarnation, u64>,
    /// It has listed every incarnation, not only the tips.
    exhaustive: bool,
    said_puzzled: bool,
    /// What we have last told it is cleared.
    vouched: BTreeMap<Incarnation, u64>,
}

impl Held {
    fn count(&self, incarnation: Incarnation) -> u64 {
        self.counts.get(&incarnation).copied().unwrap_or(0)
    }

    fn raise(&mut self, position: Position) {
        let count = self.counts.entry(position.incarnation).or_default();
        *count = position.count.max(*count);
    }

    /// A tip that we do not know could continue any of our incarnations.
    fn puzzles(&self, stream: &Stream) -> bool {
        let known =
            stream.branches.iter().filter(|branch| self.counts.contains_key(&branch.head.incarnation));
        !self.exhaustive && known.count() < self.counts.len()
    }

    /// Whoever holds an incarnation holds what it continues.
    fn infer_ancestors(&mut self, stream: &Stream) {
        for branch in stream.branches.iter().rev() {
            if self.count(branch.head.incarnation) > 0 {
                branch.parents.iter().for_each(|parent| self.raise(*parent));
            }
        }
    }
}

pub struct Exchange {
    pub peer: Grant,
    pub freshness: Freshness,
    pub owes_confirmation: bool,
    /// Our tips as of our digest, until the peer's digest or tips have come.
    opening: Option<Vec<Holding>>,
    held: BTreeMap<StreamId, Held>,
    /// Streams of which the peer may lack something.
    behind: BTreeSet<StreamId>,
    to_vouch: BTreeSet<StreamId>,
    sending: Option<Gap>,
    /// The number of records in each turn that is not yet stored.
    in_flight: VecDeque<u64>,
    next_report: SteadyTime,
    /// Streams that must be sent as far as they reached when a sync began.
    goal: BTreeMap<StreamId, Vec<Position>>,
}

fn digest(tips: &[Holding]) -> [u8; 16] {
    Hash::for_purpose("outstation tips", &tips).prefix()
}

fn heads(stream: &Stream) -> Vec<Position> {
    stream.branches.iter().map(|branch| branch.head).collect()
}

impl Exchange {
    /// Also returns the first frame.
    pub fn new(peer: Grant, streams: &Streams, now: SteadyTime) -> (Self, Frame) {
        let holding = |(id, stream): (&StreamId, &Stream)| Holding {
            stream: id.clone(),
            positions: stream.tips().into_iter().map(|(position, _)| position).collect(),
        };
        let tips: Vec<Holding> = streams.readable_by(&peer.seat).into_iter().map(holding).collect();
        let frame = Frame::Digest(digest(&tips));
        let mut exchange = Self {
            peer,
            freshness: Freshness::new(now),
            owes_confirmation: false,
            opening: None,
            held: BTreeMap::new(),
            behind: BTreeSet::new(),
            to_vouch: BTreeSet::new(),
            sending: None,
            in_flight: VecDeque::new(),
            next_report: SteadyTime::default(),
            goal: BTreeMap::new(),
        };
        tips.iter().for_each(|holding| exchange.handle_change(&holding.stream));
        exchange.opening = Some(tips);
        (exchange, frame)
    }

    pub fn handle_digest(&mut self, theirs: [u8; 16]) -> Option<Frame> {
        let tips = self.opening.clone()?;
        if digest(&tips) != theirs {
            return Some(Frame::Tips(tips));
        }
        self.handle_tips(tips);
        None
    }

    pub fn handle_tips(&mut self, tips: Vec<Holding>) {
        if self.opening.take().is_some() {
            for Holding { stream, positions } in tips {
                positions.into_iter().for_each(|position| self.handle_holds(&stream, position));
            }
        }
    }

    /// If we can tell what it lacks, our records will end its puzzle. If neither can, only a full list does.
    pub fn handle_puzzled(&mut self, id: StreamId, streams: &Streams) -> Option<Frame> {
        let stream = streams.get(&id).filter(|_| self.peer.seat.reads(&id.audience))?;
        let both = self.held.get(&id).is_some_and(|held| held.puzzles(stream) || held.exhaustive);
        both.then(|| Frame::Heads(Holding { stream: id, positions: heads(stream) }))
    }

    pub fn handle_heads(&mut self, Holding { stream, positions }: Holding) {
        if let Some(held) = self.held.get_mut(&stream).filter(|held| !held.exhaustive) {
            held.exhaustive = true;
            positions.into_iter().for_each(|position| held.raise(position));
            self.handle_change(&stream);
        }
    }

    pub fn handle_holds(&mut self, stream: &StreamId, position: Position) {
        self.held.entry(stream.clone()).or_default().raise(position);
    }

    /// The stream has grown, or more of it is cleared.
    pub fn handle_change(&mut self, id: &StreamId) {
        if self.peer.seat.reads(&id.audience) && !self.behind.contains(id) {
            self.behind.insert(id.clone());
        }
    }

    pub fn handle_sent(&mut self, reached: u64) {
        if let Some(gap) = self.sending.take() {
            self.handle_holds(&gap.stream, Position { count: reached, ..gap.after });
            self.in_flight.push_back(reached.saturating_sub(gap.after.count));
        }
    }

    pub fn handle_stored(&mut self) {
        self.in_flight.pop_front();
    }

    /// Orders, and the peer's own history, must not be acted on while only a part of them has arrived.
    fn needs_clearing(&self, id: &StreamId) -> bool {
        matches!(id.audience, Audience::Orders(_) | Audience::Hubs) || id.author == self.peer.key
    }

    fn is_urgent(&self, id: &StreamId) -> bool {
        !id.audience.is_reports() || id.author == self.peer.key
    }

    pub fn poll(&mut self, streams: &Streams, now: SteadyTime) -> Vec<PeerEffect> {
        let mut effects = Vec::from_iter(self.freshness.poll(now).map(PeerEffect::Send));
        if self.opening.is_some()
            || self.sending.is_some()
            || (self.behind.is_empty() && self.to_vouch.is_empty() && !self.owes_confirmation)
        {
            return effects;
        }
        let (mut settled, mut next) = (Vec::new(), None);
        let (urgent, reports): (Vec<_>, Vec<_>) = self.behind.iter().partition(|id| self.is_urgent(id));
        let paced = self.goal.is_empty() && now < self.next_report;
        for id in urgent.into_iter().chain(reports.into_iter().filter(|_| !paced)) {
            let (Some(stream), held) = (streams.get(id), self.held.entry(id.clone()).or_default()) else {
                settled.push(id.clone());
                continue;
            };
            if held.puzzles(stream) {
                if !std::mem::replace(&mut held.said_puzzled, true) {
                    effects.push(PeerEffect::Send(Frame::Puzzled(id.clone())));
                }
                continue;
            }
            held.infer_ancestors(stream);
            let mut heads = stream.branches.iter().map(|branch| branch.head);
            let Some(head) = heads.find(|head| held.count(head.incarnation) < head.count) else {
                settled.push(id.clone());
                continue;
            };
            let after = Position { count: held.count(head.incarnation), ..head };
            next = Some(Gap { stream: id.clone(), after, through: head.count });
            break;
        }
        for id in settled {
            self.behind.remove(&id);
            if self.needs_clearing(&id) {
                self.to_vouch.insert(id);
            }
        }
        if !self.behind.iter().any(|id| self.is_urgent(id)) {
            let age = self.freshness.age(now);
            let confirmed = std::mem::take(&mut self.owes_confirmation).then_some(Frame::Confirmed(age));
            effects.extend(confirmed.into_iter().chain(self.vouch(streams, age)).map(PeerEffect::Send));
        }
        if let Some(gap) = next.filter(|_| self.in_flight.len() < TURNS_IN_FLIGHT) {
            let backlog = gap.through - gap.after.count > super::checkpoint::SPAN_RECORDS as u64;
            if gap.stream.audience.is_reports() && !backlog {
                self.next_report = now + REPORT_PACE;
            }
            self.sending = Some(gap.clone());
            effects.push(PeerEffect::SendRecords(gap));
        }
        effects
    }

    /// We vouch only for what was cleared to us, so a relay that lacks a cancel does not pass its run off as whole.
    fn vouch(&mut self, streams: &Streams, age: Period) -> Option<Frame> {
        let mut cleared = Vec::new();
        for id in std::mem::take(&mut self.to_vouch) {
            let vouched = &mut self.held.entry(id.clone()).or_default().vouched;
            let positions: Vec<Position> = (streams.get(&id).iter().flat_map(|stream| &stream.branches))
                .map(|branch| {
                    if id.author == self.peer.key {
                        branch.head
                    } else {
                        Position { count: branch.cleared, ..branch.head }
                    }
                })
                .filter(|position| {
                    vouched.insert(position.incarnation, position.count).unwrap_or(0) < position.count
                })
                .collect();
            if !positions.is_empty() {
                cleared.push(Holding { stream: id, positions });
            }
        }
        (!cleared.is_empty()).then_some(Frame::Cleared(cleared, age))
    }

    pub fn wake(&self, now: SteadyTime) -> Option<SteadyTime> {
        (!self.behind.is_empty() && self.sending.is_none() && now < self.next_report)
            .then_some(self.next_report)
    }

    /// The peer has just sent us its own records, so there is nothing in them to vouch for.
    pub fn skip_vouching(&mut self, stream: &StreamId, through: Position) {
        self.held.entry(stream.clone()).or_default().vouched.insert(through.incarnation, through.count);
    }

    /// From now on, `reached_goal` waits for all that we hold at this moment.
    pub fn set_goal(&mut self, streams: &Streams) {
        let goal = |id: &StreamId| Some((id.clone(), heads(streams.get(id)?)));
        self.goal.extend(self.behind.iter().filter_map(goal));
    }

    pub fn reached_goal(&mut self) -> bool {
        let (held, behind) = (&self.held, &self.behind);
        let sent = |id: &StreamId, head: &Position| {
            held.get(id).is_some_and(|held| held.count(head.incarnation) >= head.count)
        };
        self.goal.retain(|id, heads| behind.contains(id) && !heads.iter().all(|head| sent(id, head)));
        self.opening.is_none() && self.goal.is_empty() && self.freshness.is_settled()
    }

    /// The records that we hold and the peer has not yet stored.
    pub fn backlog(&self, streams: &Streams) -> Option<u64> {
        let unsent = self.behind.iter().filter_map(|id| Some((streams.get(id)?, self.held.get(id)))).map(
            |(stream, held)| {
                let mut known = Held {
                    counts: held.map(|held| held.counts.clone()).unwrap_or_default(),
                    ..Held::default()
                };
                known.infer_ancestors(stream);
                stream
                    .branches
                    .iter()
                    .map(|branch| branch.head.count.saturating_sub(known.count(branch.head.incarnation)))
                    .sum::<u64>()
            },
        );
        self.opening.is_none().then(|| unsent.chain(self.in_flight.iter().copied()).sum())
    }
}
